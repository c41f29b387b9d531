"""Programs when workers, clients and controllers go, or memory is short."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from scenarios import MEBIBYTE, X, assert_working, either_transport, figures, join, start
from support import raises, start_python, wait_until

pytestmark = either_transport

NEGATIVE = "task negative(x: f32[N]) -> (y: bool[]) { y[] = x[0] < 0.0 }"


@pytest.mark.parametrize("victim", [0, 2])
def test_a_loss_ends_a_run_that_has_a_condition_and_a_restart_restores_the_program(daemons, victim):
    with join(start(daemons, 3)) as session:
        x, negative = session.put(X), session.task(NEGATIVE)
        with session.record() as p:
            session.allreduce(x + 1, op="max", out=x)
            p.emit(x)
            p.stop_if(negative(x))
        del negative

        run = p.run(repeat=None)
        next(run)
        daemons.kill(f"w{victim}")
        with raises("worker_lost", f"w{victim}"):
            for count, emitted in enumerate(run, 2):
                assert_array_equal(emitted, X + count)
        with raises("worker_lost", f"w{victim}"):
            run.wait()
        assert x.error(1).code == "worker_lost"
        with raises("worker_lost"):
            p.run(repeat=None).wait()

        daemons.start_worker(f"w{victim}")
        x.set(X)
        assert_array_equal(list(p.run(repeat=3)), [X + 1, X + 2, X + 3])


def test_ranks_that_need_no_other_finish_their_run(daemons):
    with join(start(daemons, 2)) as session:
        x = session.put(X)
        with session.record() as p:
            x += 1
            p.emit(x)

        daemons.kill("w0")
        daemons.wait_for("w0", state="lost")
        with raises("worker_lost"):
            next(p.run(repeat=50000))
        assert_array_equal(x.get(1), X + 50000)


def test_a_clients_death_cancels_its_run_and_frees_what_it_held(daemons):
    start(daemons, 2)
    code = """
        import dref, sys, time
        s = dref.connect(sys.argv[1])
        x, ballast = s.zeros(4).keep("x"), s.zeros(100000)
        with s.record() as p:
            s.allreduce(ballast)
            x += 1
        p.run(repeat=None)
        time.sleep(600)
    """
    with start_python(code, daemons.url) as client, join(daemons) as session:
        wait_until(session.names, "the name")
        x = session.open("x")
        wait_until(lambda: x.get()[0] > 10, "the run")
        client.kill()

        wait_until(x.error, "the cancel")
        assert [x.error(rank).code for rank in (0, 1)] == ["cancelled"] * 2
        wait_until(lambda: figures(session, "bytes") <= [16, 16], "the frees")
        assert_working(session)


def test_a_lost_controller_ends_the_wait_and_the_run(daemons):
    with join(start(daemons, 2)) as session:
        x = session.put(X).keep("x")
        with session.record() as p:
            session.allreduce(x + 1, op="max", out=x)
            p.emit(x)

        run = p.run(repeat=None)
        next(run)
        daemons.kill("controller")
        with raises("unavailable"):
            list(run)

    daemons.start_controller()
    daemons.wait_for("w0", "w1")
    with join(daemons) as session:
        x = session.open("x")
        if not x.error():
            assert_array_equal(x.get(0), x.get(1))
        assert_working(session)


def test_temporaries_share_memory_by_their_lifetimes(daemons):
    with join(start(daemons, 1, "--memory-limit", "16M")) as session:
        x = session.zeros(MEBIBYTE // 2)
        with session.record() as p:
            kept = [x + 1]
            for _ in range(99):
                kept.append(kept[-1] + 1)
            kept[-1].copy(out=x)

        p.run(repeat=4).wait()
        assert x.get()[-1] == 400
        assert figures(session, "bytes") == [2 * MEBIBYTE]


def test_a_lack_of_memory_names_its_step_on_every_rank(daemons):
    with join(start(daemons, 2, "--memory-limit", "16M")) as session:
        x = session.zeros(MEBIBYTE // 2)
        with session.record() as p:
            session.allreduce(x + 1, op="max", out=x)

        p.run(repeat=3)
        ballast = session.zeros(13 * MEBIBYTE, "u8", on=[1])
        with raises("out_of_memory", "iteration 0, step 0") as caught:
            p.run(repeat=3).wait()
        assert (caught.value.worker, x.error(0).root) == (1, caught.value.root)

        ballast.free()
        x.rollback()
        p.run(repeat=3).wait()
        assert_array_equal(x.get(), np.full(MEBIBYTE // 2, 6))
