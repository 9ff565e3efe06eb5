"""Densities, tails and draws in float32, at parameters from 1e-2 to 1e6."""

import itertools

import jax
import mpmath as mp
import numpy as np
import pytest
from scipy import stats

import jbayes as jb
from tests.examples import COVARIANCES, KEY, MEANS
from tests.oracles import close, law_of, log_emissions, wide

SHAPES = [1e-2, 0.3, 1.0, 7.0, 300.0, 1e4, 1e6]
LEVELS = [1e-5, 1e-2, 0.3, 0.5, 0.8, 0.99, 1 - 1e-5]
TINY, HUGE = np.finfo(np.float32).tiny, np.finfo(np.float32).max


def grid(*axes):
    return np.array(list(itertools.product(*axes))).T


def gamma(x, mean, shape):
    rate = shape / mean
    return shape * mp.log(rate) + (shape - 1) * mp.log(x) - rate * x - mp.loggamma(shape)


def log_normal(x, mean, variance):
    return -((mp.log(x) - mean) ** 2 / variance + mp.log(2 * mp.pi * variance)) / 2 - mp.log(x)


def beta(x, mean, precision):
    a, b = mean * precision, (1 - mean) * precision
    return (a - 1) * mp.log(x) + (b - 1) * mp.log1p(-x) - mp.log(mp.beta(a, b))


def negative_binomial(x, mean, size):
    orders = mp.loggamma(x + size) - mp.loggamma(size) - mp.loggamma(x + 1)
    return orders + size * mp.log(size / (size + mean)) + x * mp.log(mean / (size + mean))


def student(x, location, scale, df):
    level = -mp.log(mp.beta(df / 2, 0.5) * mp.sqrt(df) * scale)
    return level - (df + 1) / 2 * mp.log1p(((x - location) / scale) ** 2 / df)


def von_mises(x, mean, concentration):
    return concentration * mp.cos(x - mean) - mp.log(2 * mp.pi * mp.besseli(0, concentration))


def named(kind, *axes):
    return kind(**dict(zip(kind().values(), grid(*axes), strict=True)))


#: Each family, the log-density by mpmath, and the ends of what float32 holds of its support.
LAWS = {
    "gamma": (named(jb.Gamma, [1e-3, 5, 1e6], SHAPES), gamma, TINY, HUGE),
    "log-normal": (named(jb.LogNormal, [-2, 0.5], [1e-4, 1, 100]), log_normal, TINY, HUGE),
    "beta": (named(jb.Beta, [1e-3, 0.4, 0.9], SHAPES), beta, TINY, 1 - 2.0**-24),
    "negative binomial": (
        named(jb.NegativeBinomial, [0.05, 6, 1e4], [*SHAPES, 1e9]),
        negative_binomial,
        0,
        2**24,
    ),
    "student": (
        named(jb.StudentT, [-3], [0.01, 50], [*SHAPES, 1e12]),
        student,
        -HUGE / 200,
        HUGE / 200,
    ),
    "von mises": (named(jb.VonMises, [0.3, 3.1415, -3.14], SHAPES), von_mises, -np.inf, np.inf),
}


def points(family, low, high):
    """`(levels, K)` values, from far in each component's tails to its middle."""
    if family.circular:
        x = wide(family.mean) + np.clip(
            stats.norm.ppf(LEVELS)[:, None] / np.sqrt(wide(family.concentration)), -3, 3
        )
        return ((x + np.pi) % (2 * np.pi) - np.pi).astype(np.float32)
    with np.errstate(all="ignore"):
        return np.clip(law_of(family).ppf(np.array(LEVELS)[:, None]), low, high).astype(np.float32)


def own(method, family, x):
    """A method's value for each component at its own points."""
    return jax.jit(jax.vmap(lambda x: getattr(family, method)(x).diagonal()))(x)


def tails(family, x):
    law, x = law_of(family), wide(x)
    if family.circular:
        return law.cdf(x) - law.cdf(-np.pi), law.cdf(np.pi) - law.cdf(x)
    return law.cdf(x), law.sf(x)


@pytest.mark.parametrize("name", LAWS)
def test_densities_match_mpmath(name):
    family, formula, *ends = LAWS[name]
    x = points(family, *ends)
    with mp.workdps(50):
        exact = np.vectorize(lambda *cell: float(formula(*map(mp.mpf, cell))))
        right = exact(wide(x), *map(wide, family.values().values()))
    close(own("log_prob", family, x), right, rtol=1e-5, atol=2e-5)


@pytest.mark.parametrize("name", LAWS)
def test_both_tails_match_scipy(name):
    family, _, *ends = LAWS[name]
    x = points(family, *ends)
    # At a shape of 1e6, one rounding of x is 1e-4 standard deviations, which a far tail magnifies.
    # The seam is rounded too, and an arc that ends there can be known no better than that.
    least = 3e-7 if family.circular else 1e-9
    for method, right in zip(("cdf", "survival"), tails(family, x), strict=True):
        close(own(method, family, x), right, rtol=1e-3, atol=least)


@pytest.mark.parametrize("name", LAWS)
def test_draws_follow_the_law_and_stay_inside_its_support(name):
    (family, _, low, high), n = LAWS[name], 4000
    k = jb.Mixture(family).size
    drawn = jax.jit(family.sample)(KEY, np.arange(n * k) % k).reshape(n, k)
    assert np.isfinite(own("log_prob", family, drawn.astype(float))).all()
    x = points(family, low, high)
    right = tails(family, x)[0]
    found = (np.asarray(drawn)[:, None] <= x).mean(axis=0)
    fair = np.abs(found - right) <= 5 * np.sqrt(np.abs(right * (1 - right)) / n) + 3 / n
    assert (fair | (x == high)).all()


def test_angles_may_come_in_any_turn():
    family, x = jb.VonMises([3.0, -1.0], [50.0, 2.0]), np.array([-3.1, 0.2, 3.0])
    turned = jb.VonMises([3.0 + 4 * np.pi, -1.0 - 2 * np.pi], [50.0, 2.0])
    for method in ("log_prob", "cdf"):
        close(getattr(turned, method)(x - 6 * np.pi), getattr(family, method)(x), 1e-4, 1e-4)
    close(family.cdf([-np.pi, np.pi]), [[0, 0], [1, 1]])


@pytest.mark.parametrize("df", [1e-2, 4.0, 1e6])
def test_the_multivariate_t(df):
    family, n = jb.MultivariateStudentT(MEANS, COVARIANCES, [df, df]), 4000
    x = np.array(jax.jit(family.sample)(KEY, np.zeros(n, int)))
    gaps = wide(x) - MEANS[0]
    squared = (gaps * np.linalg.solve(COVARIANCES[0], gaps.T).T).sum(axis=1)
    edges = np.array([0.1, 1, 10, 1e4, 1e40])
    right = stats.f.cdf(edges / 2, 2, df)
    assert (abs((squared[:, None] <= edges).mean(axis=0) - right) <= 2.5 / n**0.5).all()
    x[::3, 0] = np.nan
    for rows in (x[:60], x[1:180:3]):
        close(jax.jit(family.log_prob)(rows), log_emissions(family, rows), 1e-5, 2e-5)
