"""What the normal families share: centred moments, the variance floor and collapse."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jbayes.numerics.logspace import divide, weighted

#: The floor is this share of the square of a column's typical gap between distinct values.
_FLOOR_SHARE = 1e-3
#: A column with up to this many values, which repeat, lies on a grid.
_MOST_ON_GRID = 256


class Moments(NamedTuple):
    """Weighted sums of 1, of x - mean and of its square, about each component's present mean."""

    mass: Array
    first: Array
    second: Array


def column_moments(x: Array, weights: Array) -> tuple[Array, Array]:
    """The weighted mean and variance of each column's observed cells; 1 for no variance."""
    weights = jnp.where(jnp.isnan(x), 0, weights.reshape(-1, *[1] * (x.ndim - 1)))
    shares = divide(weights, weights.sum(axis=0))
    origin = jnp.nan_to_num(jnp.take_along_axis(x, weights.argmax(axis=0)[None], axis=0)[0])
    shift = weighted(shares, x - origin).sum(axis=0)
    variance = weighted(shares, (x - origin - shift) ** 2).sum(axis=0)
    return origin + shift, jnp.where(variance > 0, variance, 1)


def expansion_center(mean: Array, variance: Array) -> Array:
    """The `(D,)` point about which to expand the quadratic forms: near the tightest components."""
    closeness = variance.min(axis=0) / variance
    return lax.stop_gradient((closeness * mean).sum(axis=0) / closeness.sum(axis=0))


def can_expand(size_of_terms: Array) -> Array:
    """Whether terms of this size, `(K, D)`, cancel to within about 1e-5 a column in float32.

    A log-density takes the error of all columns together, but a variance that of its own alone.
    """
    return (size_of_terms.mean(axis=1).max() <= 256) & (size_of_terms.max() <= 1024)


def has_moved_far(mean: Array, variance: Array, new_mean: Array, new_variance: Array) -> Array:
    """Whether the new variance is a small difference between large moments about the old mean."""
    return jnp.any(4 * (new_mean - mean) ** 2 + variance > 64 * new_variance)


def variance_floor(x: Array, present: Array, rough: bool, share: float = _FLOOR_SHARE) -> Array:
    """For each column of `x`, a share of the squared median gap between its distinct values.

    If `rough`, an upper bound on that which needs no sorting.
    """
    columns = jnp.where(present & ~jnp.isnan(x.T), x.T, jnp.inf)
    if rough:
        floor = share * _gap_bound(columns) ** 2
    else:
        gap, gaps = _median_gap(columns)
        few = (gaps < _MOST_ON_GRID) & (2 * gaps < (columns < jnp.inf).sum(axis=1))
        constant = _constant_floor(columns.min(axis=1), gap.min(), (few | (gaps == 0)).all(), share)
        floor = jnp.where(gaps > 0, share * gap**2, constant)
    return jnp.maximum(floor, 1e3 * jnp.finfo(x.dtype).tiny)


def _constant_floor(level: Array, finest: Array, on_grid: Array, share: float) -> Array:
    """The floor of a column that is always at `level`, given the `finest` gap of the others.

    If they lie on a grid, as pixels and ratings do, it is one of them. Otherwise it may as well
    have been rounded to whole units, or to its own size if that is less.
    """
    size = jnp.where((level == 0) | (level == jnp.inf), 1, jnp.abs(level))
    gap = jnp.where(finest < jnp.inf, finest, 0)
    step = jnp.maximum(jnp.clip(1, 1e-4 * size, size), gap)
    return jnp.where(on_grid & (gap > 0), share * gap**2, step**2 / 12)


def _gap_bound(columns: Array) -> Array:
    """A median gap is at most twice the mean one, and a few rows show that there are many."""
    few = columns[:, :: -(-columns.shape[1] // 64)][:, :32]
    repeats = jnp.tril(few[:, :, None] == few[:, None], -1).any(axis=2)
    gaps = (~repeats & (few < jnp.inf)).sum(axis=1).astype(columns.dtype) - 1
    span = jnp.where(columns < jnp.inf, columns, -jnp.inf).max(axis=1) - columns.min(axis=1)
    return divide(2 * span, gaps, jnp.inf)


def _median_gap(columns: Array) -> tuple[Array, Array]:
    """It is infinite for a constant column. Also gives the number of gaps."""
    ordered = _sort(columns)
    gaps = ordered[:, 1:] - ordered[:, :-1]
    real = (gaps > 0) & (gaps < jnp.inf)
    gaps = _sort(jnp.pad(jnp.where(real, gaps, jnp.inf), ((0, 0), (0, 1)), constant_values=jnp.inf))
    middle = jnp.maximum(real.sum(axis=1, keepdims=True) - 1, 0) // 2
    return jnp.take_along_axis(gaps, middle, axis=1)[:, 0], real.sum(axis=1)


def _sort(values: Array) -> Array:
    """Sort the rows of a matrix without NaN by their bits, which is four times faster on a CPU."""
    integer = jnp.dtype(f"int{8 * values.dtype.itemsize}")

    def reflect(bits: Array) -> Array:
        return jnp.where(bits < 0, bits ^ jnp.iinfo(integer).max, bits)

    ordered = lax.sort(reflect(lax.bitcast_convert_type(values, integer)), is_stable=False)
    return lax.bitcast_convert_type(reflect(ordered), values.dtype)


def spike_credit(variance: Array, collapsed: Array, counts: Array, floor: Array) -> Array:
    """What collapsed `(K, D)` variances gain over the typical sound variance of their column.

    A column with no sound variance is taken at the variance of rounding to its gaps.
    """
    log_variance = jnp.log(variance)
    sound = jnp.where(collapsed, 0, counts[:, None])
    rounding = jnp.log(jnp.maximum(floor / (12 * _FLOOR_SHARE), variance.min(axis=0)))
    # The 1 is the squared distance of a typical row, which the rows of a spike are spared.
    typical = divide((sound * (log_variance + 1)).sum(axis=0), sound.sum(axis=0), rounding)
    return (
        jnp.where(collapsed, counts[:, None] * jnp.maximum(typical - log_variance, 0), 0).sum() / 2
    )
