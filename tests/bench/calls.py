"""Tiny calls, pipelined to two workers, beside TVM Disco's from Python.

On both sides a call adds 1 to the last one's result on each worker, into a fresh register.
"""

import os
import subprocess
import time

import disco
import dref
from measure import PROGRAMS, Row, best_of, shared_memory

WORKERS = 2
CALLS = 200_000
PEER_CALLS = 50_000
STEPS = 100  # of a program
REPEATS = 20_000
ROUNDS = 7


def from_python(s):
    total = s.zeros([1], "f32")
    start = time.perf_counter()
    for _ in range(CALLS):
        total = total + 1
    s.sync()
    seconds = time.perf_counter() - start

    assert total.get(concat=0).tolist() == [CALLS] * WORKERS
    return seconds / CALLS


def from_c(s):
    command = [PROGRAMS / "calls", str(CALLS)]
    output = subprocess.check_output(command, env=os.environ | {"DREF_CONTROLLER": s.url})
    seconds, *results = map(float, output.split())

    assert results == [CALLS] * WORKERS
    return seconds / CALLS


def in_a_program(s):
    total = s.zeros([1], "f32")
    with s.record() as program:
        result = total
        for _ in range(STEPS):
            result = result + 1
        result.copy(out=total)

    start = time.perf_counter()
    program.run(repeat=REPEATS).wait()
    seconds = time.perf_counter() - start

    assert total.get(concat=0).tolist() == [STEPS * REPEATS] * WORKERS
    return seconds / (STEPS * REPEATS)


def cluster(has_shared_memory):
    with shared_memory(has_shared_memory):
        return dref.local(WORKERS, "cpu", threads=1)


def rows():
    with disco.Session() as peer, cluster(True) as s, cluster(False) as plain:
        work = {  # what gives the seconds of one call, and the target
            "tiny calls pipelined, from Python": (lambda: from_python(s), 3),
            "tiny calls pipelined, from C": (lambda: from_c(s), 5),
            "tiny calls pipelined, from Python, DREF_NO_SHM=1": (lambda: from_python(plain), 2),
            "tiny calls inside a program": (lambda: in_a_program(s), 25),
        }
        timers = {name: timer for name, (timer, _) in work.items()}
        best = best_of(timers | {"peer": lambda: peer.pipelined(PEER_CALLS) / PEER_CALLS}, ROUNDS)

    for name, (_, target) in work.items():
        yield Row(name, "calls/s", 1 / best[name], 1 / best["peer"], disco.NAME, target)
