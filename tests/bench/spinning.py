"""What waiting costs workers that need every core.

A client that syncs after each call spins for the answer, as the controller does. Beside that are
the same calls pipelined, during which both sleep. The difference includes the round trips.
"""

import os
import time

import numpy as np

import dref
from measure import Row, best_of

ROUNDS = 7
SECONDS = 0.1  # of a turn
TARGETS = {128: None, 256: None, 512: 1.05}  # for products of each size


def time_calls(s, x, count, syncs):
    start = time.perf_counter()
    for _ in range(count):
        y = x @ x
        if syncs:
            s.sync()
    s.sync()
    seconds = time.perf_counter() - start

    assert (y.get() == x.shape()[0]).all()
    return seconds / count


def compare(s, size):
    x = s.put(np.ones((size, size), np.float32))
    time_calls(s, x, 1, False)
    count = 1 + int(SECONDS / time_calls(s, x, 10, False))
    timers = {syncs: lambda syncs=syncs: time_calls(s, x, count, syncs) for syncs in (True, False)}
    best = best_of(timers, ROUNDS)
    return 1e6 * best[True], 1e6 * best[False]


def rows():
    with dref.local(len(os.sched_getaffinity(0)), "cpu", threads=1) as s:
        for size, target in TARGETS.items():
            work = f"matmul {size} then sync, with a worker on every core"
            yield Row(work, "us", *compare(s, size), "pipelined", target, lower_is_better=True)
