"""Two ways to skip rows in a step of Lloyd's algorithm without changing its answer.

Most rows cannot have changed cluster, and most of the others did not. The first need no search
(Hamerly's bounds), and neither kind alters the clusters' moments.
"""

from functools import partial

import jax
import jax.numpy as jnp
from jax import Array, lax

from jbayes.fast.blocks import map_slices
from jbayes.fast.cluster_sums import all_moments, block_moments
from jbayes.fast.devices import Device
from jbayes.fast.flagged import NO_ROW, Flagged, fetch
from jbayes.fast.nearest import Winners, exact_search, quick_search, rounding
from jbayes.fast.route import distances_expand, search_block
from jbayes.numerics.batching import anywhere
from jbayes.numerics.moments import Moments


def relabel(winners: Winners, centers: Array, moves: Array, x: Array, device: Device) -> Winners:
    """Bring the winners up to date after the centres came here by `moves`.

    By the triangle inequality, a margin shrinks by at most the move of the row's own centre plus
    the longest move of another. Only rows whose margin is used up are searched.
    """
    lengths = jnp.linalg.norm(moves, axis=1) * (1 + rounding(centers))
    longest = jnp.arange(len(centers)) == jnp.argmax(lengths)
    losses = lengths + jnp.where(longest, jnp.where(longest, 0, lengths).max(), lengths.max())
    margins = winners.margins * (1 - jnp.finfo(x.dtype).eps) - fetch(losses, winners.labels)
    winners, size = Winners(winners.labels, margins), search_block(centers, len(x), device)
    exact = partial(exact_search, centers)
    expands = distances_expand(len(centers), x, device)
    search = quick_search(centers, device) if expands else exact

    def search_all() -> Winners:
        labels, margins = map_slices(search, x, size)
        return Winners(labels.astype(winners.labels.dtype), margins)

    most = jnp.where(margins > 0, jnp.float32(0), 1).sum() > 0.6 * len(x)
    winners = lax.cond(anywhere(most), search_all, lambda: winners.review(search, x, size // 2))
    return winners.review(exact, x, 1024 if device.wide else 32) if expands else winners


def update_moments(
    moments: Moments, peak: Array, centers: Array, rows: tuple, old: Array, device: Device
) -> tuple[Moments, Array, Array]:
    """The moments of `rows`, which are `(x, weights, labels)`, from those under the `old` labels.

    They are taken afresh if many rows changed, or if subtraction would cost three digits of the
    `peak` spread that each cluster has had since. Also returns that, and how many rows changed.
    """
    x, weights, new = rows

    def transfer(moments: Moments, some: Array) -> Moments:
        own = centers, fetch(x, some), jnp.where(some == NO_ROW, 0, fetch(weights, some))
        lost, won = (block_moments(*own, fetch(labels, some), device) for labels in (old, new))
        return jax.tree.map(lambda total, lost, won: total + (won - lost), moments, lost, won)

    def afresh() -> tuple[Moments, Array]:
        moments = all_moments(centers, x, weights, new, device)
        return moments, _spread(moments)

    changed = Flagged.of((new != old) & (weights > 0))
    many = (moments.mass.sum() == 0) | (changed.total > len(x) // 10)
    few = changed._replace(total=jnp.where(many, 0, changed.total))
    after = few.fold(transfer, moments, search_block(centers, len(x), device) // 4)
    cancelled = jnp.any(~(_spread(after) >= peak / 32) | (after.mass < moments.mass / 1024))
    kept = after, jnp.maximum(peak, _spread(after))
    moments, peak = lax.cond(anywhere(many | cancelled), afresh, lambda: kept)
    return moments, peak, changed.total


def _spread(moments: Moments) -> Array:
    """A bound on the sum of w |x - centre|, and so the scale of the rounding error in the pull."""
    return jnp.sqrt(moments.mass) * jnp.sqrt(moments.second)
