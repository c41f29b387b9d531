"""Cancelling queued commands. A barrier with a stopped third worker holds rank 1 back."""

import contextlib
import signal

import numpy as np
import pytest

import devices
from support import raises, wait_until

X = np.arange(6, dtype=np.float32)
TWICE = "task twice(x: f32[N]) -> (y: f32[N]) { y[i] = 2 * x[i] }"


@pytest.fixture
def session(daemons):
    daemons.start_controller("--heartbeat-limit", 600)
    for name in ("w0", "w1", "w2"):
        daemons.start_worker(name)
    with contextlib.closing(daemons.connect(workers=["w0", "w1"])) as opened:
        yield opened


@contextlib.contextmanager
def held(daemons, *names):
    """These workers run nothing more until the block has ended, and they have heard all so far."""
    with daemons.connect(workers=[*names, "w2"]) as blocker:

        def waits():
            workers = blocker.status()["workers"]
            return all(each["waiting_for"] == ["w2"] for each in workers if each["name"] in names)

        daemons.signal("w2", signal.SIGSTOP)
        blocker.barrier()
        wait_until(waits, "the barrier")
        yield
        blocker.status()
        daemons.signal("w2", signal.SIGCONT)


def test_with_nothing_queued_nothing_is_claimed(session):
    x = session.put(X) + 1
    session.sync()
    session.cancel()
    np.testing.assert_array_equal((x + 1).get(1), X + 2)


@devices.needs_cpu  # on a GPU, a read of one rank waits for all
def test_a_rank_that_has_finished_claims_what_another_skips(daemons, session):
    before = session.put(X)
    session.sync()

    with held(daemons, "w1"):
        first = before + 1
        twice = session.task(TWICE)
        np.testing.assert_array_equal(first.get(0), X + 1)
        total = session.allreduce(first)
        pending = total.get_async(0)
        session.cancel()
        after = twice(before)
        session.status()

    errors = [register.error(rank) for register in (first, total) for rank in (0, 1)]
    assert {(error.code, error.root) for error in errors} == {("cancelled", errors[0].root)}
    with raises("cancelled"):
        pending.result()
    np.testing.assert_array_equal(session.allreduce(after).get(), 4 * X)
    session.sync()


def test_a_write_that_every_rank_skipped_can_be_rolled_back(daemons, session):
    x = session.put(X)
    session.sync()
    with held(daemons, "w0", "w1"):
        x += 1
        session.cancel()
        session.status()

    session.sync()
    assert x.error().code == "cancelled"
    x.rollback()
    np.testing.assert_array_equal(x.get(1), X)


def test_a_cancel_needs_no_credit_and_spares_other_sessions(daemons, session):
    x = session.put(X)
    session.sync()
    with daemons.connect(workers=["w1"]) as other, held(daemons, "w1"):
        theirs = other.put(X) + 1
        for _ in range(12000):  # more than the workers' credit, so some wait at the controller
            x += 1
        session.cancel()
        session.cancel()
        session.status()
        daemons.signal("w2", signal.SIGCONT)
        np.testing.assert_array_equal(theirs.get(), X + 1)

    assert [x.error(rank).code for rank in (0, 1)] == ["cancelled"] * 2
    x.set(X)
    np.testing.assert_array_equal((x + 1).get(1), X + 1)
