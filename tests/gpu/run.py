"""Runs the tests or the benchmarks on a real GPU, from a built tree or from the bundle."""

import argparse
import contextlib
import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import conformance
import probe

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("DREF_BUILD") or ROOT).resolve()

SECONDS = 460  # so that the report too is out within 8 minutes
MEMORY_PER_SUITE = 6 << 30  # for the contexts of its workers, which may all share one card
LOG_TAIL = 60
REHEARSAL = "REHEARSAL on the stand-ins of tests/fakes. No GPU takes part."


@dataclass(frozen=True)
class Suite:
    name: str
    command: list[str]


@dataclass
class Deadline:
    moment: float

    @property
    def passed(self) -> bool:
        return time.monotonic() >= self.moment


def find_suites() -> list[Suite]:
    """The backend's own come first, since a fault there would explain the rest."""
    programs = sorted(path for path in BUILD.glob("tests/unit/cuda/test_*") if not path.suffix)
    files = sorted(ROOT.glob("tests/cluster/test_*.py"), key=lambda p: ("gpu" not in p.stem, p))
    pytest = [sys.executable, "-m", "pytest", "-p", "pytest_timeout", "-q"]
    return [Suite(f"unit/{path.name}", [str(path)]) for path in programs] + [
        Suite(f"cluster/{path.stem}", [*pytest, str(path)])
        for path in files
        if conformance.runs_on("gpu", path)
    ]


def run_until(deadline: Deadline, command: list[str], **options) -> int | None:
    """The exit status, or None if time ran out. Nothing that the command started is left."""
    if deadline.passed:
        return None
    with subprocess.Popen(command, cwd=ROOT, process_group=0, **options) as process:
        try:
            while process.poll() is None and not deadline.passed:
                time.sleep(0.05)
            return process.returncode
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


def run_suite(suite: Suite, deadline: Deadline, folder: Path) -> bool:
    log = folder / f"{suite.name.replace('/', '-')}.log"
    start = time.monotonic()
    with log.open("wb") as output:
        status = run_until(
            deadline, suite.command, stdin=subprocess.DEVNULL, stdout=output, stderr=output
        )

    passed = status == 0
    lines = log.read_text(errors="replace").splitlines() or [""]
    verdict = "ok" if passed else "OUT OF TIME" if status is None else "FAILED"
    report = [f"{verdict:11} {suite.name:32} {time.monotonic() - start:4.0f} s  {lines[-1]}"]
    print("\n    ".join(report + ([] if passed else lines[-LOG_TAIL:])), flush=True)
    return passed


def test(args: argparse.Namespace, found: probe.Cards, deadline: Deadline) -> int:
    suites = find_suites()
    if not any(suite.name.startswith("unit/") for suite in suites):
        sys.exit(f"{BUILD} has no tests of the CUDA backend: was it built without the toolkit?")
    for word in args.names:
        if not any(word in suite.name for suite in suites):
            sys.exit(f"no suite has {word!r} in its name")
    suites = [s for s in suites if not args.names or any(word in s.name for word in args.names)]

    cores = len(os.sched_getaffinity(0))
    at_once = args.jobs or max(1, min(cores // 2, found.least_memory // MEMORY_PER_SUITE))
    with ThreadPoolExecutor(at_once) as pool:
        try:
            results = list(pool.map(lambda suite: run_suite(suite, deadline, args.out), suites))
        finally:
            deadline.moment = 0  # so that an interrupt ends the suites too

    print(f"{sum(results)} of {len(suites)} suites passed. Their logs are in {args.out}")
    return 0 if all(results) else 1


def bench(args: argparse.Namespace, deadline: Deadline) -> int:
    report = args.out / ("rehearsal.json" if args.rehearse else "bench.json")
    command = [sys.executable, str(ROOT / "tests/bench/gpu.py"), "--json", str(report)]
    status = run_until(deadline, command + ["--rehearse"] * args.rehearse + args.names)
    if status is None:
        print("The benchmarks ran out of time.", file=sys.stderr)
    return 0 if status == 0 else 1


def prepare_environment(rehearsal: bool) -> None:
    os.environ["PATH"] = f"{BUILD / 'bin'}{os.pathsep}{os.environ.get('PATH', os.defpath)}"
    folders = BUILD / "python", ROOT / "test-packages", ROOT / "examples/llm"
    os.environ["PYTHONPATH"] = os.pathsep.join(map(str, folders))
    os.environ["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"
    os.environ["DREF_BUILD"] = str(BUILD)
    os.environ["DREF_TEST_DEVICE"] = "gpu"
    os.environ["DREF_TEST_REHEARSAL"] = str(int(rehearsal))
    os.environ.setdefault("NCCL_SOCKET_IFNAME", "lo")


def main() -> int:
    parser = argparse.ArgumentParser("tests/gpu/run.py", description=__doc__)
    parser.add_argument("job", choices=["test", "bench", "find"], help="`find` only seeks a GPU")
    parser.add_argument("names", nargs="*", help="only the suites or rows with one of these words")
    parser.add_argument("--out", type=Path, default=BUILD / "gpu-results", help="for logs and JSON")
    parser.add_argument("--jobs", type=int, help="suites at once; default: by cores and memory")
    parser.add_argument("--seconds", type=int, default=SECONDS, help="default: %(default)s")
    parser.add_argument("--rehearse", action="store_true", help="on the stand-ins, to try all this")
    args = parser.parse_intermixed_args()

    deadline = Deadline(time.monotonic() + args.seconds)
    found = probe.find()
    if objection := probe.objection(found, args.rehearse):
        sys.exit(f"{parser.prog}: {objection}")
    if args.job == "find":
        return 0

    prepare_environment(args.rehearse)
    args.out = args.out.resolve()
    args.out.mkdir(parents=True, exist_ok=True)
    if args.rehearse:
        print(REHEARSAL, flush=True)
    subprocess.run([BUILD / "bin/dref-worker", "--list-devices"], check=True)

    status = test(args, found, deadline) if args.job == "test" else bench(args, deadline)
    if args.rehearse:
        print(REHEARSAL)
    return status


if __name__ == "__main__":
    sys.exit(main())
