"""Families that declare their parameters and write `log_prob`, and nothing else."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import optimize, special, stats

import jbayes as jb
from tests.examples import KEY, mixture, noise
from tests.oracles import close, same

REAL, POSITIVE = jb.constraints.REAL, jb.constraints.POSITIVE
Z = np.arange(240) // 40 % 2
GAPS = np.arange(240) % 11 == 3


class Exponential(jb.Family):
    rate: jax.Array = jb.parameter(POSITIVE)

    def log_prob(self, x):
        return jnp.log(self.rate)[None] - self.rate[None] * x[:, None]


class Gumbel(jb.Family):
    location: jax.Array = jb.parameter(REAL)
    scale: jax.Array = jb.parameter(POSITIVE, shared=True)

    def log_prob(self, x):
        z = (x[:, None] - self.location[None]) / self.scale
        return -z - jnp.exp(-z) - jnp.log(self.scale)


class Laplace(jb.Elementwise):
    location: jax.Array = jb.parameter(REAL)
    scale: jax.Array = jb.parameter(POSITIVE)

    def log_density(self, x):
        return -jnp.abs(x - self.location) / self.scale - jnp.log(2 * self.scale)


class Bell(jb.Family):
    mean: jax.Array = jb.parameter(REAL)
    variance: jax.Array = jb.parameter(POSITIVE)

    def log_prob(self, x):
        terms = (x[:, None] - self.mean[None]) ** 2 / self.variance[None]
        return -(terms + jnp.log(2 * np.pi * self.variance)[None]).sum(axis=2) / 2


def maximum(log_joint, start):
    """The maximum of a mixture's likelihood in float64, and its standard errors, by SciPy."""

    def loss(theta):
        return -special.logsumexp(log_joint(theta), axis=1).sum()

    found = optimize.minimize(loss, start, method="Nelder-Mead", options={"xatol": 1e-7})
    steps = 1e-3 * np.eye(len(start))
    curvature = [
        [
            sum(s * t * loss(found.x + s * a + t * b) for s in (1, -1) for t in (1, -1))
            for a in steps
        ]
        for b in steps
    ]
    return -found.fun, found.x, np.sqrt(np.diag(np.linalg.inv(np.array(curvature) / 4e-6)))


def log_weights(logit):
    return special.log_expit([logit, -logit])


@pytest.mark.slow
def test_one_parameter_in_any_units(tmp_path):
    waits = np.random.default_rng(0).exponential(np.where(Z, 1, 30))
    seen = waits[~GAPS, None]
    best, theta, errors = maximum(
        lambda t: log_weights(t[2]) + stats.expon.logpdf(seen, scale=np.exp(-t[:2])), [-3, 0, 0]
    )
    for unit in (1e-7, 1, 1e7):
        x = np.where(GAPS, np.nan, unit * waits)
        choice = jb.select(KEY, jb.Mixture(Exponential()), x, [1, 2, 3])
        fit = jb.sort(choice.best, choice.best.model.family.rate)
        assert fit.converged and fit.num_parameters == 3
        close(fit.log_likelihood + len(seen) * np.log(unit), best, atol=2e-3)
        close(unit * fit.model.family.rate, np.exp(theta[:2]), rtol=2e-3)
        close(jb.standard_errors(fit, x).family.rate / fit.model.family.rate, errors[:2], 0.01)
    jb.save(tmp_path / "waits.jbayes", fit)
    same(jb.load(tmp_path / "waits.jbayes"), fit, 0, 0)


@pytest.mark.slow
@pytest.mark.parametrize("apart", [4, 400])
def test_two_parameters_of_which_one_is_shared(apart):
    heights = np.random.default_rng(0).gumbel(apart * Z)
    seen = heights[~GAPS, None]
    with np.errstate(over="ignore"):
        best, theta, errors = maximum(
            lambda t: log_weights(t[3]) + stats.gumbel_r.logpdf(seen, t[:2], t[2]), [0, apart, 1, 0]
        )
    for unit in (1e-6, 1, 1e6):
        x = np.where(GAPS, np.nan, unit * (heights + 100))
        choice = jb.select(KEY, jb.Mixture(Gumbel()), x, [1, 2, 3])
        fit = jb.sort(choice.best, choice.best.model.family.location)
        assert fit.converged and fit.num_parameters == 4
        close(fit.log_likelihood + len(seen) * np.log(unit), best, atol=3e-3)
        close(fit.model.family.location / unit - 100, theta[:2], atol=2e-3)
        found = jb.standard_errors(fit, x).family
        close(np.append(found.location, found.scale) / unit, errors[:3], 0.01)


@pytest.mark.slow
def test_fixed_entries_floors_and_priors():
    x = 1e4 * np.random.default_rng(0).gumbel(30 * Z)
    start = mixture(Gumbel([1e4, 29e4], 2e4))
    fit = jb.em(start, x, fixed={"components.location": np.array([True, False])}, floor=3e4)
    assert fit.model.family.location[0] == 1e4 and fit.model.family.scale == 3e4
    close(fit.model.family.location[1], stats.gumbel_r.fit(x[Z == 1], fscale=3e4)[0], 1e-4)
    assert fit.status == jb.Status.DEGENERATE and fit.num_parameters == 3

    one = jb.Mixture(Exponential([1e-3]), weights=[1])
    fit = jb.em(one, [1, 2, 4], prior={"components.rate": jb.priors.Gamma(3, 5)})
    close(fit.model.family.rate, (3 + 2) / (7 + 5), 1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("kind", [jb.Mixture, jb.HMM])
def test_it_finds_what_the_closed_form_does(kind):
    x = (noise((240, 2)) + 4 * Z[:, None]) * [1e-5, 1e5]
    x[GAPS] = np.nan
    fit, right = (jb.fit(KEY, kind(family, 2), x) for family in (Bell(), jb.Normal()))
    assert fit.converged and np.diff(fit.trace[: fit.iterations + 1]).min() > -1e-3
    close(fit.log_likelihood, right.log_likelihood, atol=2e-3)
    x[0, 0] = np.nan
    with pytest.raises(ValueError, match="must skip the missing cells"):
        jb.fit(KEY, kind(Bell(), 2), x)


@pytest.mark.slow
def test_a_formula_for_one_cell_takes_gaps_and_kinks():
    x = 1e3 * np.random.default_rng(0).laplace(50 * Z[:, None], size=(240, 2))
    x[GAPS, 0] = np.nan
    fit = jb.fit(KEY, jb.Mixture(Laplace(), 2), x)
    family = jb.sort(fit.model, fit.model.family.location[:, 0]).family
    spreads = [np.nanmean(abs(x[k == Z] - np.nanmedian(x[k == Z], axis=0)), axis=0) for k in (0, 1)]
    assert fit.converged
    close(family.scale, spreads, 5e-3)


@pytest.mark.slow
def test_a_location_on_a_kink_does_not_hold_the_scale_back():
    for seed in range(12):
        x = np.random.default_rng(seed).laplace(1000, 200, 7 + 13 * seed).round(-2)
        fit = jb.fit(KEY, jb.Mixture(Laplace(), 1), x)
        assert fit.converged
        close(fit.log_likelihood, stats.laplace.logpdf(x, *stats.laplace.fit(x)).sum(), atol=5e-3)


@pytest.mark.slow
def test_a_collapsed_component_is_flagged_and_wins_nothing():
    x = 1e-4 * np.append(noise(100), [0.7] * 4)[:, None]
    spike = jb.em(jb.Mixture(Bell([[0], x[-1]], [[1e-8], [1e-13]]), weights=[0.96, 0.04]), x)
    choice = jb.select(KEY, jb.Mixture(Bell()), x, [1, 2], restarts=30)
    assert spike.status == jb.Status.DEGENERATE and spike.bic < choice[1].bic
    assert choice.best is choice[1] is jb.Selection((choice[1], spike)).best


def test_an_m_step_from_far_away_goes_uphill():
    start, x = mixture(Exponential([1.0, 8.0])), 1e6 * (1 + noise(50) ** 2)
    model, before = jb.em_step(start, x)
    assert jb.em_step(model, x)[1] > before / 100


@pytest.mark.slow
def test_a_subclass_that_changes_the_formula_is_fitted_by_it():
    class Truncated(jb.Poisson):
        def log_density(self, x):
            return super().log_density(x) - jnp.log(-jnp.expm1(-self.rate))

    x = np.tile([1, 1, 2, 4], 5000)
    rate = jb.em(jb.Mixture(Truncated([1.0]), weights=[1]), x).model.family.rate
    close(rate / -np.expm1(-rate), x.mean(), 1e-4)


@pytest.mark.slow
def test_a_part_of_a_product():
    x = {"wait": np.random.default_rng(0).exponential(1e5, 240), "count": 40 * Z}
    fit = jb.fit(KEY, jb.HMM(jb.Product(wait=Exponential(), count=jb.Poisson()), 2), x)
    family = jb.sort(fit.model, fit.model.family["count"].rate).family
    close(1 / family["wait"].rate, [x["wait"][k == Z].mean() for k in (0, 1)], 1e-3)
