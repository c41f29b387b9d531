"""Scenario 5: a controller that is killed and restarted, and the names that outlive it."""

import contextlib
import signal

import numpy as np
import pytest

import dref
from scenarios import X, assert_working, either_transport, figures, held, stopped
from support import raises, wait_until

pytestmark = either_transport

NAMES = ("w0", "w1")


def restart(daemons, *names):
    daemons.kill("controller")
    daemons.start_controller()
    daemons.wait_for(*names)


def assert_holds(daemons, name, *parts):
    with daemons.connect(like=name) as session:
        register = session.open(name)
        for rank, part in enumerate(parts):
            np.testing.assert_array_equal(register.get(rank), part)


@pytest.fixture
def session(daemons):
    """A session whose X is kept as "x", in two shards."""
    with contextlib.closing(daemons.start(2).connect()) as opened:
        opened.put(X, shard=0).keep("x")
        opened.sync()
        yield opened


def test_scenario_5_clients_get_unavailable_and_workers_serve_the_next(daemons, session):
    x = session.allreduce(session.put(X))
    with stopped(daemons, "w0"):
        read = x.get_async()
        daemons.kill("controller")

    for call in (read.result, session.sync, lambda: x + x):
        with raises("unavailable", "lost the controller", daemons.url):
            call()

    daemons.start_controller()
    daemons.wait_for(*NAMES)
    with daemons.connect() as again:
        assert_working(again)
        np.testing.assert_array_equal(again.allgather(again.open("x")).get(1), X)


def test_scenario_5_named_registers_stay_and_the_rest_go(daemons, session):
    unnamed = session.put(X)
    session.open("x").keep("alias")
    session.put("text", on=[1]).keep("string")
    session.sync()

    for _ in range(2):
        restart(daemons, *NAMES)
        assert_holds(daemons, "x", X[:3], X[3:])
    with raises("unavailable"):
        unnamed.get()

    assert figures(daemons, "bytes") == [X.nbytes // 2] * 2
    with daemons.connect() as later:
        assert later.names() == ["alias", "string", "x"]
        assert later.open("x").id == later.open("alias").id
        assert later.open("string").get(1) == "text"
        for name in later.names():
            later.forget(name)
    wait_until(lambda: figures(daemons, "registers") == [0, 0], "the frees")


def test_names_that_were_moved_or_forgotten_stay_so(daemons, session):
    session.put(X).keep("gone")
    session.forget("gone")
    session.sync()
    with daemons.connect(workers=["w1"]) as other:
        other.put(2 * X).keep("x")
    session.sync()

    restart(daemons, *NAMES)
    with daemons.connect(like="x") as later:
        assert (later.workers, later.names()) == (("w1",), ["x"])
    assert_holds(daemons, "x", 2 * X)


def test_a_write_on_one_rank_and_a_claim_are_kept(daemons, session):
    x = session.open("x")
    x.set(X, worker=0)
    session.call("matmul", x, session.put(X[:2]), out=x, on=[1])
    cause = x.error(1).message
    session.sync()

    restart(daemons, *NAMES)
    assert_holds(daemons, "x", X)
    with daemons.connect() as later:
        assert later.open("x").error(1).message == cause


def test_scenario_5_a_register_caught_half_written_is_claimed_everywhere(daemons, session):
    x = session.open("x")
    session.put(X).keep("whole")
    session.sync()

    with held(daemons, "w1"):
        x += 1
        session.barrier()
        wait_until(lambda: figures(daemons, "waiting_for")[0] == ["w1"], "rank 0 to have written")
        restart(daemons, *NAMES)

    assert_holds(daemons, "whole", X, X)
    with daemons.connect(like="x") as later:
        x = later.open("x")
        for rank in range(2):
            with raises("mismatch", "'x' was being written"):
                x.get(rank)
        with raises("mismatch", "cannot roll back"):
            x.rollback()
        with raises("mismatch", "'x' was being written"):
            x.get(0)
        x.set(X)

    restart(daemons, *NAMES)
    assert_holds(daemons, "x", X, X)


def test_a_member_counts_as_lost_until_it_is_back(daemons, session):
    daemons.signal("w1", signal.SIGSTOP)
    restart(daemons, "w0")

    with contextlib.closing(daemons.connect(like="x")) as later:
        x = later.open("x")
        np.testing.assert_array_equal(x.get(0), X[:3])
        with raises("worker_lost", "'w1'", "controller"):
            x.get(1)

        daemons.signal("w1", signal.SIGCONT)
        daemons.wait_for("w1")
        np.testing.assert_array_equal(later.allgather(x).get(1), X)


def test_a_late_member_brings_back_nothing_that_has_changed(daemons, session):
    session.put(X).keep("gone")
    session.sync()
    daemons.signal("w1", signal.SIGSTOP)
    restart(daemons, "w0")

    with contextlib.closing(daemons.connect(like="x")) as later:
        x = later.open("x")
        x += 1
        later.forget("gone")
        daemons.signal("w1", signal.SIGCONT)
        daemons.wait_for("w1")

        np.testing.assert_array_equal(x.get(0), X[:3] + 1)
        assert x.error(1).code == "worker_lost"
        assert later.names() == ["x"]
        assert figures(daemons, "bytes")[1] == 0


@pytest.mark.parametrize("first", NAMES)
def test_a_member_that_restarted_too_has_lost_only_its_own_part(daemons, session, first):
    daemons.signal("w0", signal.SIGSTOP)
    daemons.kill("controller")
    daemons.kill("w1")
    daemons.start_controller()
    for name in sorted(NAMES, key=lambda name: name != first):
        if name == "w0":
            daemons.signal("w0", signal.SIGCONT)
        else:
            daemons.start_worker("w1")
        daemons.wait_for(name)

    assert_holds(daemons, "x", X[:3])
    with contextlib.closing(daemons.connect()) as later:
        assert later.open("x").error(1).code == "worker_lost"
        later.open("x").set(X[3:], worker=1)
        later.sync()

    restart(daemons, *NAMES)
    assert_holds(daemons, "x", X[:3], X[3:])


def test_a_worker_that_was_lost_keeps_nothing_but_learns_its_names_again(daemons):
    daemons.start_controller("--heartbeat-limit", 1)
    daemons.start_worker("w0")
    with contextlib.closing(daemons.connect()) as session:
        x = session.put(X)
        x.keep("x")
        session.sync()
        daemons.signal("w0", signal.SIGSTOP)
        daemons.wait_for("w0", state="lost")
        daemons.signal("w0", signal.SIGCONT)
        daemons.wait_for("w0")

        assert x.error().code == "worker_lost"
        assert figures(daemons, "bytes") == [0]
        x.set(2 * X)
        session.sync()

    restart(daemons, "w0")
    assert_holds(daemons, "x", 2 * X)


def test_scenario_5_a_refused_rollback_does_not_cost_a_late_worker_its_part(daemons, session):
    with stopped(daemons, "w1"):
        restart(daemons, "w0")
        with contextlib.closing(daemons.connect(like="x")) as early:
            x = early.open("x")
            with pytest.raises(dref.Error, match="w1"):
                x.rollback()

    daemons.wait_for(*NAMES)
    assert_holds(daemons, "x", X[:3], X[3:])
    restart(daemons, *NAMES)
    assert_holds(daemons, "x", X[:3], X[3:])
