"""A vector times weights that come from memory, beside the fastest way found to read as much."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

import dref
from bandwidth import memory_reader
from contest import CORES, arena, timer
from measure import Row, best_of

ROUNDS = 7
SHAPE = (8192, 4096)
LEAST_BYTES = 512 << 20
CACHES = 8  # the weights are at least this many times the last-level cache

# Bytes for each weight, and the share of the bandwidth to reach.
DTYPES = {"f32": (4, 0.85), "bf16": (2, 0.85), "q8": (34 / 32, 0.85), "q4": (18 / 32, 0.6)}


def largest_cache() -> int:
    sizes = Path("/sys/devices/system/cpu/cpu0/cache").glob("index*/size")
    return max((int(size.read_text().strip().removesuffix("K")) << 10 for size in sizes), default=0)


def compare(session: dref.Session, dtype: str) -> Row:
    """As in a model's decoding step, each of several matrices is used once in turn."""
    weight_size, target = DTYPES[dtype]
    matrix_size = int(weight_size * SHAPE[0] * SHAPE[1])
    count = -(-max(LEAST_BYTES, CACHES * largest_cache()) // matrix_size)
    size = count * matrix_size

    random = np.random.default_rng(0)
    vector = random.standard_normal(SHAPE[1], dtype=np.float32)
    x, first = session.put(vector), session.put(random.standard_normal(SHAPE, dtype=np.float32))
    matrices = [(first * (1 + i / count)).astype(dtype) for i in range(count)]

    out = session.call("linear", x, matrices[-1])
    expected = matrices[-1].get() @ vector
    np.testing.assert_allclose(out.get(), expected, rtol=0, atol=1e-5 * np.abs(expected).max())

    def ours() -> None:
        for matrix in matrices:
            session.call("linear", x, matrix, out=out)

    with memory_reader(size, CORES) as read:
        seconds = best_of({"dref": timer(ours, session.sync), "read": read}, ROUNDS)

    rates = size / 1e9 / seconds["dref"], size / 1e9 / seconds["read"]
    return Row(f"{dtype} matrix-vector, {size >> 20} MiB", "GB/s", *rates, "reading memory", target)


def rows(word: str = "") -> Iterator[Row]:
    with arena(CORES) as session:
        yield from (compare(session, dtype) for dtype in DTYPES if word in dtype)
