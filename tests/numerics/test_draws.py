import jax
import numpy as np
from scipy import stats

from jbayes.numerics import draws

N = 100_000
KEY = jax.random.key(0)


def check_law(sample, law):
    """Each column's distribution function, at seven points, within five standard errors."""
    points = law.ppf(np.array([0.001, 0.05, 0.3, 0.5, 0.7, 0.95, 0.999])[:, None])
    expected = law.cdf(points)
    found = (np.asarray(sample, float)[:, None] <= points).mean(axis=0)
    np.testing.assert_array_less(abs(found - expected), 5 * np.sqrt(expected * (1 - expected) / N))


def test_poisson_at_any_rate():
    rate = np.float32([0.01, 3, 9.99, 10, 50.5, 1e4, 1e7, 1e9])
    sample = np.asarray(jax.jit(draws.poisson)(KEY, np.tile(rate, (N, 1))))
    check_law(sample, stats.poisson(rate.astype(float)))
    assert abs(np.mean(sample[:, -1] % 2) - 0.5) < 5 * 0.5 / np.sqrt(N)


def test_poisson_marks_what_it_cannot_draw():
    counts = jax.jit(draws.poisson)(KEY, np.float32([0, -1, np.nan, np.inf, 1e10]))
    np.testing.assert_array_equal(counts, [0, -1, -1, -1, -1])


def test_gamma_at_any_shape():
    shape = np.float32([0.1, 0.9, 1, 2.5, 100, 1e7])
    sample = jax.jit(draws.gamma)(KEY, np.tile(shape, (N, 1)))
    check_law(sample, stats.gamma(shape.astype(float)))


def test_categorical_draws_follow_their_own_row_and_skip_its_zeros():
    probs = np.float32([[0, 0.5, 1e-3, 0, 0.499], [0.2, 0.2, 0.2, 0.2, 0.2], [0, 0, 0, 1, 0]])
    sample = jax.jit(draws.categorical)(KEY, probs, np.tile(np.arange(3), (N, 1)))
    found = np.eye(5)[sample].mean(axis=0)
    assert np.all(abs(found - probs) <= 5 * np.sqrt(probs * (1 - probs) / N))
