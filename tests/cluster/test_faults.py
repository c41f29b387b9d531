"""Workers, clients and controllers that die or fall silent, beyond test_scenarios_*.py."""

import contextlib
import signal
import subprocess

import numpy as np
import pytest

import dref
from scenarios import X, figures
from support import raises, start_python, wait_until


@pytest.fixture
def session(daemons):
    with contextlib.closing(daemons.start(2).connect()) as opened:
        yield opened


def test_workers_may_start_first_and_rank_in_natural_order(daemons):
    for name in ("w10", "w2"):
        daemons.start_worker(name, wait=False)
    wait_until(lambda: "waiting for the controller" in daemons.log("w2"), "the worker to dial")
    daemons.start_controller()
    daemons.wait_for("w2", "w10")

    with daemons.connect() as session:
        assert session.workers == ("w2", "w10")
        np.testing.assert_array_equal(session.allreduce(session.put(X)).get(), 2 * X)


def test_a_killed_worker_claims_its_registers_and_the_other_keeps_its_own(daemons, session):
    x = session.put(X)
    session.sync()
    daemons.kill("w1")

    with raises("worker_lost", "'w1'") as read:
        x.get(1)
    with raises("worker_lost", "'w1'") as collective:
        session.allreduce(x).get(0)
    assert read.value.worker == collective.value.worker == 1
    assert read.value.root == collective.value.root == x.error().root

    np.testing.assert_array_equal((x + 1).get(0), X + 1)
    assert figures(session, "state") == ["ready", "lost"]
    session.sync()


def test_sync_reports_a_loss_once(daemons, session):
    daemons.kill("w0")
    with raises("worker_lost", "'w0'"):
        session.sync()
    session.sync()


@pytest.mark.parametrize("workers", [["w0", "w1"], ["w1"]])
def test_a_barrier_that_lacks_a_member_is_reported(daemons, session, workers):
    daemons.kill("w1")
    daemons.wait_for("w1", state="lost")
    with daemons.connect(workers=workers) as later:
        later.barrier()
        with raises("worker_lost", "'w1'"):
            later.sync()


def test_a_later_session_hears_of_a_loss_that_it_runs_into(daemons, session):
    session.put(X).keep("x")
    session.sync()
    daemons.kill("w1")
    daemons.wait_for("w1", state="lost")
    daemons.start_worker("w1")

    with daemons.connect() as later:
        later.sync()
        later.allreduce(later.open("x"))
        with raises("worker_lost", "'w1'"):
            later.sync()


@pytest.mark.parametrize("size", [1, 1 << 22], ids=["small", "large"])
def test_a_kill_ends_the_reads_that_wait(daemons, session, size):
    x = session.zeros(size)
    session.sync()
    daemons.signal("w1", signal.SIGSTOP)
    reads = [x.get_async(1), x.get_async(concat=0), x.get_async(0)]
    daemons.kill("w1")

    for read in reads[:2]:
        with raises("worker_lost"):
            read.result()
    assert reads[2].result().shape == (size,)

    x.free()
    session.sync()
    assert figures(session, "bytes") == [0, 0]


def test_a_kill_in_the_middle_of_reads_gives_whole_values_or_the_loss(daemons, session):
    whole = np.arange(1 << 22, dtype=np.int32)
    x = session.put(whole)
    reads = [x.get_async(1) for _ in range(16)]
    np.testing.assert_array_equal(reads[0].result(), whole)
    daemons.kill("w1")

    for read in reads[1:]:
        try:
            np.testing.assert_array_equal(read.result(), whole)
        except dref.Error as error:
            assert error.code == "worker_lost"
    np.testing.assert_array_equal(x.get(0), whole)


def test_a_killed_client_leaves_only_what_it_named(daemons, session):
    client = start_python(
        """
        import sys, dref, numpy as np
        s = dref.connect(sys.argv[1])
        held = [s.zeros(100_000) for _ in range(200)]
        s.put(np.float32([1, 2])).keep("kept")
        unread = held[0].get_async()
        s.sync()
        print("ready")
        while True:
            s.put(np.ones(1 << 22, np.float32))
        """,
        daemons.url,
    )
    with client:
        assert client.stdout.readline() == "ready\n"
        assert min(figures(session, "registers")) > 200
        client.kill()

    wait_until(lambda: figures(session, "bytes") == [8, 8], "the client's memory to be freed")
    assert figures(session, "registers") == [1, 1]
    assert session.open("kept").get(1).tolist() == [1, 2]


def test_a_killed_clients_work_is_skipped_but_for_what_reaches_a_name(daemons, session):
    code = """
        import sys, dref, numpy as np
        s = dref.connect(sys.argv[1])
        total = s.put(np.float32([0])).keep("total")
        a = s.zeros((4096, 4096))
        s.sync()
        print("ready")
        sys.stdin.readline()
        for _ in range(4):
            total += s.allreduce(s.put(np.float32([1])))
        for _ in range(1000):  # 137 TFLOP: far more than a test has time for
            s.allreduce(a @ a)
        s.names()
        print("sent")
        sys.stdin.readline()
        """
    with start_python(code, daemons.url, stdin=subprocess.PIPE) as client:
        assert client.stdout.readline() == "ready\n"
        daemons.signal("w1", signal.SIGSTOP)
        print(file=client.stdin, flush=True)
        assert client.stdout.readline() == "sent\n"
        client.kill()
    daemons.signal("w1", signal.SIGCONT)

    total = session.open("total")
    assert [total.get(rank).item() for rank in range(2)] == [8, 8]
    wait_until(lambda: figures(session, "registers") == [1, 1], "the client's registers to go")
    assert session.failures() == []


def test_a_forked_child_does_not_keep_a_killed_clients_registers(daemons, session):
    code = """
        import os, sys, dref
        s = dref.connect(sys.argv[1])
        x = s.zeros(1000)
        s.sync()
        if os.fork() == 0:
            print("forked")
        sys.stdin.read()
        os._exit(0)
        """
    with start_python(code, daemons.url, stdin=subprocess.PIPE) as client:
        assert client.stdout.readline() == "forked\n"
        assert figures(session, "bytes") == [4000, 4000]
        client.kill()
        wait_until(lambda: figures(session, "bytes") == [0, 0], "the client's memory to be freed")


def test_a_silent_controller_ends_a_wait(daemons):
    daemons.start_controller("--heartbeat-limit", "1")
    with contextlib.closing(daemons.connect()) as session:
        daemons.signal("controller", signal.SIGSTOP)
        with raises("unavailable", "said nothing"):
            session.status()


def test_a_silent_controller_ends_a_read_that_is_polled(daemons):
    daemons.start_controller("--heartbeat-limit", "1")
    daemons.start_worker("w0")
    with contextlib.closing(daemons.connect()) as session:
        daemons.signal("controller", signal.SIGSTOP)
        read = session.put(X).get_async()
        wait_until(read.done, "the read to end")
        with raises("unavailable", "said nothing"):
            read.result()


def test_a_worker_that_comes_back_has_the_sessions_functions(daemons, session):
    text = "task scale(x: f32[N]) -> (y: f32[N]) { attr by = 2\n y[i] = by * x[i] }"
    twice, thrice, freed = session.task(text), session.task(text, by=3), session.task(text)
    freed.free()
    session.sync()
    daemons.kill("w1")
    daemons.wait_for("w1", state="lost")
    daemons.start_worker("w1")

    np.testing.assert_array_equal(thrice(twice(session.put(X))).get(1), 6 * X)
    wait_until(lambda: figures(session, "registers") == [2, 2], "only the two functions to be left")
