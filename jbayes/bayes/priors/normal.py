"""The prior on a normal's mean and variance."""

from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
from jax import Array

from jbayes.bayes.priors.base import Prior
from jbayes.numerics import draws
from jbayes.numerics.arrays import ArrayLike, leading
from jbayes.numerics.constraints import POSITIVE, REAL
from jbayes.numerics.moments import Summary
from jbayes.numerics.quantiles import gamma_interval, student_interval
from jbayes.numerics.special import LOG_2PI, log_gamma_density


class MeanAndVariance(NamedTuple):
    mean: Array
    variance: Array


class NormalPrior(Prior):
    """A prior under which the mean is known as if from `count` rows."""

    mean: ArrayLike
    count: ArrayLike

    def joined_with(self, rows: Summary, origin: Any = None) -> Summary:
        """The posterior's count and mean, and what the rows add to the prior's sum of squares.

        The means in both summaries are measured from `origin`, if it is given.
        """
        law = self.against(rows.count.shape)
        mean = law.mean if origin is None else law.mean - origin
        return Summary(law.count, mean, jnp.zeros((), mean.dtype)).merge(rows)

    def log_density(self, value: Any) -> Array:
        of_mean = self.log_density_mean(*value)
        return of_mean + leading(self.log_density_spread(value[1]), of_mean)

    def log_density_mean(self, mean: Array, spread: Array) -> Array:
        """The log-density of the mean, given the variance or covariance."""
        raise NotImplementedError

    def log_density_spread(self, spread: Array) -> Array:
        """The log-density of the variance or covariance."""
        raise NotImplementedError


class NormalInverseGamma(NormalPrior):
    """variance ~ InverseGamma(shape, scale), and given it, mean ~ Normal(mean, variance / count).

    It is conjugate to the normal family. All four are numbers, or arrays that broadcast, such as
    one for each column. Its values are pairs `(mean, variance)`.

    >>> prior = jb.priors.NormalInverseGamma(mean=20, count=0.01, shape=2, scale=1)
    >>> float(prior.expectation().variance)
    1.0
    """

    shape: ArrayLike
    scale: ArrayLike

    positive = ("count", "shape", "scale")

    def check_value(self, value: Any) -> None:
        REAL.check("mean", value[0])
        POSITIVE.check("variance", value[1])

    def updated(self, summary: Summary) -> Self:
        (count, mean, scatter), law = self.joined_with(summary), self.against(summary.count.shape)
        shape, scale = law.shape + summary.count / 2, law.scale + scatter / 2
        return self.replace(mean=mean, count=count, shape=shape, scale=scale)

    def log_density_mean(self, mean: Array, spread: Array) -> Array:
        gap = jnp.subtract(*jnp.broadcast_arrays(mean, self.mean))
        gap, spread, count = jnp.broadcast_arrays(gap, spread, self.count)
        distance = count * jnp.square(gap * jax.lax.rsqrt(spread))
        return (jnp.log(count) - jnp.log(spread) - LOG_2PI - distance) / 2

    def log_density_spread(self, spread: Array) -> Array:
        spread, shape, scale = jnp.broadcast_arrays(spread, self.shape, self.scale)
        return log_gamma_density(scale / spread, shape, 1) + jnp.log(scale) - 2 * jnp.log(spread)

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
        law = self.broadcast()
        width = jnp.sqrt(law.scale / law.shape / law.count)
        mean = law.mean[None] + width[None] * student_interval(2 * law.shape, tail)
        return MeanAndVariance(mean, law.scale[None] / gamma_interval(law.shape, tail)[::-1])
