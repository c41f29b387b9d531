"""Allreduce beside Open MPI and Gloo, and the traffic that it takes."""

import contextlib
import functools
import subprocess
import tempfile
import time
from pathlib import Path

import dref
from allreduce_peers import ALGORITHMS, build_mpi_program, digest, gloo, input_of, open_mpi
from measure import Row, best_of, shared_memory
from tls import start_cluster

KIB, MIB = 1 << 10, 1 << 20
SIZES = {"4 KiB": 4 * KIB, "1 MiB": MIB, "64 MiB": 64 * MIB}
ROUNDS = 10
TURN = 0.04  # seconds


def ours(s):
    """A contestant that repeats a program of one allreduce, timed from the client."""

    @functools.lru_cache(1)
    def prepare(count):
        x = s.put_each([input_of(rank, count) for rank in range(s.num_workers)])
        y = s.zeros([count], "f32")
        with s.record() as program:
            s.allreduce(x, out=y)
        return program, y

    def turn(count, repeats):
        program, y = prepare(count)
        y *= 0
        program.run().wait()
        start = time.perf_counter()
        done = program.run(repeat=repeats).wait()
        s.sync()
        seconds = time.perf_counter() - start

        assert done == repeats
        return seconds / repeats, digest(y.get(s.num_workers - 1))

    return turn


def race(contestants, ranks, size):
    """The fewest microseconds of each. A turn is sized by the last, and its result is checked."""
    count = size // 4
    expected = digest(sum(input_of(rank, count) for rank in range(ranks)))
    repeats = dict.fromkeys(contestants, 2)

    def turn(name):
        seconds, result = contestants[name](count, repeats[name])
        assert result == expected, f"{name} gave a wrong sum"
        repeats[name] = max(2, round(TURN / seconds))
        return seconds * 1e6

    return best_of({name: functools.partial(turn, name) for name in contestants}, ROUNDS)


def beside(work, times, peer, target):
    """The row of dref and the best of a peer's entries."""
    name = min((name for name in times if name.startswith(peer)), key=times.get)
    return Row(work, "us", times["dref"], times[name], name, target, lower_is_better=True)


def enter_mpi(stack, ranks, transport):
    program = build_mpi_program()
    return {
        f"Open MPI, {name}": stack.enter_context(open_mpi(program, ranks, transport, name))
        for name in ALGORITHMS
    }


def local(workers):
    with shared_memory(True):
        return dref.local(workers=workers, device="cpu", threads=1)


def in_shared_memory():
    with local(2) as s, contextlib.ExitStack() as stack:
        contestants = {"dref": ours(s)} | enter_mpi(stack, 2, "vader")
        for label, size in SIZES.items():
            target = 1.2 if size < MIB else 1 / 1.3
            yield beside(f"allreduce of {label}", race(contestants, 2, size), "Open MPI", target)


def over_tcp():
    with contextlib.ExitStack() as stack:
        keys = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        subprocess.run(["dref", "keygen", keys], check=True, stdout=subprocess.DEVNULL)
        s = stack.enter_context(start_cluster(stack, "tcp", keys)())
        contestants = {"dref": ours(s), "Gloo": stack.enter_context(gloo())}
        contestants |= enter_mpi(stack, 2, "tcp")

        for label, size in SIZES.items():
            work, times = f"allreduce of {label} over TCP", race(contestants, 2, size)
            yield beside(work, times, "Gloo", 1.0)
            yield beside(work, times, "Open MPI", 1.0 if size > MIB else None)


def traffic(s, size):
    def sent():
        s.sync()
        return [worker["peer_bytes_sent"] for worker in s.status()["workers"]]

    x = s.zeros([size // 4], "f32")
    before = sent()
    s.allreduce(x)
    return max(after - earlier for after, earlier in zip(sent(), before, strict=True))


def among_many():
    for ranks in 4, 8:
        work = f"allreduce of 1 MiB on {ranks} workers"
        with local(ranks) as s, contextlib.ExitStack() as stack:
            sent, bound = traffic(s, MIB) / KIB, 2 * (ranks - 1) / ranks * MIB / KIB
            yield Row(f"{work}: sent by each", "KiB", sent, bound, "2(n-1)/n", 1.01, True)

            contestants = {"dref": ours(s)} | enter_mpi(stack, ranks, "vader")
            yield beside(work, race(contestants, ranks, MIB), "Open MPI", None)


def rows(word=""):
    for name, part in {"shm": in_shared_memory, "tcp": over_tcp, "many": among_many}.items():
        if word in name:
            yield from part()
