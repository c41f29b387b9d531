"""Cancelling queued commands, beyond scenario 4."""

import contextlib

import numpy as np
import pytest

import raw_client as raw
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


def test_a_put_that_ends_after_a_cancel_is_whole(daemons, session):
    """Another thread's cancel may fall between two of its pieces."""
    array = np.arange(100, dtype=np.float32)
    header = [raw.TENSOR, [raw.F32, array.size]]
    pieces = [raw.command(raw.UPLOAD, 1, header, 4 * i, x.tobytes()) for i, x in enumerate(array)]

    with contextlib.closing(raw.RawClient(daemons)) as client:
        with held(daemons, "w0", "w1"):
            client.push(b"".join([*pieces[:-1], raw.command(raw.CANCEL), pieces[-1]]))
            client.push(raw.command(raw.COMMIT, 1, outputs=[(client.reg + 1, raw.FRESH)]))
            client.push(raw.frame(raw.KEEP, 1, "x", client.reg + 1))
            session.status()

        wait_until(lambda: "x" in session.names(), "the name")
        np.testing.assert_array_equal(session.open("x").get(concat=0), np.tile(array, 2))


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
