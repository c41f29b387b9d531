"""What waiting takes from workers that need every core.

A client that syncs after each call may spin for the answer, as may the controller. All their
processor time is counted, that of the round trips themselves too.
"""

import os
import time

import numpy as np

import dref
from measure import Row, cpu_seconds

CORES = len(os.sched_getaffinity(0))
SECONDS = 1
LIMIT = 5.0  # per cent
TARGETS = {256: None, 512: 1.0}  # for products of each size


def share_of_cores(s, size):
    """The percentage, and the seconds of a call."""
    x = s.put(np.ones((size, size), np.float32))
    assert ((x @ x).get() == size).all()

    pids = [os.getpid(), s.status()["pid"]]
    before, start, calls = sum(map(cpu_seconds, pids)), time.perf_counter(), 0
    while (seconds := time.perf_counter() - start) < SECONDS:
        x @ x
        s.sync()
        calls += 1
    return 100 * (sum(map(cpu_seconds, pids)) - before) / seconds / CORES, seconds / calls


def rows():
    with dref.local(CORES, "cpu", threads=1) as s:
        for size, target in TARGETS.items():
            percent, seconds = share_of_cores(s, size)
            work = f"client and controller, waiting for matmul {size} ({1e3 * seconds:.1f} ms)"
            yield Row(work, "% of cores", percent, LIMIT, "the limit", target, lower_is_better=True)
