"""Two ways to skip rows in a step of Lloyd's algorithm without changing its answer.

Most rows cannot have changed cluster, and most of the others did not. The first need no search
(Hamerly's bounds), and neither kind alters the clusters' sums.
"""

import jax
import jax.numpy as jnp
from jax import Array

from jbayes.kmeans.distances import Expansion, rounding, worth_expanding
from jbayes.kmeans.flagged import fold_flagged, take
from jbayes.kmeans.passes import block_size
from jbayes.kmeans.search import Winners, quick_search, settle_doubts
from jbayes.kmeans.steps import Sums
from jbayes.numerics.verbs import shapes


def worth_skipping(centers: Array, x: Array) -> bool:
    """Whether picking rows out beats visiting all: not on a GPU, across devices or on few rows."""
    one_device = jax.typeof(x).sharding.mesh.size <= 1
    return one_device and not shapes().wide and len(x) > 2 * block_size(centers)


def relabel(winners: Winners, centers: Array, moves: Array, x: Array) -> Winners:
    """Bring the winners up to date after the centres came here by `moves`.

    By the triangle inequality, a margin shrinks by at most the move of the row's own centre plus
    the longest move of another. Only rows whose margin is used up are searched.
    """
    lengths = jnp.linalg.norm(moves, axis=1) * (1 + rounding(centers))
    longest = jnp.arange(len(centers)) == jnp.argmax(lengths)
    losses = lengths + jnp.where(longest, jnp.where(longest, 0, lengths).max(), lengths.max())
    margins = winners.margins * (1 - jnp.finfo(x.dtype).eps) - take(losses, winners.labels)
    winners, size = Winners(winners.labels, margins), block_size(centers)
    if not worth_expanding(*centers.shape, len(x)):
        return settle_doubts(winners, centers, x, size)
    expansion = Expansion.of(centers)

    def search(winners: Winners, rows: Array) -> Winners:
        return winners.replace_rows(rows, quick_search(expansion, take(x, rows).T))

    winners = fold_flagged(search, winners, ~(margins > 0), size)
    return settle_doubts(winners, centers, x, max(size // 32, 16))


def transfer(
    sums: Sums, centers: Array, x: Array, weights: Array, old: Array, new: Array, flags: Array
) -> Sums:
    """Move the flagged rows from the sums of their `old` clusters to those of their `new` ones."""

    def move(sums: Sums, rows: Array) -> Sums:
        columns, weight = take(x, rows).T, take(weights, rows)
        lost, won = (Sums.of(centers, columns, weight, take(labels, rows)) for labels in (old, new))
        return jax.tree.map(lambda total, lost, won: total + (won - lost), sums, lost, won)

    return fold_flagged(move, sums, flags, block_size(centers) // 2)
