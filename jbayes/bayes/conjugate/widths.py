"""How wide the clusters in some data are, before any have been found.

The data's own spread says little of that: it grows with the clusters' distance, and one outlier
can make it anything. So a sample without its far outliers is halved again and again, and of that
tree the cells are kept that describe it best. They need not be the true clusters, only as wide.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jbayes.families.floors import variance_floor
from jbayes.numerics.arrays import matmul
from jbayes.numerics.covariances import diagonal
from jbayes.numerics.logspace import divide
from jbayes.numerics.moments import column_moments
from jbayes.numerics.rounding import some_rows

_ROWS, _DEPTH, _STEPS = 2048, 6, 8
_CELLS = 1 << _DEPTH
#: A cell with fewer values in a column says nothing of its spread.
_FEWEST = 3


class Widths(NamedTuple):
    """For each column, of the data without their far outliers."""

    mean: Array
    #: The variance of all the rows, and that of a typical cluster.
    total: Array
    within: Array
    #: `(D, D)`, within clusters.
    correlation: Array


def cluster_widths(x: Array) -> Widths:
    """The widths of the rows `(N, D)`, with NaN in missing cells."""
    x = _without_outliers(some_rows(x, _ROWS))
    present = jnp.ones(len(x), x.dtype)
    mean, total = column_moments(x, present)
    # Values that are tied by rounding have the variance of that rounding.
    least = variance_floor(x, present > 0, share=1 / 12)
    total = jnp.where(jnp.nanmax(x, axis=0) > jnp.nanmin(x, axis=0), total, least)
    x, least = (x - mean[None]) / jnp.sqrt(total)[None], jnp.minimum(least / total, 1)
    # Clusters that differ in a few columns show only once each column is in units of their width.
    alone = jax.vmap(_typical_cell, (1, 0))(x[:, :, None], least[:, None])[0][:, 0]
    within, residuals = _typical_cell(x / jnp.sqrt(alone)[None], least / alone)
    # With as many imagined rows as columns, the correlations cannot be singular.
    products = matmul(residuals.T, residuals) + len(mean) * jnp.eye(len(mean), dtype=x.dtype)
    scale = lax.rsqrt(diagonal(products))
    return Widths(mean, total, total * alone * within, products * jnp.outer(scale, scale))


def _without_outliers(x: Array) -> Array:
    """NaN in place of the cells that lie far beyond the bulk of their column."""
    low, high = jnp.nanquantile(
        x, jnp.array([0.1, 0.9], x.dtype), axis=0, keepdims=True, method="nearest"
    )
    reach = jnp.where(high > low, 2 * (high - low), jnp.inf)
    return jnp.where((x < low - reach) | (x > high + reach), jnp.nan, x)


class _Cells(NamedTuple):
    """One level of the tree."""

    labels: Array
    #: `(cells,)`: the log-likelihood of each cell's rows and of their being in it, less a penalty.
    score: Array
    #: `(N, D)`: the log-variance of each row's cell, and the row in units of its cell.
    log_variance: Array
    residuals: Array


def _typical_cell(x: Array, least: Array) -> tuple[Array, Array]:
    """The geometric mean of the best cells' variances, and each row in units of its cell."""
    seen = ~jnp.isnan(x)
    x, seen = jnp.where(seen, x, 0), seen.astype(x.dtype)

    def descend(labels: Array, _: None) -> tuple[Array, _Cells]:
        cells, gaps = _describe(labels, x, seen, least)
        return 2 * labels + _halve(labels, gaps), cells

    def prune(below: _Cells, cells: _Cells) -> tuple[_Cells, None]:
        """Keep the halves of a cell only if they describe its rows better."""
        halves = jnp.pad(
            below.score.reshape(-1, 2).sum(axis=1), (0, _CELLS // 2), constant_values=-jnp.inf
        )
        split = (halves > cells.score)[cells.labels, None]
        rows = (jnp.where(split, *pair) for pair in zip(below[2:], cells[2:], strict=True))
        return _Cells(cells.labels, jnp.maximum(halves, cells.score), *rows), None

    levels = lax.scan(descend, jnp.zeros(len(x), jnp.int32), length=_DEPTH + 1)[1]
    nothing = jax.tree.map(lambda leaf: leaf[0], levels)
    nothing = nothing._replace(score=jnp.full(_CELLS, -jnp.inf, x.dtype))
    best = lax.scan(prune, nothing, levels, reverse=True)[0]
    return jnp.exp(divide((seen * best.log_variance).sum(axis=0), seen.sum(axis=0))), best.residuals


def _totals(labels: Array, values: Array) -> Array:
    return matmul(jax.nn.one_hot(labels, _CELLS, dtype=values.dtype).T, values)


def _describe(labels: Array, x: Array, seen: Array, least: Array) -> tuple[_Cells, Array]:
    """The cells as normals with independent columns, and each row's gap from its cell's mean."""
    counts, sums = jnp.split(_totals(labels, jnp.hstack([seen, x])), 2, axis=1)
    gaps = seen * (x - divide(sums, counts)[labels])
    variance = divide(_totals(labels, gaps**2), counts - 1)
    log_variance = jnp.where(counts < _FEWEST, 0, jnp.log(jnp.maximum(variance, least[None])))
    rows, n = counts.max(axis=1), len(x)
    fit = rows * jnp.log(jnp.maximum(rows, 1) / n) - (counts * log_variance).sum(axis=1) / 2
    score = jnp.where(rows > 0, fit - (x.shape[1] + 0.5) * np.log(n).item(), 0)
    own = log_variance[labels]
    return _Cells(labels, score, own, gaps * jnp.exp(-own / 2)), gaps


def _halve(labels: Array, gaps: Array) -> Array:
    """Each row's side of its cell, by two-means from a cut through the cell's mean."""

    def step(index: Array, side: Array) -> Array:
        signs = jnp.stack([side, ~side], axis=1).astype(gaps.dtype)
        counts, pull = jnp.split(_totals(labels, jnp.hstack([signs, signs[:, :1] * gaps])), [2], 1)
        # The halves' means are pull / counts[0] and -pull / counts[1].
        shares = divide(jnp.ones_like(counts), counts)
        middle = (pull**2).sum(axis=1) * (shares[:, 0] - shares[:, 1]) / 2
        return (gaps * pull[labels]).sum(axis=1) > jnp.where(index < 2, 0, middle[labels])

    inside = labels[None] == jnp.arange(_CELLS)[:, None]
    farthest = jnp.where(inside, (gaps**2).sum(axis=1), -1).argmax(axis=1)
    return lax.fori_loop(0, _STEPS, step, jnp.arange(len(gaps)) == farthest[labels])
