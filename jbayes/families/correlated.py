"""The density and the moments of correlated normal columns. Blocks are `(D, n)`.

Each component's mean is subtracted first, so nothing cancels, wherever the components lie.
"""

import jax.numpy as jnp
from jax import Array, lax

from jbayes.fast.devices import Device
from jbayes.fast.route import Kernel, each_component
from jbayes.numerics.arrays import add_up, gram, matmul
from jbayes.numerics.covariances import log_determinant
from jbayes.numerics.moments import Moments
from jbayes.numerics.special import LOG_2PI

#: Up to this many columns, products written out as sums fuse into one pass.
_FEW = 3


def complete_rows(mean: Array, whitener: Array, device: Device) -> Kernel:
    d = mean.shape[1]
    constant = log_determinant(whitener) - d * LOG_2PI / 2

    def score(x: Array) -> Array:
        def one(mean: Array, whitener: Array, constant: Array) -> Array:
            gap = x - mean[:, None]
            if d > _FEW:
                return constant - add_up(matmul(whitener, gap) ** 2) / 2
            return constant - add_up(add_up(whitener.T[:, :, None] * gap[:, None]) ** 2) / 2

        return each_component(one, (mean, whitener, constant), x.size, device)

    def gather(x: Array, weights: Array) -> Moments:
        def one(mean: Array, weights: Array) -> Moments:
            gap = x - mean[:, None]
            pull = weights[None] * gap
            second = (pull[:, None] * gap[None]).sum(axis=2) if d <= _FEW else gram(pull, gap)
            return Moments(weights.sum(), pull.sum(axis=1), second)

        return each_component(one, (mean, weights), x.size, device)

    return Kernel(score, gather)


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
        gain = jnp.where(seen[j], spread[j] / variance[None], 0)
        total -= jnp.where(seen[j], LOG_2PI + jnp.log(variance) + surprise**2 / variance, 0) / 2
        spread -= gain[:, None] * spread[j, None]
        return (total, expected + gain * surprise[None], spread), None

    spread = jnp.broadcast_to(covariance[..., None], (len(x), *x.shape))
    start = (jnp.zeros_like(gaps[0]), jnp.zeros_like(gaps), spread)
    total, expected, spread = lax.scan(observe, start, jnp.arange(len(x)))[0]
    return total, jnp.where(seen, gaps, expected), jnp.where(seen[None] | seen[:, None], 0, spread)


def rows_with_gaps(mean: Array, covariance: Array, device: Device) -> Kernel:
    """Their marginal density and their conditional moments."""

    def score(x: Array) -> Array:
        def one(mean: Array, covariance: Array) -> Array:
            return condition(mean, covariance, x)[0]

        return each_component(one, (mean, covariance), len(x) * x.size, device)

    def gather(x: Array, weights: Array) -> Moments:
        def one(mean: Array, covariance: Array, weights: Array) -> Moments:
            _, gap, spread = condition(mean, covariance, x)
            second = matmul(weights[None] * gap, gap.T) + matmul(spread, weights)
            return Moments(weights.sum(), matmul(gap, weights), second)

        weights = jnp.where(jnp.isnan(x).all(axis=0), 0, weights)  # such rows only slow EM down
        return each_component(one, (mean, covariance, weights), len(x) * x.size, device)

    return Kernel(score, gather)
