"""Reads that are waited for later."""

import threading
import time
from typing import TYPE_CHECKING, Any

from ._error import Error

if TYPE_CHECKING:
    from ._dref import Read


class Future:
    """A register's value as it was at `get_async`. Any number of threads may wait for it."""

    __module__ = "dref"

    def __init__(self, read: "Read") -> None:
        self._read = read
        self._value: Any = None
        # libdref hands a value over once, so one thread at a time waits for it.
        self._turn = threading.RLock()

    def done(self) -> bool:
        """Whether `result` would return or raise without waiting."""
        return self._value is not None or self._read.done()

    def result(self, timeout: float | None = None) -> Any:
        """The value, the same each time. Raises the claim, or `timeout`, which may be retried."""
        start = time.monotonic()
        try:
            if not self._turn.acquire(timeout=-1 if timeout is None else _lock_timeout(timeout)):
                raise Error("timeout", f"the read did not finish within {timeout} s")
            if self._value is None:
                left = None if timeout is None else timeout - (time.monotonic() - start)
                self._value = self._read.wait(left)
            return self._value
        finally:
            # Ctrl-C may come just before or after the turn is got; only an RLock knows which.
            try:  # noqa: SIM105 - it could also come inside contextlib.suppress
                self._turn.release()
            except RuntimeError:
                pass


def _lock_timeout(timeout: float) -> float:
    return min(max(0, timeout), threading.TIMEOUT_MAX)
