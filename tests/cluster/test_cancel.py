"""Cancelling queued commands, beyond scenario 4."""

import numpy as np
import pytest

from scenarios import X, held, join, start
from support import wait_until


@pytest.fixture
def session(daemons):
    with join(start(daemons, 2)) as opened:
        yield opened


def test_with_nothing_queued_nothing_is_claimed(session):
    x = session.put(X) + 1
    session.sync()
    session.cancel()
    np.testing.assert_array_equal((x + 1).get(1), X + 2)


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


@pytest.mark.slow
def test_closing_gives_up_on_a_controller_that_has_no_room(daemons, session):
    with held(daemons, "w1"):
        for _ in range(2000):
            session.cancel()
        session.close()
    wait_until(lambda: daemons.status()["sessions"] == 1, "the session to end")


def test_a_cancel_needs_no_credit_and_spares_other_sessions(daemons, session):
    x = session.put(X)
    session.sync()
    with daemons.connect(workers=["w1"]) as other:
        with held(daemons, "w1"):
            theirs = other.put(X) + 1
            for _ in range(12000):  # most of them wait at the controller
                x += 1
            session.cancel()
            session.cancel()
            session.status()
        np.testing.assert_array_equal(theirs.get(), X + 1)

    assert [x.error(rank).code for rank in (0, 1)] == ["cancelled"] * 2
    x.set(X)
    np.testing.assert_array_equal((x + 1).get(1), X + 1)
