"""Normal laws with independent columns."""

from typing import Self

import jax
import jax.numpy as jnp
from jax import Array

from jbayes import priors
from jbayes.families import cells, moments
from jbayes.families.moments import Moments
from jbayes.families.protocol import BlockFamily, Kernel, Routes, Workload
from jbayes.families.rules import Rules
from jbayes.numerics.arrays import ArrayLike, gram, matmul
from jbayes.numerics.constraints import POSITIVE, REAL
from jbayes.numerics.fusion import joined
from jbayes.numerics.logspace import divide
from jbayes.numerics.parameters import parameter
from jbayes.numerics.special import LOG_2PI


class Normal(BlockFamily):
    """N(mean, variance), with both `(K,)`, or both `(K, D)` for a diagonal covariance.

    >>> print(jb.Normal([0.0, 3.0], [1.0, 4.0]).log_prob([1.0]).round(3))
    [[-1.419 -2.112]]
    """

    mean: ArrayLike = parameter(REAL)
    variance: ArrayLike = parameter(POSITIVE)

    conjugate = priors.NormalInverseGamma

    def _spread(self, values: Array) -> Array:
        """An array shaped like `variance`, made to broadcast against `mean`."""
        return values

    def _pool(self, values: Array) -> Array:
        """An array shaped like `mean`, summed to the shape of `variance`."""
        return values

    @property
    def _variances(self) -> Array:
        return jnp.broadcast_to(self._spread(self.variance), self.mean.shape)

    def start(self, x: Array, k: int) -> Self:
        cells.expect_rank(x, (1, 2), self)
        ones = jnp.ones((k, *x.shape[1:]), x.dtype)
        return self.replace(mean=0 * ones, variance=self._pool(ones))

    def scaled_to(self, x: Array, weights: Array) -> Self:
        mean, variance = moments.column_moments(x, weights)
        ones = jnp.ones_like(self.mean)
        return self.replace(
            mean=mean * ones, variance=self._pool(variance * ones) / self._pool(ones)
        )

    def kernel(self, workload: Workload) -> Kernel:
        mean, variance = cells.by_column(self.mean), cells.by_column(self._variances)
        precision, constant = -0.5 / variance, -0.5 * (LOG_2PI + jnp.log(variance))
        center = moments.expansion_center(mean, variance)
        offset, d = mean - center, mean.shape[1]
        level = constant + precision * offset**2
        # The factors of x^2, of x and, if there can be gaps, of whether x is seen.
        coefficients = [precision, -2 * precision * offset] + [level] * (not workload.complete)

        def score_centered(block: Array) -> Array:
            def one(mean: Array, precision: Array, constant: Array) -> Array:
                terms = precision[:, None] * (x - mean[:, None]) ** 2 + constant[:, None]
                return cells.sum_seen(terms, seen)

            x, seen = cells.split_gaps(block, workload)
            return cells.each_component(one, (mean, precision, constant), x.size, workload)

        def gather_centered(block: Array, weights: Array) -> Moments:
            def one(mean: Array, weights: Array) -> Moments:
                gap, mass = x - mean[:, None], jnp.where(seen, weights, 0)
                count = jnp.broadcast_to(mass.sum(axis=1), mean.shape)
                return Moments(count, (mass * gap).sum(axis=1), (mass * gap * gap).sum(axis=1))

            x, seen = cells.split_gaps(block, workload)
            return cells.each_component(one, (mean, weights), x.size, workload)

        def features(block: Array) -> Array:
            x, seen = cells.split_gaps(block, workload)
            x = jnp.where(seen, x - center[:, None], 0)
            return joined([x * x, x, seen.astype(x.dtype)][: len(coefficients)])

        def score_expanded(block: Array) -> Array:
            scores = matmul(jnp.hstack(coefficients), features(block))
            return scores + level.sum(axis=1, keepdims=True) if workload.complete else scores

        def gather_expanded(block: Array, weights: Array) -> Array:
            sums = gram(weights, features(block))
            return jnp.column_stack([sums, weights.sum(axis=1)]) if workload.complete else sums

        def recentered(sums: Array) -> Moments:
            second, first, count = jnp.split(sums, [d, 2 * d], axis=1)
            moved = first - count * offset
            count = jnp.broadcast_to(count, first.shape)
            return Moments(count, moved, second - offset * (first + moved))

        centered = Kernel(score_centered, gather_centered)
        if not workload.large:
            return centered
        expanded = Kernel(score_expanded if d > 2 else score_centered, gather_expanded)
        accurate = moments.can_expand(2 * offset**2 / variance + 1)
        return Routes(accurate, expanded, recentered, centered).kernel()

    def width(self, workload: Workload) -> int:
        return 2 * self.mean[0].size

    def maximize_under(self, statistics: Moments, rules: Rules) -> Self:
        count, first, second = (sums.reshape(self.mean.shape) for sums in statistics)
        degrees, scatter = self._pool(count), jnp.zeros_like(self.variance)
        if prior := rules.prior.get("mean"):
            gap = prior.mean - self.mean
            degrees = self._pool(count + 1) + 2 * prior.shape + 2
            count, first = count + prior.count, first + prior.count * gap
            second, scatter = second + prior.count * gap**2, scatter + 2 * prior.scale
        mean = rules.keep("mean", self.mean, self.mean + divide(first, count))
        shift = mean - self.mean
        scatter += self._pool(second - shift * (2 * first - count * shift))
        floor = rules.floor.get("variance", jnp.finfo(mean.dtype).tiny)
        variance = jnp.maximum(divide(scatter, degrees, self.variance), floor)
        return self.replace(mean=mean, variance=rules.keep("variance", self.variance, variance))

    def log_prior(self, rules: Rules) -> Array | float:
        if (prior := rules.prior.get("mean")) is None:
            return 0.0
        of_means = prior.log_density_mean(self.mean, self._variances)
        return of_means.sum() + prior.log_density_spread(self.variance).sum()

    def units(self) -> dict[str, Array]:
        return super().units() | {"mean": jnp.sqrt(self._variances)}

    def floors(self, x: Array, present: Array, rough: bool) -> dict[str, Array]:
        return {
            "variance": moments.variance_floor(cells.by_column(x), present, rough).reshape(
                x.shape[1:]
            )
        }

    def spikes(self, counts: Array, rules: Rules) -> tuple[Array, Array]:
        floor = rules.floor["variance"]
        collapsed = POSITIVE.is_collapsed(self.variance, floor) & ~rules.mask(
            "variance", self.variance
        )
        tables = cells.by_column(self._variances), cells.by_column(collapsed)
        return collapsed.any(), moments.spike_credit(*tables, counts, floor)

    def is_far_from(self, other: Self) -> Array:
        return moments.has_moved_far(self.mean, self._variances, other.mean, other._variances)

    def sample(self, key: Array, labels: Array) -> Array:
        mean = self.mean[labels]
        noise = jax.random.normal(key, mean.shape, mean.dtype)
        return mean + jnp.sqrt(self._variances)[labels] * noise

    def cdf(self, x: Array) -> Array:
        return jax.scipy.special.ndtr(self._standardize(x))

    def survival(self, x: Array) -> Array:
        return jax.scipy.special.ndtr(-self._standardize(x))

    def _standardize(self, x: Array) -> Array:
        return (jnp.asarray(x, self.mean.dtype)[:, None] - self.mean) / jnp.sqrt(self._variances)

    def expectation(self) -> Array:
        return self.mean


class SphericalNormal(Normal):
    """N(mean, variance I), with `mean` `(K, D)` and `variance` `(K,)`.

    >>> print(jb.SphericalNormal([[0.0, 0.0]], [1.0]).log_prob([[1.0, 1.0]]).round(3))
    [[-2.838]]
    """

    def _spread(self, values: Array) -> Array:
        return values[:, None]

    def _pool(self, values: Array) -> Array:
        return values.sum(axis=1)

    def start(self, x: Array, k: int) -> Self:
        cells.expect_rank(x, (2,), self)
        return super().start(x, k)

    def floors(self, x: Array, present: Array, rough: bool) -> dict[str, Array]:
        return {"variance": moments.variance_floor(x, present, rough).min()}
