"""Two ways to skip rows in a step of Lloyd's algorithm without changing its answer.

Most rows cannot have changed cluster, and most of the others did not. The first need no search
(Hamerly's bounds), and neither kind alters the clusters' sums.
"""

from functools import partial

import jax
import jax.numpy as jnp
from jax import Array, lax

from jbayes.kmeans.distances import Expansion, rounding, worth_expanding
from jbayes.kmeans.flagged import NO_ROW, Flagged, fetch
from jbayes.kmeans.passes import search_size
from jbayes.kmeans.search import Winners, exact_search, quick_search
from jbayes.kmeans.steps import Sums
from jbayes.numerics.batching import anywhere
from jbayes.numerics.blocks import map_slices
from jbayes.numerics.sharding import num_parts
from jbayes.numerics.verbs import shapes


def worth_skipping(centers: Array, x: Array) -> bool:
    """Whether picking rows out beats visiting all: not across devices, nor for little work."""
    if shapes().wide:
        return num_parts(x) == 1 and len(x) * len(centers) * (x.shape[1] + 8) >= 1 << 30
    return num_parts(x) == 1 and (len(x) > 8192 or (len(x) > 1024 and centers.size > 64))


def relabel(winners: Winners, centers: Array, moves: Array, x: Array) -> Winners:
    """Bring the winners up to date after the centres came here by `moves`.

    By the triangle inequality, a margin shrinks by at most the move of the row's own centre plus
    the longest move of another. Only rows whose margin is used up are searched.
    """
    lengths = jnp.linalg.norm(moves, axis=1) * (1 + rounding(centers))
    longest = jnp.arange(len(centers)) == jnp.argmax(lengths)
    losses = lengths + jnp.where(longest, jnp.where(longest, 0, lengths).max(), lengths.max())
    margins = winners.margins * (1 - jnp.finfo(x.dtype).eps) - fetch(losses, winners.labels)
    winners, size = Winners(winners.labels, margins), search_size(centers, len(x))
    exact, expands = partial(exact_search, centers), worth_expanding(len(centers), x)
    search = partial(quick_search, Expansion.of(centers)) if expands else exact

    def search_all() -> Winners:
        labels, margins = map_slices(search, x, size)
        return Winners(labels.astype(winners.labels.dtype), margins)

    most = jnp.where(margins > 0, jnp.float32(0), 1).sum() > 0.6 * len(x)
    winners = lax.cond(anywhere(most), search_all, lambda: winners.review(search, x, size // 2))
    return winners.review(exact, x, 1024 if shapes().wide else 32) if expands else winners


def transfer(
    sums: Sums, centers: Array, x: Array, weights: Array, old: Array, new: Array, moved: Flagged
) -> Sums:
    """Take the `moved` rows from the sums of their `old` clusters to those of their `new` ones."""

    def move(sums: Sums, rows: Array) -> Sums:
        points, weight = fetch(x, rows), jnp.where(rows == NO_ROW, 0, fetch(weights, rows))
        lost, won = (Sums.of(centers, points, weight, fetch(labels, rows)) for labels in (old, new))
        return jax.tree.map(lambda total, lost, won: total + (won - lost), sums, lost, won)

    return moved.fold(move, sums, search_size(centers, len(x)) // 4)
