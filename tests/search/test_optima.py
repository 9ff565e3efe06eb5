"""Default fits on data where restarts alone fail. The optimum is EM's from the true groups."""

import jax
import numpy as np
import pytest

import jbayes as jb
from tests.examples import KEY

KEYS = jax.random.split(KEY, 4)


def from_groups(kind, family, x, z):
    groups = [x[z == label] for label in range(z.max() + 1)]
    spreads = [group.var(0) if family is jb.Normal else np.cov(group.T) for group in groups]
    family, shares = family([group.mean(0) for group in groups], spreads), np.bincount(z) / len(z)
    if kind is jb.Mixture:
        return kind(family, weights=shares)
    return kind(family, initial=shares, transition=0.99 * np.eye(len(shares)) + 0.01 * shares)


def assert_finds(x, z, kind=jb.Mixture, family=jb.Normal, keys=KEYS):
    optimum = jb.em(from_groups(kind, family, x, z), x).log_likelihood
    for key in keys:
        fit = jb.fit(key, kind(family(), z.max() + 1), x)
        assert fit.converged and fit.log_likelihood > optimum - 1
    np.testing.assert_allclose(jb.log_likelihood(fit.model, x), fit.log_likelihood, rtol=2e-6)
    return fit


def groups(sizes, means, widths):
    z = np.repeat(range(len(sizes)), sizes)
    return np.random.default_rng(0).normal(np.take(means, z), np.take(widths, z)), z


WIDTHS, OUTLIERS = ((1, 10, 1000), (0.1, 1, 300)), ((0, 8, 0), (1, 1, 1000))


@pytest.mark.slow
@pytest.mark.parametrize("rows", [100, 1000])
def test_groups_of_very_different_widths(rows):
    keys = jax.random.split(KEY, 20)
    assert_finds(*groups([rows] * 3, *WIDTHS), keys=keys)
    assert_finds(*groups([rows * 147 // 100] * 2 + [rows * 6 // 100], *OUTLIERS), keys=keys)


@pytest.mark.slow
def test_states_that_differ_in_width_or_only_slowly():
    z = np.arange(20_000) // 1000 % 3
    noise = np.random.default_rng(0).normal(size=len(z))
    for means, widths in [WIDTHS, ((0, 0, 0), (1, 1.2, 1.5)), ((0, 0.3, 0.6), (1, 1, 1))]:
        assert_finds(np.take(means, z) + np.take(widths, z) * noise, z, jb.HMM)


@pytest.mark.slow
def test_groups_in_one_column_among_noise_in_any_units():
    rng, z = np.random.default_rng(0), np.arange(2000) % 4
    x = rng.normal(size=(2000, 20)) + 10 * np.outer(z, np.eye(20)[0])
    for units in (1, 10 ** rng.uniform(-3, 3, 20)):
        assert_finds(x * units, z, family=jb.MultivariateNormal)


@pytest.mark.slow
def test_many_components_of_unequal_weights():
    rng, shares = np.random.default_rng(0), 1 / np.arange(1, 31)
    z = rng.choice(30, 6000, p=shares / shares.sum())
    assert_finds(3 * rng.normal(size=(30, 10))[z] + rng.normal(size=(6000, 10)), z)


@pytest.mark.slow
def test_twenty_rows_in_a_million():
    x, z = groups([500_000, 499_980, 20], (0, 6, 30), (1, 1, 1))
    fit = assert_finds(x, z)
    assert 0 < fit.sampled_rows < 10_000 and f"a sample of {fit.sampled_rows} rows" in repr(fit)
    assert abs(fit.model.weights.min() * 1e6 - 20) < 0.01


@pytest.mark.slow
def test_a_printed_fit_does_not_credit_the_starts_with_what_moves_found():
    x, _ = groups([1470, 1470, 60], *OUTLIERS)
    fits = (jb.fit(key, jb.Mixture(jb.Normal(), 3), x) for key in jax.random.split(KEY, 20))
    fit = next(fit for fit in fits if fit.moves)
    assert fit.restart_log_likelihoods.shape == (10,) and fit.times_reached == 1
    assert "1 of 10 led to" in repr(fit) and "improved on the best start" in repr(fit)


@pytest.mark.slow
def test_a_batch_makes_its_moves_and_a_bad_member_fails_alone():
    data = [groups([100] * 3, *WIDTHS), groups([147, 147, 6], *OUTLIERS)]
    batch = np.stack([data[0][0], data[1][0], np.full(300, np.inf)])
    search = jax.vmap(lambda x: jb.fit(KEY, jb.Mixture(jb.Normal(), 3), x, restarts=2))
    fits = jax.jit(search)(batch)
    assert fits.status.tolist() == [0, 0, jb.Status.FAILED] and fits.moves[:2].any()
    for found, (x, z) in zip(fits.log_likelihood, data, strict=False):
        assert found > jb.em(from_groups(jb.Mixture, jb.Normal, x, z), x).log_likelihood - 1


@pytest.mark.slow
def test_moves_on_a_sample_respect_fixed_values_labels_weights_and_priors():
    x, z = groups([5000] * 4, (-50, *WIDTHS[0]), (1, *WIDTHS[1]))
    labels, weights = np.where(np.arange(len(z)) % 5000 < 3, z, -1), np.arange(len(z)) % 3
    x[weights == 0], labels[z % 2 == 0] = 1e9, -1
    first = np.arange(4) == 0
    options = {
        "labels": labels,
        "sample_weight": weights,
        "fixed": {"components.mean": first},
        "prior": {"weights": jb.priors.Dirichlet([2, 2, 2, 5000])},
    }
    truth = jb.Mixture(jb.Normal([-49, 1, 10, 1000], [1, 0.01, 1, 9e4]), weights=[0.25] * 4)
    optimum = jb.em(truth, x, **options)
    for key in [KEY, *KEYS]:
        fit = jb.fit(key, jb.Mixture(jb.Normal(-49.0 * first)), x, **options)
        assert fit.model.components.mean[0] == -49 and fit.objective > optimum.objective - 1
    np.testing.assert_allclose(fit.model.components.mean, optimum.model.components.mean, 1e-3)
    np.testing.assert_allclose(fit.model.weights, optimum.model.weights, 1e-3)
