"""Timing one kernel beside NumPy and PyTorch, when each would like every core."""

import contextlib
import ctypes
import math
import os
import tempfile
import time
from collections.abc import Callable, Iterator

import torch
from threadpoolctl import threadpool_info, threadpool_limits

import dref

CORES = len(os.sched_getaffinity(0))
TURN = 0.05  # seconds

Timer = Callable[[], float]


def numpy_name() -> str:
    """With the kernels that its BLAS chose, which decide its speed."""
    kernels = [pool["architecture"] for pool in threadpool_info() if "architecture" in pool]
    return ", ".join(["NumPy", *kernels[:1]])


def reuse_freed_memory() -> None:
    """Else a peer that allocates its result would pay for fresh pages at each call."""
    trim_threshold, mmap_max = -1, -4
    libc = ctypes.CDLL(None)
    libc.mallopt(trim_threshold, 1 << 30)
    libc.mallopt(mmap_max, 0)


@contextlib.contextmanager
def arena(threads: int) -> Iterator[dref.Session]:
    """One worker that has tuned nothing. It and the peers all have these threads."""
    reuse_freed_memory()
    torch.set_num_threads(threads)
    with tempfile.TemporaryDirectory() as cache, threadpool_limits(threads), torch.inference_mode():
        os.environ["DREF_CACHE_DIR"] = cache
        with dref.local(workers=1, device="cpu", threads=threads) as session:
            yield session


def let_peers_sleep() -> None:
    """Their threads spin for a while after a call, which would slow whoever comes next."""
    pause = 0.01
    for _ in range(100):
        before = time.process_time()
        time.sleep(pause)
        if time.process_time() - before < pause / 10:
            return


def timer(call: Callable[[], object], wait: Callable[[], object] = lambda: None) -> Timer:
    """The seconds of one call, from a turn of several. An untimed call first wakes the threads."""
    count = 1

    def run(calls: int) -> float:
        start = time.perf_counter()
        for _ in range(calls):
            call()
        wait()
        return (time.perf_counter() - start) / calls

    def turn() -> float:
        nonlocal count
        let_peers_sleep()
        run(1)
        seconds = run(count)
        count = math.ceil(TURN / seconds)
        return seconds

    return turn
