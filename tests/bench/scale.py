"""The controller's processor time for each command, as a session gains workers."""

import contextlib
import os
import subprocess

import numpy as np

import dref
from measure import PROGRAMS, Row, best_of, cpu_seconds

WORKERS = [2, 8, 64]
CALLS = 2_000_000  # among all workers
SYNCS = 500
ROUNDS = 3


def pipelined_calls(session):
    count = CALLS // max(session.num_workers, 8)
    environment = os.environ | {"DREF_CONTROLLER": session.url}
    output = subprocess.check_output([PROGRAMS / "calls", str(count)], env=environment, text=True)
    assert output.split()[1:] == [str(count)] * session.num_workers
    return count


def syncs(session):
    for _ in range(SYNCS):
        session.sync()
    return SYNCS


WORK = {"a pipelined call": pipelined_calls, "a sync": syncs}


def microseconds_each(workers):
    with contextlib.closing(dref.local(workers, "cpu", threads=1)) as session:
        assert session.allreduce(session.put(np.ones(1))).get() == workers
        controller = session.status()["pid"]

        def cost_of(work):
            before = cpu_seconds(controller)
            commands = work(session)
            return 1e6 * (cpu_seconds(controller) - before) / commands

        return best_of({name: lambda w=work: cost_of(w) for name, work in WORK.items()}, ROUNDS)


def rows():
    """Every worker gets every command, so the cost may grow with their number, but no faster."""
    costs = {workers: microseconds_each(workers) for workers in [1, *WORKERS]}
    for name in WORK:
        for workers in WORKERS:
            yield Row(
                f"controller's time for {name}, {workers} workers",
                "µs",
                costs[workers][name],
                workers * costs[1][name],
                f"{workers} x one worker",
                1.0,
                lower_is_better=True,
            )
