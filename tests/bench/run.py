"""Runs the benchmarks, each beside its peer, and reports them: `make bench [BENCH=decode]`."""

import argparse
import importlib
import multiprocessing
import os
import sys
import time
import traceback
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor
from pathlib import Path

import report
from measure import BUILD, Missing, Row, Skipped

BENCHMARKS = [
    "latency",
    "spinning",
    "calls",
    "registers",
    "startup",
    "transfer",
    "allreduce",
    "matmul",
    "operators",
    "matvec",
    "decode",
    "scale",
    "tls",
    "idle",
]
# As NAME:WORD, these run only the rows that have the word.
SELECTIVE = ["operators", "matvec", "decode", "transfer", "allreduce"]

ROOT = Path(__file__).resolve().parents[2]
sys.path += [str(ROOT / "examples/llm"), str(ROOT / "tests/cluster")]


def failure(work: str, error: Exception) -> Skipped:
    traceback.print_exception(error)
    summary = " ".join(f"{type(error).__name__}: {error}".split())
    return Skipped(work, summary[:300], has_failed=True)


def rows_of(name: str) -> list[Row | Skipped]:
    module, *word = name.split(":", 1)
    rows = []
    try:
        for row in importlib.import_module(module).rows(*word):
            rows.append(row)
    except Missing as missing:
        rows.append(Skipped(f"the rest of {name}" if rows else name, str(missing)))
    except Exception as error:
        rows.append(failure(f"the rest of {name}" if rows else name, error))
    return rows


def run_apart(name: str) -> list[Row | Skipped]:
    """In a process of its own, so that no peer's threads or settings reach the next benchmark."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        try:
            return process.submit(rows_of, name).result()
        except BrokenExecutor as error:
            return [failure(name, error)]


def busy_cores() -> float:
    """How many cores other programs keep busy, over half a second in which this one sleeps."""

    def busy_ticks() -> int:
        user, nice, system = map(int, Path("/proc/stat").read_text().split()[1:4])
        return user + nice + system

    seconds, before = 0.5, busy_ticks()
    time.sleep(seconds)
    return (busy_ticks() - before) / os.sysconf("SC_CLK_TCK") / seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=f"some of {', '.join(BENCHMARKS)}; default: all")
    names = parser.parse_args().names or BENCHMARKS
    if unknown := [
        name for name in names if name not in BENCHMARKS and name.split(":")[0] not in SELECTIVE
    ]:
        parser.error(f"there is no benchmark {unknown[0]!r}; choose from {', '.join(BENCHMARKS)}")

    # Where these tie OpenBLAS to an older processor's kernels, they halve NumPy's speed.
    for pin in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"):
        os.environ.pop(pin, None)

    command = "make bench" + (f" BENCH='{' '.join(names)}'" if names != BENCHMARKS else "")
    results, others = {}, [busy_cores()]
    for name in names:
        print(f"Measuring {name}...", file=sys.stderr, flush=True)
        results[name] = run_apart(name)
        others.append(busy_cores())
        text = report.write(BUILD / "bench", command, results, max(others))

    print(f"\n{text}\nThe same is in {BUILD / 'bench'}, with JSON and a chart.")
    if any(
        isinstance(row, Skipped) and row.has_failed for rows in results.values() for row in rows
    ):
        sys.exit("A benchmark failed, or its results differed from its peer's.")


if __name__ == "__main__":
    main()
