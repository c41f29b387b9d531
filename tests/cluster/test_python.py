"""The Python package: each method's arguments and results, and the errors for bad ones."""

import asyncio
import inspect
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import dref
import support
from support import raises

DTYPES = {
    "f16": np.float16,
    "f32": np.float32,
    "f64": np.float64,
    "i8": np.int8,
    "i16": np.int16,
    "i32": np.int32,
    "i64": np.int64,
    "u8": np.uint8,
    "u16": np.uint16,
    "u32": np.uint32,
    "u64": np.uint64,
    "bool": np.bool_,
}
A = np.arange(24, dtype=np.float32).reshape(4, 6)

TASKS = """
task scale(x: f32[N], by: f32) -> (y: f32[N]) {
    attr offset = 0.0
    assert by != 0, "by is zero"
    y[i] = x[i] * by + offset
}
task both(x: f32[N]) -> (twice: f32[N], total: f32[]) {
    twice[i] = 2 * x[i]
    total[] = sum(i < N: x[i])
}
task bump(x: f32[N], by: f32) -> (y: f32[N] shares x) {
    assert by > 0, "by is not positive"
    y[i] = x[i] + by
}
"""


def same(actual, expected):
    assert_array_equal(actual, expected, strict=True)


def parts(x):
    """Every worker's value as a list, or None where it is absent."""

    def part(rank):
        try:
            return np.asarray(x.get(rank)).tolist()
        except dref.Error as error:
            if error.code != "absent" or error.root:
                raise
            return None

    return [part(rank) for rank in range(x.session.num_workers)]


def next_line():
    return f"{__file__}:{inspect.currentframe().f_back.f_lineno + 1}"


def test_a_tensor_parallel_mlp(tmp_path, rng):
    x, w1, w2 = (rng.normal(size=shape).astype("f4") for shape in [(3, 8), (8, 5), (5, 4)])
    support.write_safetensors(tmp_path / "model.safetensors", {"w2": w2})

    with dref.local(workers=2, device="cpu") as s:
        hidden = s.call("relu", s.put(x) @ s.put(w1, shard=1))
        y = s.allreduce(hidden @ s.load(tmp_path / "model.safetensors", "w2", shard=0))
        assert_allclose(y.get(), np.maximum(x @ w1, 0) @ w2, atol=1e-5)


# ---- Values ----


@pytest.mark.parametrize("name", DTYPES)
def test_every_dtype_comes_back(session, name):
    for array in (A.astype(DTYPES[name]), np.ones((), DTYPES[name]), np.ones((2, 0), DTYPES[name])):
        x = session.put(array)
        same(x.get(1), array)
        assert (x.dtype, x.shape()) == (name, array.shape)


@pytest.mark.parametrize(
    "value",
    [
        A.T,
        A[::-1, ::2],
        A.astype(">f4"),
        A.astype(">i2").T,
        np.broadcast_to(A[0], (3, 6)),
        np.frombuffer(b"\0" + A.tobytes(), np.float32, offset=1),
        np.ones((1,) * 8),
        np.float32(1.5),
        np.float64(1.5),
        [[1, 2], [3, 4]],
        (0.5, 1.5),
        range(3),
        memoryview(b"abc"),
    ],
    ids=lambda value: type(value).__name__,
)
def test_put_takes_whatever_numpy_does(session, value):
    expected = np.asarray(value)
    same(session.put(value).get(), expected.astype(expected.dtype.newbyteorder("=")))


@pytest.mark.parametrize("value", [0, -(2**63), 2.5, True, False, "", "naïve\n"])
def test_python_scalars_stay_scalars(session, value):
    result = session.put(value).get(1)
    assert (result, type(result)) == (value, type(value))


def test_put_converts(session):
    same(session.put(A, dtype="i8").get(), A.astype(np.int8))
    same(session.put(A, dtype=np.float16).get(), A.astype(np.float16))
    same(session.put(3, dtype="float32").get(), np.float32(3))

    x = session.put([1 + 2**-7, 1 + 2**-10], dtype="bf16")
    assert x.dtype == "bf16"
    same(x.get(), np.float32([1 + 2**-7, 1]))


def test_put_copies_before_it_returns(session):
    array = np.ones(3 << 20, np.float32)
    x = session.put(array)
    array[:] = 2
    assert (x.get(1) == 1).all()


def test_a_result_is_writable_uncopied_and_outlives_its_session(session):
    x = session.put(A)
    result = x.get()
    result += 1
    same(x.get(), A)

    session.close()
    same(result, A + 1)
    assert not result.flags.owndata and result.flags.aligned


def test_shards(connect):
    s = connect(3)
    row = np.arange(14)
    assert parts(s.put(A, shard=0)) == [part.tolist() for part in np.array_split(A, 3)]
    assert parts(s.put(row[:2], shard=-1)) == [[0], [1], []]
    assert parts(s.put(row[:8], shard=0, unit=2)) == [[0, 1, 2, 3], [4, 5], [6, 7]]
    assert parts(s.put(row[:8], shard=0, sections=2)) == [[0, 1, 4, 5], [2, 6], [3, 7]]
    assert parts(s.put(row[:4], shard=0, sizes=[1, 0, 3])) == [[0], [], [1, 2, 3]]
    assert parts(s.put(row[:3], shard=0, on=[0, 2])) == [[0, 1], None, [2]]
    same(s.put(A, shard=1).get(concat=1), A)
    same(s.put(A, shard=0, on=[1, 2]).get(concat=0), A)


def test_put_each_and_set(connect):
    s = connect(3)
    x = s.put_each([[1, 2], None, 7])
    assert parts(x) == [[1, 2], None, 7]

    x.set([3], worker=1)
    assert parts(x) == [[1, 2], [3], 7]
    x.set([4])
    assert parts(x) == [[4]] * 3


def test_zeros_and_empty(session):
    same(session.zeros((2, 3), "i16").get(1), np.zeros((2, 3), np.int16))
    same(session.zeros(4, np.float64).get(), np.zeros(4))
    same(session.zeros((), "bool").get(), np.False_)

    x = session.empty([5, 64], "q8", shard=0)
    assert (x.dtype, x.shape(), x.shape(worker=1)) == ("q8", (3, 64), (2, 64))


def test_load_and_keys(session, tmp_path, monkeypatch):
    np.save(tmp_path / "a.npy", A)
    support.write_safetensors(tmp_path / "é.safetensors", {"a": A, "b": -A}, bf16=True)
    monkeypatch.chdir(tmp_path)

    same(session.load("a.npy", dtype="i32").get(1), A.astype(np.int32))
    same(session.load(tmp_path / "é.safetensors", "b", shard=1).get(1), -A[:, 3:])
    assert sorted(session.keys("é.safetensors")) == ["a", "b"]
    with raises("not_found", "missing.npy"):
        session.load("missing.npy").get()


def test_get_async_reads_the_value_of_that_moment(session):
    x = session.put(A, shard=0)
    first, whole = x.get_async(1), x.get_async(concat=0)
    x += 1

    same(whole.result(), A)
    same(first.result(timeout=support.PATIENCE), A[2:])
    assert first.done() and first.result() is first.result(0)


# ---- Operators and calls ----


def test_operators(session):
    b = A + 1
    x, y = session.put(A), session.put(b)
    for result, expected in [
        (x + y, A + b),
        (x - y, A - b),
        (x * y, A * b),
        (x / y, A / b),
        (x @ session.put(b.T), A @ b.T),
        (x + 1, A + 1),
        (2.5 - x, 2.5 - A),
        (6 / y, 6 / b),
        (np.float32(2) * x, 2 * A),
        (b - x, b - A),
        (b.T @ x, b.T @ A),
    ]:
        same(result.get(1), expected)


def test_operators_in_place_keep_the_register_and_spare_its_copies(session):
    x = original = session.put(A)
    before = x.copy()
    x += before
    x *= 3
    x -= 1
    x /= 2

    assert x is original
    same(x.get(), (A * 6 - 1) / 2)
    same(before.get(), A)


def test_negation_wraps_unsigned_integers_as_numpy_does(session):
    x = np.uint8([0, 1, 200])
    np.testing.assert_array_equal((-session.put(x)).get(), -x, strict=True)


def test_reshape_astype_and_slice(session):
    x = session.put(A)
    for shape in [(2, -1), ((2, 12),), ([2, 12],), (np.array([2, 12]),)]:
        same(x.reshape(*shape).get(), A.reshape(2, 12))
    same(x.reshape(-1).get(), A.ravel())
    same(x.astype(np.int16).get(), A.astype(np.int16))
    same(x.slice(1, 2, 5).get(), A[:, 2:5])
    same(x.slice(0, -1).get(), A[-1:])
    same(x.slice(-1, stop=99).get(), A)


def test_built_ins_take_attrs(session):
    x = session.put(A)
    same(session.call("sum", x, axis=np.int64(1), keepdims=True).get(), A.sum(1, keepdims=True))
    same(session.call("sum", x, axis=None).get(), A.sum())
    same(session.call("transpose", x, axes=(1, 0)).get(), A.T)
    same(session.call("astype", x, dtype=np.int8).get(), A.astype(np.int8))


def test_tasks(session):
    x = session.put(A[0])
    scale = session.task(TASKS, "scale", offset=0.5)
    assert isinstance(scale, dref.Register) and scale.name == "scale"
    assert "scale" in repr(scale)

    for y in (
        scale(x, 2),
        scale(x, by=2.0),
        scale(by=np.int8(2), x=A[0]),
        scale(x, session.put(2)),
    ):
        same(y.get(1), A[0] * 2 + 0.5)

    twice, total = session.task(TASKS, "both")(x)
    assert (parts(twice)[0], parts(total)[0]) == ([0, 2, 4, 6, 8, 10], 15)


def test_a_shared_output_is_the_inputs_own_register(session):
    bump, x = session.task(TASKS, "bump"), session.put(A[0])
    assert bump(x, 1) is x

    heir = bump(x.last(), 1)
    assert heir.id != x.id
    same(heir.get(), A[0] + 2)


def test_bad_task_text_raises_at_once_with_its_place(session):
    with raises("invalid_argument", "line 2, column 12"):
        session.task("task f(x: f32[N]) -> (y: f32[N]) {\n    y[i] = nothing[i]\n}")


def test_collectives(connect):
    s = connect(4)
    x = s.put_each([[10 * rank + i for i in range(4)] for rank in range(4)])
    one = s.put_each([[rank + 1] for rank in range(4)])
    halves = [[0, 1], [2, 3]]

    assert parts(s.allreduce(one)) == [[10]] * 4
    assert parts(s.allreduce(one, "prod", groups=halves)) == [[2], [2], [12], [12]]
    assert parts(s.reduce(one, 1, op="max", groups=halves)) == [None, [2], None, [4]]
    assert parts(s.reduce_scatter(x, axis=0, op="min")) == [[0], [1], [2], [3]]
    assert parts(s.allgather(one.reshape(1, 1), axis=1)) == [[[1, 2, 3, 4]]] * 4
    assert parts(s.gather(one, 2)) == [None, None, [1, 2, 3, 4], None]
    assert parts(s.scatter(x, root=3, axis=0)) == [[30], [31], [32], [33]]
    assert parts(s.broadcast(one, root=1, on=[1, 3])) == [None, [4], None, [4]]
    assert parts(s.all_to_all(x))[1] == [1, 11, 21, 31]
    assert parts(s.send(one, pairs=[(0, 2), (1, 3)])) == [None, None, [1], [2]]
    assert s.barrier() is None
    s.sync()


# ---- out=, on= and last() ----


def test_all_that_make_a_register_take_out_and_on(session, tmp_path):
    row = np.float32([1, 2])
    np.save(tmp_path / "row.npy", row)
    x, scale = session.put(row), session.task(TASKS, "scale")
    makers = [
        lambda **options: session.put(row, **options),
        lambda **options: session.put_each([row], **options),
        lambda **options: session.load(tmp_path / "row.npy", **options),
        lambda **options: session.call("abs", x, **options),
        lambda **options: session.allreduce(x, **options),
        lambda **options: scale(x, 1, **options),
        lambda **options: x.copy(**options),
        lambda **options: x.reshape(2, **options),
        lambda **options: x.astype("i8", **options),
        lambda **options: x.slice(0, 0, 2, **options),
    ]
    for make in makers:
        assert parts(make(on=[1])) == [None, [1, 2]]
        target = session.put("old")
        assert make(out=target, on=[1]) is target
        assert parts(target) == ["old", [1, 2]]
    assert parts(session.zeros(1, "i8", out=x, on=[0])) == [[0], [1, 2]]


def test_out_names_some_of_several_outputs(session):
    both, target = session.task(TASKS, "both"), session.put(0)
    twice, total = both(A[0], out=(None, target))
    assert total is target and twice is not target
    assert parts(target) == [15, 15]


def test_on_blocks_nest_and_give_way_to_the_keyword(session):
    with session.on([0]):
        with pytest.raises(KeyError), session.on(range(1, 2)):
            inner = session.put(1)
            raise KeyError
        outer, named = session.put([2]) + 1, session.put(4, on=[1])
    assert [parts(x) for x in (inner, outer, named)] == [[None, 1], [[3], None], [None, 4]]
    assert parts(session.put(5)) == [5, 5]


def test_each_asyncio_task_has_its_own_on(session):
    async def put_on(rank):
        with session.on([rank]):
            await asyncio.sleep(0)
            return session.put(rank)

    async def put_on_both():
        return await asyncio.gather(put_on(0), put_on(1))

    assert [parts(x) for x in asyncio.run(put_on_both())] == [[0, None], [None, 1]]
    assert parts(session.put(5)) == [5, 5]


@pytest.mark.parametrize(
    "give_up",
    [
        lambda x: x.free(),
        lambda x: x.last().get(),
        lambda x: x.last().get_async().result(),
        lambda x: x.last() * x.last(),
        lambda x: x.last().reshape(-1),
        lambda x: x.session.allreduce(x.last()),
    ],
)
def test_a_register_that_was_given_up_says_so(session, give_up):
    x = session.put(A)
    give_up(x)
    for use in (x.get, x.copy, x.shape, x.error, lambda: x + 1, lambda: session.put(1, out=x)):
        with raises("not_found", str(x.id), "freed"):
            use()
    x.free()
    session.sync()


def test_a_command_that_is_refused_gives_nothing_up(session):
    x = session.put(A)
    with raises("not_found", "no_such"):
        session.call("no_such", x.last())
    with raises("invalid_argument"):
        x.last().get(worker=2)
    same(x.get(), A)


# ---- Names and reports ----


def test_names(connect, shared_cluster):
    with connect(2) as first:
        made = first.put(A, shard=0).keep("python/a")
        first.put(1).keep("python/b")

    with shared_cluster.connect(like="python/a") as s:
        assert (s.num_workers, s.workers, s.url) == (2, ("w0", "w1"), shared_cluster.url)
        assert s.names(prefix="python/") == ["python/a", "python/b"]

        x, again = s.open("python/a"), s.open("python/a")
        assert (x.id, x.session) == (made.id, s)
        s.forget("python/a")
        s.forget("python/b")
        again.free()

        same(x.get(concat=0), A)
        assert s.names("python/") == []
        with raises("not_found", "python/a"):
            s.open("python/a")


def test_connect_ranks_workers_as_given_and_finds_the_controller(shared_cluster, monkeypatch):
    with raises("unavailable", "no-controller"):
        dref.connect()

    monkeypatch.setenv("DREF_CONTROLLER", shared_cluster.url)
    with dref.connect() as everyone, dref.connect(workers=["w3", "w0"]) as two:
        assert (everyone.workers, two.workers) == (("w0", "w1", "w2", "w3"), ("w3", "w0"))
        assert [worker["state"] for worker in two.status()["workers"]] == ["ready"] * 4


# ---- Errors ----


def test_an_error_tells_the_whole_story_and_survives_pickling(session):
    scale = session.task(TASKS, "scale")
    source = next_line()
    y = scale(A[0], session.put_each([1, 0])) + 1

    assert y.error(worker=0) is None
    with raises("assertion", "by is zero") as caught:
        y.get(1)
    error = caught.value
    assert (error.worker, error.worker_name, error.depth, error.source) == (1, "w1", 1, source)
    assert "scale" in error.command and error.root and error.sequence
    assert all(word in str(error) for word in ("assertion", "by is zero", "worker 1", source))

    assert vars(y.error()) == vars(pickle.loads(pickle.dumps(error))) == vars(error)
    assert error.root in [failure["root"] for failure in session.failures()]


def test_the_source_is_the_callers_line_and_not_the_packages(session):
    uneven = session.put([1, 2, 3], shard=0)
    source = next_line()
    y = session.allreduce(uneven)
    assert y.error().source == source


def test_a_future_raises_the_claim_each_time(session):
    future = (session.put(A) @ session.put(A)).get_async()
    for _ in range(2):
        with raises("invalid_argument"):
            future.result()
    session.sync()


def test_rollback(session):
    bump, x = session.task(TASKS, "bump"), session.put(A[0])
    assert bump(x, 0).error().code == "assertion"
    x.rollback()
    same(x.get(1), A[0])

    bump(x, session.put_each([1, 0]))
    with raises("mismatch"):
        x.rollback()


def test_check_finite(connect):
    s = connect(1, check="finite")
    with raises("not_finite") as caught:
        (s.put(A) / 0 + 1).get()
    assert caught.value.depth == 1


def test_leaving_the_block_raises_an_unseen_failure_but_hides_no_other(connect):
    with raises("invalid_argument"), connect(2) as s:
        s.put(A) @ s.put(A)
    assert s.closed
    with raises("unavailable"):
        s.put(A)

    with pytest.raises(KeyError), connect(2) as s:
        s.put(A) @ s.put(A)
        raise KeyError


REFUSALS = [
    ("s.put(1j)", "unsupported", "complex128"),
    ("s.put([None])", "unsupported", "object"),
    ("s.put([[1], [2, 3]])", "invalid_argument", "not an array"),
    ("s.put(np.ones((1,) * 9))", "invalid_argument", "not 9"),
    ("s.put(2**63)", "invalid_argument", str(2**63)),
    ("s.put('a\\0b')", "invalid_argument", "NUL"),
    ("s.put(A, dtype='f24')", "invalid_argument", "f24"),
    ("s.put(A, dtype='i4')", "invalid_argument", "count bits"),
    ("x.astype('f8')", "invalid_argument", "count bits"),
    ("s.put(A, shard=2)", "invalid_argument", "axis"),
    ("s.put(A, shard=2**32)", "invalid_argument", str(2**32)),
    ("s.put(A, unit=2)", "invalid_argument", "shard="),
    ("s.put(A, shard=0, unit=0)", "invalid_argument", "unit"),
    ("s.put(A, shard=0, sizes=[1] * 300)", "invalid_argument", "300"),
    ("s.put(A, shard=0, sizes=[])", "invalid_argument", "0"),
    ("s.put(A, on=[2])", "invalid_argument", "2"),
    ("s.put(A, on=[])", "invalid_argument", ""),
    ("s.put(A, on=[0] * 300)", "invalid_argument", "300"),
    ("s.put_each([A])", "invalid_argument", "1"),
    ("s.zeros([1] * 9)", "invalid_argument", "not 9"),
    ("s.zeros(-1)", "invalid_argument", "-1"),
    ("s.call('concat', *[x] * 65)", "limit_exceeded", "64"),
    ("s.call('abs', x, **{f'a{i}': 1 for i in range(65)})", "limit_exceeded", "64"),
    ("s.call('concat', [x] * 65)", "limit_exceeded", "64"),
    ("s.call('concat', [x] * 900)", "limit_exceeded", "64"),
    ("s.call('concat', [x, x], axis=None)", "invalid_argument", "cannot be None"),
    ("s.call('softmax', x, axis=None)", "invalid_argument", "cannot be None"),
    ("s.allreduce(x, op='median')", "invalid_argument", "median"),
    ("s.allreduce(x, groups=[])", "invalid_argument", "empty"),
    ("s.allreduce(x, groups=[[0], [0, 1]])", "invalid_argument", "0"),
    ("s.sync(float('nan'))", "invalid_argument", "NaN"),
    ("x.get_async().result(float('nan'))", "invalid_argument", "NaN"),
    ("x.last().get(1, concat=0)", "invalid_argument", "not both"),
    ("scale(x)", "invalid_argument", "takes 2 inputs"),
    ("scale(x, 1, 2)", "invalid_argument", "got 3"),
    ("scale(x, 1, by=2)", "invalid_argument", "twice"),
    ("scale(x, times=2)", "invalid_argument", "'times'"),
    ("scale(x, 1, out=[x, x])", "invalid_argument", "gives 2"),
    ("scale.get()", "invalid_argument", "function"),
    ("x + other.put(A)", "invalid_argument", "another session"),
    ("x.get(worker=-1)", "invalid_argument", "-1"),
    ("x.error(worker=-1)", "invalid_argument", "-1"),
    ("s.put(1).shape()", "invalid_argument", "not a tensor"),
    ("s.put(A, on=[1]).shape()", "absent", "worker 0"),
    ("s.put_each([None, None]).dtype", "absent", "every worker"),
    ("dref.connect(s.url, workers=[])", "invalid_argument", "empty"),
    ("dref.connect(s.url, check='nan')", "invalid_argument", "'nan'"),
    ("dref.local(workers=0)", "invalid_argument", "at least 1"),
    ("dref.local(memory_limit=2**70)", "invalid_argument", str(2**70)),
    ("dref.local(memory_limit='lots')", "invalid_argument", "memory_limit must be"),
    ("dref.local(memory_limit='0M')", "invalid_argument", "'0M'"),
    ("dref.local(memory_limit='1e999')", "invalid_argument", "'1e999'"),
]
WRONG_TYPES = [
    "x + 'a'",
    "None * x",
    "x.reshape('ab')",
    "x.get(timeout='soon')",
    "s.put(x)",
    "s.put(A, out=3)",
    "s.call('layer_norm', x, None, x)",
    "s.put(A, on=[False, True])",
    "s.put(A, shard=False)",
    "x.get(concat=True)",
    "x.astype(None)",
    "s.zeros(1, None)",
    "scale(x, **{2**200: 1})",
    "s.call()",
    "s.call(3)",
    "s.call('abs', object())",
    "s.call('sum', x, axis={0})",
    "s.task(TASKS, 'both', out=x)",
    "dref.connect(s.url, workers='w0')",
    "dref.Register()",
    "dref.Session()",
    "pickle.dumps(x)",
]


@pytest.fixture
def scope(connect):
    """The names that the expressions above use. The session must be none the worse afterwards."""
    s = connect(2)
    x = s.put(A)
    yield globals() | {"s": s, "x": x, "other": connect(2), "scale": s.task(TASKS, "scale")}
    same(x.get(), A)
    s.sync()


@pytest.mark.parametrize(("expression", "code", "word"), REFUSALS)
def test_a_bad_value_is_refused_at_once(scope, expression, code, word):
    with raises(code, word):
        eval(expression, scope)


@pytest.mark.parametrize("expression", WRONG_TYPES)
def test_a_wrong_type_is_a_type_error(scope, expression):
    with pytest.raises(TypeError):
        eval(expression, scope)
