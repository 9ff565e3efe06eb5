"""Greedy k-means++."""

import math

import jax
import jax.numpy as jnp
from jax import Array, lax

from jbayes.kmeans.distances import squared_distances


def greedy_seeds(key: Array, columns: Array, weights: Array, k: int) -> Array:
    """`(k, D)` centres among the rows of `columns`, `(D, N)`. Rows of weight 0 have no effect.

    Each is the best of a few candidates, drawn in proportion to their weight times their squared
    distance from the centres so far.
    """

    def add_center(closest: Array, uniforms: Array) -> tuple[Array, Array]:
        cost = weighted(closest)
        total = cost.sum()
        # The first centre, and any beyond the number of distinct rows, is one draw by weight alone.
        by_cost = (total > 0) & (total < jnp.inf)
        drawn = _draw(jnp.where(by_cost, uniforms, uniforms[0]), jnp.where(by_cost, cost, weights))
        candidates = columns.T[drawn]
        outcomes = jnp.minimum(closest, squared_distances(candidates, columns))
        best = jnp.argmin(weighted(outcomes).sum(axis=1))
        return outcomes[best], candidates[best]

    def weighted(distances: Array) -> Array:
        return jnp.where(weights > 0, weights * distances, 0)

    uniforms = jax.random.uniform(key, (k, 2 + int(math.log(k))), columns.dtype)
    return lax.scan(add_center, jnp.full(columns.shape[1], jnp.inf, columns.dtype), uniforms)[1]


def _draw(uniforms: Array, mass: Array) -> Array:
    """Invert the distribution function of `mass`. No rounding can choose a row without mass."""
    running = jnp.cumsum(mass)
    reached = (mass > 0) & (running - mass <= uniforms[:, None] * running[-1])
    return jnp.where(reached, jnp.arange(len(mass)), 0).max(axis=1)
