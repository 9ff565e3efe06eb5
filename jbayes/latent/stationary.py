"""The M-step of a chain that starts in its stationary law, which has no closed form."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array, lax

from jbayes.numerics.constraints import SIMPLEX
from jbayes.numerics.logspace import log

_STRIDES = (1.0, 0.3, 0.05)


def ascend(value: Array, counts: Array, extra: Callable[[Array], Array], fixed: Array) -> Array:
    """Rows of probabilities that raise sum(counts log p) + extra(p), or else `value` itself.

    At a maximum, each row is proportional to counts + p (slope of extra + any constant). With a
    constant that keeps this positive it points uphill, and a few strides toward it are tried.
    """
    before, slope = jax.value_and_grad(extra)(value)
    slope = slope - (value * slope).sum(axis=-1, keepdims=True)
    pull = counts + value * slope
    shortfall = jnp.where(value > 0, -slope - counts / (2 * value), 0).max(axis=-1, keepdims=True)
    target = SIMPLEX.share_out(pull + value * jnp.maximum(shortfall, 0), value, fixed)

    def attempt(stride: Array) -> tuple[Array, Array]:
        moved = jnp.where(fixed, value, (1 - stride) * value + stride * target)
        ratio = log(moved / jnp.where(value > 0, value, 1))
        gain = jnp.where((counts > 0) & (moved > 0), counts * ratio, 0).sum()
        return moved, gain + extra(moved) - before

    moved, gains = lax.map(attempt, jnp.asarray(_STRIDES, value.dtype))
    uphill = gains >= -4 * jnp.finfo(value.dtype).eps * (counts.sum() + jnp.abs(before))
    return jnp.where(uphill.any(), moved[uphill.argmax()], value)
