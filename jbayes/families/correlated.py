"""The density and the moments of correlated normal columns. Blocks are `(D, n)`.

Each component's mean is subtracted first, so nothing cancels, wherever the components lie.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jbayes.fast.devices import Device
from jbayes.fast.route import Kernel, each_component
from jbayes.numerics.arrays import add_up, gram, matmul
from jbayes.numerics.batching import fast_or_exact
from jbayes.numerics.covariances import log_determinant
from jbayes.numerics.moments import Moments
from jbayes.numerics.special import LOG_2PI

#: Up to this many columns, products written out as sums fuse into one pass.
_FEW = 3


def level(whitener: Array) -> Array:
    """The log-density at the mean."""
    return log_determinant(whitener) - whitener.shape[-1] * LOG_2PI / 2


def complete_rows(mean: Array, whitener: Array, device: Device) -> Kernel:
    d, constant = mean.shape[1], level(whitener)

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


class Conditional(NamedTuple):
    """One component's law given each row's observed cells."""

    #: `(n,)`: the log-density of those cells is level - distance / 2.
    level: Array
    distance: Array
    #: The expectation of x - mean `(D, n)`, and the covariance `(D, D, n)` that is left.
    gap: Array
    spread: Array

    def moments(self, weights: Array, emphasis: Array | float = 1) -> Moments:
        """The expected moments of rows whose gaps count `emphasis` times their weights."""
        mass = weights * emphasis
        second = matmul(mass[None] * self.gap, self.gap.T) + matmul(self.spread, weights)
        return Moments(mass.sum(), matmul(self.gap, mass), second)


def condition(mean: Array, covariance: Array, x: Array) -> Conditional:
    """Take in each row's observed cells, one after another."""
    seen = ~jnp.isnan(x)
    gaps = jnp.where(seen, x, mean[:, None]) - mean[:, None]

    def observe(law: Conditional, j: Array) -> tuple[Conditional, None]:
        variance, surprise = law.spread[j, j], gaps[j] - law.gap[j]
        gain = jnp.where(seen[j], law.spread[j] / variance[None], 0)
        return Conditional(
            law.level - jnp.where(seen[j], LOG_2PI + jnp.log(variance), 0) / 2,
            law.distance + jnp.where(seen[j], surprise**2 / variance, 0),
            law.gap + gain * surprise[None],
            law.spread - gain[:, None] * law.spread[j, None],
        ), None

    zero, spread = jnp.zeros_like(gaps), jnp.broadcast_to(covariance[..., None], (len(x), *x.shape))
    law = lax.scan(observe, Conditional(zero[0], zero[0], zero, spread), jnp.arange(len(x)))[0]
    spread = jnp.where(seen[None] | seen[:, None], 0, law.spread)
    return law._replace(gap=jnp.where(seen, gaps, law.gap), spread=spread)


def rows_with_gaps(mean: Array, covariance: Array, device: Device) -> Kernel:
    """Their marginal density and their conditional moments."""

    def score(x: Array) -> Array:
        def one(mean: Array, covariance: Array) -> Array:
            law = condition(mean, covariance, x)
            return law.level - law.distance / 2

        return each_component(one, (mean, covariance), len(x) * x.size, device)

    def gather(x: Array, weights: Array) -> Moments:
        def one(mean: Array, covariance: Array, weights: Array) -> Moments:
            return condition(mean, covariance, x).moments(weights)

        weights = jnp.where(jnp.isnan(x).all(axis=0), 0, weights)  # such rows only slow EM down
        return each_component(one, (mean, covariance, weights), len(x) * x.size, device)

    return Kernel(score, gather)


def either(whole: Kernel, gappy: Kernel) -> Kernel:
    """The kernel for complete rows, in every block that has no others."""
    return Kernel(
        lambda x: fast_or_exact(~jnp.isnan(x).any(), whole.score, gappy.score, x),
        lambda x, w: fast_or_exact(~jnp.isnan(x).any(), whole.gather, gappy.gather, x, w),
    )
