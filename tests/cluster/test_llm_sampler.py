"""The example's sampler, against NumPy's softmax. The seeds are fixed, so no test is a gamble."""

import numpy as np
import pytest

from sampler import Sampler, key_of

DRAWS = 4000
SIGMAS = 4.5  # a fair sampler would exceed this once in 300,000 tests

# Three blocks of 4 tokens, the last short, and one block that is empty.
LOGITS = np.array([1, -0.5, 0, 2, 0.3, -np.inf, 1.5, -1, 0.7, 1.2], np.float32) + 100


def softmax(x):
    weights = np.exp(x.astype(np.float64) - x.max())
    return weights / weights.sum()


def draw(session, logits, temperature, turns):
    """A token for each pair of a position and a seed."""
    choose, held = Sampler(session, len(logits)), session.put(logits[None])
    tokens = [choose(held, pos, temperature, seed).get_async() for pos, seed in turns]
    return np.concatenate([token.result() for token in tokens])


def misfit(outcomes, chances):
    """Pearson's chi-squared, in standard deviations by Wilson and Hilferty's rule."""
    counts = np.bincount(outcomes, minlength=len(chances))
    possible = chances > 0
    assert not counts[~possible].any()

    expected, freedom = chances[possible] * len(outcomes), possible.sum() - 1
    statistic = ((counts[possible] - expected) ** 2 / expected).sum()
    variance = 2 / (9 * freedom)
    return ((statistic / freedom) ** (1 / 3) - 1 + variance) / np.sqrt(variance)


@pytest.mark.parametrize("temperature", [0.7, 1.4])
def test_draws_follow_the_softmax(connect, temperature):
    tokens = draw(connect(1), LOGITS, temperature, [(pos, 1) for pos in range(DRAWS)])

    assert misfit(tokens, softmax(LOGITS / temperature)) < SIGMAS
    assert misfit(tokens, softmax(LOGITS / temperature / 1.5)) > SIGMAS


@pytest.mark.parametrize(
    "turn",
    [lambda n: (n, 0), lambda n: (0, n), lambda n: (DRAWS - n, n)],
    ids=["positions", "seeds", "a position for a seed"],
)
def test_neighbouring_draws_are_independent(connect, turn):
    logits = np.linspace(0, 1, 5, dtype=np.float32)
    tokens = draw(connect(1), logits, 1.0, map(turn, range(DRAWS)))

    pairs = tokens[0::2] * len(logits) + tokens[1::2]
    assert misfit(pairs, np.outer(softmax(logits), softmax(logits)).ravel()) < SIGMAS


def squares(counter, key):
    """Widynski's squares32, in Python's integers."""
    x = y = counter * key
    for addend in (y, y + key, y):
        x = (x * x + addend) % 2**64
        x = x >> 32 | x << 32
    return (x * x + y + key) % 2**64 >> 32


def test_every_worker_makes_the_generators_noise(session):
    key, pos = key_of(-5), 2**40
    noise = Sampler(session, 100).noise(key, pos)

    uniform = (np.array([squares(pos * 20 + n, key) for n in range(20)]) + 0.5) / 2**32
    for rank in range(2):
        np.testing.assert_allclose(noise.get(rank), -np.log(-np.log(uniform)), rtol=1e-6)


@pytest.mark.parametrize("temperature", [0, 1e-300, 1e-37, 1e-4])
def test_a_cold_sampler_takes_the_likeliest(session, rng, temperature):
    logits = rng.permutation(1000).astype(np.float32)
    tokens = draw(session, logits, temperature, [(pos, 0) for pos in range(10)])
    assert set(tokens) == {logits.argmax()}


@pytest.mark.parametrize("temperature", [1e300, np.inf])
def test_a_hot_sampler_takes_any_token_that_is_possible(connect, temperature):
    tokens = draw(connect(1), LOGITS, temperature, [(pos, 0) for pos in range(200)])
    assert set(tokens) == set(np.flatnonzero(np.isfinite(LOGITS)))


@pytest.mark.parametrize("temperature", [-1, np.nan])
def test_a_bad_temperature_is_refused(session, temperature):
    with pytest.raises(ValueError, match="temperature must be 0 or more"):
        draw(session, LOGITS, temperature, [(0, 0)])
