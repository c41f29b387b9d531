"""Tuned kernels on every core, beside the faster of NumPy and PyTorch, and beside the default."""

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.nn import functional

import dref
from contest import CORES, arena, numpy_name, timer
from measure import Row, best_of

ROUNDS = 7
BUDGET = 5  # seconds for each search
EPS = 1e-5
HEADS, LENGTH, WIDTH = 12, 2048, 64

LINEAR_GELU = """
task linear_gelu(x: f32[M, K], w: f32[N, K], b: f32[N]) -> (y: f32[M, N]) {
    y[i, j] = gelu(sum(k < K: x[i, k] * w[j, k]) + b[j])
}
"""


@dataclass(frozen=True)
class Case:
    """`what` is a built-in or a task. Peers are given the inputs, then memory for the result."""

    work: str
    target: float
    what: str
    shapes: list[tuple[int, ...]]
    pytorch: Callable[..., torch.Tensor]
    numpy: Callable[..., np.ndarray] | None = None
    operations: int = 0  # if its figure is GFLOP/s
    attrs: dict[str, Any] = field(default_factory=dict)


def matmul(m: int, k: int, n: int) -> Case:
    return Case(
        f"f32 matmul {m}" if m == k == n else f"f32 matmul {m} x {k} x {n}",
        0.95,
        "matmul",
        [(m, k), (k, n)],
        lambda a, b, out: torch.matmul(a, b, out=out),
        np.matmul,
        2 * m * k * n,
    )


def numpy_softmax(x, out):
    np.exp(np.subtract(x, x.max(axis=1, keepdims=True), out), out)
    return np.multiply(out, 1 / out.sum(axis=1, keepdims=True), out)


def numpy_rms_norm(x, weight, out):
    scale = 1 / np.sqrt(np.vecdot(x, x) / x.shape[1] + EPS)
    return np.multiply(np.multiply(x, scale[:, None], out), weight, out)


def numpy_layer_norm(x, weight, bias, out):
    centred = np.subtract(x, x.mean(axis=1, keepdims=True), out)
    return np.add(numpy_rms_norm(centred, weight, out), bias, out)


CASES = [
    *(matmul(size, size, size) for size in (256, 1024, 2048)),
    matmul(128, 768, 3072),
    Case(
        "linear + bias + gelu, 128 x 768 x 3072",
        1.1,
        LINEAR_GELU,
        [(128, 768), (3072, 768), (3072,)],
        lambda x, w, b, out: torch.ops.aten.gelu_(torch.addmm(b, x, w.T, out=out)),
        operations=2 * 128 * 768 * 3072,
    ),
    Case(
        "softmax [4096, 1024]",
        1.2,
        "softmax",
        [(4096, 1024)],
        lambda x, out: torch.softmax(x, 1, out=out),
        numpy_softmax,
    ),
    Case(
        "layer_norm [4096, 1024]",
        1.2,
        "layer_norm",
        [(4096, 1024), (1024,), (1024,)],
        lambda x, weight, bias, _: functional.layer_norm(x, (1024,), weight, bias, EPS),
        numpy_layer_norm,
    ),
    Case(
        "rms_norm [4096, 1024]",
        1.2,
        "rms_norm",
        [(4096, 1024), (1024,)],
        lambda x, weight, _: functional.rms_norm(x, (1024,), weight, EPS),
        numpy_rms_norm,
    ),
    Case(
        f"causal attention, {HEADS} heads x {LENGTH} x {WIDTH}",
        1.0,
        "attention",
        [(1, HEADS, LENGTH, WIDTH)] * 3,
        lambda q, k, v, _: functional.scaled_dot_product_attention(q, k, v, is_causal=True),
        operations=2 * HEADS * LENGTH * (LENGTH + 1) * WIDTH,
        attrs={"causal": True},
    ),
    Case(
        "conv2d 3x3, 64 channels, 56 x 56",
        0.7,
        "conv2d",
        [(1, 64, 56, 56), (64, 64, 3, 3)],
        lambda x, w, _: functional.conv2d(x, w, padding=1),
        operations=2 * 64 * 56 * 56 * 64 * 9,
        attrs={"padding": 1},
    ),
]


def peers_of(case: Case, arrays: list[np.ndarray], like: np.ndarray) -> dict[str, Callable]:
    tensors = [torch.tensor(array) for array in [*arrays, like]]
    peers = {"PyTorch": partial(case.pytorch, *tensors)}
    if case.numpy:
        peers[numpy_name()] = partial(case.numpy, *arrays, np.empty_like(like))
    return peers


def compare(session: dref.Session, case: Case, tuned: bool = True) -> tuple[Row, float]:
    """Also gives the speed of the kernel that was used, over that of the default."""
    random = np.random.default_rng(0)
    arrays = [random.standard_normal(shape, dtype=np.float32) for shape in case.shapes]
    inputs = [session.put(array) for array in arrays]
    function = (session.task if "(" in case.what else session.builtin)(case.what, **case.attrs)

    ours = {"dref": function}
    if (
        tuned
        and function.tune(*inputs, budget=BUDGET, progress=False)["workers"][0]["schedule"]
        != "default"
    ):
        ours["default"] = function.pin(schedule="default")

    out = function(*inputs)
    result = out.get()
    peers = peers_of(case, arrays, np.zeros_like(result))
    for peer in peers.values():
        expected = np.asarray(peer())
        np.testing.assert_allclose(result, expected, rtol=0, atol=1e-5 * np.abs(expected).max())

    timers = {name: timer(partial(f, *inputs, out=out), session.sync) for name, f in ours.items()}
    seconds = best_of(timers | {name: timer(peer) for name, peer in peers.items()}, ROUNDS)

    peer = min(peers, key=seconds.get)
    unit, amount = ("GFLOP/s", case.operations / 1e9) if case.operations else ("calls/s", 1)
    row = Row(case.work, unit, amount / seconds["dref"], amount / seconds[peer], peer, case.target)
    return row, seconds.get("default", seconds["dref"]) / seconds["dref"]


def attention_peak(length: int) -> float:
    """The MiB by which one call, with its inputs and result, raises a new worker's peak memory."""

    def peak_after(rows: int) -> float:
        q, k, v = (session.zeros((HEADS, rows, WIDTH), "f32") for _ in range(3))
        session.call("attention", q, k, v, causal=True)
        session.sync()
        status = Path(f"/proc/{session.status()['workers'][0]['pid']}/status").read_text()
        return int(re.search(r"^VmHWM:\s*(\d+) kB", status, re.MULTILINE)[1]) / 1024

    with dref.local(workers=1, device="cpu") as session:
        idle = peak_after(1)
        return peak_after(length) - idle


def contests(cases: Iterable[Case]) -> Iterator[Row]:
    gains = {}
    with arena(CORES) as session:
        for case in cases:
            row, gains[case.work] = compare(session, case)
            yield row

    if gains:
        least = min(gains, key=gains.get)
        yield Row(f"tuning's least gain: {least}", "x", gains[least], 1, "its default", 1.0)


def rows(word: str = "") -> Iterator[Row]:
    yield from contests(case for case in CASES if word in case.work)

    work = f"attention's peak memory at length {4 * LENGTH}"
    if word in work:
        long, short = attention_peak(4 * LENGTH), attention_peak(LENGTH)
        yield Row(work, "MiB", long, 4 * short, f"4 x that at {LENGTH}", 1.1, lower_is_better=True)
