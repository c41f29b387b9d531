"""Tasks on softmax_mean against NumPy. test_builtins.py has the built-in's shapes and attrs."""

import re

import numpy as np
import pytest

import devices
import support

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

HEADS, GROUPS, QUERIES, KEYS, DEPTH, WIDTH = 4, 2, 21, 75, 24, 19
ROW, KEY = np.ogrid[:QUERIES, :KEYS]

TASK = """
task attend(q: f32[G, R, S, D], k: f32[G, T, D], v: f32[G, T, E], keep: bool[S, T])
    -> (y: f32[G, R, S, E]) {{
    y[g, r, i, e] = softmax_mean(j < {bound}: {score}, v[g, j, e])
}}"""
DOT = "sum(d < D: q[g, r, i, d] * k[g, j, d])"

# A bound and a score, and the same as a function of the products and `keep`.
VARIANTS = {
    "plain": ("T", DOT, lambda x, keep: x),
    "beyond exp": ("T", f"{DOT} + 500 * (j % 2)", lambda x, keep: x + 500 * (KEY % 2)),
    "capped": ("T", f"3 * tanh({DOT} / 3)", lambda x, keep: 3 * np.tanh(x / 3)),
    "masked": ("T", f"keep[i, j] ? {DOT} : -inf", lambda x, keep: np.where(keep, x, -np.inf)),
    "window": (
        "minimum(T, 3 * i)",
        f"{DOT} + (j < 3 * i - 9 ? -inf : 0)",
        lambda x, keep: np.where((KEY < 3 * ROW) & (KEY >= 3 * ROW - 9), x, -np.inf),
    ),
}


def weighted_mean(scores, values):
    """Rows without a score above -inf give 0, as PyTorch's attention does."""
    top = scores.max(-1, keepdims=True)
    weights = np.exp(scores - np.where(top == -np.inf, 0, top))
    return weights @ values / np.maximum(weights.sum(-1, keepdims=True), 1)


@pytest.fixture
def qkv(rng):
    shapes = [(HEADS, QUERIES, DEPTH), (GROUPS, KEYS, DEPTH), (GROUPS, KEYS, WIDTH)]
    return [rng.standard_normal(shape).astype("f4") / 2 for shape in shapes]


def test_scores_may_be_scaled_capped_and_masked(task_session, engine, rng, qkv):
    q, k, v = qkv
    q = q.reshape(GROUPS, -1, QUERIES, DEPTH)
    keep = rng.random((QUERIES, KEYS)) < 0.3
    keep[3] = keep[4, :-1] = False
    products = q.astype("f8") @ k[:, None].swapaxes(-1, -2)

    for name in VARIANTS if engine == "interpreted" else support.sample(VARIANTS, 1):
        bound, score, function = VARIANTS[name]
        got = task_session.task(TASK.format(bound=bound, score=score))(q, k, v, keep).get()
        expected = weighted_mean(function(products, keep), v[:, None])
        np.testing.assert_allclose(got, expected, 1e-4, 1e-4, err_msg=name)


def test_the_manual_gives_alibi_over_a_cache(task_session, qkv):
    manual = (devices.ROOT / "docs" / "tasks.md").read_text("utf-8")
    attend = task_session.task(re.search(r"task attend\(.*?\n}", manual, re.DOTALL)[0])
    q, k, v = qkv
    pos, slope = 40, 0.5 ** np.arange(1, HEADS + 1, dtype="f4")

    keys, values = (x.repeat(HEADS // GROUPS, 0).astype("f8") for x in (k, v))
    scores = q @ keys.swapaxes(1, 2) / DEPTH**0.5 + slope[:, None, None] * (KEY - pos - ROW)
    expected = weighted_mean(np.where(pos + ROW >= KEY, scores, -np.inf), values).swapaxes(0, 1)

    k[:, pos + QUERIES :] = v[:, pos + QUERIES :] = np.nan
    np.testing.assert_allclose(attend(q, k, v, slope, pos).get(), expected, 1e-4, 1e-5)
    with support.raises("out_of_range"):
        attend(q, k, v, slope, KEYS - QUERIES + 1).get()


def test_what_is_not_finite_reaches_only_the_rows_that_see_it(task_session, qkv):
    q, k, v = qkv
    k[0, 0, 0] = 1  # so that the infinite query has a score of +inf
    clean = task_session.call("attention", q, k, v, causal=True).get()

    q[0, 2, 0], k[0, 17, 1], v[1, 9, 5] = np.inf, np.nan, np.nan
    spoiled = np.zeros(clean.shape, bool)
    spoiled[0, 2] = spoiled[:2, 17:] = spoiled[2:, 9:, 5] = True

    got = task_session.call("attention", q, k, v, causal=True).get()
    assert np.array_equal(np.isnan(got), spoiled)
    np.testing.assert_allclose(got[~spoiled], clean[~spoiled], 1e-5, 1e-6)
