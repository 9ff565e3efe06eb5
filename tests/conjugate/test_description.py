import jax
import numpy as np
import pytest
from scipy import stats

from jbayes.conjugate import interval, log_density, mean, mode, sample
from jbayes.priors import Beta, Dirichlet, Gamma, NormalInverseGamma, NormalInverseWishart

KEY, N = jax.random.key(0), 40_000
SCALE = np.array([[4.0, 3], [3, 9]])
WISHART = NormalInverseWishart([1, -1], 2, 10, SCALE)


def close(got, expected):
    np.testing.assert_allclose(got, expected, rtol=1e-5, atol=1e-6)


def averages(draws, expected):
    draws = np.asarray(draws, float)
    np.testing.assert_array_less(abs(draws.mean(0) - expected), 5 * draws.std(0) / np.sqrt(N))


def test_textbook_densities():
    close(np.exp(log_density(Beta([3, 89], [9, 13]), [0.25, 0.8])), [3.0972433, 1.2881416])
    points = [[1 / 3] * 3, [0.2, 0.3, 0.5]]
    close(np.exp(log_density(Dirichlet([10, 10, 10]), points)), [24.264751, 3.642009])


def test_density_outside_the_support_and_of_a_pair():
    close(log_density(Beta([3, 0.5], [9, 0.5]), [1.5, -1]), [-np.inf, -np.inf])
    expected = stats.invgamma(2, scale=3).logpdf(4) + stats.norm(0, 2).logpdf(1)
    close(log_density(NormalInverseGamma(0, 1, 2, 3), (1, 4)), expected)


def test_beta_intervals():
    low, high = interval(Beta([89, 3e4, 1e7], [13, 7e4, 1e7]), 0.95)
    close(low[:2], [0.8016549, 0.2971636])
    close(high[:2], [0.9296498, 0.3028440])
    np.testing.assert_allclose([low[2], high[2]], stats.beta(1e7, 1e7).interval(0.95), atol=1e-7)


def test_gamma_and_dirichlet_intervals():
    shape = np.array([0.5, 3, 1e7])
    close(interval(Gamma(shape, 2), 0.9), stats.gamma(shape, scale=0.5).interval(0.9))
    close(interval(Dirichlet([1, 2, 5]), 0.5), stats.beta([1, 2, 5], [7, 6, 3]).interval(0.5))


@pytest.mark.slow
def test_normal_intervals_are_the_marginals_of_the_draws():
    low, high = interval(WISHART, 0.8)
    half = np.diag(SCALE) / 2
    close([low.variance, high.variance], stats.invgamma(4.5, scale=half).interval(0.8))
    close([low.mean, high.mean], stats.t(9, [1, -1], np.sqrt(half / 9)).interval(0.8))
    means, covariances = sample(KEY, WISHART, N)
    averages(np.stack([means < low.mean[None], means > high.mean[None]], axis=1), 0.1)
    averages(np.diagonal(covariances, axis1=1, axis2=2) > high.variance[None], 0.1)
    averages(covariances, SCALE / 7)
    close(mean(WISHART).covariance, SCALE / 7)


@pytest.mark.slow
def test_draws_of_the_other_priors():
    averages(sample(KEY, Dirichlet([1e-3, 2e-3, 5e-3]), N), [0.125, 0.25, 0.625])
    averages(sample(KEY, Beta(3, 9), N) < 0.2, stats.beta(3, 9).cdf(0.2))
    averages(sample(KEY, Gamma(2, 4), N) < 0.3, stats.gamma(2, scale=0.25).cdf(0.3))
    means, variances = sample(KEY, NormalInverseGamma(1, 4, 3, 2), N)
    averages(
        np.stack([variances < 1, means < 0.5], axis=1),
        [stats.invgamma(3, scale=2).cdf(1), stats.t(6, 1, np.sqrt(1 / 6)).cdf(0.5)],
    )


def test_modes():
    a, b = [3, 1, 0.5, 1, 1, 0.5], [9, 5, 3, 0.5, 1, 0.5]
    close(mode(Beta(a, b)), [0.2, 0, 0, 1, np.nan, np.nan])
    close(mode(Gamma([0.5, 3], 4)), [0, 0.5])
    for prior in NormalInverseGamma(1, 2, 3, 4), WISHART:
        slope = jax.jit(jax.grad(prior.log_density))(mode(prior))
        np.testing.assert_allclose(np.concatenate([np.ravel(s) for s in slope]), 0, atol=1e-5)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: interval(Gamma([1, 2, 3], 1), 95.0), "mass is 95"),
        (lambda: mean(Gamma(0, 1)), "prior.shape is 0"),
        (lambda: mean(Dirichlet(2)), "number of symbols"),
        (lambda: log_density(Dirichlet([1, 1]), [0.5, 0.6]), "must sum to 1"),
        (lambda: log_density(NormalInverseGamma(0, 1, 2, 3), (1, -4)), "variance is -4"),
        (lambda: log_density(WISHART, 1.0), "must be a pair"),
        (lambda: sample(KEY, Beta(1, 1), 2.5), "Python integer"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()
