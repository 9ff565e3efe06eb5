"""What the normal families share: centred moments, the variance floor and collapse."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jbayes.numerics.logspace import divide

#: The floor is this share of the square of a column's typical gap between distinct values.
_FLOOR_SHARE = 1e-3


class Moments(NamedTuple):
    """Weighted sums of 1, of x - mean and of its square, about each component's present mean."""

    count: Array
    first: Array
    second: Array


def expansion_center(mean: Array, variance: Array) -> Array:
    """The `(D,)` point about which to expand the quadratic forms: near the tightest components."""
    closeness = variance.min(axis=0) / variance
    return lax.stop_gradient((closeness * mean).sum(axis=0) / closeness.sum(axis=0))


def can_expand(size_of_terms: Array, columns: int) -> Array:
    """Whether terms of this size, `(K,)`, cancel to within about 1e-5 a column in float32."""
    return size_of_terms.max() <= 256 * columns


def has_moved_far(mean: Array, variance: Array, new_mean: Array, new_variance: Array) -> Array:
    """Whether the new variance is a small difference between large moments about the old mean."""
    return jnp.any(4 * (new_mean - mean) ** 2 + variance > 64 * new_variance)


def variance_floor(x: Array, present: Array) -> Array:
    """For each column of `x`, a share of the squared median gap between its distinct values."""
    columns = jnp.where(present & ~jnp.isnan(x.T), x.T, jnp.inf)
    ordered = _sort(columns)
    gaps = ordered[:, 1:] - ordered[:, :-1]
    real = (gaps > 0) & (gaps < jnp.inf)
    gaps = _sort(jnp.pad(jnp.where(real, gaps, jnp.inf), ((0, 0), (0, 1)), constant_values=jnp.inf))
    middle = jnp.maximum(real.sum(axis=1, keepdims=True) - 1, 0) // 2
    median = jnp.take_along_axis(gaps, middle, axis=1)[:, 0]
    level = jnp.abs(ordered[:, 0])
    constant = jnp.where((level > 0) & (level < jnp.inf), 1e-4 * level, 1e-6)
    gap = jnp.where(median < jnp.inf, median, constant)
    return jnp.maximum(_FLOOR_SHARE * gap**2, 1e3 * jnp.finfo(x.dtype).tiny)


def _sort(values: Array) -> Array:
    """Sort the rows of a matrix without NaN by their bits, which is four times faster on a CPU."""
    integer = jnp.dtype(f"int{8 * values.dtype.itemsize}")

    def reflect(bits: Array) -> Array:
        return jnp.where(bits < 0, bits ^ jnp.iinfo(integer).max, bits)

    ordered = lax.sort(reflect(lax.bitcast_convert_type(values, integer)), is_stable=False)
    return lax.bitcast_convert_type(reflect(ordered), values.dtype)


def is_on_floor(variance: Array, floor: Array) -> Array:
    return variance <= 1.001 * floor


def spike_credit(variance: Array, collapsed: Array, counts: Array, floor: Array) -> Array:
    """What collapsed `(K, D)` variances gain over the typical sound variance of their column.

    A column with no sound variance is taken at the variance of rounding to its gaps.
    """
    log_variance = jnp.log(variance)
    sound = jnp.where(collapsed, 0, counts[:, None])
    rounding = jnp.log(jnp.maximum(floor / (12 * _FLOOR_SHARE), variance.min(axis=0)))
    typical = divide((sound * log_variance).sum(axis=0), sound.sum(axis=0), rounding)
    return jnp.where(collapsed, counts[:, None] * jnp.maximum(typical - log_variance, 0), 0).sum() / 2
