"""From asking for a local cluster of two workers to a result from both, beside TVM Disco.

Both sides have imported their packages, and neither's shutdown is timed. dref's kernel is in its
cache on disk, from the turn that warms up.
"""

import time

import disco
import dref
from measure import Row, best_of

WORKERS = 2
ROUNDS = 7


def start():
    began = time.perf_counter()
    with dref.local(WORKERS, "cpu") as s:
        results = (s.zeros([1], "f32") + 1).get(concat=0)
        seconds = time.perf_counter() - began

    assert results.tolist() == [1] * WORKERS
    return seconds


def rows():
    with disco.Session() as peer:
        best = best_of({"ours": start, "peer": peer.start}, ROUNDS)

    work, ours, theirs = "start of a cluster to its first result", best["ours"], best["peer"]
    yield Row(work, "ms", 1e3 * ours, 1e3 * theirs, disco.NAME, 1 / 5, lower_is_better=True)
