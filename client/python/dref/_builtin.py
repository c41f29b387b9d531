"""A built-in as an object, so that it can be tuned and pinned as a task's function is."""

from collections.abc import Iterable
from typing import Any, Self

from . import _host, _tuning
from ._dref import Connection, Register
from ._tuning import Findings, Lets, Progress, Schedule


class Builtin:
    """A built-in with its attrs, as `Session.builtin` makes it."""

    __module__ = "dref"

    def __init__(self, session: Connection, name: str, attrs: dict[str, Any]) -> None:
        self.name = name
        self._session = session
        self._attrs = attrs

    def __repr__(self) -> str:
        return f"<dref.Builtin {self.name}>"

    def __call__(
        self, *inputs: Any, out: Register | None = None, on: Iterable[int] | None = None
    ) -> Register:
        return self._session.call(self.name, *inputs, out=out, on=on, **self._attrs)

    def tune(
        self,
        *inputs: Any,
        budget: float | None = None,
        force: bool = False,
        progress: Progress = True,
        on: Iterable[int] | None = None,
    ) -> Findings:
        """As `Function.tune`. `Session.call` and the operators then use the winner too."""
        while inputs and inputs[-1] is None:
            inputs = inputs[:-1]
        _, options = _tuning.split_keywords(budget=budget, force=force, progress=progress, on=on)
        flat = _host.flatten_inputs(self.name, inputs)
        return self._session._tune(self.name, flat, self._attrs, options)

    def pin(self, schedule: Schedule = None, lets: Lets = None) -> Self:
        """As `Function.pin`."""
        return type(self)(self._session, self.name, self._attrs | _tuning.pins(schedule, lets))
