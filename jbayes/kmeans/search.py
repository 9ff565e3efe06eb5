"""The nearest centre of each row, and the margin by which it wins."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jbayes.kmeans.distances import Expansion, rounding, squared_distances, worth_expanding
from jbayes.kmeans.flagged import fold_flagged, put, take

#: The most numbers in the centres for which a search is unrolled into one kernel.
UNROLLED = 64


class Winners(NamedTuple):
    labels: Array
    #: A lower bound on how much farther the second centre is. If it is positive, the label is sure.
    margins: Array

    def replace_rows(self, rows: Array, found: "Winners") -> "Winners":
        return Winners(*(put(old, rows, new) for old, new in zip(self, found, strict=True)))


def nearest_labels(centers: Array, columns: Array) -> Array:
    """The nearest of `(K, D)` centres to each row of a `(D, N)` block; the first, if tied."""
    if centers.size <= UNROLLED:
        return _unrolled_labels(centers, columns)
    if not worth_expanding(*centers.shape, columns.shape[1]):
        return exact_search(centers, columns).labels
    guess = quick_search(Expansion.of(centers), columns)
    return settle_doubts(guess, centers, columns.T, max(columns.shape[1] // 128, 8)).labels


def exact_search(centers: Array, columns: Array) -> Winners:
    labels, least, second = _two_least(squared_distances(centers, columns))
    error = rounding(centers)
    return Winners(labels, jnp.sqrt(second * (1 - error)) - jnp.sqrt(least * (1 + error)))


def quick_search(expansion: Expansion, columns: Array) -> Winners:
    """A search whose label may be wrong wherever the margin is not positive."""
    scores, norms = expansion(columns)
    labels, least, second = _two_least(scores)
    error = rounding(expansion.slopes)
    near = (least + norms) * (1 + error) + norms * error
    far = (second + norms) * (1 - error) - norms * error
    return Winners(labels, jnp.sqrt(jnp.maximum(far, 0)) - jnp.sqrt(jnp.maximum(near, 0)))


def settle_doubts(winners: Winners, centers: Array, x: Array, size: int) -> Winners:
    """Search exactly, `size` at a time, the rows of `x`, `(N, D)`, whose label is not sure."""

    def search(winners: Winners, rows: Array) -> Winners:
        return winners.replace_rows(rows, exact_search(centers, take(x, rows).T))

    return fold_flagged(search, winners, ~(winners.margins > 0), size)


def _two_least(scores: Array) -> tuple[Array, Array, Array]:
    # On a CPU, three plain reductions are quicker than one `argmin`.
    index = jnp.arange(len(scores), dtype=jnp.int32)[:, None]
    least = scores.min(axis=0)
    labels = jnp.where(scores == least, index, len(scores) - 1).min(axis=0)
    return labels, least, jnp.where(index == labels, jnp.inf, scores).min(axis=0)


def _unrolled_labels(centers: Array, columns: Array) -> Array:
    distances = sum((centers[:, d, None] - column) ** 2 for d, column in enumerate(columns))
    labels, least = jnp.zeros(columns.shape[1], jnp.int32), jnp.inf
    for label, distance in enumerate(distances):
        labels = jnp.where(distance < least, label, labels)
        least = jnp.where(distance < least, distance, least)
    return labels
