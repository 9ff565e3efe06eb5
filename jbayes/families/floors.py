"""How small a variance may be, and what a component gains by collapsing to that."""

import jax.numpy as jnp
from jax import Array, lax

from jbayes.numerics.logspace import divide
from jbayes.numerics.quantiles import first_crossing

#: The floor is this share of the square of a column's typical gap between distinct values.
_FLOOR_SHARE = 1e-3
#: A column with up to this many values, which repeat, lies on a grid.
_MOST_ON_GRID = 256


def variance_floor(
    x: Array, present: Array, share: float = _FLOOR_SHARE, quantile: float = 0.5
) -> Array:
    """For each column of `x`, a share of the squared median gap between its distinct values."""
    gap, gaps, ordered = typical_gap(x, present, quantile)
    few = (gaps < _MOST_ON_GRID) & (2 * gaps < (ordered < jnp.inf).sum(axis=1))
    constant = _constant_floor(ordered[:, 0], gap.min(), (few | (gaps == 0)).all(), share)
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


def typical_gap(x: Array, present: Array, share: float = 0.5) -> tuple[Array, Array, Array]:
    """For each column: this quantile of its gaps, their number, and its sorted values.

    Infinity stands for the gap of a constant column, and for values that are not `present`.
    """
    ordered = _sort(jnp.where(present[None] & ~jnp.isnan(x.T), x.T, jnp.inf))
    gaps = ordered[:, 1:] - ordered[:, :-1]
    gaps = jnp.where(gaps > 0, gaps, jnp.inf)
    count = (gaps < jnp.inf).sum(axis=1).astype(x.dtype)

    def reached(gap: Array) -> Array:
        return (gaps <= gap[:, None]).astype(x.dtype).sum(axis=1) >= jnp.maximum(share * count, 1)

    return first_crossing(reached, jnp.full_like(count, jnp.inf)), count, ordered


def median_and_spread(x: Array, present: Array) -> tuple[Array, Array]:
    """For each column of `x`, a centre and a width that no outlier moves."""
    ordered = _sort(jnp.where(present[None] & ~jnp.isnan(x.T), x.T, jnp.inf))
    last = jnp.maximum((ordered < jnp.inf).sum(axis=1, keepdims=True) - 1, 0)
    places = last * jnp.arange(5, dtype=last.dtype)[None] // 4
    least, low, median, high, most = jnp.take_along_axis(ordered, places, axis=1).T
    spread = jnp.where(high > low, high - low, most - least) / 2
    return jnp.where(median < jnp.inf, median, 0), jnp.where(spread > 0, spread, 1)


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
    gains = counts[:, None] * jnp.maximum(typical[None] - log_variance, 0)
    return jnp.where(collapsed, gains, 0).sum() / 2
