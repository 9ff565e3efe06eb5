"""The prior on a normal's mean and variance."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jbayes.numerics import draws
from jbayes.numerics.arrays import ArrayLike
from jbayes.numerics.constraints import POSITIVE, REAL
from jbayes.numerics.quantiles import gamma_interval, student_interval
from jbayes.numerics.special import LOG_2PI, log_gamma_density
from jbayes.priors.base import Prior


class MeanAndVariance(NamedTuple):
    mean: Array
    variance: Array


class NormalInverseGamma(Prior):
    """variance ~ InverseGamma(shape, scale), and given it, mean ~ Normal(mean, variance / count).

    It is conjugate to the normal family. All four are numbers, or arrays that broadcast, such as
    one for each column. Its values are pairs `(mean, variance)`.

    >>> prior = jb.priors.NormalInverseGamma(mean=20, count=0.01, shape=2, scale=1)
    >>> float(prior.expectation().variance)
    1.0
    """

    mean: ArrayLike
    count: ArrayLike
    shape: ArrayLike
    scale: ArrayLike

    positive = ("count", "shape", "scale")

    def check_value(self, value: Any) -> None:
        REAL.check("mean", value[0])
        POSITIVE.check("variance", value[1])

    def log_density(self, value: Any) -> Array:
        mean, variance = value
        return self.log_density_mean(mean, variance) + self.log_density_spread(variance)

    def log_density_mean(self, mean: Array, spread: Array) -> Array:
        """The log-density of the mean, given the variance."""
        distance = self.count * jnp.square((mean - self.mean) * jax.lax.rsqrt(spread))
        return (jnp.log(self.count) - jnp.log(spread) - LOG_2PI - distance) / 2

    def log_density_spread(self, spread: Array) -> Array:
        """The log-density of the variance."""
        standard = log_gamma_density(self.scale / spread, self.shape, 1)
        return standard + jnp.log(self.scale) - 2 * jnp.log(spread)

    def draw(self, key: Array) -> MeanAndVariance:
        mean_key, variance_key = jax.random.split(key)
        variance = self.scale / draws.gamma(variance_key, self.broadcast().shape)
        noise = jax.random.normal(mean_key, variance.shape, variance.dtype)
        return MeanAndVariance(self.mean + noise * jnp.sqrt(variance / self.count), variance)

    def expectation(self) -> MeanAndVariance:
        full = self.broadcast()
        return MeanAndVariance(full.mean, full.scale / jnp.maximum(full.shape - 1, 0))

    def mode(self) -> MeanAndVariance:
        full = self.broadcast()
        return MeanAndVariance(full.mean, full.scale / (full.shape + 1.5))

    def interval(self, tail: Array) -> MeanAndVariance:
        shape = self.broadcast().shape
        width = jnp.sqrt(self.scale / shape / self.count)
        mean = self.mean + width * student_interval(2 * shape, tail)
        return MeanAndVariance(mean, self.scale / gamma_interval(shape, tail)[::-1])
