"""Programs: recording, parameters, emit, stop_if and cancel, on a cluster that stays whole."""

import gc
import inspect
import threading

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import dref
from support import raises, wait_until

X = np.arange(6, dtype="f4").reshape(2, 3)

TASKS = """
task above(x: f32[], limit: f32) -> (y: bool[]) { y[] = x[] > limit }
task rank_above(x: f32[], limit: f32) -> (y: bool[]) { y[] = x[] * f32(worker_rank) > limit }
task note(log: i64[N], pos: i64, value: i64) -> (out: i64[N] shares log) {
    assert pos < N, "the log is full"
    for i < 1: out[pos + i] = value
}
task unless(x: f32[], pos: i64, bad: i64) -> (y: f32[]) {
    assert pos != bad, "a bad position"
    y[] = x[] + 1.0
}
task pick(table: f32[V], id: i32[]) -> (y: f32[]) { y[] = table[id[]] }
"""


def counter(session):
    return session.zeros((), "f32")


def held_by(session):
    """The registers and bytes of the session's first worker."""
    session.sync()
    worker = next(w for w in session.status()["workers"] if w["name"] == session.workers[0])
    return worker["registers"], worker["bytes"]


# ---- Recording ----


def test_recording_runs_nothing_and_a_run_repeats_the_steps(session):
    x = session.put(X)
    with session.record() as p:
        x += 1
    assert_array_equal(x.get(), X)

    assert p.run(repeat=1000).wait() == 1000
    assert p.run().wait() == 1
    assert p.run(repeat=0).wait() == 0
    assert_array_equal(x.get(1), X + 1001)


def test_later_commands_follow_a_run_that_nobody_waits_for(session):
    x = session.put(X)
    with session.record() as p:
        x += 1
    p.run(repeat=20000)
    p.free()
    assert_array_equal((x * 2).get(), (X + 20000) * 2)


def test_parameters_start_and_step_as_told(session):
    log, note = session.zeros(8, "i64"), session.task(TASKS, "note")
    with session.record("pos", "value") as p:
        note(log, p.pos, p.value)
        p.emit(p.value)

    assert list(p.run(pos=1, value=10, repeat=4, step={"pos": 2, "value": -7})) == [10, 3, -4, -11]
    p.run(pos=0, value=2**62, repeat=3)
    assert_array_equal(log.get(1), [2**62, 10, 0, 3, 0, -4, 0, -11])


def test_arithmetic_on_parameters_gives_numbers(session):
    log, note, offset = session.zeros(16, "i64"), session.task(TASKS, "note"), session.put(1)
    with session.record("pos") as p:
        note(log, 2 * p.pos + offset, -(p.pos * p.pos))
        p.emit((10 - p.pos) / 4)

    assert list(p.run(pos=0, repeat=8, step={"pos": 1})) == [(10 - pos) / 4 for pos in range(8)]
    offset.set(0)
    p.run(pos=7, repeat=8, step={"pos": -1})
    assert_array_equal(log.get(1), -((np.arange(16) // 2) ** 2))
    assert (offset + 0.5).get() == 0.5


def test_arithmetic_that_overflows_names_its_iteration(session):
    total = session.zeros((), "i64")
    with session.record("n") as p:
        total += p.n * 2**60 - p.n * (2**60 - 1)

    with raises("out_of_range", "iteration 8, step 0", "overflows"):
        p.run(n=0, repeat=9, step={"n": 1}).wait()
    total.rollback()
    assert total.get() == sum(range(8))


def test_captures_are_read_at_run_time_whatever_their_shape(session):
    x = session.put(X)
    with session.record() as p:
        p.emit(session.allreduce(x * 2))

    for value in (X, X + 1, X.T.copy(), np.arange(50000, dtype="i4"), X):
        x.set(value)
        for emitted in list(p.run(repeat=3)):
            assert_array_equal(emitted, value * 4, strict=True)


def test_a_capture_may_grow_in_every_iteration(session):
    x = session.put(X)
    with session.record() as p:
        session.call("concat", x, x, axis=0).copy(out=x)
    p.run(repeat=5)
    assert_array_equal(x.get(), np.tile(X, (32, 1)))


def test_a_program_keeps_its_captures_and_not_its_temporaries(session):
    before = held_by(session)
    x, y = session.put(X), session.put(X)
    with session.record() as p:
        p.emit((x + y.last()) * 2 + X)
        del x

    assert_array_equal(list(p.run(repeat=3))[2], X * 5)
    assert held_by(session)[0] == before[0] + 3
    p.free()
    assert held_by(session) == before


def test_another_thread_may_free_a_capture_and_is_not_recorded(session):
    x, other = session.put(X), session.put(X)
    seen = []

    def elsewhere():
        seen.append((x.last() + other).get())

    with session.record() as p:
        p.emit(x + 1)
        thread = threading.Thread(target=elsewhere)
        thread.start()
        thread.join()

    assert_array_equal(seen[0], X * 2)
    assert_array_equal(next(p.run()), X + 1)


def test_writes_leave_earlier_copies_alone(session):
    x, y = session.put(X), session.put(X)
    before = x.copy()
    with session.record() as p:
        old = x.copy()
        x += 1
        old.copy(out=y)

    for _ in range(2):
        snapshot = x.copy()
        start = snapshot.get()
        p.run(repeat=4)
        assert_array_equal(snapshot.get(), start)
        assert_array_equal(y.get(), start + 3)
    assert_array_equal(before.get(), X)


def test_collectives_write_captures(connect):
    session = connect(2)
    x = session.put_each([np.full(20_000, rank + 1.0) for rank in range(2)])
    y, first = x.copy(), x.copy()
    with session.record() as p:
        before = x.copy()
        session.allreduce(x, out=x)
        session.broadcast(before + x, root=1, out=y)
        session.broadcast(y, out=y)
        p.emit(session.call("max", before + y))

    # x is 3 * 2**i after iteration i.
    assert [float(value.max()) for value in p.run(repeat=6)] == [6, 12, 24, 48, 96, 192]
    for rank in range(2):
        assert (x.get(rank) == 96).all() and (y.get(rank) == 144).all()
        assert (first.get(rank) == rank + 1).all()


def test_what_is_put_or_loaded_while_recording_is_the_same_in_every_iteration(session, tmp_path):
    np.save(tmp_path / "x.npy", X)
    target = session.put(X * 9)
    with session.record() as p:
        given, loaded = session.put(X, shard=0), session.load(tmp_path / "x.npy")
        zeros = session.zeros(3)
        given += 1
        zeros += 2
        target.set(X * 2)
        p.emit(session.allgather(given) + loaded + zeros + target)

    assert_array_equal(target.get(), X * 9)
    (tmp_path / "x.npy").unlink()
    assert_array_equal(list(p.run(repeat=3)), [X * 4 + 3] * 3)


def test_steps_keep_their_ranks(session):
    x = session.put(X)
    with session.record() as p:
        with session.on([1]):
            x += 1
            doubled = x * 2
        p.emit(session.broadcast(doubled, root=1))

    assert_array_equal(list(p.run(repeat=3))[2], (X + 3) * 2)
    assert_array_equal(x.get(0), X)


@pytest.mark.parametrize("wait", ["get", "get_async", "shape", "error", "rollback", "sync", "run"])
def test_a_read_inside_a_recording_is_an_error_and_spoils_nothing(session, wait):
    x = session.put(X)
    with session.record() as earlier:
        pass

    with session.record() as p:
        x += 1
        with raises("invalid_argument", "while recording"):
            getattr({"sync": session, "run": earlier}.get(wait, x), wait)()
    p.run(repeat=2)
    assert_array_equal(x.get(), X + 2)


def test_a_temporary_is_of_no_use_outside_its_program(session):
    x = session.put(X)
    with session.record("pos") as p:
        temporary = x + 1
        with raises("invalid_argument", "parameter cannot be written"):
            x.copy(out=p.pos)

    for use in (temporary.get, lambda: temporary + 1, lambda: temporary.keep("t"), p.pos.get):
        with raises("not_found", "only within its program"):
            use()
    with session.record("a", "b"), raises("not_found", "only within its program"):
        temporary + 1
    session.sync()


def test_a_recording_that_raises_leaves_nothing(session):
    before = held_by(session)
    with pytest.raises(KeyError), session.record() as p:
        session.put(X) + 1
        raise KeyError

    gc.collect()
    assert held_by(session) == before
    with raises("invalid_argument", "recording has failed"):
        p.run()


def test_a_program_cannot_be_freed_from_under_its_recording(session):
    x = counter(session)
    with session.record() as p:
        with raises("invalid_argument", "while it is being recorded"):
            p.free()
        x += 1
    assert x.get() == 0


def test_misuse_is_named(session):
    for name in ("repeat", "run", "_x", "a b", ""):
        with raises("invalid_argument", "cannot be named"):
            session.record(name)
    with raises("invalid_argument", "two parameters"):
        session.record("a", "a")

    with session.record("pos") as p:
        with raises("invalid_argument", "already"), session.record():
            pass
        with pytest.raises(TypeError, match="takes a register"):
            p.emit(3)

    for code, words, arguments in [
        ("invalid_argument", "'pos' needs a value", {}),
        ("invalid_argument", "no parameter 'other'", {"pos": 0, "other": 1}),
        ("invalid_argument", "no parameter 'other'", {"pos": 0, "step": {"other": 1}}),
        ("invalid_argument", "at least 0", {"pos": 0, "repeat": -1}),
        ("out_of_range", "overflow", {"pos": 2**62, "repeat": 3, "step": {"pos": 2**61}}),
    ]:
        with raises(code, words):
            p.run(**arguments)
    for words, arguments in [
        ("parameter 'pos' must be an int, not float", {"pos": 1.5}),
        ("parameter 'pos' must be an int, not bool", {"pos": True}),
        ("repeat must be an int or None, not float", {"pos": 0, "repeat": 1e6}),
        (r"step\['pos'\] must be an int, not float", {"pos": 0, "step": {"pos": 0.5}}),
    ]:
        with pytest.raises(TypeError, match=words):
            p.run(**arguments)
    with raises("invalid_argument", "has ended"):
        p.emit(session.put(X))


# ---- emit ----


def test_several_values_come_as_a_tuple_each_as_it_was_at_its_step(session):
    x, words = session.put(X), session.put("text")
    with session.record() as p:
        p.emit(x)
        x += 1
        p.emit(x.astype("bf16"))
        p.emit(words)
        p.emit(x.slice(0, 0, 0))

    emitted = list(p.run(repeat=4))
    assert len(emitted) == 4
    for index, (before, after, text, empty) in enumerate(emitted):
        assert_array_equal(before, X + index)
        assert_array_equal(after, X + index + 1, strict=True)
        assert (text, empty.shape) == ("text", (0, 3))


def test_a_run_waits_for_its_reader_but_not_if_something_else_is_awaited(session):
    x, count = session.zeros(1 << 18), counter(session)
    with session.record() as p:
        x += 1
        count += 1
        p.emit(x)

    run = p.run(repeat=150)
    count.keep("count")
    session.forget("count")
    assert count.get() == 150
    assert [value[-1] for value in run] == list(range(1, 151))

    count.keep("count")
    with dref.connect(session.url, like="count") as other:
        theirs = other.open("count")
        other.forget("count")
        run = p.run(repeat=None)
        wait_until(lambda: theirs.get() > 165, "the run to get ahead")
        wait_until(lambda: len({float(theirs.get()) for _ in range(200)}) == 1, "the run to pause")
        paused_at = theirs.get()
        assert next(value[0] for value in run if value[0] > paused_at + 20) == paused_at + 21
        run.cancel()


def test_reading_an_earlier_run_does_not_leave_a_later_one_paused(session):
    x, count = session.zeros(9 << 18), counter(session)
    with session.record() as short:
        short.emit(x)
    with session.record() as long:
        count += 1
        long.emit(x)

    count.keep("count")
    with dref.connect(session.url, like="count") as other:
        theirs = other.open("count")
        other.forget("count")
        earlier, later = short.run(repeat=3), long.run(repeat=12)
        wait_until(lambda: theirs.get() > 2, "the later run to get ahead")
        wait_until(lambda: len({float(theirs.get()) for _ in range(200)}) == 1, "it to pause")

    next(earlier)
    assert later.wait(timeout=30) == 12


# ---- stop_if ----


def test_the_iteration_that_meets_a_condition_is_whole_and_the_last(session):
    x, after, above = counter(session), counter(session), session.task(TASKS, "above")
    with session.record() as p:
        x += 1
        p.stop_if(above(x, 4.5))
        after += 1
        p.emit(after)

    run = p.run(repeat=None)
    assert list(run) == [1, 2, 3, 4, 5]
    assert run.wait() == 5
    assert run.done()
    assert p.run(repeat=10**15).wait() == 1
    assert [after.get(rank) for rank in (0, 1)] == [6, 6]


def test_a_condition_that_is_true_on_one_rank_stops_all(connect):
    session = connect(3)
    x, rank_above = counter(session), session.task(TASKS, "rank_above")
    with session.record() as p:
        x += 1
        p.stop_if(rank_above(x, 1999.0))
    assert p.run(repeat=5000).wait() == 1000
    assert [x.get(rank) for rank in range(3)] == [1000] * 3

    with session.record() as p:
        x += 1
        p.stop_if(rank_above(x, 1999.0), on=[0, 1])
    assert p.run(repeat=5000).wait() == 1000


def test_a_condition_of_several_elements_fails_and_stops_the_run(session):
    x = session.put(X)
    with session.record() as p:
        x += 1
        p.stop_if(x)
    with raises("invalid_argument", "iteration 0, step 1", "one element"):
        p.run(repeat=None).wait()
    assert x.error().code == "invalid_argument"


# ---- Failures ----


def test_a_failure_names_its_place_and_claims_what_depends_on_it(session):
    x, y, apart = counter(session), counter(session), counter(session)
    unless = session.task(TASKS, "unless")
    with session.record("pos") as p:
        apart += 1
        line = inspect.currentframe().f_lineno + 1
        unless(x, p.pos, 107, out=x)
        (x * 2).copy(out=y)

    with raises("assertion", "iteration 7, step 1", "a bad position") as caught:
        p.run(pos=100, repeat=10, step={"pos": 1}).wait()
    error = caught.value
    assert (error.iteration, error.step, error.command) == (7, 1, "call unless")
    assert error.source.endswith(f"test_programs.py:{line}")
    assert (x.error().root, x.error().depth, y.error().depth) == (error.root, 2, 4)
    assert apart.get() == 10
    session.sync()

    recorded = next(each for each in session.failures() if each["root"] == error.root)
    assert (recorded["iteration"], recorded["step"]) == (7, 1)

    x.rollback()
    assert x.get() == 7
    assert p.run(pos=0, repeat=3).wait() == 3
    assert y.get() == 20


def test_a_claimed_value_raises_in_its_place_and_later_ones_follow(session):
    x, unless = counter(session), session.task(TASKS, "unless")
    with session.record("pos") as p:
        x += 1
        p.emit(session.allreduce(unless(x, p.pos, 2)))

    run = p.run(pos=0, repeat=5, step={"pos": 1})
    assert [next(run), next(run)] == [4, 6]
    with raises("assertion", "iteration 2"):
        next(run)
    assert list(run) == [10, 12]
    session.sync()


def test_a_failure_that_nothing_emitted_shows_is_raised_at_the_end_or_by_sync(session):
    x, unless = counter(session), session.task(TASKS, "unless")
    with session.record() as p:
        unless(x, 0, 0)
        p.emit(x)

    run = p.run(repeat=2)
    assert [next(run), next(run)] == [0, 0]
    with raises("assertion", "iteration 0"):
        next(run)
    assert list(run) == []

    p.run(repeat=5000)
    with raises("assertion", "iteration 0"):
        session.sync()
    session.sync()


def test_a_bad_index_names_its_iteration(session):
    table, index = session.put(np.arange(5, dtype="f4")), session.zeros((), "i32")
    total, pick = counter(session), session.task(TASKS, "pick")
    with session.record() as p:
        total += pick(table, index)
        index += 1

    with raises("out_of_range", "iteration 5, step 0"):
        p.run(repeat=8).wait()
    assert total.error().iteration == 5


def test_finite_checks_hold_in_every_iteration(connect):
    session = connect(2, check="finite")
    x = session.put(np.float32(1))
    with session.record() as p:
        x *= 2.0**16
    with raises("not_finite", "iteration 7"):
        p.run(repeat=20).wait()


# ---- Cancels and turns ----


@pytest.mark.parametrize("repeat", [None, 10**12])
def test_a_cancel_ends_all_ranks_after_the_same_whole_iteration(session, repeat):
    x, y, untouched = counter(session), counter(session), session.put(X)
    with session.record() as p:
        x += 1
        session.allreduce(x, out=y)
        p.emit(untouched)

    run = p.run(repeat=repeat)
    next(run)
    run.cancel()
    count = 1 + len(list(run))
    with raises("cancelled", f"after {count} iterations"):
        run.wait()

    session.sync()
    assert [x.error(rank).code for rank in (0, 1)] == ["cancelled"] * 2
    assert untouched.error() is None
    x.rollback()
    y.rollback()
    assert [x.get(1), y.get(0)] == [count, 2 * count]


def test_a_run_that_is_queued_can_be_cancelled_and_one_that_is_over_stays_so(session):
    x, y = counter(session), counter(session)
    with session.record() as first:
        x += 1
    with session.record() as second:
        y += 1

    endless, queued = first.run(repeat=None), second.run(repeat=5)
    with raises("timeout"):
        endless.wait(0.05)
    queued.cancel()
    endless.cancel()
    with raises("cancelled", "after 0 iterations"):
        queued.wait()

    y.rollback()
    done = second.run(repeat=5)
    done.wait()
    done.cancel()
    assert y.get() == 5


def test_a_sessions_cancel_ends_its_run(session):
    x = counter(session)
    with session.record() as p:
        session.allreduce(x, op="max", out=x)
        p.emit(x)

    run = p.run(repeat=None)
    next(run)
    session.cancel()
    with raises("cancelled"):
        run.wait()
    assert x.error().code == "cancelled"
    x.set(np.float32(3))
    assert list(p.run(repeat=2)) == [3, 3]


def test_other_sessions_get_turns_and_see_whole_iterations(connect):
    session, other = connect(2), connect(2)
    a, b = counter(session).keep("a"), counter(session).keep("b")
    with session.record() as p:
        a += 1
        session.barrier()
        b += 1

    their_a, their_b = other.open("a"), other.open("b")
    other.forget("a")
    other.forget("b")
    with other.record() as compare:
        compare.emit(their_a - their_b)
        compare.emit(their_a)

    p.run(repeat=None)
    seen = set()
    while len(seen) < 5:
        difference, count = next(compare.run())
        assert difference == 0
        seen.add(float(count))

    session.close()
    wait_until(their_a.error, "the close to cancel the run")
    assert their_a.error().code == "cancelled"
