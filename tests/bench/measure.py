"""What the benchmarks share: the table and its rows, and timing contestants in turns."""

import contextlib
import ctypes
import math
import os
import platform
import re
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

BUILD = Path(os.environ.get("DREF_BUILD", "build")).resolve()
PROGRAMS = BUILD / "programs/tests/bench"

# Where deploy/install-deps puts the peers.
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
ENVS = Path(os.environ.get("ENVS") or CACHE / "dref-dev")
LLAMA_CPP = Path(os.environ.get("LLAMA_CPP") or ENVS / "bench.conda/bin")


class Missing(Exception):
    """A peer is not installed. If a benchmark raises it, the rest of its rows are skipped."""


@dataclass(frozen=True)
class Skipped:
    """What a benchmark gives in place of a row that it could not measure."""

    work: str
    reason: str
    has_failed: bool = False

    @property
    def verdict(self) -> str:
        return "FAILED" if self.has_failed else "not measured"


@dataclass(frozen=True)
class Row:
    """dref's figure beside a peer's or a budget. `target`, if any, is the ratio to reach."""

    work: str
    unit: str
    ours: float
    peer: float
    peer_name: str
    target: float | None
    lower_is_better: bool = False

    @property
    def ratio(self) -> float:
        return self.ours / self.peer

    @property
    def reached(self) -> bool:
        return self.ratio <= self.target if self.lower_is_better else self.ratio >= self.target

    @property
    def margin(self) -> float:
        """How many times better than its target the row is."""
        return self.target / self.ratio if self.lower_is_better else self.ratio / self.target


def number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def cells_of(row: Row | Skipped) -> list[str]:
    if isinstance(row, Skipped):
        return [row.work, "", "", "", "", row.verdict]

    figures = [
        row.work,
        f"{number(row.ours)} {row.unit}",
        f"{number(row.peer)} ({row.peer_name})",
        f"{row.ratio:.2f}",
    ]
    if row.target is None:
        return [*figures, "", ""]
    return [
        *figures,
        f"{'at most' if row.lower_is_better else 'at least'} {row.target:g}",
        "yes" if row.reached else "NO",
    ]


def format_table(rows: list[Row | Skipped]) -> str:
    lines = [["Work", "dref", "Beside", "Ratio", "Target", "Reached"], *map(cells_of, rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    lines.insert(1, ["-" * width for width in widths])
    return "\n".join(f"| {' | '.join(map(str.ljust, line, widths))} |" for line in lines)


def describe_processor() -> str:
    model = re.search(r"^model name\s*: (.*)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    return f"{model[1] if model else platform.machine()}, {len(os.sched_getaffinity(0))} cores"


def cpu_seconds(pid: int) -> float:
    """Of all threads, to the nanosecond. /proc/PID/stat counts in ticks, which are too coarse."""
    clock = ctypes.c_int()
    if error := ctypes.CDLL(None).clock_getcpuclockid(pid, ctypes.byref(clock)):
        raise OSError(error, os.strerror(error))
    return time.clock_gettime(clock.value)


@contextlib.contextmanager
def shared_memory(allowed: bool) -> Iterator[None]:
    """For the clusters and the clients that are started inside."""
    with mock.patch.dict(os.environ, DREF_NO_SHM="0" if allowed else "1"):
        yield


def best_of(contestants: dict[str, Callable[[], float]], rounds: int) -> dict[str, float]:
    """The fewest seconds that each reports. They take turns, after one turn to warm up."""
    for run in contestants.values():
        run()

    best = dict.fromkeys(contestants, math.inf)
    for _ in range(rounds):
        for name, run in contestants.items():
            best[name] = min(best[name], run())
    return best


def timed(run: Callable[[], object]) -> Callable[[], float]:
    def seconds() -> float:
        start = time.perf_counter()
        run()
        return time.perf_counter() - start

    return seconds


def interleave(contestants: dict[str, Callable[[], object]], rounds: int) -> dict[str, float]:
    """As best_of, for functions that do not time themselves."""
    return best_of({name: timed(run) for name, run in contestants.items()}, rounds)
