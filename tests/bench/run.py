"""Runs the benchmarks, each beside its peer, and prints a table: `make bench [BENCH=decode]`."""

import argparse
import importlib
import importlib.metadata
import multiprocessing
import os
import platform
import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import dref
from measure import Missing, Row, Skipped, describe_processor, format_table

BENCHMARKS = [
    "calls",
    "matmul",
    "operators",
    "matvec",
    "decode",
    "scale",
    "tls",
    "idle",
]
SELECTIVE = ["operators", "matvec"]  # as NAME:WORD, these run only the rows that have the word
QUIET = 0.2  # of a core

sys.path.append(str(Path(__file__).resolve().parents[2] / "examples/llm"))


def rows_of(name: str) -> list[Row | Skipped]:
    module, *word = name.split(":", 1)
    rows = []
    try:
        for row in importlib.import_module(module).rows(*word):
            rows.append(row)
    except Missing as missing:
        rows.append(Skipped(f"the rest of {name}" if rows else name, str(missing)))
    return rows


def run_apart(name: str) -> list[Row | Skipped]:
    """In a process of its own, so that no peer's threads or settings reach the next benchmark."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(rows_of, name).result()


def busy_cores() -> float:
    """How many cores other programs keep busy, over half a second in which this one sleeps."""

    def busy_ticks() -> int:
        user, nice, system = map(int, Path("/proc/stat").read_text().split()[1:4])
        return user + nice + system

    seconds, before = 0.5, busy_ticks()
    time.sleep(seconds)
    return (busy_ticks() - before) / os.sysconf("SC_CLK_TCK") / seconds


def describe_setting() -> str:
    compiler = subprocess.check_output(["cc", "--version"], text=True).splitlines()[0]
    peers = [
        f"{name} {importlib.metadata.version(name)}" for name in ("numpy", "torch", "transformers")
    ]
    return (
        f"{describe_processor()}; {platform.system()} {platform.release()}; {compiler}\n"
        f"dref {dref.__version__}, Python {platform.python_version()}, {', '.join(peers)}"
    )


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

    rows, others = [], [busy_cores()]
    for name in names:
        print(f"Measuring {name}...", file=sys.stderr, flush=True)
        rows += run_apart(name)
        others.append(busy_cores())

    print(f"\n{describe_setting()}\n\n{format_table(rows)}")
    for row in rows:
        if isinstance(row, Skipped):
            print(f"\nNot measured: {row.work}: {row.reason}")
    if max(others) > QUIET:
        print(f"\nOther programs kept up to {max(others):.1f} cores busy: distrust these ratios.")


if __name__ == "__main__":
    main()
