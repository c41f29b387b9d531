"""Fused tasks on real workers, against NumPy, wherever their lets are placed."""

import math

import numpy as np
import pytest

import devices
import dref
import support

TASKS = """
task layer(x: f32[M, K], w: f32[N, K], b: f32[N], by: f32) -> (y: f32[N, M]) {
    let scaled[i < M, k < K] = x[i, k] * by
    let product[i < M, j < N] = sum(k < K: scaled[i, k] * w[j, k])
    let biased[i < M, j < N] = product[i, j] + b[j]
    let active[i < M, j < N] = gelu(biased[i, j])
    y[j, i] = active[i, j]
}

task conv(x: f32[C, H, W], w: f32[O, C * 9]) -> (y: f32[O, H, W]) {
    let padded[c < C, h < H + 2, v < W + 2] =
        1 <= h and h <= H and 1 <= v and v <= W ? x[c, h - 1, v - 1] : 0
    let columns[k < C * 9, p < H * W] = padded[k // 9, p // W + k // 3 % 3, p % W + k % 3]
    let product[o < O, p < H * W] = sum(k < C * 9: w[o, k] * columns[k, p])
    y[o, h, v] = product[o, h * W + v]
}

task dequantised(x: f32[M, K], q: i8[N, K], scales: f32[N, K // 32]) -> (y: f32[M, N]) {
    let w[j < N, k < K] = f32(q[j, k]) * scales[j, k // 32]
    let product[i < M, j < N] = sum(k < K: x[i, k] * w[j, k])
    y[i, j] = product[i, j] > 0 ? product[i, j] : product[i, j] / 8
}

task split_heads(x: f32[M, K], w: f32[H * D, K], b: f32[H, D]) -> (y: f32[H, M, D]) {
    let product[i < M, j < H * D] = sum(k < K: x[i, k] * w[j, k])
    y[h, i, d] = product[i, h * D + d] + b[h, d]
}

task attend(q: f32[H, S, D], k: f32[H, S, D], v: f32[H, S, D]) -> (y: f32[S, H * D]) {
    let score[h < H, i < S, j < i + 1] = sum(d < D: q[h, i, d] * k[h, j, d])
    let mean[h < H, i < S, d < D] = softmax_mean(j < i + 1: score[h, i, j] / 4, v[h, j, d])
    y[i, c] = mean[c // D, i, c % D]
}

task norm(x: f32[M, D]) -> (y: f32[M, D]) {
    let square[i < M, d < D] = x[i, d] * x[i, d]
    let scale[i < M] = rsqrt(sum(d < D: square[i, d]) / D)
    y[i, d] = x[i, d] * scale[i]
}

task twice(x: f32[M, D]) -> (y: f32[M, D]) {
    let more[i < M, d < D] = x[i, d] + 1
    y[i, d] = more[i, d] * 2
}
"""


def floats(rng, *shape):
    return rng.uniform(-1, 1, shape).astype(np.float32)


def layer(rng):
    x, w, b = floats(rng, 70, 40), floats(rng, 75, 40), floats(rng, 75)
    z = (x * 0.5) @ w.T + b
    return (x, w, b, 0.5), (z / 2 * (1 + np.vectorize(math.erf)(z / math.sqrt(2)))).T


def conv(rng):
    x, w = floats(rng, 3, 9, 11), floats(rng, 20, 3, 3, 3)
    padded = np.pad(x, [(0, 0), (1, 1), (1, 1)])
    windows = np.lib.stride_tricks.sliding_window_view(padded, (3, 3), axis=(1, 2))
    return (x, w.reshape(20, 27)), np.einsum("chvrs,ocrs->ohv", windows, w)


def dequantised(rng):
    x, scales = floats(rng, 9, 64), floats(rng, 33, 2) / 64
    q = rng.integers(-128, 128, (33, 64), dtype=np.int8)
    z = x @ (q * scales.repeat(32, axis=1)).T
    return (x, q, scales), np.where(z > 0, z, z / 8)


def split_heads(rng):
    x, w, b = floats(rng, 21, 30), floats(rng, 3 * 17, 30), floats(rng, 3, 17)
    return (x, w, b), ((x @ w.T).reshape(21, 3, 17) + b).transpose(1, 0, 2)


def attend(rng):
    q, k, v = (floats(rng, 2, 37, 16) for _ in range(3))
    weights = np.tril(np.exp(q @ k.transpose(0, 2, 1) / 4))
    mean = weights @ v / weights.sum(-1, keepdims=True)
    return (q, k, v), mean.transpose(1, 0, 2).reshape(37, 32)


def norm(rng):
    x = floats(rng, 13, 50)
    return (x,), x / np.sqrt((x * x).mean(-1, keepdims=True))


def twice(rng):
    x = floats(rng, 13, 50)
    return (x,), (x + 1) * 2


MODELS = {f.__name__: f for f in (layer, conv, dequantised, split_heads, attend, norm, twice)}
PLACED = [
    (name, let, place)
    for name in MODELS
    for let in dref.Task(TASKS, name).lets
    for place in ("inlined", "scratch", "stored")
]


def check(s, name, lets, rng):
    inputs, expected = MODELS[name](rng)
    got = s.task(TASKS, name).pin(lets=lets)(*inputs).get()
    np.testing.assert_allclose(got, expected, rtol=1e-4, atol=1e-4)


@pytest.mark.always
@pytest.mark.parametrize("name", MODELS)
def test_fused_tasks_agree_with_numpy(connect, rng, name):
    check(connect(1), name, {}, rng)


@pytest.mark.parametrize(("name", "let", "place"), support.sample(PLACED, 5))
def test_a_forced_place_changes_no_value(connect, rng, name, let, place):
    try:
        check(connect(1), name, {let: place}, rng)
    except dref.Error as error:
        if (place, error.code) != ("scratch", "unsupported"):
            raise
        assert f"'{let}' cannot be scratch" in error.message


def places(task, target):
    found = task.explain(target=target)
    return [kernel["form"] for kernel in found["kernels"]], [let["place"] for let in found["lets"]]


TARGETS = ["cpu", pytest.param("cuda:sm_90", marks=devices.needs_fakes)]


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("name", ["layer", "conv", "dequantised", "split_heads", "attend"])
def test_the_lets_of_a_layer_make_one_kernel(name, target):
    forms, found = places(dref.Task(TASKS, name), target)
    # cuBLASLt has no bias by head, and leaves that to a second launch.
    launches = 2 if (name, target) == ("split_heads", "cuda:sm_90") else 1
    assert forms == ["attention" if name == "attend" else "contraction"] * launches
    assert set(found) == {"inlined"}


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(
    ("name", "lets", "kernels", "expected"),
    [
        ("norm", {}, 1, ["inlined", "scratch"]),
        ("norm", {"square": "scratch"}, 1, ["scratch", "scratch"]),
        ("norm", {"square": "stored"}, 2, ["stored", "scratch"]),
        ("norm", {"scale": "stored"}, 2, ["inlined", "stored"]),
        ("norm", {"scale": "inlined"}, 1, ["inlined", "inlined"]),
        ("twice", {"more": "scratch"}, 1, ["scratch"]),
    ],
)
def test_explain_shows_the_place_that_was_forced(name, lets, kernels, expected, target):
    forms, found = places(dref.Task(TASKS, name).pin(lets=lets), target)
    assert (len(forms), found) == (kernels, expected)


@pytest.mark.always
def test_scratch_needs_a_reader_that_goes_row_by_row(connect, rng):
    with support.raises("unsupported", "'active' cannot be scratch", "writes 'y'"):
        check(connect(1), "layer", {"active": "scratch"}, rng)


@pytest.mark.always
def test_a_fault_in_an_element_that_nobody_reads_is_still_found(connect):
    s = connect(1)
    first = s.task("""
        task first(x: f32[N], by: i64) -> (y: f32[]) {
            let moved[i < N] = i > 0 ? x[i - by] : 7
            y[] = moved[0]
        }
    """)
    x = s.put(np.ones(4, np.float32))
    assert first(x, 1).get() == 7
    with support.raises("out_of_range", "index -1", "x[i - by], with by = 2"):
        first(x, 2).get()
    assert first(s.put(np.ones(4, np.float32)), 0).get() == 7
