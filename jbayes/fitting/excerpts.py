"""The sample of rows from which starts and floors are drawn."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jbayes.data.dataset import Dataset
from jbayes.models.base import Model
from jbayes.numerics.arrays import num_rows, take, where_rows
from jbayes.numerics.sharding import row_at, rows_by_mass

_GOLDEN = (5**0.5 - 1) / 2


class Excerpt(NamedTuple):
    x: Any
    weight: Array
    labels: Any
    #: How far through its sequence each row is, from 0 to 1.
    progress: Array
    #: Two rows: each column's least and greatest value in all the rows that have weight.
    extremes: Any


def excerpt_size(model: Model) -> int:
    return max(5120, 32 * model.size)


def take_excerpt(model: Model, data: Dataset) -> Excerpt:
    """All rows if there are few; otherwise an even spread of them, by weight."""
    x, labels = data.flat((data.x, data.labels))
    n, dtype = num_rows(x), jax.tree.leaves(x)[0].dtype
    weight, size = data.row_weights(dtype), excerpt_size(model)
    if n <= size:
        rows, spare = jnp.arange(n), jnp.argmax(weight)
        x = jax.tree.map(lambda a, b: where_rows(weight > 0, a, b), x, row_at(x, spare))
        return Excerpt(x, weight, labels, _progress(data, rows, dtype), take(x, np.zeros(2, int)))
    extremes = jax.tree.map(lambda leaf: _extremes(leaf, weight > 0), x)
    # Irrational offsets keep the spread from locking onto a period in the data.
    places = (np.arange(size) + np.arange(1, size + 1) * _GOLDEN % 1) / size
    if data.lengths is None and data.weight is None and labels is None:
        rows = jnp.asarray((places * n).astype(np.int32))
    else:
        if labels is not None:  # however few the labelled rows are, they make up half
            known = jnp.where(labels >= 0, weight, 0)
            weight = weight / weight.sum() + known / jnp.maximum(known.sum(), jnp.finfo(dtype).tiny)
        rows = rows_by_mass(weight, jnp.asarray(places, dtype))
    x, labels = take((x, labels), rows)
    return Excerpt(x, jnp.ones(size, dtype), labels, _progress(data, rows, dtype), extremes)


def _extremes(x: Array, present: Array) -> Array:
    x = where_rows(present, x, jnp.nan)
    return jnp.stack([jnp.nanmin(x, axis=0), jnp.nanmax(x, axis=0)])


def _progress(data: Dataset, rows: Array, dtype: Any) -> Array:
    if data.is_ragged:
        ends = jnp.cumsum(data.lengths)
        unit = jnp.searchsorted(ends, rows, side="right")
        time, length = rows - (ends - data.lengths)[unit], data.lengths[unit]
    else:
        time = rows % data.period
        length = data.period if data.lengths is None else data.lengths[rows // data.period]
    return time.astype(dtype) / jnp.maximum(length, time + 1).astype(dtype)
