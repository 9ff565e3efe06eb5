"""Three routes through a normal law with a full covariance. Blocks are `(D, n)`.

Every function takes `mean` `(K, D)`, and matrices that are `(K, D, D)`, or `(1, D, D)` if tied.
Second moments come back in the matrices' shape.
"""

from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from jbayes.families import cells, moments
from jbayes.families.moments import Moments
from jbayes.families.protocol import Kernel, Routes, Workload
from jbayes.numerics.arrays import einsum, gram, matmul
from jbayes.numerics.covariances import diagonal, packing
from jbayes.numerics.fusion import add_up
from jbayes.numerics.special import LOG_2PI

#: Up to this many columns, products written out as sums fuse into one pass.
_FEW = 3


def _log_constant(whitener: Array) -> Array:
    return (jnp.log(diagonal(whitener)) - LOG_2PI / 2).sum(axis=-1)


def _for_each(matrices: Array, mean: Array) -> Array:
    return jnp.broadcast_to(matrices, (len(mean), *matrices.shape[1:]))


def pooled_like(matrices: Array, second: Array) -> Array:
    return second.sum(axis=0, keepdims=True) if len(matrices) == 1 else second


def centered(mean: Array, whitener: Array, workload: Workload) -> Kernel:
    """Subtract each component's mean first. Nothing cancels, wherever the components lie."""
    few = mean.shape[1] <= _FEW
    parameters = (mean, _for_each(whitener, mean), _for_each(_log_constant(whitener), mean))

    def score(x: Array) -> Array:
        def one(mean: Array, whitener: Array, constant: Array) -> Array:
            gap = x - mean[:, None]
            z = add_up(whitener.T[:, :, None] * gap[:, None]) if few else matmul(whitener, gap)
            return constant - add_up(z * z) / 2

        return cells.each_component(one, parameters, x.size, workload)

    def gather(x: Array, weights: Array) -> Moments:
        def one(mean: Array, weights: Array) -> tuple[Array, Array]:
            gap = x - mean[:, None]
            pull = weights * gap
            if not few:
                return pull.sum(axis=1), gram(pull, gap)
            products = [
                [(pull[min(i, j)] * gap[max(i, j)]).sum() for i in columns] for j in columns
            ]
            return jnp.stack([column.sum() for column in pull]), jnp.array(products)

        columns = range(len(x))
        first, second = cells.each_component(one, (mean, weights), x.size, workload)
        return Moments(weights.sum(axis=1), first, pooled_like(whitener, second))

    return Kernel(score, gather)


def expanded(mean: Array, covariance: Array, whitener: Array, exact: Kernel) -> Routes:
    """Multiply the quadratic forms out, so that all components share two matrix products."""
    d = mean.shape[1]
    variance = _for_each(diagonal(covariance), mean)
    center = moments.expansion_center(mean, variance)
    offset = mean - center
    precision = matmul(whitener.mT, whitener)
    linear = einsum("kij,kj->ki", _for_each(precision, mean), offset)
    distance = (linear * offset).sum(axis=1)
    level = _log_constant(whitener) - distance / 2
    size_of_terms = linear * offset + diagonal(precision) * (offset**2 + variance)

    def with_ones(x: Array) -> Array:
        return jnp.concatenate([x - center[:, None], jnp.ones_like(x[:1])])

    def recentered(count: Array, first: Array, second: Array) -> Moments:
        moved = first - count[:, None] * offset
        excess = offset[:, :, None] * first[:, None] + moved[:, :, None] * offset[:, None]
        return Moments(count, moved, second - pooled_like(covariance, excess))

    if len(covariance) == 1:
        coefficients = jnp.hstack([linear, level[:, None]])

        def score(x: Array) -> Array:
            x = with_ones(x)
            return matmul(coefficients, x) - add_up(matmul(whitener[0], x[:d]) ** 2) / 2

        def gather(x: Array, weights: Array) -> Any:
            x = with_ones(x)
            return gram(weights, x), gram(x[:d] * weights.sum(axis=0), x[:d])

        def finish(sums: Any) -> Moments:
            return recentered(sums[0][:, d], sums[0][:, :d], sums[1][None])

    else:
        i, j, place = packing(d + 1)
        form = jnp.block(
            [[-precision, linear[:, :, None]], [linear[:, None], 2 * level[:, None, None]]]
        )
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
            return recentered(sums[:, d, d], sums[:, :d, d], sums[:, :d, :d])

    return Routes(moments.can_expand(size_of_terms), Kernel(score, gather), finish, exact)


def condition(mean: Array, covariance: Array, x: Array) -> tuple[Array, Array, Array]:
    """One component's law given each row's observed cells, taken in one after another.

    Returns the log-density of those cells `(n,)`, the expectation of x - mean `(D, n)`, and the
    covariance `(D, D, n)` that is left in the missing cells.
    """
    seen = ~jnp.isnan(x)
    gaps = jnp.where(seen, x, mean[:, None]) - mean[:, None]

    def observe(belief: tuple, j: Array) -> tuple[tuple, None]:
        total, expected, spread = belief
        variance, surprise = spread[j, j], gaps[j] - expected[j]
        gain = jnp.where(seen[j], spread[j] / variance, 0)
        total -= jnp.where(seen[j], LOG_2PI + jnp.log(variance) + surprise**2 / variance, 0) / 2
        return (total, expected + gain * surprise, spread - gain[:, None] * spread[j]), None

    spread = jnp.broadcast_to(covariance[..., None], (len(x), *x.shape))
    start = (jnp.zeros_like(gaps[0]), jnp.zeros_like(gaps), spread)
    total, expected, spread = lax.scan(observe, start, jnp.arange(len(x)))[0]
    return total, jnp.where(seen, gaps, expected), jnp.where(seen | seen[:, None], 0, spread)


def marginal(mean: Array, covariance: Array, workload: Workload) -> Kernel:
    """For rows with missing cells: their marginal density and their conditional moments."""
    parameters = (mean, _for_each(covariance, mean))

    def score(x: Array) -> Array:
        def one(mean: Array, covariance: Array) -> Array:
            return condition(mean, covariance, x)[0]

        return cells.each_component(one, parameters, len(x) * x.size, workload)

    def gather(x: Array, weights: Array) -> Moments:
        def one(mean: Array, covariance: Array, weights: Array) -> tuple[Array, Array]:
            _, gap, spread = condition(mean, covariance, x)
            return matmul(gap, weights), matmul(weights * gap, gap.T) + matmul(spread, weights)

        weights = jnp.where(jnp.isnan(x).all(axis=0), 0, weights)  # such rows only slow EM down
        first, second = cells.each_component(one, (*parameters, weights), len(x) * x.size, workload)
        return Moments(weights.sum(axis=1), first, pooled_like(covariance, second))

    return Kernel(score, gather)
