"""The sample of rows from which starts and floors are drawn."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jbayes.data.dataset import Dataset
from jbayes.latent.model import Model
from jbayes.numerics.arrays import num_rows, take, where_rows
from jbayes.numerics.batching import fast_or_exact
from jbayes.numerics.logspace import divide
from jbayes.numerics.sharding import row_at, rows_by_mass

_GOLDEN = (5**0.5 - 1) / 2


class Excerpt(NamedTuple):
    x: Any
    weight: Array
    labels: Any
    #: Where its rows lie in the data.
    rows: Array
    #: None, or two rows that differ in each column that is not constant in all the data.
    extremes: Any = None

    def members(self, labels: Array, size: int) -> Array:
        """`(size, N)`: each row's weight, under its label."""
        own = labels[None] == jnp.arange(size, dtype=labels.dtype)[:, None]
        return jnp.where(own, self.weight, 0)


def excerpt_size(model: Model) -> int:
    return max(5120, 32 * model.size)


def take_excerpt(model: Model, data: Dataset, size: int | None = None) -> Excerpt:
    """All rows if there are at most `size`; otherwise an even spread of them, by weight."""
    x, labels = data.flat((data.x, data.labels))
    n, dtype = num_rows(x), jax.tree.leaves(x)[0].dtype
    weight, size = data.row_weights(dtype), size or excerpt_size(model)
    if n <= size:
        if data.weight is not None:
            x = jax.tree.map(
                lambda a, b: where_rows(weight > 0, a, b), x, row_at(x, weight.argmax())
            )
        return Excerpt(x, weight, labels, jnp.arange(n))
    # Irrational offsets keep the spread from locking onto a period in the data.
    places = (np.arange(size) + np.arange(1, size + 1) * _GOLDEN % 1) / size
    if data.lengths is None and data.weight is None and labels is None:
        rows = jnp.asarray((places * n).astype(np.int32))
    else:
        rows = rows_by_mass(with_labelled_half(weight, labels), jnp.asarray(places, dtype))
    some, labels = take((x, labels), rows)
    extremes = jax.tree.map(lambda all, some: _extremes(all, weight > 0, some), x, some)
    return Excerpt(some, jnp.ones(size, dtype), labels, rows, extremes)


def with_labelled_half(weight: Array, labels: Array | None) -> Array:
    """Chances for each row, in which labelled rows make up half, however few they are."""
    if labels is None:
        return weight
    known = jnp.where(labels >= 0, weight, 0)
    return weight / weight.sum() + divide(known, known.sum())


def _extremes(x: Array, present: Array, some: Array) -> Array:
    """All the rows are searched only if a column is constant in `some`."""

    def ends(x: Array) -> Array:
        return jnp.stack([jnp.nanmin(x, axis=0), jnp.nanmax(x, axis=0)])

    few = ends(some[:: len(some) // 1024])
    varies = (few[0] < few[1]).all()
    return fast_or_exact(varies, lambda: few, lambda: ends(where_rows(present, x, jnp.nan)))
