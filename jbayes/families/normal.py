"""Normal laws with independent columns."""

from typing import Self

import jax
import jax.numpy as jnp
from jax import Array

from jbayes import priors
from jbayes.families.elementwise import Elementwise
from jbayes.families.floors import spike_credit, variance_floor
from jbayes.families.rules import Rules
from jbayes.fast import quadratic
from jbayes.fast.route import Kernel, Route
from jbayes.numerics.arrays import ArrayLike, by_column, leading, trailing
from jbayes.numerics.constraints import POSITIVE, REAL
from jbayes.numerics.logspace import divide
from jbayes.numerics.moments import Moments, column_moments
from jbayes.numerics.parameters import parameter
from jbayes.numerics.special import LOG_2PI


class Normal(Elementwise):
    """N(mean, variance), with both `(K,)`, or both `(K, D)` for a diagonal covariance.

    >>> print(jb.Normal([0.0, 3.0], [1.0, 4.0]).log_prob([1.0]).round(3))
    [[-1.419 -2.112]]
    """

    mean: ArrayLike = parameter(REAL)
    variance: ArrayLike = parameter(POSITIVE)

    takes_zero = is_short = True
    conjugate = priors.NormalInverseGamma

    def log_density(self, x: Array) -> Array:
        return -0.5 / self.variance * (x - self.mean) ** 2 - (LOG_2PI + jnp.log(self.variance)) / 2

    def cell_statistics(self, x: Array) -> Moments:
        gap = x - self.mean
        return Moments(jnp.ones_like(gap), gap, gap**2)

    def link_slopes(self, x: Array, eta: Array) -> tuple[Array, int]:
        return x - eta, 1

    def maximize_under(self, statistics: Moments, rules: Rules) -> Self:
        rows = self.shaped(statistics).summary()
        degrees, scatter = self._pooled(rows.count), jnp.zeros_like(self.variance)
        if prior := rules.prior.get("mean"):
            of_mean = rules.once("mean", jnp.ones_like(self.mean))
            of_variance = rules.once("variance", jnp.ones_like(self.variance))
            degrees += self._pooled(of_mean) + 2 * of_variance * (leading(prior.shape, degrees) + 1)
            scatter = 2 * of_variance * leading(prior.scale, degrees)
            prior = prior.replace(count=of_mean * leading(prior.count, of_mean))
            rows = prior.joined_with(rows, origin=self.mean)
        shift = rules.average("mean", rows.mean, rows.count / self._variances)
        mean = rules.keep("mean", self.mean, self.mean + shift)
        scatter += self._pooled(rows.scatter_about(mean - self.mean))
        scatter, degrees = (rules.pooled("variance", sums) for sums in (scatter, degrees))
        variance = jnp.maximum(divide(scatter, degrees, self.variance), jnp.finfo(mean.dtype).tiny)
        variance = rules.bounded("variance", self.parameters()["variance"], variance)
        return self.replace(mean=mean, variance=variance)

    def _pooled(self, values: Array) -> Array:
        """An array shaped like `mean`, summed to the shape of `variance`."""
        return values

    @property
    def _variances(self) -> Array:
        return jnp.broadcast_to(trailing(self.variance, self.mean), self.mean.shape)

    def is_far_from(self, other: Self) -> Array:
        """Whether the new variance is a small difference between large moments about this mean."""
        return jnp.any(4 * (other.mean - self.mean) ** 2 + self._variances > 64 * other._variances)

    def log_prior(self, rules: Rules) -> Array | float:
        if (prior := rules.prior.get("mean")) is None:
            return 0.0
        of_means = rules.once("mean", prior.log_density_mean(self.mean, self._variances))
        of_variances = rules.once("variance", prior.log_density_spread(self.variance))
        return of_means.sum() + of_variances.sum()

    def kernel(self, route: Route) -> Kernel:
        plain = super().kernel(route)
        if not route.expands:
            return plain
        return quadratic.diagonal(by_column(self.mean), by_column(self._variances), plain, route)

    def width(self, route: Route) -> int:
        return 2 * self.mean[0].size

    def scaled_to(self, x: Array, weights: Array) -> Self:
        mean, variance = (jnp.broadcast_to(m, self.mean.shape) for m in column_moments(x, weights))
        variance = self._pooled(variance) / self._pooled(jnp.ones_like(mean))
        return self.replace(mean=mean, variance=variance)

    def units(self) -> dict[str, Array]:
        return super().units() | {"mean": jnp.sqrt(self._variances)}

    def floors(self, x: Array, present: Array) -> dict[str, Array]:
        return {"variance": variance_floor(by_column(x), present).reshape(x.shape[1:])}

    def spikes(self, counts: Array, rules: Rules) -> tuple[Array, Array]:
        floor, free = rules.floor["variance"], ~rules.mask("variance", self.variance)
        collapsed = by_column(POSITIVE.is_collapsed(self.variance, floor) & free)
        credit = spike_credit(by_column(self._variances), collapsed, counts, floor)
        return collapsed.any(axis=1), credit

    def sample(self, key: Array, labels: Array) -> Array:
        mean = self.mean[labels]
        noise = jax.random.normal(key, mean.shape, mean.dtype)
        return mean + jnp.sqrt(self._variances)[labels] * noise

    def against(self, x: Array) -> tuple[Self, Array]:
        return Elementwise.against(self.replace(variance=self._variances), x)

    def tail(self, x: Array, upper: bool) -> Array:
        gap = self.mean - x if upper else x - self.mean
        return jax.scipy.special.ndtr(gap / jnp.sqrt(self.variance))

    def expectation(self) -> Array:
        return self.mean


class SphericalNormal(Normal):
    """N(mean, variance I), with `mean` `(K, D)` and `variance` `(K,)`.

    >>> print(jb.SphericalNormal([[0.0, 0.0]], [1.0]).log_prob([[1.0, 1.0]]).round(3))
    [[-2.838]]
    """

    ranks = (2,)

    def _pooled(self, values: Array) -> Array:
        return values.sum(axis=1)

    def start(self, x: Array, k: int) -> Self:
        return super().start(x, k).replace(variance=jnp.ones(k, x.dtype))

    def floors(self, x: Array, present: Array) -> dict[str, Array]:
        return {"variance": variance_floor(x, present).min()}
