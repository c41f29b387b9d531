"""One tiny call on two workers and then a sync, from Python: over shared memory beside Disco, and
over nng alone beside two round trips on a bare nng stream, which is the least that it could take.
"""

import subprocess
import tempfile
import time

import numpy as np

import disco
import dref
from measure import PROGRAMS, Missing, Row, Skipped, best_of, shared_memory

WORKERS = 2
TRIPS = 2_000
ROUNDS = 7
ADD_ONE = "task add_one(x: f32[N]) -> (y: f32[N]) { y[i] = x[i] + 1 }"


def time_ours(s):
    add_one, total = s.task(ADD_ONE), s.put(np.zeros(1, np.float32))
    s.sync()

    start = time.perf_counter()
    for _ in range(TRIPS):
        total = add_one(total)
        s.sync()
    seconds = time.perf_counter() - start

    assert [total.get(worker).item() for worker in range(WORKERS)] == [TRIPS] * WORKERS
    return seconds


def time_bare_nng():
    """A command and its answer cross two links each way."""
    with tempfile.TemporaryDirectory() as folder:
        command = [PROGRAMS / "nng_echo", f"ipc://{folder}/socket", str(2 * TRIPS)]
        seconds, total = map(float, subprocess.check_output(command).split())

    assert total == 2 * TRIPS
    return seconds


def compare(link, time_peer):
    """Microseconds for a trip: ours, and the peer's."""
    with shared_memory(link == "shm"), dref.local(WORKERS, "cpu", threads=1) as s:
        status = s.status()
        assert {end["link"] for end in status["clients"] + status["workers"]} == {link}
        best = best_of({"ours": lambda: time_ours(s), "peer": time_peer}, ROUNDS)
    return 1e6 * best["ours"] / TRIPS, 1e6 * best["peer"] / TRIPS


def rows():
    work = "one tiny call on 2 workers, then sync, from Python"
    try:
        with disco.Session() as peer:
            figures = compare("shm", lambda: peer.round_trips(TRIPS))
        yield Row(work, "us", *figures, disco.NAME, 1 / 3, lower_is_better=True)
    except Missing as why:
        yield Skipped(work, str(why))

    figures = compare("ipc", time_bare_nng)
    peer_name = "two bare nng round trips"
    yield Row(f"{work}, DREF_NO_SHM=1", "us", *figures, peer_name, 1.3, lower_is_better=True)
