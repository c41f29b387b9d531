"""Square f32 matrix products on one thread, beside the faster of NumPy and PyTorch."""

from collections.abc import Iterable

import numpy as np
import torch
from threadpoolctl import threadpool_info, threadpool_limits

import dref
from measure import Row, interleave

SIZES = (1024, 2048)
ROUNDS = 7
TARGET = 0.8


def numpy_name() -> str:
    """With the kernels that its BLAS chose, which decide its speed."""
    kernels = [pool["architecture"] for pool in threadpool_info() if "architecture" in pool]
    return ", ".join(["NumPy", *kernels[:1]])


def compare(session: dref.Session, size: int) -> Row:
    a, b = np.random.default_rng(size).standard_normal((2, size, size), dtype=np.float32)
    our_a, our_b = session.put(a), session.put(b)
    torch_a, torch_b = torch.from_numpy(a), torch.from_numpy(b)
    np.testing.assert_allclose((our_a @ our_b).get(), a @ b, atol=1e-4 * size**0.5, rtol=0)

    # Each contestant writes into memory that it already has, and dref's time includes a round trip.
    our_out = session.empty((size, size), "f32")
    numpy_out, torch_out = np.empty_like(a), torch.empty_like(torch_a)

    def ours() -> None:
        session.call("matmul", our_a, our_b, out=our_out)
        session.sync()

    seconds = interleave(
        {
            "dref": ours,
            numpy_name(): lambda: np.matmul(a, b, out=numpy_out),
            "PyTorch": lambda: torch.matmul(torch_a, torch_b, out=torch_out),
        },
        ROUNDS,
    )
    rates = {name: 2 * size**3 / 1e9 / time for name, time in seconds.items()}
    peer = max(rates.keys() - {"dref"}, key=lambda name: rates[name])
    return Row(
        f"f32 matmul {size}, one thread", "GFLOP/s", rates["dref"], rates[peer], peer, TARGET
    )


def rows() -> Iterable[Row]:
    torch.set_num_threads(1)
    with threadpool_limits(1), dref.local(workers=1, device="cpu", threads=1) as session:
        return [compare(session, size) for size in SIZES]
