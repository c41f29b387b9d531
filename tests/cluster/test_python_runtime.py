"""The Python package and its interpreter: threads, signals, reference counts and exit."""

import contextlib
import gc
import itertools
import os
import signal
import subprocess
import sys
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import dref
import support
from scenarios import stopped
from support import raises


@pytest.fixture
def cluster(daemons):
    """One worker, which may be stopped for as long as a test needs a wait to last."""
    daemons.start_controller("--heartbeat-limit", 600)
    daemons.start_worker("w0")
    return daemons


def flood(x):
    while True:
        x.copy()


WAITS = {
    "get": lambda x: x.get(),
    "last get": lambda x: x.last().get(),
    "future": lambda x: x.get_async().result(),
    "sync": lambda x: x.session.sync(),
    "error": lambda x: x.error(),
    "shape": lambda x: x.shape(),
    "rollback": lambda x: x.rollback(),
    "full queue": flood,
    "upload": lambda x: x.session.put(np.zeros(256 << 20, np.uint8)),
}


@pytest.mark.parametrize("wait", WAITS)
def test_ctrl_c_ends_a_wait_and_leaves_the_session_usable(cluster, wait):
    with cluster.connect() as s:
        x = s.put([1, 2])
        # The timer's thread can run only if the wait has released the GIL.
        ctrl_c = threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT))
        try:
            with stopped(cluster, "w0"), pytest.raises(KeyboardInterrupt):
                ctrl_c.start()
                WAITS[wait](x)
        finally:
            ctrl_c.cancel()
        assert (x + 1).get().tolist() == [2, 3]


def is_interrupted(wait, nth):
    """Calls `wait`, with Ctrl-C at the nth place where Python could run a signal handler."""
    places = itertools.count()

    def profile(frame, event, argument):
        if event in ("call", "c_return") and next(places) == nth:
            raise KeyboardInterrupt

    try:
        sys.setprofile(profile)
        wait(support.PATIENCE)
    except KeyboardInterrupt:
        return True
    finally:
        sys.setprofile(None)
    return False


def test_a_signal_that_the_program_blocks_waits_for_it(cluster):
    code = """
        import os, signal, sys, dref
        with dref.connect(sys.argv[1]) as s:
            s.zeros(4).get()
            signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1])
            os.kill(os.getpid(), signal.SIGUSR1)
            s.sync()
            print(signal.sigwait([signal.SIGUSR1]).name)
    """
    # OpenBLAS's threads would take it otherwise.
    with support.start_python(code, cluster.url, env={"OPENBLAS_NUM_THREADS": "1"}) as client:
        assert (client.stdout.read(), client.wait()) == ("SIGUSR1\n", 0)


def test_ctrl_c_anywhere_in_result_leaves_the_future_usable(session):
    x = session.put([1, 2])
    with ThreadPoolExecutor(1) as other_thread:
        for nth in itertools.count():
            future = x.get_async()
            interrupted = is_interrupted(future.result, nth)
            again = other_thread.submit(future.result, support.PATIENCE)
            assert again.result().tolist() == [1, 2]
            if not interrupted:
                break
    assert nth > 3


def test_a_wait_that_times_out_may_be_repeated(cluster):
    with cluster.connect() as s:
        x = s.put([1, 2])
        with stopped(cluster, "w0"):
            future = x.get_async()
            for wait in (x.get, x.last().get, x.error, future.result, s.sync):
                for timeout in (-1, 0.02):
                    with raises("timeout"):
                        wait(timeout=timeout)
            assert not future.done()
        assert future.result().tolist() == x.get(timeout=float("inf")).tolist() == [1, 2]


def test_closing_ends_the_waits_of_other_threads(cluster):
    s = cluster.connect()
    x = s.put(1)
    with stopped(cluster, "w0"), ThreadPoolExecutor() as threads:
        waits = [threads.submit(wait) for wait in (x.get, x.get_async().result, s.sync)]
        support.wait_until(lambda: all(wait.running() for wait in waits), "the threads to start")
        s.close()
        assert [wait.exception().code for wait in waits] == ["unavailable"] * 3


def test_threads_share_a_session_and_each_has_its_own_on(session):
    count = 4
    all_inside = threading.Barrier(count, timeout=support.PATIENCE)
    shared = session.put([0])
    future = session.put([7]).get_async()

    def work(thread):
        rank = thread % 2
        with session.on([rank]):
            all_inside.wait()
            own = session.put([thread])
            for step in range(1, 201):
                own = own + 1
                session.call("add_inplace", shared, 1)
                if step % 20 == 0:
                    assert own.get(rank) == thread + step
        with raises("absent"):
            own.get(1 - rank)
        return future.result()

    with ThreadPoolExecutor(count) as threads:
        results = list(threads.map(work, range(count)))
    assert shared.get(concat=0).tolist() == [400, 400]
    assert all(result is future.result() for result in results)


def test_one_thread_at_a_time_defines_a_function_again(session):
    def text(name):
        return f"task {name}(x: f32[N]) -> (y: f32[N]) {{ y[i] = x[i] }}"

    def ranks_after_a_rival():
        with ThreadPoolExecutor(1) as rival, raises("invalid_argument", "another thread"):
            rival.submit(session.task, text("third"), out=f).result()
        yield from (0, 1)

    f = session.task(text("first"))
    assert session.task(text("second"), out=f, on=ranks_after_a_rival()).name == "second"
    assert session.task(text("fourth"), out=f) is f
    assert (f.name, f(np.float32([3])).get()) == ("fourth", 3)


def test_the_last_reference_frees_a_register_and_then_its_session(cluster):
    def registers():
        return cluster.status()["workers"][0]["registers"]

    x = cluster.connect().put([1])
    session = weakref.ref(x.session)
    others = [x + 1, x + np.ones(1, np.int64), x.copy().last()]
    x.session.sync()
    support.wait_until(lambda: registers() == 4, "four registers")

    del others
    support.wait_until(lambda: registers() == 1, "the frees, with no further call")
    future = x.get_async()
    del x
    assert future.result() == 1 and session() is not None

    del future
    assert session() is None
    support.wait_until(lambda: registers() == 0, "the last register to go")


def test_calls_leak_no_references(session):
    array, ranks = np.ones(2, np.float32), (0, 1)
    x = session.put(array)
    f = session.task("task f(x: f32[N]) -> (a: f32[N], b: f32[N]) {\na[i] = x[i]\nb[i] = 1\n}")
    watched = [session, x, f, array, ranks, dref.Register, dref.Error]

    def exercise():
        f(x=array, out=[x, None], on=ranks)
        session.allreduce(x, groups=[ranks], out=x).get_async().result()
        session.put_each([array, array]).last().get()
        (x.reshape(-1).slice(0, 1) @ x).error()
        for refused in (lambda: f(x, out=[x, 1]), lambda: session.put_each([array, 1j])):
            with contextlib.suppress(TypeError, dref.Error):
                refused()
        gc.collect(0)
        return [sys.getrefcount(item) for item in watched]

    gc.collect()
    before = exercise()
    assert [exercise() for _ in range(20)][-1] == before


def finish(child):
    output, errors = child.communicate(timeout=support.PATIENCE)
    assert (child.returncode, errors) == (0, "")
    return output


def test_commands_queued_at_exit_still_run(session):
    x = session.put([0]).keep("python/exit")
    code = """
        import sys, dref
        x = dref.connect(sys.argv[1], like="python/exit").open("python/exit")
        for _ in range(1000):
            x += 1
    """
    finish(support.start_python(code, session.url, stderr=subprocess.PIPE))
    session.forget("python/exit")
    support.wait_until(lambda: x.get(1) == 1000, "all the additions")
