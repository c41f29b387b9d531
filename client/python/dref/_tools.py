"""The methods of a `Task` that run a tool: a dref-worker of its own, with no cluster."""

import copy
from collections.abc import Mapping
from typing import Any, Self, TypeAlias

from . import _arguments, _dref, _tuning
from ._tuning import Findings, Lets, Progress, Schedule

Sizes: TypeAlias = Mapping[str, Any] | None


class Tools:
    """Sizes are keywords: a symbol (`M=128`), a scalar (`pos=3`), or a tensor's dtype or type
    (`w="bf16"`, `x="f32[4, 8]"`). One whose name is taken goes in the dict that may come first."""

    _text: str
    _name: str | None
    _attrs: dict[str, Any]

    def explain(
        self,
        sizes: Sizes = None,
        /,
        *,
        target: str = "cpu",
        threads: int | None = None,
        **more: Any,
    ) -> Findings:
        """The kernels, and the place of each let. It compiles nothing."""
        return self._run(_dref.TOOL_EXPLAIN, {**(sizes or {}), **more}, target, threads)

    def emit(
        self,
        sizes: Sizes = None,
        /,
        *,
        target: str = "cpu",
        threads: int | None = None,
        **more: Any,
    ) -> str:
        """The source that `build` would compile."""
        return str(self._run(_dref.TOOL_EMIT, {**(sizes or {}), **more}, target, threads)["source"])

    def build(
        self,
        sizes: Sizes = None,
        /,
        *,
        target: str = "cpu",
        threads: int | None = None,
        **more: Any,
    ) -> Findings:
        """Compiles into the cache, for a target such as "cuda:sm_90". It needs no device."""
        return self._run(_dref.TOOL_BUILD, {**(sizes or {}), **more}, target, threads)

    def bench(
        self,
        sizes: Sizes = None,
        /,
        *,
        device: str = "cpu",
        threads: int | None = None,
        budget: float | None = None,
        **more: Any,
    ) -> Findings:
        """Times a call on dummy arguments."""
        return self._run(_dref.TOOL_BENCH, {**(sizes or {}), **more}, device, threads, budget)

    def tune(
        self,
        sizes: Sizes = None,
        /,
        *,
        device: str = "cpu",
        threads: int | None = None,
        budget: float | None = None,
        force: bool = False,
        progress: Progress = True,
        **more: Any,
    ) -> Findings:
        """As `Function.tune`, on dummy arguments."""
        sizes = {**(sizes or {}), **more}
        return self._run(_dref.TOOL_TUNE, sizes, device, threads, budget, force, progress)

    def pin(self, schedule: Schedule = None, lets: Lets = None) -> Self:
        """A copy with these pins, as `Function.pin` takes them."""
        pinned = copy.copy(self)
        pinned._attrs = self._attrs | _tuning.pins(schedule, lets)
        return pinned

    def _run(
        self,
        tool: int,
        sizes: dict[str, Any],
        where: str,
        threads: int | None,
        budget: float | None = None,
        force: bool = False,
        progress: Progress = False,
    ) -> Findings:
        return _dref.run_tool(
            tool,
            self._text,
            self._name,
            self._attrs,
            sizes,
            where,
            _arguments.positive("threads", threads),
            _tuning.seconds(budget),
            force,
            _tuning.listener(progress),
        )
