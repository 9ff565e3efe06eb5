"""Normal laws with their quadratic forms multiplied out, so that components share matrix products.

Each function takes `mean` `(K, D)`, and the `exact` kernel to fall back on where too much would
cancel. Moments are gathered about one point for all components, and then moved to their means.
"""

from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from jbayes.fast.counts import split_gaps
from jbayes.fast.route import Choice, Kernel, Route
from jbayes.numerics import covariances
from jbayes.numerics.arrays import add_up, einsum, gram, matmul
from jbayes.numerics.moments import Moments
from jbayes.numerics.special import LOG_2PI


def _center(mean: Array, variance: Array) -> Array:
    """The `(1, D)` point about which to expand: near the tightest components."""
    closeness = variance.min(axis=0, keepdims=True) / variance
    return lax.stop_gradient((closeness * mean).sum(axis=0) / closeness.sum(axis=0))[None]


def is_accurate(size_of_terms: Array) -> Array:
    """Whether terms of this size, `(K, D)`, cancel to within about 1e-5 a column in float32.

    A log-density takes the error of all columns together, but a variance that of its own alone.
    """
    return (size_of_terms.mean(axis=1).max() <= 256) & (size_of_terms.max() <= 1024)


def diagonal(mean: Array, variance: Array, exact: Kernel, route: Route) -> Kernel:
    center, d = _center(mean, variance), mean.shape[1]
    offset, precision = mean - center, -0.5 / variance
    level = precision * offset**2 - 0.5 * (LOG_2PI + jnp.log(variance))
    # The factors of x^2, of x and, if there can be gaps, of whether x is seen.
    coefficients = [precision, -2 * precision * offset] + [level] * (not route.complete)

    def features(block: Array) -> Array:
        x, seen = split_gaps(block, route)
        x = jnp.where(seen, x - center.T, 0)
        return route.device.joined([x * x, x, seen.astype(x.dtype)][: len(coefficients)])

    def score(block: Array) -> Array:
        scores = matmul(jnp.hstack(coefficients), features(block))
        return scores + level.sum(axis=1, keepdims=True) if route.complete else scores

    def gather(block: Array, weights: Array) -> Array:
        sums = gram(weights, features(block))
        return jnp.column_stack([sums, weights.sum(axis=1)]) if route.complete else sums

    def finish(sums: Array) -> Moments:
        second, first, count = jnp.split(sums, [d, 2 * d], axis=1)
        return Moments(jnp.broadcast_to(count, first.shape), first, second).shifted(offset)

    fast = Kernel(score if d > 2 else exact.score, gather)
    return Choice(is_accurate(2 * offset**2 / variance + 1), fast, exact, finish).kernel()


def full(mean: Array, covariance: Array, exact: Kernel) -> Kernel:
    """For complete rows. `covariance` is `(K, D, D)`, or `(1, D, D)` if all components share it."""
    (k, d), whitener = mean.shape, covariances.whitener(covariance)
    variance = jnp.broadcast_to(covariances.diagonal(covariance), mean.shape)
    center = _center(mean, variance)
    offset, precision = mean - center, matmul(whitener.mT, whitener)
    linear = einsum("kij,kj->ki", jnp.broadcast_to(precision, (k, d, d)), offset)
    level = covariances.log_determinant(whitener) - (d * LOG_2PI + (linear * offset).sum(1)) / 2
    size_of_terms = linear * offset + covariances.diagonal(precision) * (offset**2 + variance)

    def with_ones(x: Array) -> Array:
        return jnp.concatenate([x - center.T, jnp.ones_like(x[:1])])

    if len(covariance) == 1:

        def score(x: Array) -> Array:
            x, coefficients = with_ones(x), jnp.hstack([linear, level[:, None]])
            return matmul(coefficients, x) - add_up(matmul(whitener[0], x[:d]) ** 2)[None] / 2

        def gather(x: Array, weights: Array) -> Any:
            x = with_ones(x)
            return gram(weights, x), gram(x[:d] * weights.sum(axis=0, keepdims=True), x[:d])

        def finish(sums: Any) -> Moments:
            # Only the sum of the components' second moments matters, so each gets an equal part.
            return Moments(sums[0][:, d], sums[0][:, :d], sums[1][None] / k).shifted(offset)

    else:
        i, j, place = covariances.packing(d + 1)
        corner = 2 * level[:, None, None]
        form = jnp.block([[-precision, linear[:, :, None]], [linear[:, None], corner]])
        coefficients = jnp.where(i == j, form[:, i, j] / 2, form[:, i, j])

        def pairs(x: Array) -> Array:
            x = with_ones(x)
            return x[i] * x[j]

        def score(x: Array) -> Array:
            return matmul(coefficients, pairs(x))

        def gather(x: Array, weights: Array) -> Any:
            return gram(weights, pairs(x))

        def finish(sums: Any) -> Moments:
            sums = sums[:, place]
            return Moments(sums[:, d, d], sums[:, :d, d], sums[:, :d, :d]).shifted(offset)

    return Choice(is_accurate(size_of_terms), Kernel(score, gather), exact, finish).kernel()
