"""Sessions side by side, and at the scale where leases, credits and pieces come into play."""

import contextlib
import signal
import threading

import numpy as np

from support import raises, wait_until


def test_ids_outlast_their_leases_and_are_never_reused(connect):
    sessions = [connect(1), connect(1)]
    ones = [session.put(np.float32(1)) for session in sessions]
    ids = {one.copy().id for _ in range(140_000) for one in ones}
    assert len(ids) == 280_000
    assert ones[1].copy().get() == 1


def test_the_last_command_of_a_burst_leaves_by_itself(daemons):
    with daemons.start(1).connect() as session:
        held = [session.zeros(1) for _ in range(3)]
        wait_until(lambda: daemons.status()["workers"][0]["registers"] == len(held), "the commands")


def test_a_stopped_worker_holds_its_own_clients_back_and_no_others(daemons):
    daemons.start_controller("--heartbeat-limit", "600")
    daemons.start_worker("w0")
    daemons.start_worker("w1")
    sent = []

    def put_many(session):
        for index in range(64):
            sent.append(session.put(np.full(1 << 18, index, np.float32)))

    with daemons.connect(workers=["w0"]) as held, daemons.connect(workers=["w1"]) as free:
        daemons.signal("w0", signal.SIGSTOP)
        sender = threading.Thread(target=put_many, args=[held])
        sender.start()
        wait_until(lambda: len(sent) >= 10, "the credit to be used")

        assert (free.put(np.float32(2)) * 3).get() == 6
        assert len(free.status()["workers"]) == 2
        assert len(sent) <= 13, "credits allow 4 MiB at a worker and 8 MiB at the controller"

        daemons.signal("w0", signal.SIGCONT)
        sender.join()
        assert [x.slice(0, -1).get()[0] for x in sent] == list(range(64))


def test_large_values_in_every_layout(connect, rng):
    session = connect(3)
    whole = rng.integers(0, 1 << 15, (5, 701, 303)).astype(np.int16)
    for axis in range(3):
        x = session.put(whole, shard=axis, dtype="f64")
        np.testing.assert_array_equal(x.get(concat=axis), whole)
        np.testing.assert_array_equal(x.get(2), np.array_split(whole, 3, axis)[2])


def test_a_large_read_is_a_snapshot_and_is_released_even_if_dropped(daemons):
    with daemons.start(1).connect() as session:
        x = session.zeros(1 << 21)
        reads = []
        for _ in range(6):
            x += 1
            reads.append(x.get_async())
        del reads[1::2]
        assert [np.unique(read.result()).tolist() for read in reads] == [[1], [3], [5]]

        session.sync()
        session.sync()
        assert session.status()["workers"][0]["bytes"] == 4 << 21


def test_an_idle_worker_gives_pooled_memory_back(daemons):
    with daemons.start(1).connect() as session:
        session.zeros(1 << 20).free()
        session.sync()
        wait_until(lambda: session.status()["workers"][0]["pooled_bytes"] == 0, "the pool to empty")


def test_a_register_lives_while_any_name_or_session_holds_it(daemons):
    daemons.start(2)

    def registers():
        observer.sync()
        return observer.status()["workers"][1]["registers"]

    with daemons.connect() as observer:
        with daemons.connect() as owner:
            owner.put(np.float32([1])).keep("a").keep("b")
        first, second = observer.open("a"), observer.open("b")
        assert first.id == second.id

        observer.put(np.float32([2])).keep("a")
        observer.forget("b")
        first.free()
        assert (second.last() + 1).get().tolist() == [2]
        assert registers() == 1

        with daemons.connect(workers=["w0"]) as narrow:
            with raises("mismatch", "'a'", "w0, w1"):
                narrow.open("a")
            narrow.forget("a")
        assert registers() == 0


def test_giving_up_a_named_register_does_not_overwrite_it(connect):
    session = connect(2)
    session.put(np.float32([1])).keep("spared")
    try:
        assert session.call("add_inplace", session.open("spared").last(), 1).get().tolist() == [2]
        assert session.open("spared").get().tolist() == [1]
    finally:
        session.forget("spared")


def test_more_names_than_one_frame_holds(daemons):
    names = [f'{index:04} "é\\ '.ljust(250, "n") for index in range(2000)]
    with daemons.start(1).connect() as session:
        x = session.put(1)
        for name in reversed(names):
            x.keep(name)
        assert session.names() == names
        assert session.names("01") == names[100:200]


def test_sync_reports_unseen_failures_in_order_even_if_their_registers_are_gone(connect):
    session, bystander = connect(2), connect(2)
    x = session.zeros(6)
    failed = [x.reshape(size) for size in (7, 8, 9)]
    assert failed[1].error().code == "invalid_argument"
    failed.clear()

    bystander.sync()
    for size in (7, 9):
        with raises("invalid_argument", f"[{size}]"):
            session.sync()
    session.sync()


def test_a_failure_that_a_wait_gave_up_on_is_still_unseen(daemons):
    with contextlib.closing(daemons.start(1).connect()) as session:
        daemons.signal("w0", signal.SIGSTOP)
        failed = session.zeros(6).reshape(7)
        for wait in (session.sync, failed.get):
            with raises("timeout"):
                wait(timeout=0.01)

        daemons.signal("w0", signal.SIGCONT)
        with raises("invalid_argument", "[7]"):
            session.sync()
