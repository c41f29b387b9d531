"""The task language on real workers, interpreted and compiled."""

import math

import numpy as np
import pytest

import devices
import support

pytestmark = pytest.mark.always

TASKS = """
# Capitalised sizes are symbols, bound at each call.
task linear(x: float[M, K], w: float[N, K], b: float[N]) -> (y: like(x)[M, N]) {
    y[i, j] = gelu(sum(k < K: x[i, k] * w[j, k]) + b[j])
}

task rms_norm(x: f32[M, D], gain: float[D]) -> (y: f32[M, D]) {
    attr eps = 1e-5
    let scale[i < M] = rsqrt(sum(d < D: x[i, d] * x[i, d]) / D + eps)
    y[i, d] = x[i, d] * scale[i] * gain[d]
}

task append(cache: f32[H, T, D], rows: f32[H, S, D], pos: i64) -> (out: f32[H, T, D] shares cache) {
    assert pos + S <= T, "the cache is full"
    for h < H, s < S, d < D: out[h, pos + s, d] = rows[h, s, d]
}

task embed(table: float[V, D], ids: i32[N]) -> (y: f32[N, D]) {
    y[n, d] = table[ids[n], d]
}
"""


@pytest.fixture
def s(task_session):
    return task_session


def run(s, text, *inputs, **attrs):
    sent = [s.put(value) if isinstance(value, np.ndarray) else value for value in inputs]
    result = s.task(text, **attrs)(*sent)
    return [part.get() for part in result] if isinstance(result, tuple) else result.get()


def floats(rng, *shape):
    return rng.standard_normal(shape, "f4")


def assert_close(got, expected):
    np.testing.assert_allclose(got, expected, 2e-5, 2e-5)


def compiles(s):
    return sum(worker["compiles"] for worker in s.status()["workers"])


def test_symbols_are_bound_at_each_call(s, rng):
    erf = np.vectorize(math.erf, otypes=["f8"])
    for m, k, n in [(1, 5, 3), (7, 33, 19), (0, 2, 2), (2, 0, 2)]:
        x, w, b = floats(rng, m, k), floats(rng, n, k).astype("f2"), floats(rng, n)
        y = run(s, TASKS, x, w, b, name="linear")
        z = x.astype("f8") @ w.T + b
        assert y.dtype == "f4"
        assert_close(y, z / 2 * (1 + erf(z / math.sqrt(2))))

    with support.raises("invalid_argument", "'w'", "f32[3, 4]", "K = 5"):
        run(s, TASKS, floats(rng, 1, 5), floats(rng, 3, 4), floats(rng, 3), name="linear")
    with support.raises("invalid_argument", "'x'", "i32[1, 4]"):
        run(s, TASKS, np.ones((1, 4), "i4"), floats(rng, 3, 4), floats(rng, 3), name="linear")


def test_the_caller_may_set_an_attr(s, rng):
    x, gain = floats(rng, 3, 37) / 100, floats(rng, 37)
    for attrs in [{}, {"eps": 1}]:
        expected = x / np.sqrt((x * x).mean(1, keepdims=True) + attrs.get("eps", 1e-5)) * gain
        assert_close(run(s, TASKS, x, gain, name="rms_norm", **attrs), expected)
    with support.raises("invalid_argument", "no attr 'epsilon'"):
        s.task(TASKS, "rms_norm", epsilon=1)


def test_attrs_of_each_kind(s):
    text = """task t() -> (y: f64[N]) {
        attr N = 1; attr gain = 1.0; attr lit = false; attr mode = "plain"
        y[i] = lit and mode == "*/ \\"; #" ? i * gain : -1
    }"""
    assert run(s, text, N=3, gain=0.5, lit=True, mode='*/ "; #').tolist() == [0, 0.5, 1]


def test_a_shared_output_is_its_input_and_keeps_the_rest(s, rng):
    append = s.task(TASKS, "append")
    expected = floats(rng, 2, 5, 19)
    cache = s.put(expected)
    snapshot = cache.copy()
    before = expected.copy()

    expected[:, 3:] = floats(rng, 2, 2, 19)
    rows = s.put(expected[:, 3:])
    assert append(cache, rows, 3).id == cache.id
    np.testing.assert_array_equal(cache.get(), expected)
    np.testing.assert_array_equal(snapshot.get(), before)

    for pos, code, words in [(4, "assertion", "the cache is full"), (-1, "out_of_range", "-1")]:
        append(cache, rows, pos)
        with support.raises(code, words, f"pos = {pos}"):
            cache.get()
        cache.rollback()
        np.testing.assert_array_equal(cache.get(), expected)


def test_a_shared_input_is_read_only_at_the_element_being_written(s):
    text = (
        "task t(x: i32[N], z: i32[N]) -> (y: i32[N] shares x) {\n    y[i] = x[%s] + z[N - 1 - i]\n}"
    )
    with support.raises("invalid_argument", "line 2, column 12", "being written"):
        s.task(text % "N - 1 - i")

    x = s.put(np.arange(40, dtype="i4"))
    assert s.task(text % "i")(x, x).get().tolist() == [39] * 40


@pytest.mark.parametrize("bad", [4, -1, 2**31 - 1])
def test_a_bad_id_claims_the_output(s, rng, bad):
    table = floats(rng, 4, 19)
    with support.raises("out_of_range", f"index {bad} ", "size 4"):
        run(s, TASKS, table, np.array([1, bad], "i4"), name="embed")
    assert_close(run(s, TASKS, table, np.array([3, 0], "i4"), name="embed"), table[[3, 0]])


def test_reductions_over_several_indices(s, rng):
    names = ["sum", "prod", "max", "min", "argmax", "argmin", "any", "all"]
    body = "\n".join(
        f"y[{row}, b] = {name}(i < M, j < N: x[b, i, j])" for row, name in enumerate(names)
    )
    x = rng.choice(np.array([-1, 0.5, 1, 2], "f4"), (4, 3, 19))
    x[1, 1, 4], x[2, 2, 2], x[3] = 0, np.nan, 0
    y = run(s, f"task t(x: f32[B, M, N]) -> (y: f32[8, B]) {{ {body} }}", x)
    assert_close(y, [getattr(np, name)(x.reshape(4, -1), axis=1) for name in names])


def test_bounds_use_outer_indices_and_scalars_and_compile_nothing(s, rng):
    text = """task t(x: f32[S, T], pos: i64, gain: f32) -> (y: f32[S]) {
        let seen[i < S, j < pos + i + 1] = x[i, j] * gain
        y[i] = sum(j < pos + i + 1: seen[i, j])
    }"""
    counts = set()
    for steps, pos, gain in [(1, 0, 1.0), (5, 30, -2.5), (3, -2, 2), (0, 100, 0.0)]:
        x = floats(rng, steps, 40)
        assert_close(run(s, text, x, pos, gain), np.tril(x, pos).sum(1) * gain)
        s.sync()
        counts.add(compiles(s))
    assert len(counts) == 1

    with support.raises("out_of_range", "index 40"):
        run(s, text, floats(rng, 2, 40), 39, 1.0)


@devices.needs_cpu
def test_the_interpreter_needs_no_compiler(interpreting_cluster, rng):
    with interpreting_cluster.connect() as s:
        x = floats(rng, 5)
        assert_close(s.call("exp", s.put(x)).get(), np.exp(x))
        assert compiles(s) == 0


def test_each_worker_knows_its_rank(s):
    y = s.task("task t() -> (y: i32[worker_rank + 1]) { y[i] = 10 * worker_rank + num_workers }")()
    assert [y.get(rank).tolist() for rank in range(2)] == [[2], [12, 12]]


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("dtype", ["i4", "f4"])
def test_division_floors_as_in_python(s, dtype):
    text = """task t(a: any[N], b: any[N]) -> (q: like(a)[N], r: like(a)[N], d: f32[N]) {
        q[i] = a[i] // b[i]; r[i] = a[i] % b[i]; d[i] = a[i] / b[i]
    }"""
    a, b = (grid.ravel().astype(dtype) for grid in np.meshgrid([-7, -6, 0, 1, 7], range(-3, 4)))
    for got, expected in zip(run(s, text, a, b), [a // b, a % b, a / b], strict=True):
        assert_close(got, expected)


def test_casts_logic_and_functions_of_two(s):
    text = """task t(x: f32[N]) -> (y: f32[3, N]) {
        y[0, i] = f32(i8(x[i]))
        y[1, i] = not (x[i] < 0 or isnan(x[i])) and x[i] != 1000
        y[2, i] = pow(minimum(maximum(x[i], 0), 4), 1.5)
    }"""
    x = np.array([-1.5, 2.25, 1000, np.nan] * 5, "f4")
    expected = [[-1, 2, 127, 0], [0, 1, 0, 0], [0, 3.375, 8, np.nan]]
    assert_close(run(s, text, x), np.tile(expected, 5))


def test_narrow_floats_are_rounded_only_when_stored(s):
    text = "task t(x: float[N]) -> (y: like(x)[]) { y[] = sum(i < N: x[i]) }"
    assert run(s, text, np.ones(5000, "f2")) == 5000  # a sum in f16 would stall at 2048


def test_a_guarded_index_is_never_refused_at_launch(s):
    x = np.arange(1, 38, dtype="f4")
    shift = "task t(x: f32[N], n: i64) -> (y: f32[N]) { y[i] = i >= n ? x[i - n] : -1 }"
    assert run(s, shift, x, 2).tolist() == [-1, -1, *x[:-2]]
    assert run(s, shift, x, 2**62).tolist() == [-1] * 37
    with support.raises("out_of_range", "index 37"):
        run(s, shift, x, -1)

    masked = "task t(x: f32[N], m: bool[N]) -> (y: f32[N]) { y[i] = m[i] ? x[i + 1] : 0 }"
    assert run(s, masked, x, x < 37).tolist() == [*x[1:], 0]

    padded = "task t(x: f32[N], k: i64[M]) -> (y: f32[M]) { y[i] = k[i] >= 0 ? x[k[i]] : 0 }"
    assert run(s, padded, x, np.array([-(2**60), 3] * 10)).tolist() == [0, 4] * 10


def test_a_size_is_solved_for_its_symbol(s, rng):
    text = """task split(x: f32[S, H * D]) -> (y: f32[H, S, D]) {
        attr D = 64
        y[h, s, d] = x[s, h * D + d]
    }"""
    x = floats(rng, 2, 192)
    assert_close(run(s, text, x), x.reshape(2, 3, 64).swapaxes(0, 1))
    with support.raises("invalid_argument", "f32[2, 100]", "H * D", "D = 64"):
        run(s, text, floats(rng, 2, 100))


def test_tensors_of_rank_0(s):
    y = run(s, "task t(x: f32[], k: i64) -> (y: f32[]) { y[] = x[] * k }", np.array(1.5, "f4"), 3)
    assert (y.shape, y) == ((), 4.5)


def test_a_for_statement_adds_and_leaves_zeros(s, rng):
    text = """task t(ids: i32[N], dy: f32[N, D], count: i64) -> (g: f32[count, D]) {
        for n < N, d < D: g[ids[n], d] += dy[n, d]
    }"""
    ids, dy = rng.integers(0, 3, 50, "i4") * 2, floats(rng, 50, 19)
    expected = np.zeros((6, 19))
    np.add.at(expected, ids, dy)
    s.put(np.ones((6, 19), "f4")).free()  # so that the pool has a dirty buffer of this size
    assert_close(run(s, text, ids, dy, 6), expected)
    with support.raises("out_of_range", "index 4"):
        run(s, text, ids, dy, 4)


def test_names_may_be_keywords_of_c(s):
    text = """task main(int: f32[NULL], double: i64) -> (return: f32[NULL]) {
        let while[if < NULL] = int[if] + double
        return[else] = while[else]
    }"""
    assert run(s, text, np.zeros(2, "f4"), 3).tolist() == [3, 3]


def test_bad_text_raises_at_once_with_a_caret(session):
    with support.raises("invalid_argument", "line 2, column 10", "\n  y[i] = z[i]\n         ^"):
        session.task("task t(x: f32[N]) -> (y: f32[N]) {\n  y[i] = z[i]\n}")
    session.sync()
