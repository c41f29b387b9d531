"""A large put and get on one worker: beside memcpy on one host, and a bare relay over TCP."""

import contextlib
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np

import dref
from measure import PROGRAMS, Row, best_of, shared_memory
from tls import start_cluster

SIZE = 256 << 20
ROUNDS = 7
TCP_ROUNDS = 4
RELAY_TURNS = 3  # in one run of the relay, which reports the best


def timed(work):
    start = time.perf_counter()
    result = work()
    return time.perf_counter() - start, result


def our_timers(s, array):
    """A put ends when the worker has it all. Each takes the memory that the last one freed."""
    held = [s.put(array)]

    def put():
        held.pop().free()
        np.add(array, 1, out=array)  # or that memory would hold the right bytes already
        start = time.perf_counter()
        held.append(s.put(array))
        s.sync()
        return time.perf_counter() - start

    def get():
        seconds, result = timed(held[0].get)
        assert np.array_equal(result, array)
        return seconds

    def get_anew():
        _takes_the_freed_memory = held[0].get()
        return get()

    return {"put": put, "get": get, "get to new memory": get_anew}


def row(work, best, ours, peer, target):
    rates = SIZE / best[ours] / 1e9, SIZE / best[peer] / 1e9
    verb, *rest = ours.split()
    title = " ".join([verb, f"of {SIZE >> 20} MiB", *rest])
    return Row(title + work, "GB/s", *rates, peer, target)


def on_one_host(array):
    used = array.copy()
    peers = {
        "memcpy": lambda: timed(lambda: np.copyto(used, array))[0],
        "memcpy to a new array": lambda: timed(array.copy)[0],
    }
    with dref.local(1, "cpu") as s:
        best = best_of(our_timers(s, array) | peers, ROUNDS)

    yield row("", best, "put", "memcpy", 0.5)
    yield row("", best, "get", "memcpy", 0.5)
    yield row("", best, "get to new memory", "memcpy to a new array", None)


def best_turn(timer):
    return lambda: min(timer() for _ in range(RELAY_TURNS))


def over_tcp(array):
    peer = "a bare two-hop relay"
    with contextlib.ExitStack() as stack:
        keys = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        subprocess.run(["dref", "keygen", keys], check=True, stdout=subprocess.DEVNULL)
        stack.enter_context(shared_memory(False))
        s = stack.enter_context(start_cluster(stack, "tcp", keys, workers=1)())

        relay = {peer: lambda: float(subprocess.check_output([PROGRAMS / "relay", str(SIZE)]))}
        ours = our_timers(s, array)
        ours = {name: best_turn(ours[name]) for name in ("put", "get")}
        best = best_of(ours | relay, TCP_ROUNDS)

    yield row(", over TCP", best, "put", peer, 0.6)
    yield row(", over TCP", best, "get", peer, 0.6)


def rows(word=""):
    array = np.random.default_rng(0).integers(1 << 62, size=SIZE // 8)
    for title, setting in {"memcpy": on_one_host, "TCP": over_tcp}.items():
        if word in title:
            yield from setting(array)
