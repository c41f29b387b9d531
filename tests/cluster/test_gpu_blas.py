"""Products that are large enough for cuBLASLt, against NumPy.

Inputs are small integers, whose sums are exact in f32 in any order, so results must be equal. On
the fakes, the trace also tells how often the library was called.
"""

import contextlib

import numpy as np
import pytest

import devices
import support

pytestmark = devices.needs_cuda

M, N, K = 97, 104, 113
NOT_SUPPORTED, ALLOC_FAILED, EXECUTION_FAILED = 15, 3, 13  # of cublasStatus_t

# The real library does not promise to add a bias before it rounds the sum.
HALF_STEPS = {"f16": 2**-10, "bf16": 2**-7}


class Worker:
    """One worker, and a count of its calls of the library."""

    def __init__(self, daemons, folder, **env):
        self.trace = folder / "trace"
        self.trace.touch()
        env["DREF_FAKE_TRACE"] = str(self.trace)
        self.session = daemons.start(1, device=devices.CUDA, env=env).connect()

    def count(self, function):
        return sum(line.split()[0] == function for line in self.trace.read_text().splitlines())

    @contextlib.contextmanager
    def calling(self, times, function="cublasLtMatmul"):
        before = self.count(function)
        yield
        if devices.CUDA == "fake":
            assert self.count(function) - before == times

    def check(self, what, inputs, expected, calls=1, dtype="f32", result=None):
        """Runs a built-in or a task's text, with its tensors as `dtype`."""
        s = self.session
        sent = [s.put(x, dtype=dtype) if isinstance(x, np.ndarray) else x for x in inputs]
        with self.calling(calls):
            y = s.task(what)(*sent) if "(" in what else s.call(what, *sent)
            got = y.get()
        assert y.dtype == (result or dtype)
        slack = HALF_STEPS.get(y.dtype, 0) * abs(expected).max() if devices.CUDA == "gpu" else 0
        np.testing.assert_allclose(got, rounded(expected, y.dtype), 0, np.nan_to_num(slack))


def rounded(exact, dtype):
    """As `get` gives a tensor of this dtype: bf16 is rounded to even, and comes as f32."""
    if dtype != "bf16":
        return exact.astype({"f16": "f2", "f32": "f4", "f64": "f8"}[dtype])
    bits = exact.astype("f4").view("u4")
    return ((bits + 0x7FFF + (bits >> 16 & 1)) & 0xFFFF0000).view("f4")


@pytest.fixture(scope="module")
def worker(tmp_path_factory):
    with contextlib.closing(support.Daemons(tmp_path_factory.getbasetemp())) as daemons:
        started = Worker(daemons, tmp_path_factory.mktemp("blas"))
        with started.session:
            yield started


@pytest.fixture
def own_worker(daemons, tmp_path):
    """own_worker(**environment)"""
    with contextlib.ExitStack() as sessions:

        def start(**env):
            started = Worker(daemons, tmp_path, **env)
            sessions.callback(started.session.close)
            return started

        yield start


@pytest.fixture
def draw(rng):
    return lambda *shape: rng.integers(-16, 17, shape).astype("f8")


@pytest.mark.parametrize("dtype", ["bf16", *support.sample(["f16", "f32", "f64"], 1)])
def test_the_built_ins_round_once(worker, draw, dtype):
    x, w, bias = draw(M, K), draw(N, K), draw(N)
    worker.check("matmul", [x, w.T], x @ w.T, dtype=dtype)
    worker.check("linear", [x, w, bias], x @ w.T + bias, dtype=dtype)


@pytest.mark.parametrize(
    ("left", "right", "calls"),
    [
        ((3, M, K), (3, K, N), 1),
        ((3, M, K), (1, K, N), 1),
        ((1, M, K), (3, K, N), 1),
        ((2, 3, M, K), (2, 3, K, N), 1),
        ((2, 3, M, K), (2, 1, K, N), 1),
        ((2, 1, M, K), (1, 3, K, N), 2),
        ((600, 12, 13), (600, 13, 14), 1),
        ((2, 1031), (1031, 517), 1),
        ((1, 1031), (1031, 1029), 0),
        ((M, 20), (20, N), 0),
    ],
    ids=str,
)
def test_batches_broadcast_and_vectors_and_small_products_stay_out(
    worker, draw, left, right, calls
):
    a, b = draw(*left), draw(*right)
    worker.check("matmul", [a, b], a @ b, calls)


def task(inputs, output, body):
    return f"task t({inputs}) -> (y: {output}) {{ {body} }}"


@pytest.mark.parametrize(
    ("left", "right", "result"),
    support.sample(
        [(a, b, y) for a in ("ik", "ki") for b in ("kj", "jk") for y in ("ij", "ji")], 2
    ),
)
def test_every_layout(worker, draw, left, right, result):
    sizes = {"i": M, "j": N, "k": K}
    a, b = (draw(*map(sizes.get, axes)) for axes in (left, right))
    at, shape = ([", ".join(axes) for axes in (left, right, result)], str.upper)
    text = task(
        f"a: f32[{shape(at[0])}], b: f32[{shape(at[1])}]",
        f"f32[{shape(at[2])}]",
        f"for i < I, j < J: y[{at[2]}] = sum(k < K: a[{at[0]}] * b[{at[1]}])",
    )
    worker.check(text, [a, b], np.einsum(f"{left},{right}->{result}", a, b))


def test_windows_at_any_alignment(worker, draw):
    text = task(
        "a: float[M, W], b: float[N, W], bias: float[L], at: i64, depth: i64",
        "like(a)[M, N]",
        "y[i, j] = sum(k < depth: a[i, at + k] * b[j, 2 * at + k]) + bias[at + j]",
    )
    a, b, bias = draw(M, 256), draw(N, 256), draw(N + 64)
    for at in (0, 64, 8, 1, 0):
        expected = a[:, at : at + K] @ b[:, 2 * at : 2 * at + K].T + bias[at : at + N]
        worker.check(text, [a, b, bias, at, K], expected, dtype="f16")

    with support.raises("out_of_range"), worker.calling(0):
        worker.check(text, [a, b, bias, 64, 256], None)


def test_heads_that_lie_side_by_side(worker, draw):
    text = task(
        "q: float[S, 2, D], k: float[T, 2, D]",
        "f32[2, S, T]",
        "y[h, s, t] = sum(d < D: q[s, h, d] * k[t, h, d]) * 0.25",
    )
    q, k = draw(M, 2, K), draw(N, 2, K)
    worker.check(text, [q, k], np.einsum("shd,thd->hst", q, k) / 4, dtype="bf16", result="f32")


def test_a_matrix_is_added_from_elsewhere_or_in_place(worker, draw):
    a, b, c = draw(M, K), draw(K, N), draw(M, N)
    inputs, product = "a: f32[M, K], b: f32[K, N], c: f32[M, N]", "sum(k < K: a[i, k] * b[k, j])"
    for output, body in [
        ("f32[M, N]", f"y[i, j] = c[i, j] + {product}"),
        ("f32[M, N] shares c", f"for i < M, j < N: y[i, j] += {product}"),
    ]:
        worker.check(task(inputs, output, body), [a, b, c], a @ b + c)


def test_a_scale_of_zero_keeps_nans(worker, draw):
    text = task(
        "a: f32[M, K], b: f32[K, N], gain: f32",
        "f32[M, N]",
        "y[i, j] = gain * sum(k < K: a[i, k] * b[k, j])",
    )
    a, b = draw(M, K), draw(K, N)
    a[5, 7] = np.nan
    for gain in (-2.0, 0.0):
        worker.check(text, [a, b, gain], gain * (a @ b))


def test_other_epilogues_follow_the_librarys_sums(worker, draw):
    text = task(
        "x: float[M, K], gate: float[N, K], up: float[K, N]",
        "like(x)[M, N]",
        "y[i, j] = relu(sum(k < K: x[i, k] * gate[j, k])) - sum(k < K: x[i, k] * up[k, j])",
    )
    x, gate, up = draw(M, K), draw(N, K), draw(K, N)
    expected = np.maximum(x @ gate.T, 0) - x @ up
    worker.check(text, [x, gate, up], expected, calls=2, dtype="bf16")


def test_a_repeated_product_is_planned_once(worker, draw):
    a, b = draw(M + 1, K), draw(K, N)
    with worker.calling(1, "cublasLtMatmulAlgoGetHeuristic"):
        for _ in range(3):
            worker.check("matmul", [a, b], a @ b)


def error_of_f32(worker, rng):
    """Relative, over the whole product. TF32 has 11 bits of precision, where f32 has 24."""
    a, b = rng.standard_normal((2, 128, 128), "f4")
    exact = a.astype("f8") @ b
    got = (worker.session.put(a) @ worker.session.put(b)).get()
    return np.linalg.norm(got - exact) / np.linalg.norm(exact)


def test_tf32_is_used_only_when_asked_for(worker, own_worker, rng):
    assert error_of_f32(worker, rng) < 2**-19
    assert 2**-16 < error_of_f32(own_worker(DREF_TF32="1"), rng) < 2**-9


def test_the_library_can_be_turned_off(own_worker, draw):
    worker = own_worker(DREF_NO_CUBLAS="1")
    a, b = draw(M, K), draw(K, N)
    worker.check("matmul", [a, b], a @ b, calls=0)
    assert worker.session.status()["workers"][0]["gpu"]["cublaslt"] is None


REFUSALS = [
    ("cublasLtCreate:1+:1", "cublasLtCreate", 1),
    (f"cublasLtCreate:1+:{ALLOC_FAILED}", "cublasLtCreate", 2),
    (f"cublasLtMatmulDescCreate:1:{ALLOC_FAILED}", "cublasLtMatmul", 1),
    ("cublasLtMatmulAlgoGetHeuristic:1+:0", "cublasLtMatmulAlgoGetHeuristic", 1),
    (f"cublasLtMatmulAlgoGetHeuristic:1+:{NOT_SUPPORTED}", "cublasLtMatmul", 0),
    (f"cublasLtMatmul:1+:{NOT_SUPPORTED}", "cublasLtMatmul", 1),
]


@devices.needs_fakes
@pytest.mark.parametrize(("rule", "function", "times"), support.sample(REFUSALS, 3))
def test_a_kernel_serves_when_the_library_will_not(own_worker, draw, rule, function, times):
    worker = own_worker(DREF_FAKE_FAIL=rule)
    a, b = draw(M, K), draw(K, N)
    x, w = (worker.session.put(array, dtype="f32") for array in (a, b))
    with worker.calling(times, function):
        for _ in range(2):
            np.testing.assert_array_equal((x @ w).get(), a @ b)


@devices.needs_fakes
def test_a_failed_call_claims_its_output_alone(own_worker, draw):
    worker = own_worker(DREF_FAKE_FAIL=f"cublasLtMatmul:1:{EXECUTION_FAILED}")
    a, b = draw(M, K), draw(K, N)
    with support.raises("kernel_failed", "cuBLASLt", "CUBLAS_STATUS_EXECUTION_FAILED"):
        worker.check("matmul", [a, b], None)
    worker.check("matmul", [a, b], a @ b)
