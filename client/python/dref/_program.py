"""Programs: commands that are recorded once, kept on the workers, and repeated by one command."""

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any, Self

from . import _arguments
from ._dref import Register
from ._error import Error

if TYPE_CHECKING:
    from ._dref import Connection, Listing, Running

_RESERVED_NAMES = ("emit", "free", "repeat", "run", "step", "stop_if")


class Program:
    """Within `with`, this thread's commands become its steps. Each parameter is an attribute.

    A register made inside is a temporary, and exists only within an iteration. One made before is
    captured: it stays alive with the program, and is read and written when that runs.
    """

    __module__ = "dref"

    def __init__(self, session: "Connection", names: tuple[str, ...]) -> None:
        for index, name in enumerate(names):
            _arguments.text("each parameter", 'a name, such as "pos"', name)
            if not name or not name.isidentifier() or name[0] == "_" or name in _RESERVED_NAMES:
                raise Error("invalid_argument", f"a parameter cannot be named {name!r}")
            if name in names[:index]:
                raise Error("invalid_argument", f"two parameters are named {name!r}")

        self._session = session
        self._names = names
        self._listing: Listing | None = None
        self._absence: str | None = None
        self._is_recording = False

    def __enter__(self) -> Self:
        if self._absence:
            raise Error("invalid_argument", "a program is recorded only once")
        self._listing, parameters = self._session._record(len(self._names))
        self._absence = "the program has been freed"
        self._is_recording = True
        vars(self).update(zip(self._names, parameters, strict=True))
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        self._is_recording = False
        if kind is not None:
            self._listing = None
            self._absence = "the program's recording has failed"
        elif self._listing is not None:
            self._listing.end()

    def __repr__(self) -> str:
        return f"<dref.Program ({', '.join(self._names)})>"

    if TYPE_CHECKING:

        def __getattr__(self, parameter: str) -> Register: ...

    def _kept(self) -> "Listing":
        if self._listing is None:
            raise Error("invalid_argument", self._absence or "record the program first, in `with`")
        return self._listing

    def emit(self, x: Register) -> None:
        """Has each iteration send worker 0's value of `x`, as it is at this step."""
        self._kept().emit(x)

    def stop_if(self, condition: Register, *, on: Iterable[int] | None = None) -> None:
        """Makes this iteration the last, on all ranks, if the one element is true on any."""
        self._kept().stop_if(condition, on)

    def run(
        self, /, *, repeat: int | None = 1, step: Mapping[str, int] | None = None, **values: int
    ) -> "Run":
        """Queues `repeat` iterations, or with None until it stops or is cancelled.

        Give each parameter its first value by name; `step` says what each iteration adds to them.
        """
        if not isinstance(step, Mapping | None):
            raise TypeError(f'step must be a dict, such as {{"pos": 1}}, not {type(step).__name__}')
        steps = step or {}
        for name in (*values, *steps):
            if name not in self._names:
                raise Error("invalid_argument", f"the program has no parameter {name!r}")
        for name in self._names:
            if name not in values:
                raise Error("invalid_argument", f"parameter {name!r} needs a value")

        if repeat is not None:
            repeat = _arguments.integer("repeat", repeat, "an int or None")
        firsts = tuple(_arguments.integer(f"parameter {n!r}", values[n]) for n in self._names)
        strides = tuple(_arguments.integer(f"step[{n!r}]", steps.get(n, 0)) for n in self._names)
        return Run(self._kept().run(repeat, firsts, strides))

    def free(self) -> None:
        """Drops the program, and its hold on what it captured. Runs that are queued go on."""
        if self._is_recording:
            raise Error("invalid_argument", "a program cannot be freed while it is being recorded")
        self._listing = None


class Run:
    """Iterates over what a program emits: a value, or a tuple of them, for each iteration.

    A claimed value raises in its place, and so does the end of a run that has had another failure.
    Dropping a run does not stop it.
    """

    __module__ = "dref"

    def __init__(self, running: "Running") -> None:
        self._running = running

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Any:
        return self.next()

    def next(self, timeout: float | None = None) -> Any:
        """As `next(run)`, but raises `timeout` in time, which may be retried."""
        values = self._running.next(timeout)
        if values is None:
            raise StopIteration
        return values[0] if len(values) == 1 else values

    def wait(self, timeout: float | None = None) -> int:
        """The number of iterations, once the run is over. Raises the earliest claim of any step."""
        return self._running.wait(timeout)

    def done(self) -> bool:
        """Whether `wait` would return or raise without waiting."""
        return self._running.done()

    def cancel(self) -> None:
        """Ends the run after a whole iteration, and claims the captures that it writes."""
        self._running.cancel()
