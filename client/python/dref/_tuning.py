"""What searches give and take, and pins. The extension imports this module."""

import json
import numbers
import sys
from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any, TypeAlias

from ._error import Error

if TYPE_CHECKING:
    from ._dref import Connection, Function


class Findings(dict[str, Any]):
    """What a search or a tool has found: a dict, which prints as text."""

    __module__ = "dref"

    def __init__(self, data: str, text: str) -> None:
        super().__init__(json.loads(data))
        self._text = text

    def __repr__(self) -> str:
        return self._text.removesuffix("\n")


def attach(failure: BaseException, findings: Findings) -> None:
    """Whatever ends a search carries the candidates so far, and its traceback shows them."""
    vars(failure)["findings"] = findings
    failure.add_note(str(findings))


Listener: TypeAlias = Callable[[Findings], object]
Progress: TypeAlias = bool | Listener | None
Options: TypeAlias = tuple[float, bool, Listener | None, Iterable[int] | None]
Schedule: TypeAlias = str | Mapping[str, int] | None
Lets: TypeAlias = Mapping[str, str] | None


def _show(news: Findings) -> None:
    print(news, file=sys.stderr, flush=True)


def listener(progress: Progress) -> Listener | None:
    if progress is None or isinstance(progress, bool):
        return _show if progress else None
    if not callable(progress):
        raise TypeError(f"progress must be a bool or a function, not {type(progress).__name__}")
    return progress


def seconds(budget: object) -> float:
    """libdref spells "the default" as 0, where Python has None."""
    if budget is None:
        return 0
    if isinstance(budget, bool) or not isinstance(budget, numbers.Real):
        raise TypeError(f"budget must be a number of seconds, not {type(budget).__name__}")
    if not float(budget) > 0:
        raise Error("invalid_argument", f"budget must be more than 0 seconds, not {budget}")
    return float(budget)


def split_keywords(
    *,
    budget: float | None = None,
    force: bool = False,
    progress: Progress = True,
    on: Iterable[int] | None = None,
    **others: object,
) -> tuple[dict[str, object], Options]:
    """Takes the options of a search out of a caller's keywords."""
    return others, (seconds(budget), force, listener(progress), on)


def pins(schedule: Schedule = None, lets: Lets = None) -> dict[str, str]:
    """The attrs that stand for these pins."""
    if isinstance(schedule, Mapping):
        schedule = ",".join(f"{knob}={value}" for knob, value in schedule.items())
    if not isinstance(schedule, str | None):
        raise TypeError(f"schedule must be a str or a dict, not {type(schedule).__name__}")
    if not isinstance(lets, Mapping | None):
        raise TypeError(f'lets must be a dict such as {{"t": "stored"}}, not {type(lets).__name__}')

    attrs = {f"@let:{name}": place for name, place in (lets or {}).items()}
    return attrs if schedule is None else attrs | {"@schedule": schedule}


def define_pinned(
    session: "Connection",
    definition: tuple[str, str | None, dict[str, Any], Iterable[int] | None],
    more: dict[str, str],
) -> "Function":
    text, name, attrs, on = definition
    return session._define(text, name, attrs | more, None, on)
