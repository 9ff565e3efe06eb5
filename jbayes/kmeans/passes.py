"""Passes over all the rows of `x`, `(N, D)`, a block at a time."""

import jax.numpy as jnp
from jax import Array
from jax.typing import DTypeLike

from jbayes.kmeans.search import nearest_labels, worth_unrolling
from jbayes.kmeans.steps import Sums, own_distances, sum_by_label
from jbayes.numerics.arrays import even_size
from jbayes.numerics.blocks import map_slices, sum_slices
from jbayes.numerics.fusion import once
from jbayes.numerics.verbs import shapes


def search_size(centers: Array, rows: int) -> int:
    """The rows in one block of a search: enough for threads, yet only a share of them all."""
    if shapes().wide:
        return block_size(centers)
    most = min((1 << 21) // max(centers.shape[1], 2 * len(centers)), 16384)
    return even_size(rows, max(min(rows // 3, most), 512), 32)


def block_size(centers: Array) -> int:
    """The rows in one block of any other pass. Only a GPU spreads them over the clusters."""
    k, d = centers.shape
    return shapes().rows_per_block(k + d) if shapes().wide else max(min((1 << 19) // d, 16384), 512)


def all_labels(centers: Array, x: Array, dtype: DTypeLike = jnp.int32) -> Array:
    if worth_unrolling(centers, len(x)):
        # One kernel with no working memory.
        return once(nearest_labels(centers, x.T).astype(dtype))
    size = search_size(centers, len(x))
    return map_slices(lambda x: nearest_labels(centers, x.T).astype(dtype), x, size)


def all_distances(centers: Array, x: Array, labels: Array) -> Array:
    """The squared distance from each row to the centre that its label names."""
    return map_slices(lambda rows: own_distances(centers, *rows), (x, labels), block_size(centers))


def all_sums(centers: Array, x: Array, weights: Array, labels: Array) -> Sums:
    def add(rows: tuple[Array, Array, Array], fresh: Array) -> Sums:
        x, weights, labels = rows
        return Sums.of(centers, x, jnp.where(fresh, weights, 0), labels)

    return sum_slices(add, (x, weights, labels), block_size(centers))


def total_inertia(centers: Array, x: Array, weights: Array, labels: Array) -> Array:
    def add(rows: tuple[Array, Array, Array], fresh: Array) -> Array:
        x, weights, labels = rows
        return jnp.sum(weights * own_distances(centers, x, labels), where=fresh & (weights > 0))

    return sum_slices(add, (x, weights, labels), block_size(centers))


def total_counts(centers: Array, weights: Array, labels: Array) -> Array:
    """The weight of each cluster: an exact integer, if the weights are flags."""

    def add(rows: tuple[Array, Array], fresh: Array) -> Array:
        weights, labels = rows
        return sum_by_label(jnp.where(fresh, weights, 0)[:, None], labels, len(centers))[:, 0]

    return sum_slices(add, (weights, labels), block_size(centers))
