"""Greedy k-means++."""

import math
from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
from jax import Array, lax

from jbayes.fast.cluster_sums import total_counts
from jbayes.fast.devices import Device
from jbayes.fast.flagged import fetch
from jbayes.fast.nearest import all_distances, all_labels, rounding, squared_distances
from jbayes.fast.route import distances_expand
from jbayes.numerics.arrays import matmul
from jbayes.numerics.batching import fast_or_exact
from jbayes.numerics.draws import pick
from jbayes.numerics.sharding import rows_by_mass


def trials_shape(k: int) -> tuple[int, int]:
    return k, 2 + int(math.log(k))


def seeds_from(uniforms: Array, columns: Array, weights: Array, device: Device) -> Array:
    """`(k, D)` centres among the rows of `columns`, `(D, N)`. Rows of weight 0 have no effect.

    Each is the best of a few candidates, one for each of its `uniforms`, drawn in proportion to
    their weight times their squared distance from the centres so far.
    """
    expands = distances_expand(uniforms.shape[1], columns.T, device)
    distances_from = (_by_products if expands else _by_differences)(columns, weights)

    def add_center(closest: Array, uniforms: Array) -> tuple[Array, Array]:
        cost = _costs(weights, closest)
        total = cost.sum()
        # The first centre, and any beyond the number of distinct rows, is one draw by weight alone.
        by_cost = (total > 0) & (total < jnp.inf)
        mass = jnp.where(by_cost, cost, weights)[:, None]
        drawn = pick(mass, jnp.where(by_cost, uniforms, uniforms[0]))
        outcomes = jnp.minimum(closest[None], distances_from(drawn))
        best = jnp.argmin(_costs(weights[None], outcomes).sum(axis=1))
        return outcomes[best], drawn[best]

    unserved = jnp.full(columns.shape[1], jnp.inf, columns.dtype)
    return columns.T[lax.scan(add_center, unserved, uniforms)[1]]


def _by_differences(columns: Array, weights: Array) -> Callable[[Array], Array]:
    """The squared distances from some rows, given by index, to all."""
    return lambda drawn: squared_distances(columns[:, drawn].T, columns)


def _by_products(columns: Array, weights: Array) -> Callable[[Array], Array]:
    """The same within 1%, which is enough to draw by, with differences where products are not."""
    moved = columns - matmul(columns, weights / weights.sum())[:, None]
    norms = jnp.sum(moved**2, axis=0)

    def distances_from(drawn: Array) -> Array:
        itself = drawn[:, None] == jnp.arange(len(weights))[None]
        rough = norms[drawn, None] + norms[None] - 2 * matmul(moved[:, drawn].T, moved)
        safe = itself | (weights == 0)[None] | (rough > 100 * rounding(columns.T) * norms[None])
        exact = partial(_by_differences(columns, weights), drawn)
        return fast_or_exact(safe.all(), lambda: jnp.where(itself, 0, rough), exact)

    return distances_from


def _costs(weights: Array, distances: Array) -> Array:
    return jnp.where(weights > 0, weights * distances, 0)


def seed_rows(key: Array, x: Array, weights: Array, k: int, device: Device) -> Array:
    """Greedy seeds for any number of rows, `(N, D)`. Beyond a few thousand, from a sample."""
    size, weights = max(4096, 32 * k), weights.astype(x.dtype)
    if len(x) <= 2 * size:
        return _greedy_seeds(key, x, weights, k, device)
    return explore(key, x, weights, k, size, device)[0]


def _greedy_seeds(key: Array, x: Array, weights: Array, k: int, device: Device) -> Array:
    return seeds_from(jax.random.uniform(key, trials_shape(k), x.dtype), x.T, weights, device)


def explore(
    key: Array, x: Array, weights: Array, k: int, size: int, device: Device
) -> tuple[Array, Array]:
    """Seeds from samples of this `size`, and how important it is that a sample has each row.

    A sample by weight alone would miss small, remote clusters. So each round adds importance to
    the rows that its seeds serve badly or in a small cluster, until the inertia stops halving.
    """

    def improve(carry: tuple) -> tuple:
        rounds, importance, best, least, _ = carry
        sample_key, seed_key = jax.random.split(jax.random.fold_in(key, rounds))
        sample = draw_by_importance(sample_key, x, weights, importance, size)
        seeds = _greedy_seeds(seed_key, *sample, k, device)
        labels = all_labels(seeds, x, device)
        cost = _costs(weights, all_distances(seeds, x, labels, device))
        rarity = _costs(weights, 1 / fetch(total_counts(seeds, weights, labels, device), labels))
        total = cost.sum()
        importance += (jnp.nan_to_num(cost / total) + rarity / k) / 4
        best = jnp.where(total >= least, best, seeds)
        return rounds + 1, importance, best, total, (total > 0) & (total < least / 2)

    unset = jnp.zeros((k, x.shape[1]), x.dtype)
    start = 0, weights / weights.sum(), unset, jnp.asarray(jnp.inf, x.dtype), jnp.asarray(True)
    _, importance, seeds, *_ = lax.while_loop(lambda carry: carry[-1], improve, start)
    return seeds, importance


def draw_by_importance(
    key: Array, x: Array, weights: Array, importance: Array, size: int
) -> tuple[Array, Array]:
    """So many rows, and weights that are in proportion to what each stands for."""
    strata = (jnp.arange(size) + jax.random.uniform(key, (size,), x.dtype)) / size
    rows = rows_by_mass(importance, strata)
    return x[rows], _costs(weights[rows], 1 / importance[rows])
