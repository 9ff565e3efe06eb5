import jax
import mpmath
import numpy as np
import pytest
from scipy import stats

from jbayes import priors

SCALE = np.array([[4.0, 3, 0], [3, 9, -1], [0, -1, 2]])
log_density = jax.jit(lambda prior, value: prior.log_density(value))


def close(got, expected):
    np.testing.assert_allclose(got, expected, rtol=1e-5, atol=2e-6)


def test_beta_density_up_to_its_ends():
    a, b = np.array([[1, 1, 3, 6, 5, 0.5, 1.5, 89], [1, 5, 9, 6, 1, 0.5, 1, 13]])
    p = np.array([0, 0.25, 0.8, 1])[:, None]
    close(log_density(priors.Beta(a, b), p), stats.beta(a, b).logpdf(p))


def test_gradients_at_probabilities_of_zero_are_finite():
    prior, p = priors.Dirichlet([1, 1, 3]), np.float32([[0, 0, 1], [1e-30, 0.5, 0.5]])
    slope = jax.jit(jax.grad(lambda p: prior.log_density(p).sum()))(p)
    close(slope - slope[:, :1], [[0, 0, 2], [0, 0, 4]])


def test_gradient_in_a_concentration_of_one():
    slope = jax.jit(jax.grad(lambda prior: prior.log_density(0.25)))(priors.Beta(1, 1))
    close([slope.a, slope.b], 1 + np.log([0.25, 0.75]))


def test_gamma_density_at_any_shape():
    shape = np.array([0.01, 1, 1.5, 2, 30, 1e7])
    with mpmath.workdps(40):
        exact = [
            float(a * mpmath.log(2) + (a - 1) * mpmath.log(a / 2) - a - mpmath.loggamma(a))
            for a in map(mpmath.mpf, shape)
        ]
    close(log_density(priors.Gamma(shape, 2), shape / 2), exact)


def test_normal_inverse_gamma_density():
    mean, variance = np.array([0.3, -4]), np.array([0.2, 7])
    spread = stats.invgamma(2.5, scale=3).logpdf(variance)
    expected = spread + stats.norm(1, np.sqrt(variance / 0.5)).logpdf(mean)
    close(log_density(priors.NormalInverseGamma(1, 0.5, 2.5, 3), (mean, variance)), expected)


def test_normal_inverse_wishart_density():
    means, covariances = np.array([[0.0, 1, 2], [1, 1, -1]]), np.stack([SCALE / 3, np.eye(3) + 1])
    expected = [
        stats.invwishart(4.5, SCALE).logpdf(c) + stats.multivariate_normal([1] * 3, c / 2).logpdf(m)
        for m, c in zip(means, covariances, strict=True)
    ]
    close(
        log_density(priors.NormalInverseWishart(1, 2, 4.5, SCALE), (means, covariances)), expected
    )


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: priors.Beta([1, 0], 1), r"prior.a\[1\] is 0: it must be positive"),
        (lambda: priors.Beta([1, 2], [1, 2, 3]), r"do not broadcast: a \(2,\), b \(3,\)"),
        (lambda: priors.Gamma(-1, 1), "prior.shape is -1"),
        (lambda: priors.Dirichlet([1, np.inf]), r"concentration\[1\] is inf"),
        (lambda: priors.NormalInverseGamma(np.nan, 1, 1, 1), "mean is nan: it must be finite"),
        (lambda: priors.NormalInverseWishart(0, 1, 2, SCALE), "must exceed D - 1 = 2"),
        (lambda: priors.NormalInverseWishart(0, 1, 4, -SCALE), "positive definite"),
        (lambda: priors.NormalInverseWishart(0, 1, 4, [[1, 5e-4], [0, 1]]), "symmetric"),
        (lambda: priors.NormalInverseWishart(0, 1, 4, np.tril(SCALE)), "symmetric"),
        (lambda: priors.NormalInverseWishart([0, 0], 1, 4, SCALE), r"must end in \(D,\)"),
    ],
)
def test_bad_hyperparameters_are_named(build, message):
    with pytest.raises(ValueError, match=message):
        build().check()
