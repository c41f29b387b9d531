"""Every collective against NumPy, over shared memory and over nng, and how each fails."""

import contextlib
import itertools
import os
import signal
import threading
from pathlib import Path

import numpy as np
import pytest

import devices
import dref
import support
from collective_model import (
    DTYPES,
    FLOATS,
    FOLDS,
    JOINING,
    KINDS,
    REDUCING,
    WITH_AXIS,
    draw,
    draw_inputs,
    draw_options,
    expected,
    ops_of,
)

ENVIRONMENTS = {"shm": {"DREF_NO_SHM": "0"}, "nng": {"DREF_NO_SHM": "1"}}
SHAPES = [(), (0,), (1,), (7,), (5, 3), (2, 0, 3), (3, 1, 17), (2, 3, 2, 5), (4099,)]
BEYOND_THE_RING = (3, 50_021, 3)


# ---- Clusters ----


# Between GPUs the links carry only votes, so a sample has one transport.
@pytest.fixture(
    scope="module", params=["shm"] if devices.ON_CUDA and not support.FULL else ENVIRONMENTS
)
def transport(request):
    return request.param


@pytest.fixture(scope="module")
def cluster(transport, tmp_path_factory):
    with contextlib.closing(support.Daemons(tmp_path_factory.getbasetemp())) as daemons:
        yield daemons.start(4, env=ENVIRONMENTS[transport])


@pytest.fixture
def connect(cluster):
    """connect(n): a session on n workers, once for each transport."""
    with contextlib.ExitStack() as sessions:
        yield lambda count: sessions.enter_context(join(cluster, range(count)))
    cluster.check_running()


def join(daemons, ranks):
    return contextlib.closing(daemons.connect(workers=[f"w{rank}" for rank in ranks]))


# ---- Checks ----


def assert_holds(register, results, context=""):
    for rank, result in enumerate(results):
        if result is None:
            with support.raises("absent"):
                register.get(rank)
        else:
            np.testing.assert_array_equal(
                register.get(rank), result, f"rank {rank} {context}", strict=True
            )


def has_own_order(members, dtype, options):
    """Whether GPUs may round otherwise than NumPy. Small whole numbers then need no rounding."""
    rounds = dtype in FLOATS and options.get("op") in ("sum", "prod", "avg")
    return devices.ON_CUDA and rounds and members > 2


def check(session, rng, kind, shape, dtype, groups=None, **given):
    """Runs one collective, on the ranks in `groups` if there are any, and compares every rank."""
    size = session.num_workers
    members = groups or [range(size)]
    options = draw_options(rng, kind, shape, dtype, min(map(len, members))) | given

    inputs, results = [None] * size, [None] * size
    for group in members:
        own = draw_inputs(rng, kind, shape, dtype, len(group), options)
        if has_own_order(len(group), dtype, options):
            own = [np.asarray(np.clip(np.round(array), -6, 6)) for array in own]
        for rank, array, result in zip(group, own, expected(kind, own, **options), strict=True):
            inputs[rank], results[rank] = array, result

    on = sorted(itertools.chain(*members))
    output = getattr(session, kind)(session.put_each(inputs), groups=groups, on=on, **options)
    assert_holds(output, results, f"of {kind} {dtype}{shape} {options} in {groups}")


def assert_working(session):
    ranks = range(session.num_workers)
    total = session.allreduce(session.put_each([np.full(3, rank + 1.0) for rank in ranks]))
    assert_holds(total, [np.full(3, sum(ranks) + len(ranks), float) for _ in ranks])


# ---- Results ----


@pytest.mark.parametrize("workers", [1, 2, 3, 4])
@pytest.mark.parametrize("kind", KINDS)
def test_odd_empty_and_rank_0_shapes(connect, rng, kind, workers):
    session = connect(workers)
    shapes = [shape for shape in SHAPES if shape or kind not in WITH_AXIS]
    for shape in shapes:
        for dtype in DTYPES if support.FULL else [str(rng.choice(DTYPES))]:
            check(session, rng, kind, shape, dtype)
    session.sync()


@pytest.mark.parametrize("kind", KINDS)
def test_tensors_larger_than_the_ring(connect, rng, kind):
    axes = [{"axis": axis} for axis in range(3)] if kind in WITH_AXIS else [{}]
    for workers in [2, 3, 4] if support.FULL or kind == "allreduce" else [3]:
        session = connect(workers)
        for axis in axes:
            check(session, rng, kind, BEYOND_THE_RING, "float32", **axis)


@pytest.mark.parametrize("dtype", DTYPES)
def test_every_reduction_has_numpys_bits_on_every_member(connect, rng, dtype):
    session = connect(3)
    for op, shape in itertools.product(ops_of(dtype), [(37,), (20_011,)]):
        check(session, rng, "allreduce", shape, dtype, op=op)


@devices.needs_cpu
@pytest.mark.parametrize("dtype", DTYPES)
def test_a_pair_reduces_a_half_each(connect, rng, dtype):
    session = connect(2)
    sizes = [64 << 10, (128 << 10) + 8, 400_008]
    for op, size in zip(ops_of(dtype), itertools.cycle(sizes)):
        # It leaves all of the ring's trays with one of the two.
        check(session, rng, "broadcast", (40_000,), "float64")
        shape = (size // np.dtype(dtype).itemsize,)
        check(session, rng, "allreduce", shape, dtype, [rng.permutation(2).tolist()], op=op)


@pytest.mark.parametrize("dtype", FLOATS)
def test_nan_and_infinity_reduce_as_in_numpy(connect, dtype):
    session = connect(3)
    special = [np.nan, np.inf, -np.inf, 0.0, 2.0]
    inputs = list(np.array(list(itertools.product(special, repeat=3)), dtype).T)
    for op in FOLDS:
        result = session.allreduce(session.put_each(inputs), op)
        assert_holds(result, expected("allreduce", inputs, op), op)


@devices.needs_cpu
@pytest.mark.parametrize(("dtype", "big"), [("f16", 2048), ("bf16", 256)])
def test_halves_add_up_in_f32(connect, dtype, big):
    """In the dtype itself, big + 1 is big."""
    session = connect(3)
    x = session.put_each([np.full(50, value, "float32") for value in (big, 1, 1)]).astype(dtype)
    total = session.allreduce(x)
    assert total.dtype == dtype
    assert total.get(2).tolist() == [big + 2] * 50
    assert session.allreduce(x, "min").get().tolist() == [1] * 50


def test_quantised_tensors_move_in_whole_blocks(connect):
    session = connect(2)
    x = session.zeros((3, 96), "q8")
    parts = session.scatter(x, axis=1)
    assert [parts.shape(rank) for rank in range(2)] == [(3, 64), (3, 32)]

    whole = session.allgather(parts, axis=1)
    assert whole.dtype == "q8"
    assert_holds(whole, [np.zeros((3, 96), "float32")] * 2)


@pytest.mark.parametrize("kind", KINDS)
def test_groups_keep_the_order_given(connect, rng, kind):
    session = connect(4)
    for groups in [[0, 1], [2, 3]], [[3, 0], [2, 1]], [[2], [3, 1, 0]], [[3, 1]], [[2, 0, 3]]:
        check(session, rng, kind, (5, 3), "float32", groups)


def test_roots_count_among_the_ranks_in_use_and_other_ranks_keep_their_output(connect):
    session = connect(4)
    x = session.put_each([np.array([rank]) for rank in range(4)])
    out = session.put(np.array([-1]))
    session.broadcast(x, root=1, on=[1, 3], out=out)
    assert_holds(out, [np.array([value]) for value in (-1, 3, -1, 3)])


@pytest.mark.parametrize("shape", [(), (0, 2), (5,), BEYOND_THE_RING])
@pytest.mark.parametrize(
    "pairs", [[(0, 2), (1, 3)], [(0, 1), (1, 2), (2, 0)], [(3, 0), (3, 1), (3, 3)], [(1, 1)], []]
)
def test_send(connect, rng, pairs, shape):
    session = connect(4)
    sent = {source: draw(rng, shape, DTYPES[source]) for source, _ in pairs}
    arrived = {target: sent[source] for source, target in pairs}
    result = session.send(session.put_each([sent.get(rank) for rank in range(4)]), pairs)
    assert_holds(result, [arrived.get(rank) for rank in range(4)])


def test_an_output_may_be_the_input_and_results_are_values(connect):
    session = connect(2)
    x = session.put_each([np.array([1.0]), np.array([2.0])])
    before = session.broadcast(x)
    x += 10
    session.allreduce(x, out=x)
    assert_holds(x, [np.array([23.0])] * 2)
    assert_holds(before, [np.array([1.0])] * 2)


@devices.needs_cpu  # in a session with a GPU, a read waits for every rank
def test_a_barrier_holds_its_group_alone(cluster, connect):
    session = connect(3)
    session.sync()
    cluster.signal("w1", signal.SIGSTOP)
    try:
        session.barrier(groups=[[0, 1], [2]])
        after = session.put(np.array(7))
        assert after.get(2) == 7
        with support.raises("timeout"):
            after.get(0, timeout=0.1)
    finally:
        cluster.signal("w1", signal.SIGCONT)
    assert after.get(0) == 7


def test_sessions_side_by_side_do_not_cross(cluster):
    """Their ranks differ, and each has collectives in flight while the other orders more."""
    totals = {}

    def run(ranks, size):
        with join(cluster, ranks) as session:
            x = session.put(np.zeros(size, "int64"))
            for _ in range(100):
                x = session.allreduce(x + 1) - session.broadcast(x, root=1) * (len(ranks) - 1)
            totals[size] = x.get(concat=0)

    work = [([0, 1, 2], 3), ([3, 2, 1, 0], 9000)]
    threads = [threading.Thread(target=run, args=arguments) for arguments in work]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()

    for ranks, size in work:
        np.testing.assert_array_equal(totals[size], np.full(size * len(ranks), 100 * len(ranks)))


# ---- Transports ----


def rings_of(process):
    """The memfds that a process has mapped."""
    maps = Path(f"/proc/{process.pid}/maps").read_text().splitlines()
    return {line.split()[4] for line in maps if "memfd:dref-ring" in line}


def resident_ring_bytes(process):
    total, in_ring = 0, False
    for line in Path(f"/proc/{process.pid}/smaps").read_text().splitlines():
        key, value, *_ = [*line.split(), ""]
        if not key.endswith(":"):
            in_ring = "memfd:dref-ring" in line
        elif key == "Rss:" and in_ring:
            total += int(value) << 10
    return total


@devices.needs_cpu
def test_shared_memory_carries_the_data_unless_it_is_turned_off(cluster, connect, transport):
    session = connect(2)
    x = session.put_each([np.ones(1 << 20, "uint8"), None])
    assert session.broadcast(x).get(1).all()

    shared = rings_of(cluster.processes["w0"]) & rings_of(cluster.processes["w1"])
    assert len(shared) == (transport == "shm")
    if shared:
        # The ring's pages are in memory only once something has been written to them.
        assert resident_ring_bytes(cluster.processes["w1"]) >= 256 << 10


@devices.needs_cpu
@pytest.mark.parametrize("dtype", ["float64", "float16"])
def test_a_result_that_bypasses_the_caches(connect, rng, dtype):
    session = connect(2)
    pattern = draw_inputs(rng, "allreduce", (1009,), dtype, 2, {})
    count = (16 << 20) // np.dtype(dtype).itemsize + 131
    inputs = [np.resize(array, count) for array in pattern]
    results = [np.resize(array, count) for array in expected("allreduce", pattern, op="avg")]
    assert_holds(session.allreduce(session.put_each(inputs), op="avg"), results)


@devices.needs_cpu
@pytest.mark.parametrize("workers", [4, 8])
def test_allreduce_traffic_is_at_the_bound(daemons, transport, workers):
    def sent():
        session.sync()
        return np.array([worker["peer_bytes_sent"] for worker in session.status()["workers"]])

    daemons.start(workers, env=ENVIRONMENTS[transport])
    with join(daemons, range(workers)) as session:
        for count in 100_003, 1 << 20:
            before = sent()
            total = session.allreduce(session.put(np.ones(count, "float32")))
            ratios = (sent() - before) / (2 * (workers - 1) / workers * 4 * count)
            assert ratios.mean() >= 1 and ratios.max() <= 1.01, ratios
            assert (total.get(workers - 1) == workers).all()


def test_one_worker_may_refuse_shared_memory(daemons, rng):
    daemons.start(2, env=ENVIRONMENTS["shm"])
    daemons.start_worker("w2", env=ENVIRONMENTS["nng"])
    with join(daemons, range(3)) as session:
        for kind in REDUCING:
            check(session, rng, kind, BEYOND_THE_RING, "float32")
    rings = [rings_of(daemons.processes[f"w{rank}"]) for rank in range(3)]
    assert len(rings[0] & rings[1]) == 1 and not rings[2]


def is_asleep(process):
    threads = Path(f"/proc/{process.pid}/task").iterdir()
    try:
        return all("State:\tS" in (thread / "status").read_text() for thread in threads)
    except (FileNotFoundError, ProcessLookupError):
        return False  # one was awake, and has just ended


def test_a_worker_that_waits_for_another_sleeps(cluster, connect):
    session = connect(2)
    assert_working(session)
    cluster.signal("w1", signal.SIGSTOP)
    try:
        total = session.allreduce(session.put(np.array(1)))
        with support.raises("timeout"):
            total.get(timeout=0.1)
        support.wait_until(lambda: is_asleep(cluster.processes["w0"]), "every thread to sleep")
    finally:
        cluster.signal("w1", signal.SIGCONT)
    assert total.get() == 2


def test_a_caller_that_dies_unasked_for_leaves_the_callee_asleep(daemons):
    daemons.start_controller()
    for name in ("w0", "w1", "w2"):
        daemons.start_worker(name)

    with join(daemons, [1, 2]) as held, join(daemons, [0, 2]) as later:
        assert_working(held)
        daemons.signal("w1", signal.SIGSTOP)
        held.barrier()
        with support.raises("timeout"):
            held.sync(timeout=0.05)
        later.barrier()
        with support.raises("timeout"):
            later.sync(timeout=0.2)

        daemons.kill("w0")
        support.wait_until(lambda: is_asleep(daemons.processes["w2"]), "every thread to sleep")
        daemons.signal("w1", signal.SIGCONT)
        assert_working(held)


def test_sockets_do_not_pile_up(daemons):
    def sockets():
        return [name for name in os.listdir(daemons.folder) if name.startswith("dref-peer-")]

    daemons.start(2)
    for _ in range(2):
        daemons.kill("w1")
        daemons.wait_for("w1", state="lost")
        daemons.start_worker("w1")
    assert len(sockets()) == 2

    daemons.stop("w0")
    daemons.stop("w1")
    assert sockets() == []


# ---- Failures ----


def run(session, kind, x, **options):
    if kind == "send":
        return session.send(x, [(0, 1), (1, 2)], **options)
    return getattr(session, kind)(x, **options)


def shared_claim(register, ranks):
    """The one claim that all these ranks hold."""
    claims = [register.error(rank) for rank in ranks]
    assert None not in claims
    assert len({(e.code, e.message, e.worker, e.root, e.depth, e.command) for e in claims}) == 1
    return claims[0]


def spoil(x, rank):
    """Fails on one rank, which keeps its value under the claim."""
    return x.reshape(999_983, out=x, on=[rank])


@pytest.mark.parametrize("kind", [*KINDS, "send"])
def test_the_earliest_claim_reaches_every_member(connect, kind):
    session = connect(3)
    x = session.put(np.ones(6))
    first = spoil(x, 2).error(2)
    spoil(x, 1)

    claim = shared_claim(run(session, kind, x), range(3))
    assert (claim.root, claim.worker, claim.depth) == (first.root, 2, 1)
    assert claim.message == first.message
    assert_working(session)


@pytest.mark.parametrize("kind", [*KINDS, "send"])
@pytest.mark.parametrize(("value", "code"), [(None, "absent"), ("text", "invalid_argument")])
def test_a_needed_input_must_be_a_tensor(connect, kind, value, code):
    session = connect(3)
    result = run(session, kind, session.put_each([value, np.ones(6), np.ones(6)]))
    claim = shared_claim(result, range(3))
    assert (claim.code, claim.worker, claim.depth, claim.command) == (code, 0, 0, kind)
    assert_working(session)


@pytest.mark.parametrize("kind", REDUCING + JOINING)
@pytest.mark.parametrize(
    ("odd", "spelling"),
    [
        (np.ones((3, 2), "int32"), "i32[3, 2]"),
        (np.ones((3, 40_000), "float32"), "f32[3, 40000]"),
        (np.ones(6, "float32"), "f32[6]"),
    ],
)
def test_disagreement_is_one_mismatch(connect, kind, odd, spelling):
    session = connect(3)
    usual = np.ones((3, 2), "float32")
    claim = shared_claim(run(session, kind, session.put_each([usual, usual, odd])), range(3))

    assert (claim.code, claim.worker, claim.depth) == ("mismatch", 2, 0)
    assert f"rank 0 has f32[3, 2], but rank 2 has {spelling}" in claim.message
    session.sync()
    assert_working(session)


@pytest.mark.parametrize("workers", [1, 2])
def test_what_has_no_meaning_is_refused(connect, workers):
    session = connect(workers)
    for dtype, op in [("i32", "avg"), ("bool", "avg"), ("q4", "sum")]:
        with support.raises("invalid_argument", f"no {op} of {dtype}"):
            session.allreduce(session.zeros((32,), dtype), op).get()

    for kind, (shape, axis) in itertools.product(WITH_AXIS, [((), 0), ((2, 2), 2), ((2,), -2)]):
        with support.raises("invalid_argument", "axis"):
            run(session, kind, session.put(np.ones(shape)), axis=axis).get()
    assert_working(session)


def test_a_claim_stays_in_its_group(connect):
    session = connect(4)
    x = spoil(session.put(np.ones(2)), 0)

    for result in (
        session.allreduce(x, "max", groups=[[0, 1], [2, 3]]),
        session.send(x, [(0, 1), (2, 3)]),
    ):
        assert shared_claim(result, [0, 1]).worker == 0
        assert result.error(2) is None
        assert result.get(3).tolist() == [1, 1]


def test_one_members_lack_of_memory_is_voted(daemons, transport):
    daemons.start(2, env=ENVIRONMENTS[transport])
    daemons.start_worker("w2", "--memory-limit", "1M", env=ENVIRONMENTS[transport])

    with join(daemons, range(3)) as session:
        x = session.zeros((900 << 10,), "u8")
        for kind in [*KINDS, "send"]:
            options = {"root": 2} if kind in ("reduce", "gather") else {}
            claim = shared_claim(run(session, kind, x, **options), range(3))
            assert (claim.code, claim.worker) == ("out_of_memory", 2), kind
            assert_working(session)


def test_a_worker_that_cannot_be_called_fails_the_collective(daemons):
    daemons.start(3)
    for name in os.listdir(daemons.folder):
        if name.startswith("dref-peer-"):
            (daemons.folder / name).unlink()

    with join(daemons, range(3)) as session:
        total = session.allreduce(session.put(np.ones(3)))
        claims = [total.error(rank) for rank in range(3)]
        assert {(e.code, e.root) for e in claims} == {("unavailable", claims[0].root)}
        assert all("nothing is listening" in e.message for e in claims)
        assert session.put(np.array(1)).get(2) == 1


# ---- Rollback ----


def test_rollback_after_a_failed_collective(connect):
    session = connect(3)
    values = [np.array([rank]) for rank in range(3)]
    out = session.put_each(values)
    out.rollback()

    session.allreduce(session.put_each([np.ones(1), np.ones(2), None]), out=out)
    assert shared_claim(out, range(3)).code == "absent"
    out.rollback()
    assert_holds(out, values)


def test_rollback_asks_only_the_ranks_that_ran(connect):
    session = connect(3)
    x = spoil(session.put(np.ones(2)), 1)
    session.put(np.zeros(2), out=x, on=[2])
    x.rollback()
    assert_holds(x, [np.ones(2), np.ones(2), np.zeros(2)])


def test_rollback_is_refused_if_one_rank_wrote(connect):
    session = connect(2)
    x = session.put_each([np.ones(4), np.ones(3)])
    x.reshape(2, 2, out=x)

    for _ in range(2):
        with support.raises("mismatch", "rank 0", "written"):
            x.rollback()
        assert x.error(1).code == "invalid_argument"
        # Now both ranks keep a value, but rank 0's is the newer one.
        spoil(x, 0)


def test_rollback_is_refused_without_an_earlier_value(connect):
    fresh = connect(2).put(np.ones(3)).reshape(2)
    with support.raises("mismatch", "rank 0", "had none"):
        fresh.rollback()
    assert fresh.error(1) is not None


def test_rollback_is_refused_with_a_lost_member(daemons):
    daemons.start(2)
    with join(daemons, range(2)) as session:
        x = spoil(session.put(np.ones(2)), 0)
        claim = x.error(0)
        daemons.kill("w1")

        with pytest.raises(dref.Error, match="rank 1 is lost") as caught:
            x.rollback()
        assert caught.value.code == "mismatch"
        assert x.error(0).root == claim.root
