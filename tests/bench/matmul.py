"""Square f32 matrix products on one thread, untuned, beside the faster of NumPy and PyTorch."""

from collections.abc import Iterator
from dataclasses import replace

from contest import arena
from measure import Row
from operators import compare, matmul

SIZES = (1024, 2048)
TARGET = 0.8


def rows() -> Iterator[Row]:
    with arena(threads=1) as session:
        for size in SIZES:
            row, _ = compare(session, matmul(size, size, size), tuned=False)
            yield replace(row, work=f"{row.work}, one thread, untuned", target=TARGET)
