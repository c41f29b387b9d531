"""Kernels and small calls beside PyTorch, on one card. Run it with `make bench-gpu`."""

import argparse
import contextlib
import json
import platform
import sys
from collections.abc import Callable, Iterable
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.nn import functional

import dref
from measure import Row, describe_processor, format_table, interleave

EPS = 1e-5
DTYPES = {"bf16": torch.bfloat16, "f32": torch.float32}
TOLERANCES = {"bf16": 1e-2, "f32": 1e-5}  # of the difference's norm, relative to PyTorch's
KERNEL_TARGET, MATMUL_TARGET, CHAIN_TARGET = 0.9, 0.95, 2


@dataclass(frozen=True)
class Sizes:
    rows: int
    columns: int
    matmul: int
    calls: int  # in a turn, so that the wait at its end is a small part of it
    chain: int
    rounds: int


# Each tensor is several times a card's L2 cache.
FULL = Sizes(rows=32768, columns=4096, matmul=4096, calls=200, chain=10_000, rounds=7)
TINY = Sizes(rows=24, columns=64, matmul=128, calls=2, chain=10, rounds=1)
CHAIN_ELEMENTS = 1024


@dataclass(frozen=True)
class Case:
    """A built-in and PyTorch's function. `amount` is what one call does, in `unit`s of a second."""

    work: str
    dtype: str
    shapes: list[tuple[int, ...]]
    builtin: str
    peer: Callable[..., torch.Tensor]
    amount: float
    unit: str = "GB/s"
    target: float = KERNEL_TARGET


def cases(sizes: Sizes) -> Iterable[Case]:
    matrix, row = (sizes.rows, sizes.columns), (sizes.columns,)
    kernels = [
        ("add", [matrix, matrix], torch.add, 3),
        ("gelu", [matrix], functional.gelu, 2),
        ("rms_norm", [matrix, row], lambda x, w: functional.rms_norm(x, row, w, EPS), 2),
        ("layer_norm", [matrix, row, row], lambda x, *p: functional.layer_norm(x, row, *p, EPS), 2),
        ("softmax", [matrix], lambda x: torch.softmax(x, -1), 2),
        ("linear", [(1, *row), matrix], functional.linear, 1),
    ]
    for dtype, torch_dtype in DTYPES.items():
        gigabytes = sizes.rows * sizes.columns * torch_dtype.itemsize / 1e9
        for builtin, shapes, peer, passes in kernels:
            name = "matrix-vector" if builtin == "linear" else builtin
            work = f"{dtype} {name} {sizes.rows} x {sizes.columns}"
            yield Case(work, dtype, shapes, builtin, peer, passes * gigabytes)

    size = sizes.matmul
    work, shapes, teraflops = f"bf16 matmul {size}", [(size, size)] * 2, 2 * size**3 / 1e12
    yield Case(work, "bf16", shapes, "matmul", torch.matmul, teraflops, "TFLOP/s", MATMUL_TARGET)


class Contest:
    """Each turn ends by reading one element of its last result, and so waits for all its work."""

    def __init__(self, session: dref.Session, device: torch.device, sizes: Sizes):
        self.session = session
        self.device = device
        self.sizes = sizes

    def inputs(self, dtype: str, shapes: list[tuple[int, ...]]) -> tuple[list[Any], list[Any]]:
        """The same random values for dref and for PyTorch."""
        theirs = [torch.randn(shape, device=self.device).to(DTYPES[dtype]) for shape in shapes]
        return [self.session.put(x.float().cpu().numpy(), dtype=dtype) for x in theirs], theirs

    def race(self, dtype: str, ours: Callable[[], Any], theirs: Callable[[], Any]) -> list[float]:
        """The seconds of each side's best turn. The two must give the same result."""
        expected = theirs().double()
        difference = torch.from_numpy(np.array(ours().get())).to(self.device) - expected
        error = (difference.norm() / expected.norm()).item()
        if not error <= TOLERANCES[dtype]:
            raise ArithmeticError(f"the result differs from PyTorch's by {error:.1e} of its norm")

        turns = {
            "ours": lambda: ours().reshape(-1).slice(0, 0, 1).get(),
            "theirs": lambda: theirs().reshape(-1)[0].item(),
        }
        return list(interleave(turns, self.sizes.rounds).values())

    def kernel(self, case: Case) -> Row:
        def repeated(call: Callable[[], Any]) -> Callable[[], Any]:
            def turn() -> Any:
                for _ in range(self.sizes.calls - 1):
                    call()
                return call()

            return turn

        ours, theirs = self.inputs(case.dtype, case.shapes)
        seconds = self.race(
            case.dtype,
            repeated(lambda: self.session.call(case.builtin, *ours)),
            repeated(lambda: case.peer(*theirs)),
        )
        rates = [case.amount * self.sizes.calls / time for time in seconds]
        return Row(case.work, case.unit, *rates, "PyTorch", case.target)

    def chain(self, work: str) -> Row:
        def run(x: Any, gain: Any, step: Any) -> Any:
            for _ in range(self.sizes.chain // 2):
                x = x * gain + step
            return x

        shape = (CHAIN_ELEMENTS,)
        (x, step), (peer_x, peer_step) = self.inputs("f32", [shape] * 2)
        halves = np.full(shape, 0.5, np.float32)
        gain, peer_gain = self.session.put(halves), torch.from_numpy(halves).to(self.device)
        seconds = self.race(
            "f32", lambda: run(x, gain, step), lambda: run(peer_x, peer_gain, peer_step)
        )
        rates = [self.sizes.chain / time for time in seconds]
        return Row(work, "calls/s", *rates, "PyTorch, eager", CHAIN_TARGET)

    def entries(self) -> dict[str, Callable[[], Row]]:
        chain = "a chain of small calls, from Python"
        kernels = {case.work: lambda case=case: self.kernel(case) for case in cases(self.sizes)}
        return kernels | {chain: lambda: self.chain(chain)}


def describe_setting(session: dref.Session, rehearsal: bool) -> dict[str, Any]:
    gpu = session.status()["workers"][0]["gpu"]
    if not rehearsal:
        uuid = str(torch.cuda.get_device_properties(0).uuid).removeprefix("GPU-")
        if uuid != gpu["uuid"].removeprefix("GPU-"):
            sys.exit(f"dref is on card {gpu['uuid']}, but PyTorch is on {uuid}")
    return {
        "rehearsal": rehearsal,
        "gpu": gpu,
        "processor": describe_processor(),
        "dref": dref.__version__,
        "python": platform.python_version(),
        "torch": torch.__version__,
    }


@torch.inference_mode()
def measure(contest: Contest, words: list[str], report: dict[str, Any], path: Path) -> list[Row]:
    """The report is written after each row, so that a run that is cut short leaves what it had."""
    rows = []
    for work, entry in contest.entries().items():
        if words and not any(word in work for word in words):
            continue
        print(f"Measuring {work}...", file=sys.stderr, flush=True)
        try:
            rows.append(row := entry())
            report["rows"].append(asdict(row) | {"ratio": row.ratio, "reached": row.reached})
        except (dref.Error, ArithmeticError) as error:
            report["failures"].append(f"{work}: {error}")
        path.write_text(json.dumps(report, indent=2) + "\n")
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", help="only the rows with one of these words")
    parser.add_argument("--json", type=Path, required=True)
    parser.add_argument("--rehearse", action="store_true", help="tiny, with PyTorch on the CPU")
    args = parser.parse_args()
    if not args.rehearse and not torch.cuda.is_available():
        sys.exit(f"PyTorch {torch.__version__} sees no GPU")

    torch.manual_seed(0)
    device, sizes = ("cpu", TINY) if args.rehearse else ("cuda:0", FULL)
    with contextlib.closing(dref.local(1, "cuda")) as session:
        setting = describe_setting(session, args.rehearse)
        report = {"setting": setting, "rows": [], "failures": []}
        rows = measure(Contest(session, torch.device(device), sizes), args.words, report, args.json)

    print("", *(f"{name}: {value}" for name, value in setting.items()), sep="\n")
    if args.rehearse:
        print("\nThese figures are of the stand-ins and of a CPU. They say nothing of a GPU.")
    print(f"\n{format_table(rows)}\n")
    if report["failures"] or not rows:
        sys.exit("\n".join(report["failures"]) or f"no row has one of the words {args.words}")
    print(f"The same is in {args.json}")


if __name__ == "__main__":
    main()
