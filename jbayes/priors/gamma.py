"""The prior on a rate."""

import jax.numpy as jnp
from jax import Array

from jbayes.numerics import draws
from jbayes.numerics.arrays import ArrayLike
from jbayes.numerics.quantiles import gamma_interval
from jbayes.numerics.special import log_gamma_density
from jbayes.priors.base import Prior


class Gamma(Prior):
    """The density proportional to r^(shape - 1) exp(-rate r): `shape` events in `rate` periods.

    It is conjugate to the Poisson family. Both arguments are numbers, or arrays that broadcast.

    >>> float(jb.priors.Gamma(shape=2, rate=4).expectation())
    0.5
    """

    shape: ArrayLike
    rate: ArrayLike

    positive = ("shape", "rate")

    def log_density(self, value: Array) -> Array:
        return log_gamma_density(value, self.shape, self.rate)

    def draw(self, key: Array) -> Array:
        return draws.gamma(key, self.broadcast().shape) / self.rate

    def expectation(self) -> Array:
        return self.shape / self.rate

    def mode(self) -> Array:
        return jnp.maximum(self.shape - 1, 0) / self.rate

    def interval(self, tail: Array) -> Array:
        return gamma_interval(self.broadcast().shape, tail) / self.rate
