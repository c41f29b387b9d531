"""A task as an object, which needs no cluster."""

import json
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeVar

from . import _arguments, _dref
from ._error import Error
from ._tools import Tools

_T = TypeVar("_T")


class Port(NamedTuple):
    """An input or an output, as it is declared. A scalar's shape is None."""

    name: str
    dtype: str
    shape: tuple[str, ...] | None


class Assertion(NamedTuple):
    condition: str
    message: str | None


class InverseMap(NamedTuple):
    """The element of `input` at `indices` goes into that of `output` at `lands_at`."""

    input: str
    output: str
    indices: tuple[str, ...]
    lands_at: tuple[str, ...]


def _port(name: str, dtype: str, shape: list[str] | None) -> Port:
    return Port(name, dtype, None if shape is None else tuple(shape))


class Task(Tools):
    """Task `name` of `text`, with these attrs. Bad text raises at once, with line and column."""

    __module__ = "dref"

    def __init__(self, text: str, name: str | None = None, **attrs: float | str) -> None:
        self._text = text
        self._name = _arguments.text("name", "a task's name", name)
        self._attrs = attrs
        self._json = _dref.describe_task(text, self._name, attrs)

        task = self.to_json()
        self.name: str = task["name"]
        self.inputs = tuple(_port(**port) for port in task["inputs"])
        self.outputs = tuple(_port(**port) for port in task["outputs"])
        self.attrs: dict[str, float | str] = task["attrs"]
        self.symbols: tuple[str, ...] = tuple(task["symbols"])
        self.assertions = tuple(Assertion(**item) for item in task["assertions"])
        self.lets: tuple[str, ...] = tuple(task["lets"])
        self.share_map: dict[str, str] = task["share_map"]
        """For each output that overwrites an input, that input."""
        self.inverse_maps = tuple(
            InverseMap(m["input"], m["output"], tuple(m["indices"]), tuple(m["lands_at"]))
            for m in task["inverse_maps"]
        )
        self.argument_names: tuple[str, ...] = tuple(task["arguments"])
        """The order of the compiled function's arguments: the inputs, then the outputs."""

    def arguments(self, inputs: Sequence[_T], outputs: Sequence[_T]) -> list[_T]:
        """Puts these in the order of `argument_names`."""
        for noun, ports, given in ("input", self.inputs, inputs), ("output", self.outputs, outputs):
            if len(given) != len(ports):
                wanted = f"{len(ports)} {noun}{'' if len(ports) == 1 else 's'}"
                raise Error("invalid_argument", f"{self.name} has {wanted}, not {len(given)}")
        return [*inputs, *outputs]

    def to_json(self) -> dict[str, Any]:
        """What `dref task show --json` prints."""
        return dict(json.loads(self._json))

    def __repr__(self) -> str:
        inputs = ", ".join(port.name for port in self.inputs)
        outputs = ", ".join(port.name for port in self.outputs)
        return f"<dref.Task {self.name}({inputs}) -> ({outputs})>"
