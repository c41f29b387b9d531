"""Checks of arguments, whose errors name the argument and what it takes."""

import operator
import re
from collections.abc import Iterable
from typing import TypeVar

from ._error import Error

T = TypeVar("T")

_SIZE = re.compile(r"((?:\d+\.?\d*|\.\d+)(?:e[+-]?\d+)?)(?:([kmgt])(?:i?b)?|b)?", re.ASCII)


def _wrong_type(name: str, takes: str, value: object) -> TypeError:
    return TypeError(f"{name} must be {takes}, not {type(value).__name__}")


def items(name: str, takes: str, value: Iterable[T]) -> tuple[T, ...]:
    """The items of any iterable but a string."""
    if not isinstance(value, str):
        try:
            iterator = iter(value)
        except TypeError:
            pass
        else:
            return tuple(iterator)
    raise _wrong_type(name, takes, value)


def text(name: str, takes: str, value: str | None) -> str | None:
    """A string, or None."""
    if not isinstance(value, str | None):
        raise _wrong_type(name, takes, value)
    return value


def integer(name: str, value: int, takes: str = "an int") -> int:
    """Anything that can index, but a bool."""
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise _wrong_type(name, takes, value)
    return operator.index(value)


def positive(name: str, value: int | None, takes: str = "an int") -> int:
    """libdref spells "the default" as 0, where Python has None."""
    if value is None:
        return 0
    if integer(name, value, takes) < 1:
        raise Error("invalid_argument", f"{name} must be at least 1, not {value}")
    return value


def size(name: str, value: int | str | None) -> int:
    """As `positive`, for bytes, which may be spelled as on the command line."""
    takes = 'a number of bytes, or a size such as "512M" or "2G"'
    if not isinstance(value, str):
        return positive(name, value, takes)

    if match := _SIZE.fullmatch(value.lower()):
        amount = float(match[1]) * (1 << 10 * " kmgt".index(match[2] or " "))
        if 1 <= amount < 2**63:
            return int(amount)
    raise Error("invalid_argument", f"{name} must be {takes}, not {value!r}")
