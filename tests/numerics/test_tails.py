import jax
import numpy as np
import pytest
from scipy import stats

from jbayes.numerics import quantiles, tails

SHAPES = np.array([2.0**-7, 0.5, 1, 1.5, 10, 100, 1e4, 1e5])
LEVELS = np.array([1e-9, 0.01, 0.2, 0.5, 0.63, 0.9, 1 - 1e-5])


@pytest.fixture(params=[np.float32, np.float64])
def dtype(request):
    with jax.enable_x64(request.param is np.float64):
        yield request.param


def accuracy(probability, dtype):
    """A relative 1e-5 or 1e-10, plus the rounding of 1 minus the other tail where that is taken."""
    relative = 1e-5 if dtype == np.float32 else 1e-10
    return relative * probability + 16 * np.finfo(dtype).eps * (probability > 1e-4)


def check_both_tails(cdf, law, parameters, x):
    """Right to their `accuracy`, plus what one rounding of x is worth."""
    upper = np.array([False, True]).reshape(2, *[1] * x.ndim)
    got = jax.jit(cdf)(*(p.astype(x.dtype) for p in parameters), x, upper=upper)
    eps, wide = np.finfo(x.dtype).eps, x.astype(float)
    expected = np.stack([law.cdf(wide), law.sf(wide)])
    slack = accuracy(expected, x.dtype) + eps * wide * law.pdf(wide)
    np.testing.assert_array_less(np.abs(got - expected), slack)


def test_gamma_cdf(dtype):
    law = stats.gamma(SHAPES[:, None])
    x = np.maximum(law.ppf(LEVELS), 1e-30).astype(dtype)
    check_both_tails(tails.gamma_cdf, law, [SHAPES[:, None]], x)


def test_beta_cdf(dtype):
    a, b = SHAPES[:, None, None], SHAPES[:, None]
    x = np.clip(stats.beta.ppf(LEVELS[1:], a, b), 1e-30, 1 - 1e-7).astype(dtype)
    check_both_tails(tails.beta_cdf, stats.beta(a, b), [a, b], x)


def test_ends_and_ten_million_observations():
    got = jax.jit(tails.beta_cdf)(1e7, 1e7, np.float32([-1, 0, 0.5, 1, np.nan]))
    np.testing.assert_allclose(got, [0, 0, 0.5, 1, np.nan], atol=1e-6)
    got = jax.jit(tails.gamma_cdf)(1e7, np.float32([-1, 0, 1e7, np.inf, np.nan]))
    at_mean = 0.5 + 1 / (3 * np.sqrt(2e7 * np.pi))
    np.testing.assert_allclose(got, [0, 0, at_mean, 1, np.nan], atol=1e-6)


def test_student_interval():
    df = np.float32([0.5, 1, 7, 1e3, 1e7])
    got = jax.jit(quantiles.student_interval)(df, 0.025)
    np.testing.assert_allclose(got, stats.t(df.astype(float)).interval(0.95), rtol=1e-5)


@pytest.mark.parametrize("tail", [1e-6, 0.025, 0.499])
@pytest.mark.slow
def test_intervals_at_any_size_of_parameter(dtype, tail):
    """Right to what the distribution functions' own accuracy allows, and a few roundings."""
    shapes, limits = np.append(SHAPES[1:], 2.0**-4), np.finfo(dtype)
    a, b = shapes[:, None], shapes
    for interval, law, parameters in [
        (quantiles.gamma_interval, stats.gamma(a), [a]),
        (quantiles.beta_interval, stats.beta(a, b), [a, b]),
    ]:
        got = jax.jit(interval)(*(p.astype(dtype) for p in parameters), dtype(tail))
        expected = np.stack([law.ppf(tail), law.isf(tail)])
        rounding = 4 * limits.eps * expected + 100 * limits.tiny
        slack = accuracy(tail, dtype) / law.pdf(expected) + rounding
        np.testing.assert_array_less(np.abs(got - expected), slack)
