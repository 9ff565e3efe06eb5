"""The nearest centre of each row, and the margin by which it wins."""

from collections.abc import Callable
from functools import partial, reduce
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jbayes.kmeans.distances import Expansion, rounding, squared_distances, worth_expanding
from jbayes.kmeans.flagged import Flagged, fetch, put
from jbayes.numerics.fusion import once, smallest


class Winners(NamedTuple):
    labels: Array
    #: A lower bound on how much farther the second centre is. If it is positive, the label is sure.
    margins: Array

    def review(self, search: Callable[[Array], "Winners"], x: Array, size: int) -> "Winners":
        """Search again, `size` at a time, the rows of `x`, `(N, D)`, whose label is not sure."""

        def update(winners: Winners, rows: Array) -> Winners:
            found = search(fetch(x, rows))
            return Winners(*(put(old, rows, new) for old, new in zip(winners, found, strict=True)))

        return Flagged.of(~(self.margins > 0)).fold(update, self, size)


def worth_unrolling(centers: Array, rows: int) -> bool:
    """Whether to write a search out as one kernel, which is quick to run but slow to compile."""
    return centers.size <= (256 if rows > 8192 and centers.shape[1] <= 4 else 64)


def nearest_labels(centers: Array, columns: Array) -> Array:
    """The nearest of `(K, D)` centres to each row of a `(D, N)` block; the first, if tied."""
    if worth_unrolling(centers, columns.shape[1]):
        return _unrolled_labels(centers, columns)
    x, exact = columns.T, partial(exact_search, centers)
    if not worth_expanding(len(centers), x):
        return exact(x).labels
    return quick_search(Expansion.of(centers), x).review(exact, x, max(len(x) // 128, 8)).labels


def exact_search(centers: Array, x: Array) -> Winners:
    """A search of rows `(N, D)` by differences."""
    distances = squared_distances(centers, x.T)
    index = jnp.arange(len(centers), dtype=jnp.int32)[:, None]
    least = distances.min(axis=0)
    labels = jnp.where(distances == least, index, len(centers) - 1).min(axis=0)
    second = jnp.where(index == labels, jnp.inf, distances).min(axis=0)
    return Winners(labels, _margins(least, second, rounding(centers), 0))


def quick_search(expansion: Expansion, x: Array) -> Winners:
    """A search of rows `(N, D)` whose label may be wrong wherever the margin is not positive."""
    distances, norms = expansion(x)
    info, k = jnp.finfo(x.dtype), distances.shape[1]
    # Each distance carries its label in its last bits, so that one minimum finds both.
    mask, integer = (1 << (k - 1).bit_length()) - 1, jnp.dtype(f"int{info.bits}")
    bits = jnp.clip(distances, info.tiny, info.max).view(integer)
    tagged = (bits & ~mask | jnp.arange(k, dtype=integer)).view(x.dtype)
    least = once(_row_minima(tagged))
    second = _row_minima(jnp.where(tagged == least[:, None], jnp.inf, tagged))
    labels = jnp.minimum(least.view(integer) & mask, k - 1).astype(jnp.int32)
    error = rounding(x)
    return Winners(labels, _margins(least, second, error + mask * float(info.eps), error * norms))


def _row_minima(values: Array) -> Array:
    return smallest(values.T) if values.shape[1] <= 16 else values.min(axis=1)


def _margins(least: Array, second: Array, relative: float, absolute: Array | float) -> Array:
    """The least difference in distance that two squared distances with these errors allow."""
    far = jnp.maximum(second * (1 - relative) - absolute, 0)
    return jnp.sqrt(far) - jnp.sqrt(least * (1 + relative) + absolute)


def _unrolled_labels(centers: Array, columns: Array) -> Array:
    labels, least = jnp.zeros(columns.shape[1], jnp.int32), jnp.full_like(columns[0], jnp.inf)
    values = jnp.unstack(columns)
    for label, center in enumerate(jnp.unstack(centers)):
        gaps = map(jnp.subtract, values, jnp.unstack(center))
        distance = reduce(jnp.add, map(jnp.square, gaps))
        labels = jnp.where(distance < least, label, labels)
        least = jnp.minimum(distance, least)
    return labels
