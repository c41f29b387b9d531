"""Scenarios 1 to 4: workers that run out of memory, die, fall silent, come back, or take long."""

import contextlib
import itertools
import os
import signal
import threading

import numpy as np
import pytest

import devices
import dref
from cli import Cli
from scenarios import (
    MEBIBYTE,
    X,
    assert_working,
    either_transport,
    figures,
    gated_compiler,
    held,
    join,
    scaled,
    start,
    stopped,
)
from support import raises, sample, wait_until

pytestmark = either_transport

RANKS = range(3)
TWICE = "task twice(x: f32[N]) -> (y: f32[N]) { y[i] = 2 * x[i] }"


# ---- 1. A lack of memory ----


def test_scenario_1_every_rank_names_the_worker_that_had_no_memory(daemons):
    elements = 3 * MEBIBYTE // 4
    with join(start(daemons, 3, "--memory-limit", "16M")) as session:
        x = session.put(np.ones(elements, np.float32))

        for poor, where in itertools.product(RANKS, ["input", "output"]):
            ballast = session.zeros(11 * MEBIBYTE, "u8", on=[poor])
            total = session.allreduce(x + 0 if where == "input" else x)
            for rank in RANKS:
                with raises("out_of_memory", f"{3 * MEBIBYTE} bytes") as caught:
                    total.get(rank)
                assert (caught.value.worker, caught.value.worker_name) == (poor, f"w{poor}")

            ballast.free()
            session.allreduce(x, out=total)
            assert all((total.get(rank) == 3).all() for rank in RANKS)
            total.free()


# ---- 2. A kill or a stop ----


def loop_of_collectives(session, size, mishap):
    """Calls `mishap` while rounds are under way, and returns the last round's result."""
    x = session.put(np.arange(size, dtype=np.float32))
    for turn in range(40):
        x = session.allreduce(session.allgather(session.reduce_scatter(x, op="max")), "min")
        if turn == 10:
            under_way = x.get_async()
        if turn == 30:
            np.testing.assert_array_equal(under_way.result(), np.arange(size))
            mishap()
    return x


def assert_only_lost(session, victim, result, older, words):
    survivors = [rank for rank in RANKS if rank != victim]
    claims = [result.error(rank) for rank in RANKS]
    assert {(each.code, each.worker, each.root) for each in claims} == {
        ("worker_lost", victim, claims[0].root)
    }
    assert words in claims[0].message

    total = session.allreduce(older, on=survivors)
    for rank in survivors:
        np.testing.assert_array_equal(older.get(rank), X)
        np.testing.assert_array_equal(total.get(rank), 2 * X)


@pytest.mark.parametrize(("victim", "size"), sample(itertools.product(RANKS, [4, 300_000]), 2))
def test_scenario_2_a_kill_in_a_loop_of_collectives_is_seen_at_once(daemons, victim, size):
    with join(start(daemons, 3)) as session:
        older = session.put(X)
        result = loop_of_collectives(session, size, lambda: daemons.kill(f"w{victim}"))
        assert_only_lost(session, victim, result, older, f"'w{victim}'")


@pytest.mark.parametrize(("victim", "limit"), scaled([(0, 1), (1, 1.5), (2, None)], [(1, 1.5)]))
def test_scenario_2_a_stop_is_seen_at_the_heartbeat_limit_and_is_final(daemons, victim, limit):
    name = f"w{victim}"
    with join(start(daemons, 3, limit=limit)) as session:
        older = session.put(X).keep("older")
        incarnation = figures(session, "incarnation")[victim]
        result = loop_of_collectives(session, 4, lambda: daemons.signal(name, signal.SIGSTOP))
        unanswered = older.get_async(victim)
        assert_only_lost(session, victim, result, older, f"no heartbeat for {limit or 5} s")

        daemons.signal(name, signal.SIGCONT)
        daemons.wait_for(name)
        assert figures(session, "incarnation")[victim] > incarnation
        assert figures(session, "bytes")[victim] == 0
        for read in (unanswered.result, lambda: older.get(victim), session.allreduce(older).get):
            with raises("worker_lost", "heartbeat"):
                read()
        assert_working(session)


# ---- 3. A restart ----


def heal(session, victim, x, twice):
    claim = session.allreduce(x).error((victim + 1) % 3)
    assert (claim.code, claim.worker, claim.depth) == ("worker_lost", victim, 1)

    x.set(X, worker=victim)
    total = session.allreduce(twice(x))
    for rank in RANKS:
        np.testing.assert_array_equal(total.get(rank), 6 * X)


def test_scenario_3_the_same_session_rewrites_a_restarted_workers_registers(daemons):
    with join(start(daemons, 3)) as session:
        x, twice = session.put(X), session.task(TWICE)
        for victim in RANKS:
            assert_working(session)
            daemons.kill(f"w{victim}")
            daemons.wait_for(f"w{victim}", state="lost")
            daemons.start_worker(f"w{victim}")
            heal(session, victim, x, twice)


@pytest.fixture(params=["dref.local", "dref up"])
def supervised(request, tmp_path):
    if request.param == "dref.local":
        with contextlib.closing(dref.local(3, devices.DEVICE)) as session:
            yield session
        return

    cli = Cli(tmp_path)
    url = cli("up", "-n", 3, "--device", devices.DEVICE).strip()
    try:
        with contextlib.closing(dref.connect(url)) as session:
            yield session
    finally:
        cli("down")


def test_scenario_3_a_local_cluster_restarts_a_dead_worker(supervised, rng):
    session, victim = supervised, int(rng.choice(RANKS))
    x, twice = session.put(X), session.task(TWICE)
    session.sync()
    before = session.status()["workers"][victim]

    def successor():
        worker = session.status()["workers"][victim]
        return worker["pid"] != before["pid"] and worker

    os.kill(before["pid"], signal.SIGKILL)
    after = wait_until(successor, "the restart")
    for key in ("name", "state", "device", "threads", "memory_limit"):
        assert after[key] == before[key]
    heal(session, victim, x, twice)


# ---- 4. A long command ----

LIMIT = 1
BUMP = "task bump(x: f32[N]) -> (y: f32[N] shares x) { y[i] = x[i] + 1 }"


def start_gated_worker(daemons, name, gate):
    """Its calls last for as long as `gate` exists: in the compiler, or on a fake card."""
    if devices.KIND == "gpu":
        pytest.skip("nothing can hold a real card's kernel")

    on_a_card = {"DREF_FAKE_HOLD": str(gate), "DREF_NO_NCCL": "1"}
    daemons.start_worker(name, env=on_a_card if devices.ON_CUDA else gated_compiler(gate, "true"))


def interrupt(wait):
    ctrl_c = threading.Timer(0.1, os.kill, (os.getpid(), signal.SIGINT))
    try:
        with pytest.raises(KeyboardInterrupt):
            ctrl_c.start()
            wait()
    finally:
        ctrl_c.cancel()


def test_scenario_4_a_command_may_take_far_longer_than_the_heartbeat_limit(daemons, tmp_path):
    gate, cli = tmp_path / "gate", Cli(tmp_path, DREF_CONTROLLER=daemons.url)
    start_gated_worker(start(daemons, 1, limit=LIMIT), "w1", gate)

    with daemons.connect() as session:
        x, other, bump = session.put(X), session.put(-X), session.task(BUMP)
        gate.touch()
        total = session.allreduce(bump(x))
        future = total.get_async()

        wait_until(lambda: figures(session, "waiting_for") == [["w1"], []], "w0 to wait for w1")
        assert "allreduce, waiting for w1" in cli("status")
        assert figures(session, "doing")[1] == ("allreduce" if devices.ON_CUDA else "call")

        interrupt(total.get)
        for wait in (total.get, future.result, session.sync):
            with raises("timeout"):
                wait(timeout=LIMIT * scaled(1.5, 0.7))
        assert figures(session, "state") == ["ready"] * 2
        gate.unlink()

        np.testing.assert_array_equal(other.get(), -X)
        np.testing.assert_array_equal(future.result(), 2 * (X + 1))
        np.testing.assert_array_equal(total.get(), 2 * (X + 1))
        np.testing.assert_array_equal(x.get(1), X + 1)


def test_scenario_4_the_status_shows_a_wait_whose_client_has_gone(daemons):
    start(daemons, 2)
    with held(daemons, "w1"):
        with join(daemons, "w0", "w1") as session:
            session.barrier()
        wait_until(lambda: figures(daemons, "waiting_for")[0] == ["w1"], "w0 to wait for w1")


def test_scenario_4_the_call_after_an_abandoned_wait_gets_its_own_answer(daemons):
    with start(daemons, 1).connect() as session:
        values = [np.full(size, size, np.int32) for size in (3, 1 << 20, 5, 1 << 19)]
        registers = [session.put(value) for value in values]
        session.sync()
        with stopped(daemons, "w0"):
            for register in registers[:2]:
                with raises("timeout"):
                    register.get(timeout=0.01)
                interrupt(register.get)

        for register, value in reversed(list(zip(registers, values, strict=True))):
            np.testing.assert_array_equal(register.get(), value)
            register.free()
        wait_until(lambda: figures(session, "bytes") == [0], "the abandoned reads to be released")


def test_scenario_4_queued_work_can_be_cancelled(daemons):
    with join(start(daemons, 2)) as session:
        before = session.put(X)
        session.sync()

        with held(daemons, "w1"):
            first = before + 1
            twice = session.task(TWICE)
            total = session.allreduce(first)
            wait_until(lambda: figures(session, "waiting_for")[0] == ["w1"], "w0 to be ahead")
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
