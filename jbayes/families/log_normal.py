"""Positive amounts whose logarithms are normal."""

from typing import Any, Self

import jax.numpy as jnp
from jax import Array

from jbayes import priors
from jbayes.families.elementwise import Elementwise
from jbayes.families.links import LOG
from jbayes.families.normal import Normal
from jbayes.families.reader import require_between
from jbayes.families.rules import Rules
from jbayes.fast.route import Kernel, Route
from jbayes.numerics import draws
from jbayes.numerics.arrays import ArrayLike, add_up
from jbayes.numerics.constraints import POSITIVE, REAL
from jbayes.numerics.parameters import parameter

_NAMES = {"log_mean": "mean", "log_variance": "variance"}


class LogNormal(Elementwise):
    """log x ~ N(log_mean, log_variance), with both `(K,)`, or `(K, D)` for independent columns.

    >>> print(jb.LogNormal([0.0, 1.0], [1.0, 0.25]).log_prob([1.0]).round(3))
    [[-0.919 -2.226]]
    """

    log_mean: ArrayLike = parameter(REAL)
    log_variance: ArrayLike = parameter(POSITIVE)

    conjugate = priors.NormalInverseGamma
    lag_scale = LOG

    @property
    def _logs(self) -> Normal:
        return Normal().replace(mean=self.log_mean, variance=self.log_variance)

    def _with_logs(self, logs: Normal) -> Self:
        return self.replace(log_mean=logs.mean, log_variance=logs.variance)

    def check_data(self, x: Array, name: str) -> None:
        require_between(self, x, name, jnp.inf)

    def log_density(self, x: Array) -> Array:
        return self._logs.log_density(_log(x)) - _log_stretch(x)

    def cell_statistics(self, x: Array) -> Any:
        return self._logs.cell_statistics(_log(x))

    def link_slopes(self, x: Array, eta: Array) -> tuple[Array, int]:
        return self._logs.link_slopes(_log(x), eta)

    def kernel(self, route: Route) -> Kernel:
        def score(x: Array) -> Array:
            return logs.score(_log(x)) - add_up(_log_stretch(x).reshape(-1, 1, x.shape[-1]))

        logs = self._logs.kernel(route)
        return Kernel(score, lambda x, weights: logs.gather(_log(x), weights))

    def maximize_under(self, statistics: Any, rules: Rules) -> Self:
        return self._with_logs(self._logs.maximize_under(statistics, rules.renamed(**_NAMES)))

    def is_far_from(self, other: Self) -> Array:
        return self._logs.is_far_from(other._logs)

    def log_prior(self, rules: Rules) -> Array | float:
        return self._logs.log_prior(rules.renamed(**_NAMES))

    def scaled_to(self, x: Array, weights: Array) -> Self:
        return self._with_logs(self._logs.scaled_to(_log(x), weights))

    def coordinates(self, x: Array, weights: Array) -> Array:
        return super().coordinates(_log(x), weights)

    def units(self) -> dict[str, Array]:
        return super().units() | {"log_mean": jnp.sqrt(self.log_variance)}

    def floors(self, x: Array, present: Array) -> dict[str, Array]:
        return {"log_variance": self._logs.floors(_log(x), present)["variance"]}

    def spikes(self, counts: Array, rules: Rules) -> tuple[Array, Array]:
        return self._logs.spikes(counts, rules.renamed(**_NAMES))

    def sample(self, key: Array, labels: Array) -> Array:
        return draws.positive(jnp.exp(self._logs.sample(key, labels)))

    def tail(self, x: Array, upper: bool) -> Array:
        return self._logs.tail(jnp.log(jnp.maximum(x, 0)), upper)

    def expectation(self) -> Array:
        return jnp.exp(self.log_mean + self.log_variance / 2)


def _log(x: Array) -> Array:
    return jnp.log(jnp.where(x <= 0, 1, x))


def _log_stretch(x: Array) -> Array:
    """What a log-density loses on the way from log x to x. A missing cell loses nothing."""
    return jnp.where(x > 0, _log(x), jnp.where(x <= 0, jnp.inf, 0))
