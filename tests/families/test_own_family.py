"""A family from outside the package, and the faults that the checks must catch in one."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jbayes as jb
from tests.examples import KEY, mixture


class Exponential(jb.Family):
    rate: jax.Array = jb.parameter(jb.constraints.POSITIVE)

    def start(self, x, k):
        return self.replace(rate=jnp.ones(k, x.dtype))

    def log_prob(self, x):
        terms = jnp.log(self.rate) - self.rate * jnp.nan_to_num(x)[:, None]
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
        return jnp.log(jax.lax.stop_gradient(self.rate)) - self.rate * x[:, None]


class WrongStatistics(Exponential):
    def statistics(self, x, weights):
        return super().statistics(1.1 * x, weights)


class WrongSampler(Exponential):
    def sample(self, key, labels):
        return 1.5 * super().sample(key, labels)


class CountsGaps(Exponential):
    def statistics(self, x, weights):
        return super().statistics(jnp.nan_to_num(x), weights)


WAITS = np.random.default_rng(0).exponential(np.repeat([1, 0.1], 75))


def test_it_passes_the_kit():
    jb.testing.check_family(KEY, Exponential([1.0, 8.0]))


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
    [(WrongSampler, "law of sample"), (WrongStatistics, "maximize"), (CountsGaps, "missing rows")],
)
@pytest.mark.slow
def test_the_kit_names_the_broken_rule(kind, rule):
    with pytest.raises(AssertionError, match=rule):
        jb.testing.check_family(KEY, kind([1.0, 8.0]))
