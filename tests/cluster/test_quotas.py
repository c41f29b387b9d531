"""Quotas give `limit_exceeded`, and harm neither the session nor any other."""

import contextlib

import numpy as np

from support import raises, wait_until

X = np.arange(6, dtype=np.float32)
MEBIBYTE = (1 << 18,)  # of f32


def test_scenario_7_a_session_has_only_so_many_registers(daemons):
    daemons.start_controller("--max-registers", 3)
    daemons.start_worker("w0")
    with daemons.connect() as session, daemons.connect() as other:
        held = [session.put(X) for _ in range(3)]
        for make in (lambda: session.put(X), lambda: held[0] + 1):
            with raises("limit_exceeded", "3 registers"):
                make()

        held[0] += 1
        np.testing.assert_array_equal(other.put(X).get(), X)
        held.pop().free()
        np.testing.assert_array_equal((held[0] + 1).get(), X + 2)


def test_scenario_7_a_cluster_has_only_so_many_names(daemons):
    daemons.start_controller("--max-names", 2)
    daemons.start_worker("w0")
    with daemons.connect() as session:
        x = session.put(X)
        for name in ("a", "b", "a"):
            x.keep(name)
        with raises("limit_exceeded", "2 names"):
            x.keep("c")

        session.forget("a")
        x.keep("c")
        assert session.names() == ["b", "c"]


def test_scenario_7_a_cluster_has_only_so_many_sessions(daemons):
    daemons.start_controller("--max-sessions", 2)
    with daemons.connect(), daemons.connect(), raises("limit_exceeded", "2 sessions"):
        daemons.connect()


def test_scenario_7_a_session_has_only_its_share_of_memory(daemons):
    daemons.start(1, "--session-memory-limit", "2M")
    with contextlib.closing(daemons.connect()) as session, daemons.connect() as other:
        named, kept = (session.zeros(MEBIBYTE, "f32") for _ in range(2))
        named.keep("named")
        session.call("matmul", kept, kept.reshape(2, -1), out=kept)
        assert kept.error().code == "invalid_argument"

        with raises("limit_exceeded", "2 MiB", "of tensors"):
            session.put(X).get()
        theirs = other.open("named") + 1
        assert theirs.get().sum() == MEBIBYTE[0]

        kept.free()
        np.testing.assert_array_equal(session.put(X).get(), X)

    with daemons.connect() as later:
        later.forget("named")
        wait_until(lambda: later.status()["workers"][0]["bytes"] == 0, "the memory to go back")


def test_scenario_7_a_session_has_only_so_much_text(connect):
    session = connect(1)
    text = "x" * ((256 << 10) - 1)
    held = [session.put(text) for _ in range(1024)]

    assert held[1000].get() == text
    assert held[-1].error().code == "limit_exceeded"
    del held[:2]
    assert session.put(text).get() == text
