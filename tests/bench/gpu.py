"""Kernels, small calls and decoding beside PyTorch, on one card. Run it with `make bench-gpu`."""

import argparse
import contextlib
import json
import math
import platform
import sys
from collections.abc import Callable, Iterable
from dataclasses import asdict, dataclass, field
from functools import partial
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
QUANTISED = {"q8": (34 / 32, 0.85), "q4": (18 / 32, 0.6)}  # bytes of an element, and the target

LINEAR_GELU = """
task linear_gelu(x: float[M, K], w: float[N, K], b: float[N]) -> (y: like(x)[M, N]) {
    y[i, j] = gelu(sum(k < K: x[i, k] * w[j, k]) + b[j])
}"""


@dataclass(frozen=True)
class Sizes:
    rows: int
    columns: int
    matmul: int
    queries: int
    cache: int
    image: int
    budget: float  # the seconds of a search
    calls: int  # in a turn, so that the wait at its end is a small part of it
    chain: int
    rounds: int


# Each tensor is several times a card's L2 cache.
FULL = Sizes(
    rows=32768, columns=4096, matmul=4096, queries=2048, cache=65536, image=56, budget=10,
    calls=200, chain=10_000, rounds=7,
)  # fmt: skip
TINY = Sizes(
    rows=24, columns=64, matmul=128, queries=16, cache=8, image=2, budget=0.1,
    calls=2, chain=10, rounds=1,
)  # fmt: skip
CHAIN_ELEMENTS = 1024


@dataclass(frozen=True)
class Case:
    """A built-in's name or a task's text, and PyTorch's function.

    `amount` is what one call does, in `unit`s of a second.
    """

    work: str
    dtype: str
    shapes: list[tuple[int, ...]]
    function: str
    peer: Callable[..., torch.Tensor]
    amount: float
    unit: str = "GB/s"
    target: float | None = KERNEL_TARGET
    attrs: dict[str, Any] = field(default_factory=dict)
    tuned: bool = False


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


def network_cases(sizes: Sizes) -> Iterable[Case]:
    """These are tuned first, and have no targets."""

    def case(work: str, dtype: str, *rest: Any, **attrs: Any) -> Case:
        return Case(f"{dtype} {work}, tuned", dtype, *rest, target=None, attrs=attrs, tuned=True)

    def linear_gelu(*inputs: torch.Tensor) -> torch.Tensor:
        return functional.gelu(functional.linear(*inputs))

    attend = functional.scaled_dot_product_attention
    size, length = sizes.matmul, sizes.queries
    shapes, teraflops = [(size, size), (size, size), (size,)], 2 * size**3 / 1e12
    yield case(
        f"linear + bias + gelu {size}",
        "bf16",
        shapes,
        LINEAR_GELU,
        linear_gelu,
        teraflops,
        "TFLOP/s",
    )

    work, shapes = f"causal attention 12 x {length} x 64", [(1, 12, length, 64)] * 3
    peer, teraflops = partial(attend, is_causal=True), 2 * 12 * length**2 * 64 / 1e12
    for dtype in DTYPES:
        yield case(work, dtype, shapes, "attention", peer, teraflops, "TFLOP/s", causal=True)

    work, cache = f"decoding 32 heads from 8 x {sizes.cache} x 128", (1, 8, sizes.cache, 128)
    peer, gigabytes = partial(attend, enable_gqa=True), 2 * 2 * math.prod(cache) / 1e9
    yield case(work, "bf16", [(1, 32, 1, 128), cache, cache], "attention", peer, gigabytes)

    side = sizes.image
    work, shapes = f"conv2d 3 x 3, 8 x 64 x {side} x {side}", [(8, 64, side, side), (64, 64, 3, 3)]
    peer, teraflops = partial(functional.conv2d, padding=1), 2 * 8 * (64 * 3 * side) ** 2 / 1e12
    yield case(work, "f32", shapes, "conv2d", peer, teraflops, "TFLOP/s", padding=1)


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

    def repeated(self, function: Callable[..., Any], inputs: list[Any]) -> Callable[[], Any]:
        def turn() -> Any:
            for _ in range(self.sizes.calls - 1):
                function(*inputs)
            return function(*inputs)

        return turn

    def kernel(self, case: Case) -> Row:
        define = self.session.builtin if case.function.isidentifier() else self.session.task
        function = define(case.function, **case.attrs)
        ours, theirs = self.inputs(case.dtype, case.shapes)
        if case.tuned:
            function.tune(*ours, budget=self.sizes.budget, progress=False)

        seconds = self.race(
            case.dtype, self.repeated(function, ours), self.repeated(case.peer, theirs)
        )
        rates = [case.amount * self.sizes.calls / time for time in seconds]
        return Row(case.work, case.unit, *rates, "PyTorch", case.target)

    def quantised(self, work: str, dtype: str) -> Row:
        """Each side's rate is of the bytes that it reads. PyTorch has the same weights in bf16."""
        shape = (self.sizes.rows, self.sizes.columns)
        (x, weights), (peer_x, _) = self.inputs("bf16", [(1, shape[1]), shape])
        weights = weights.astype(dtype)
        peer_weights = torch.from_numpy(np.array(weights.get())).to(self.device, torch.bfloat16)

        seconds = self.race(
            "bf16",
            self.repeated(self.session.builtin("linear"), [x, weights]),
            self.repeated(functional.linear, [peer_x, peer_weights]),
        )
        size, target = QUANTISED[dtype]
        billions = math.prod(shape) * self.sizes.calls / 1e9
        rates = billions * size / seconds[0], billions * torch.bfloat16.itemsize / seconds[1]
        return Row(work, "GB/s", *rates, "PyTorch, bf16", target)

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

    def decode(self, work: str) -> list[Row]:
        import gpu_decode  # the other rows need no transformers

        return gpu_decode.rows(work, self.device, self.sizes.rounds, self.sizes is TINY)

    def entries(self) -> dict[str, Callable[[], Row | list[Row]]]:
        decode = "bf16 decode, SmolLM2-135M's shape"
        chain = "a chain of small calls, from Python"
        entries = {case.work: partial(self.kernel, case) for case in cases(self.sizes)}
        entries[chain] = partial(self.chain, chain)
        entries[decode] = partial(self.decode, decode)
        for dtype in QUANTISED:
            work = f"{dtype} matrix-vector {self.sizes.rows} x {self.sizes.columns}"
            entries[work] = partial(self.quantised, work, dtype)
        return entries | {c.work: partial(self.kernel, c) for c in network_cases(self.sizes)}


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
            measured = entry()
            for row in measured if isinstance(measured, list) else [measured]:
                rows.append(row)
                reached = None if row.target is None else row.reached
                report["rows"].append(asdict(row) | {"ratio": row.ratio, "reached": reached})
        except (dref.Error, ArithmeticError, ImportError) as error:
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
    torch.backends.cudnn.allow_tf32 = False  # so that f32 is f32 on both sides
    torch.backends.cudnn.benchmark = True  # since dref is tuned too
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
