"""The prior on a rate."""

from typing import Any, Self

import jax.numpy as jnp
from jax import Array

from jbayes.bayes.priors.base import Prior
from jbayes.numerics import draws
from jbayes.numerics.arrays import ArrayLike
from jbayes.numerics.quantiles import gamma_interval
from jbayes.numerics.special import log_gamma_density


class Gamma(Prior):
    """The density proportional to r^(shape - 1) exp(-rate r): `shape` events in `rate` periods.

    It is conjugate to the Poisson family. Both arguments are numbers, or arrays that broadcast.

    >>> float(jb.priors.Gamma(shape=2, rate=4).expectation())
    0.5
    """

    shape: ArrayLike
    rate: ArrayLike

    positive = ("shape", "rate")

    def updated(self, summary: Any) -> Self:
        """By a number of cells and their total."""
        (count, total), law = summary, self.against(summary[0].shape)
        return self.replace(shape=law.shape + total, rate=law.rate + count)

    def at_mode(self, counts: Any) -> Any:
        law = self.replace(shape=self.shape - 1).updated(counts)
        return law.rate, law.shape

    def log_density(self, value: Array) -> Array:
        return log_gamma_density(value, self.shape, self.rate)

    def draw(self, key: Array) -> Array:
        law = self.broadcast()
        return draws.gamma(key, law.shape) / law.rate

    def expectation(self) -> Array:
        return self.shape / self.rate

    def mode(self) -> Array:
        return jnp.maximum(self.shape - 1, 0) / self.rate

    def interval(self, tail: Array) -> Array:
        law = self.broadcast()
        return gamma_interval(law.shape, tail) / law.rate[None]
