"""Programs as CUDA graphs: when one is captured, replayed or refused, and how a replay fails.

test_programs.py and test_program_model.py check what programs compute, on each kind of device.
"""

import contextlib
import signal

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import devices
import dref
import network
import support
from cli import Cli
from collective_model import KINDS, draw_inputs, expected
from support import raises, wait_until
from test_collectives import assert_holds, assert_working, join, shared_claim
from test_gpu_collectives import INTERNAL_ERROR, Rig
from test_llm import PROMPT, load_llama
from test_programs import TASKS, X, counter
from test_tcp import LIMIT, NO_SHM, free_port

pytestmark = devices.needs_cuda

BEFORE_CAPTURE = 2  # iterations: one is traced, and one follows the itinerary
OUT_OF_MEMORY, CAPTURE_INVALIDATED = 2, 901  # the codes of cuda.h

MORE_TASKS = """
task look_up(table: f32[V], ids: i32[N], pos: i64) -> (y: f32[]) { y[] = table[ids[pos]] }
task prefix_sum(x: f32[N], n: i64) -> (y: f32[]) { y[] = sum(i < n: x[i]) }
task rows_times(a: f32[R, K], b: f32[K, N], pos: i64) -> (y: f32[128, N]) {
    y[i, j] = sum(k < K: a[i + pos, k] * b[k, j])
}
"""


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with contextlib.closing(support.Daemons(tmp_path_factory.getbasetemp())) as daemons:
        yield daemons.start(3, device=devices.CUDA)


@pytest.fixture
def connect(cluster):
    with contextlib.ExitStack() as sessions:
        yield lambda count: sessions.enter_context(join(cluster, range(count)))
    cluster.check_running()


@pytest.fixture(params=[1, pytest.param(2, marks=devices.needs_cards(2))])
def session(request, connect):
    return connect(request.param)


@pytest.fixture
def rig(daemons):
    return Rig(daemons)


class Graphs:
    """Counts what a session's workers do from now on."""

    def __init__(self, session):
        self.session = session
        self.start = self._counts()

    def _counts(self):
        workers = {worker["name"]: worker for worker in self.session.status()["workers"]}
        keys = "graph_captures", "graph_replays"
        return np.array([[workers[name][key] for name in self.session.workers] for key in keys])

    def by_rank(self):
        """The captures, and the replays."""
        return (self._counts() - self.start).tolist()

    def counts(self):
        """The same, where all ranks must agree."""
        (captures,), (replays,) = map(set, self.by_rank())
        return captures, replays

    def await_replays(self, count):
        wait_until(lambda: min(self.by_rank()[1]) >= count, f"{count} replays")


def summing(session, **options):
    """A program that adds the allreduce of `x + n` to `total`."""
    x, total = session.put(X), session.zeros(X.shape)
    with session.record("n") as p:
        total += session.allreduce(x + p.n, **options)
    return p, x, total


# ---- Replays ----


def test_one_graph_serves_every_parameter_slice_and_run(session):
    graphs, size = Graphs(session), session.num_workers
    p, _, total = summing(session)
    p.run(n=1, repeat=600, step={"n": 1}).wait()
    assert graphs.counts() == (1, 600 - BEFORE_CAPTURE)

    for n in range(3):
        assert_array_equal((total * 1).get(size - 1), size * ((600 + n) * X + 600 * 601 // 2 + n))
        p.run(n=1).wait()
    assert graphs.counts() == (1, 603 - BEFORE_CAPTURE)


def test_replays_emit_and_stop(session):
    graphs, x, above = Graphs(session), counter(session), session.task(TASKS, "above")
    with session.record() as p:
        x += 1
        p.emit(session.allreduce(x))
        p.stop_if(above(x, 9.5))

    assert list(p.run(repeat=None)) == [session.num_workers * n for n in range(1, 11)]
    assert graphs.counts() == (1, 10 - BEFORE_CAPTURE)


def test_the_language_model_decodes_by_replays(session, tmp_path):
    graphs, (model, tokens) = Graphs(session), load_llama(session, tmp_path)
    assert list(model.decode(PROMPT, len(tokens))) == tokens
    assert graphs.counts()[1] >= (len(tokens) - 1 - BEFORE_CAPTURE) / 2 > 0


COLLECTIVES = [(kind, {}) for kind in KINDS] + [
    ("allreduce", {"op": "avg"}),
    ("reduce", {"op": "max", "root": 1}),
    ("allgather", {"axis": 1}),
    ("all_to_all", {"axis": 1}),
    ("broadcast", {"root": 1}),
]


@devices.needs_cards(2)
@pytest.mark.parametrize(("kind", "options"), COLLECTIVES)
def test_every_collective_is_replayed(connect, rng, kind, options):
    size = min(devices.cards(), 3)
    session = connect(size)
    graphs = Graphs(session)
    inputs = draw_inputs(rng, kind, (7, 30), "float32", size, {"root": 0, "axis": 0} | options)
    inputs = [a if a is None else a.round() for a in inputs]  # whose sums are exact in any order
    x = session.put_each(inputs)
    result = getattr(session, kind)(x, **options)
    with session.record() as p:
        with session.on([r for r, a in enumerate(inputs) if a is not None and a.ndim == 2]):
            x *= 2
        getattr(session, kind)(x, out=result, **options)

    p.run(repeat=5)
    doubled = [a if a is None else a * 32 for a in inputs]
    assert_holds(result, expected(kind, doubled, **options))
    assert graphs.counts() == (1, 5 - BEFORE_CAPTURE)


@devices.needs_cards(3)
def test_groups_sends_and_barriers_share_a_graph(connect):
    session = connect(3)
    graphs, x = Graphs(session), session.put_each([np.float32(rank) for rank in range(3)])
    with session.record() as p:
        session.allreduce(x, groups=[[0, 1], [2]], out=x)
        session.barrier()
        session.send(x, pairs=[(0, 1), (1, 2), (2, 0)], out=x)

    p.run(repeat=6)
    a, b, c = range(3)
    for _ in range(6):
        a, b, c = c, a + b, a + b
    assert [x.get(rank) for rank in range(3)] == [a, b, c]
    assert graphs.counts() == (1, 6 - BEFORE_CAPTURE)


@devices.needs_fakes
def test_a_replay_is_one_launch_and_no_call_of_nccl(rig):
    with join(rig.start(2).daemons, range(2)) as session:
        p, _, total = summing(session)
        p.run(n=0, repeat=5).wait()
        names = "cuGraphLaunch", "cuLaunchKernel", "ncclAllReduce", "cuMemAllocFromPoolAsync"
        before = [rig.calls(name, 1) for name in names]
        p.run(n=0, repeat=20).wait()
        assert np.subtract([rig.calls(name, 1) for name in names], before).tolist() == [20, 0, 0, 0]
        assert_array_equal(total.get(), 50 * X)


def test_status_shows_the_replays(connect, cluster, tmp_path):
    session = connect(1)
    summing(session)[0].run(n=0, repeat=5).wait()
    replays = session.status()["workers"][0]["graph_replays"]
    lines = Cli(tmp_path, DREF_CONTROLLER=cluster.url)("status").splitlines()
    head = next(i for i, line in enumerate(lines) if line.endswith("REPLAYS"))
    assert int(lines[head + 1].split()[-1]) == replays >= 5 - BEFORE_CAPTURE


# ---- What a graph cannot serve ----


def test_a_buffer_that_moves_on_one_rank_has_all_capture_again(session):
    graphs, size = Graphs(session), session.num_workers
    p, x, total = summing(session)
    p.run(n=0, repeat=20)
    old_x = x.copy()
    x.set(X + 1, worker=size - 1)
    p.run(n=0, repeat=20)
    snapshot = total.copy(on=[0])
    p.run(n=0, repeat=20)

    assert_array_equal(old_x.get(size - 1), X)
    assert_array_equal(snapshot.get(), 40 * size * X + 20)
    assert_array_equal(total.get(), 60 * size * X + 40)
    assert graphs.counts() == (3, 60 - BEFORE_CAPTURE)


@devices.needs_cards(3)
def test_a_shape_that_changes_on_other_ranks_is_heard_of(connect):
    session = connect(3)
    graphs, x, joined = Graphs(session), session.zeros(2), session.zeros(6)
    with session.record() as p:
        session.allgather(x, out=joined)

    whole = np.arange(6, dtype="f4")
    for cuts in [2, 4], [2, 5]:
        for rank, part in enumerate(np.split(whole, cuts)):
            if rank > 0 or cuts == [2, 4]:
                x.set(part, worker=rank)
        p.run(repeat=12)
        assert_holds(joined, [whole] * 3)
    assert graphs.counts() == (2, 2 * (12 - BEFORE_CAPTURE))


def test_graphs_for_several_grids_are_kept(connect):
    session = connect(1)
    values = np.arange(1 << 16, dtype="f4") % 3
    x, prefix_sum = session.put(values), session.task(MORE_TASKS, "prefix_sum")
    with session.record("n") as p:
        p.emit(prefix_sum(x, p.n))

    def run_both():
        for n in len(values), 10:
            assert list(p.run(n=n, repeat=12)) == [values[:n].sum()] * 12

    graphs = Graphs(session)
    run_both()
    run_both()
    assert graphs.counts() == (2, 48 - BEFORE_CAPTURE)


def test_a_program_that_outgrows_each_graph_is_seldom_captured(connect, rng):
    """cuBLASLt takes its addresses from the host."""
    session = connect(1)
    if not session.status()["workers"][0]["gpu"]["cublaslt"]:
        pytest.skip("it needs cuBLASLt")

    count = 40
    a, b = (rng.integers(-3, 4, shape).astype("f4") for shape in [(128 + count, 64), (64, 128)])
    graphs, inputs = Graphs(session), (session.put(a), session.put(b))
    total, rows_times = session.zeros((128, 128)), session.task(MORE_TASKS, "rows_times")
    with session.record("pos") as p:
        total += rows_times(*inputs, p.pos)

    p.run(pos=0, repeat=count, step={"pos": 1})
    assert_allclose(total.get(), sum(a[pos : pos + 128] for pos in range(count)) @ b)
    assert 2 <= graphs.counts()[0] <= 1 + np.log2(count)


@pytest.mark.parametrize(
    ("second", "replays"),
    [
        ({"env": {"DREF_NO_GRAPHS": "1"}}, [3, 0]),
        ({"env": {"DREF_NO_NCCL": "1"}}, [3, 3]),
        ({"card": 0}, [3, 3]),
        ({"device": "cpu"}, [3, 0]),
    ],
    ids=["turned off", "no NCCL", "one card", "a CPU"],
)
def test_a_member_that_cannot_capture_collectives_keeps_all_from_it(daemons, second, replays):
    daemons.start(1, device=devices.CUDA)
    daemons.start_worker("w1", **{"device": devices.CUDA} | second)
    with join(daemons, range(2)) as session:
        graphs = Graphs(session)
        p, x, total = summing(session)
        p.run(n=0, repeat=5)
        assert_holds(total, [10 * X] * 2)
        assert graphs.counts() == (0, 0)

        with session.record() as apart:
            x += 1
        apart.run(repeat=5)
        assert_holds(x, [X + 5] * 2)
        assert graphs.by_rank()[1] == replays


@devices.needs_fakes
@pytest.mark.parametrize(
    "rule", [f"capture:1:{CAPTURE_INVALIDATED}:1", f"ncclAllReduce:1:{INTERNAL_ERROR}:1"]
)
def test_a_capture_that_fails_on_one_rank_spoils_nothing_and_is_tried_again(rig, rule):
    with join(rig.start(2, rule).daemons, range(2)) as session:
        graphs = Graphs(session)
        p, _, total = summing(session)
        p.run(n=0, repeat=BEFORE_CAPTURE).wait()
        with rig.failing(), contextlib.suppress(dref.Error):
            p.run(n=0).wait()

        # NCCL's failure breaks the group, and the other member may use it before it hears.
        if claim := total.error():
            assert ("nccl" in rule, claim.code) == (True, "unavailable")
            total.set(6 * X)
        assert graphs.by_rank()[1] == [0, 0]
        p.run(n=0, repeat=17).wait()
        assert_holds(total, [40 * X] * 2)
        assert min(graphs.by_rank()[1]) >= 10


# ---- Failures ----


def test_an_assertion_on_one_rank_claims_exactly_and_replays_go_on(session):
    size, graphs, unless = session.num_workers, Graphs(session), session.task(TASKS, "unless")
    x, last = counter(session), counter(session)
    bad = session.put_each([-1] * (size - 1) + [7])
    with session.record("pos") as p:
        x += 1
        session.allreduce(unless(x, p.pos, bad), out=last)

    with raises("assertion", "iteration 7, step 1"):
        p.run(pos=0, repeat=8, step={"pos": 1}).wait()
    assert graphs.counts() == (1, 7 - BEFORE_CAPTURE)
    assert shared_claim(last, range(size)).worker == size - 1
    last.rollback()
    assert (x.get(), last.get()) == (8, 8 * size)

    p.run(pos=0, repeat=5).wait()
    assert last.get() == 14 * size
    assert graphs.counts()[1] >= 8


@pytest.mark.parametrize("emits", [False, True])
def test_a_late_fault_names_its_step_and_claims_from_there(session, emits):
    size, graphs = session.num_workers, Graphs(session)
    look_up, table = session.task(MORE_TASKS, "look_up"), session.put(np.ones(4, "f4"))
    good, bad = np.zeros(8, "i4"), np.array([0] * 7 + [99], "i4")
    ids, fine = session.put_each([good] * (size - 1) + [bad]), session.put(good)
    before, total, after = counter(session), counter(session), counter(session)
    with session.record("pos") as p:
        before += look_up(table, fine, p.pos)
        total += session.allreduce(look_up(table, ids, p.pos))
        after += 1
        if emits:
            p.emit(total)

    run = p.run(pos=0, repeat=8, step={"pos": 1})
    if emits:
        assert [next(run) for _ in range(7)] == [size * n for n in range(1, 8)]
    with raises("out_of_range", "iteration 7, step 2", "99") as caught:
        next(run) if emits else run.wait()

    error = caught.value
    assert (error.iteration, error.step, error.command) == (7, 2, "call look_up")
    assert error.worker == size - 1
    assert "test_gpu_programs.py" in error.source
    assert {shared_claim(each, range(size)).root for each in (total, after)} == {error.root}
    assert before.get() == 8
    assert graphs.counts() == (1, 8 - BEFORE_CAPTURE)


@devices.needs_fakes
@pytest.mark.parametrize("size", [1, 2])
def test_a_graph_that_cannot_be_launched_claims_its_whole_iteration(rig, size):
    rig.start(size, f"cuGraphLaunch:1:{OUT_OF_MEMORY}:0")
    with join(rig.daemons, range(size)) as session:
        first, total = counter(session), counter(session)
        with session.record() as p:
            first += 1
            total += session.allreduce(first)

        with rig.failing(), raises("out_of_memory", "iteration 2, step 0", "launching a graph"):
            p.run(repeat=3).wait()
        assert shared_claim(first, range(size)).root == total.error().root
        assert_working(session)


@pytest.mark.parametrize("whole_session", [False, True])
def test_a_cancel_ends_the_replays(session, whole_session):
    graphs = Graphs(session)
    p, _, total = summing(session)
    run = p.run(n=0, repeat=None)
    graphs.await_replays(20)
    (session if whole_session else run).cancel()
    with raises("cancelled"):
        run.wait()

    assert {total.error(rank).code for rank in range(session.num_workers)} == {"cancelled"}
    if not whole_session:
        total.rollback()
        assert total.get()[0, 1] == session.num_workers * (graphs.counts()[1] + BEFORE_CAPTURE)
    assert_working(session)


def test_another_session_may_move_a_buffer_between_slices(session, connect):
    size, graphs, other = session.num_workers, Graphs(session), connect(session.num_workers)
    a, b = counter(session).keep("a"), counter(session).keep("b")
    with session.record() as p:
        a += 1
        session.allreduce(a, out=b)

    theirs = other.open("a"), other.open("b")
    other.forget("a")
    other.forget("b")
    with other.record() as read:
        for each in theirs:
            read.emit(each)

    run, snapshots = p.run(repeat=None), []
    for _ in range(4):
        graphs.await_replays(max(graphs.by_rank()[1]) + 10)
        snapshot = theirs[0].copy()
        snapshots.append((snapshot, snapshot.get()))
        count, total = next(read.run())
        assert total == size * count
        assert_working(other)

    run.cancel()
    assert all(snapshot.get() == value for snapshot, value in snapshots)
    assert graphs.by_rank()[0][0] >= 4


# ---- Losses ----


def sums_in_pairs(session):
    """Ranks 0 and 1 have a group without rank 2."""
    x, total = session.put(np.float32(1)), counter(session)
    with session.record() as p:
        total += session.allreduce(session.allreduce(x, groups=[[0, 1], [2]]))
    return p, x, total


@devices.needs_cards(3)
@pytest.mark.parametrize("attempt", range(8 if support.FULL else 2))
def test_a_loss_among_replays_ends_in_claims_and_its_return_in_replays(daemons, attempt):
    """A member that is stopped first leaves the others in their vote, or far ahead of it."""
    env = {"DREF_FAKE_NCCL_SPILL": str(attempt // 2 % 2)}
    with join(daemons.start(3, env=env, device=devices.CUDA), range(3)) as session:
        graphs = Graphs(session)
        p, x, total = sums_in_pairs(session)
        run = p.run(repeat=None)
        graphs.await_replays(20)
        if attempt % 2:
            daemons.signal("w2", signal.SIGSTOP)
        daemons.kill("w2")
        daemons.wait_for("w2", state="lost")
        run.cancel()

        with raises("worker_lost"):
            run.wait(support.PATIENCE)
        assert [total.error(rank).code for rank in (0, 1)] == ["worker_lost"] * 2

        daemons.start_worker("w2", env=env, device=devices.CUDA)
        graphs = Graphs(session)
        x.set(np.float32(1))
        total.set(np.float32(0))
        p.run(repeat=20).wait()
        assert [total.get(rank) for rank in range(3)] == [100] * 3
        assert graphs.counts()[1] >= 10


@devices.needs_cards(3)
def test_a_link_that_ends_a_vote_for_some_members_only_hangs_none(tmp_path):
    """Rank 2 hears both the others, and so launches a graph that one of them does not."""
    cluster = network.Cluster(tmp_path, network.keygen(tmp_path / "keys"), "tcp")
    relay = network.Relay(("127.0.0.1", free_port()))
    with contextlib.closing(relay), contextlib.closing(cluster):
        options = {"env": NO_SHM, "device": devices.CUDA}
        bind, advertise = (f"127.0.0.1:{port}" for port in (relay.target[1], relay.port))
        cluster.start_controller("--heartbeat-limit", 2 * LIMIT)
        cluster.start_worker("w0", **options)
        cluster.start_worker("w1", "--bind", bind, "--advertise", advertise, **options)
        cluster.start_worker("w2", **options)

        with join(cluster, range(3)) as session:
            x, total = session.put(np.float32(1)), counter(session)
            with session.record() as p:
                pair = session.allreduce(x, groups=[[0, 2], [1]])
                total += session.allreduce(pair, groups=[[0], [1, 2]])
            p.run(repeat=5).wait()

            graphs = Graphs(session)
            relay.cut()
            with raises("unavailable"):
                p.run(repeat=100).wait(support.PATIENCE)
            assert graphs.by_rank()[1] == [0, 0, 1]
            assert [total.error(rank).code for rank in range(3)] == ["unavailable"] * 3

            relay.heal()
            total.set(np.float32(0))
            p.run(repeat=20).wait(support.PATIENCE)
            assert [total.get(rank) for rank in range(3)] == [40, 60, 60]
            assert min(graphs.by_rank()[1]) >= 10
