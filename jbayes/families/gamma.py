"""Positive amounts, such as durations and distances."""

import dataclasses
from typing import Any, Self

import jax.numpy as jnp
from jax import Array

from jbayes.families.concentrated import Concentrated
from jbayes.families.reader import require_between
from jbayes.families.rules import Rules
from jbayes.numerics import draws
from jbayes.numerics.arrays import ArrayLike, by_column
from jbayes.numerics.constraints import MAGNITUDE, POSITIVE
from jbayes.numerics.logspace import divide
from jbayes.numerics.moments import standard_scores
from jbayes.numerics.parameters import parameter
from jbayes.numerics.special import digamma_gap, excess, stirling_error
from jbayes.numerics.tails import gamma_cdf, power_near_zero


class Gamma(Concentrated):
    """The gamma law with variance mean^2 / shape; both are `(K,)`, or `(K, D)` for D columns.

    >>> print(jb.Gamma(mean=[2.0, 6.0], shape=[1.0, 3.0]).log_prob([4.0]).round(3))
    [[-2.693 -2.   ]]
    """

    _: dataclasses.KW_ONLY
    mean: ArrayLike = parameter(MAGNITUDE)
    shape: ArrayLike = parameter(POSITIVE)

    takes_priors = ("shape",)

    def check_data(self, x: Array, name: str) -> None:
        require_between(self, x, name, jnp.inf)

    def _deviance(self, x: Array) -> tuple[Array, Array]:
        """t = x / mean - 1, and t - log(1 + t)."""
        gap = jnp.minimum((x - self.mean) / self.mean, 1e30)
        return gap, excess(gap, jnp.log(x) - jnp.log(self.mean))

    def log_density(self, x: Array) -> Array:
        level = jnp.log(self.shape) - stirling_error(self.shape)
        return jnp.where(x <= 0, -jnp.inf, level - self.shape * self._deviance(x)[1] - jnp.log(x))

    def cell_statistics(self, x: Array) -> tuple:
        return 1, jnp.minimum(x / self.mean, 1e30), *self._deviance(x)

    def link_slopes(self, x: Array, eta: Array) -> tuple[Array, Array]:
        _, ratio, gap, _ = self.cell_statistics(x)
        return self.shape * gap, self.shape * ratio

    def maximize_under(self, statistics: Any, rules: Rules) -> Self:
        count, ratios, gaps, deviance = self.shaped(statistics)
        own, pull = divide(ratios, count, 1), self.shape * count
        ratio, gap = (rules.average("mean", r, pull) for r in (own, divide(gaps, count)))
        mean = jnp.where(gap > -0.5, self.mean + gap * self.mean, ratio * self.mean)
        mean = rules.bounded("mean", self.parameters()["mean"], draws.positive(mean))
        before, after = (excess(r - 1, jnp.log(r)) for r in (own, own * (self.mean / mean)))
        deviance += count * (after - before)
        shape = self.best_precision(lambda a: count * digamma_gap(a)[0] - deviance, count, rules)
        return self.replace(mean=mean, shape=shape)

    def steadied(self, x: Array) -> Array:
        return jnp.log(x)

    def scaled_to(self, x: Array, weights: Array) -> Self:
        largest = jnp.nan_to_num(jnp.nanmax(x, axis=0), nan=1)
        return self.replace(mean=jnp.broadcast_to(largest, self.mean.shape))

    def coordinates(self, x: Array, weights: Array) -> Array:
        return standard_scores(jnp.log(by_column(x)), weights)

    def units(self) -> dict[str, Array]:
        return super().units() | {"mean": jnp.sqrt(self.mean) / jnp.sqrt(1 + self.shape)}

    def sample(self, key: Array, labels: Array) -> Array:
        return draws.positive(draws.gamma_power(key, self.shape[labels], 1, self.mean[labels]))

    def tail(self, x: Array, upper: bool) -> Array:
        def tail(x: Array) -> Array:
            return gamma_cdf(self.shape, x * (self.shape / self.mean), upper=upper)

        return power_near_zero(tail, x, self.mean, self.shape, upper)

    def expectation(self) -> Array:
        return self.mean
