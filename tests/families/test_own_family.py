"""A family from outside the package, and the faults that the checks must catch in one."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jbayes as jb
from tests.examples import KEY, mixture, noise
from tests.oracles import close


class Exponential(jb.Family):
    rate: jax.Array = jb.parameter(jb.constraints.POSITIVE)

    def start(self, x, k):
        return self.replace(rate=jnp.ones(k, x.dtype))

    def log_prob(self, x):
        terms = jnp.log(self.rate)[None] - self.rate[None] * jnp.nan_to_num(x)[:, None]
        return jnp.where(jnp.isnan(x)[:, None], 0, terms)

    def sample(self, key, labels):
        return jax.random.exponential(key, labels.shape) / self.rate[labels]

    def statistics(self, x, weights):
        weights = jnp.where(jnp.isnan(x)[:, None], 0, weights)
        return weights.sum(0), (weights * jnp.nan_to_num(x)[:, None]).sum(0)

    def maximize(self, statistics):
        return self.replace(rate=statistics[0] / statistics[1])


class WrongDerivative(Exponential):
    def log_prob(self, x):
        return jnp.log(jax.lax.stop_gradient(self.rate))[None] - self.rate[None] * x[:, None]


class WrongStatistics(Exponential):
    def statistics(self, x, weights):
        return super().statistics(1.1 * x, weights)


class WrongSampler(Exponential):
    def sample(self, key, labels):
        return 1.5 * super().sample(key, labels)


WAITS = np.random.default_rng(0).exponential(np.repeat([1, 0.1], 75))


@pytest.mark.slow
def test_it_passes_the_kit():
    jb.testing.check_family(KEY, Exponential([1.0, 8.0]))


@pytest.mark.slow
def test_gradient_checks_catch_a_wrong_derivative_and_wrong_statistics():
    right, derivative, statistics = (
        jb.check_gradients(mixture(kind([1.0, 8.0])), WAITS)
        for kind in (Exponential, WrongDerivative, WrongStatistics)
    )
    assert right.ok and "agree" in repr(right)
    assert not derivative.ok and derivative.finite_differences["components.rate"] > 0.1
    assert not statistics.ok and statistics.statistics["components.rate"] > 0.01
    assert statistics.disagreement["components.rate"] > statistics.disagreement["weights"]
    assert statistics.finite_differences["components.rate"] < statistics.tolerance


@pytest.mark.parametrize(
    ("kind", "rule"),
    [(WrongSampler, "law of sample"), (WrongStatistics, "maximize")],
)
@pytest.mark.slow
def test_the_kit_names_the_broken_rule(kind, rule):
    with pytest.raises(AssertionError, match=rule):
        jb.testing.check_family(KEY, kind([1.0, 8.0]))


class Laplace(jb.Family):
    """About 0."""

    scale: jax.Array = jb.parameter(jb.constraints.POSITIVE)

    def start(self, x, k):
        return self.replace(scale=jnp.ones(k, x.dtype))

    def log_prob(self, x):
        return -jnp.abs(x)[:, None] / self.scale[None] - jnp.log(2 * self.scale)[None]

    def statistics(self, x, weights):
        return weights.sum(0), (weights * jnp.abs(x)[:, None]).sum(0)

    def maximize(self, statistics):
        return self.replace(scale=statistics[1] / statistics[0])


class Shifted(jb.Family):
    mean: jax.Array = jb.parameter(jb.constraints.REAL)
    variance: jax.Array = jb.parameter(jb.constraints.POSITIVE, shared=True)

    def start(self, x, k):
        return self.replace(mean=jnp.zeros(k, x.dtype), variance=jnp.ones((), x.dtype))

    def log_prob(self, x):
        return jax.scipy.stats.norm.logpdf(x[:, None], self.mean[None], jnp.sqrt(self.variance))

    def statistics(self, x, weights):
        return tuple((weights * x[:, None] ** power).sum(0) for power in range(3))

    def maximize(self, statistics):
        count, first, second = statistics
        variance = (second - first**2 / count).sum() / count.sum()
        return self.replace(mean=first / count, variance=variance)


@pytest.mark.parametrize("floor", [0.01, {"components.scale": 0.01}])
def test_its_floor_is_honoured(floor):
    fit = jb.em(mixture(Laplace([0.1, 1.0])), np.append(WAITS, np.zeros(40)), floor=floor)
    assert fit.model.components.scale[0] == np.float32(0.01)
    assert fit.status == jb.Status.DEGENERATE and fit.spike > 0


def test_a_floor_bounds_the_parameter_that_it_names_or_is_refused():
    start = mixture(jb.Poisson([1, 9]))
    assert jb.em_step(start, [0, 0, 9], floor={"components.rate": 0.5})[0].family.rate[0] == 0.5
    with pytest.raises(ValueError, match="only a positive parameter"):
        jb.em_step(start, [0, 0, 9], floor={"weights": 0.1})
    both = mixture(jb.Product(a=Laplace([1, 2]), b=jb.Normal([0, 1], [1, 1])))
    with pytest.raises(ValueError, match="floor could bound any of"):
        jb.em_step(both, {"a": [1, 2], "b": [1, 2]}, floor=0.1)


@pytest.mark.slow
def test_one_number_shared_by_all_components():
    x = noise(100) + 6 * (np.arange(100) % 2)
    fit = jb.fit(KEY, jb.Mixture(Shifted(), 2), x)
    right = jb.fit(KEY, jb.Mixture(jb.TiedNormal(), 2), x[:, None])
    close([fit.log_likelihood, fit.bic], [right.log_likelihood, right.bic])
    errors = jb.standard_errors(fit, x).family, jb.standard_errors(right, x[:, None]).family
    close(errors[0].variance, errors[1].covariance[0, 0], rtol=1e-3)


def test_a_subclass_has_its_parents_conjugate_prior():
    class Counts(jb.Poisson): ...

    assert type(jb.DPMixture(family=Counts()).family) is Counts
    assert jb.conjugate.update(jb.priors.Gamma(1, 1), [2, 3], family=Counts()).shape == 6
