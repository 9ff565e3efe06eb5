"""Starts and moves for components that are made of several groups of rows."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jbayes.families import Family
from jbayes.families.m_step import started_on
from jbayes.families.rules import Rules
from jbayes.fast.devices import Device
from jbayes.fast.route import Route
from jbayes.kmeans.seeding import seeds_from
from jbayes.numerics.arrays import matmul, rows_last, take
from jbayes.numerics.logspace import divide, weighted
from jbayes.numerics.moments import column_moments
from jbayes.search.partitions import clustered

#: The candidates for each seed.
_TRIALS = 3
#: A move draws each component's parts this often, and gives each draw so many M-steps.
_DRAWS, _M_STEPS = 6, 8


def fine_clusters(family: Family, size: int) -> int:
    """Twice as many as there are parts, so that few of them straddle two."""
    return 2 * size * family.fineness if family.fineness > 1 else 0


def uniforms_needed(family: Family, size: int) -> int:
    return _TRIALS * fine_clusters(family, size)


def split(
    uniforms: Array, steps: Array, device: Device, points: Array, weights: Array, count: int
) -> Array:
    """Labels below `count` for `(N, F)` points, after so many `steps` of k-means."""
    points = jnp.where(jnp.isnan(points), column_moments(points, weights)[0][None], points)
    uniforms = uniforms.reshape(-1, _TRIALS)[:count]
    seeds = seeds_from(jnp.where(steps == 0, uniforms[:, :1], uniforms), points.T, weights, device)
    return clustered(seeds, points.T, weights, steps, jnp.ones(count, bool), device)


def or_by_successors(
    wanted: Array, view: Array, labels: Array, count: int, weights: Array
) -> Array:
    """`view`, or if `wanted` one in which rows are alike if the same kinds of row follow them.

    The parts of one state may lie far apart and between those of others, but they all lead on to
    the same states. The kinds are `count` fine clusters, with these `labels`.
    """
    kinds = (labels[None] == jnp.arange(count)[:, None]).astype(weights.dtype)
    pairs = matmul(kinds[:, :-1] * jnp.minimum(weights[:-1], weights[1:])[None], kinds[:, 1:].T)
    successors = jnp.sqrt(divide(pairs, pairs.sum(axis=1, keepdims=True)))[labels].T
    return jnp.concatenate([jnp.where(wanted, 0, view), jnp.where(wanted, successors, 0)])


def redrawn(
    key: Array, blank: Family, x: Any, members: Array, rules: Rules, route: Route
) -> tuple[dict[str, Array], Array]:
    """For each component, the best of several fits to its `members`, from parts drawn afresh.

    Returns its values by path, and its weighted log-likelihood.
    """

    def attempt(draw: tuple[Array, Array]) -> tuple[dict[str, Array], Array]:
        family = blank.with_parts_drawn(x, members, rules, partial(split, *draw, route.device))
        family = started_on(family, block, members, rules, route, _M_STEPS)
        collapsed, _ = family.spikes(members.sum(axis=1), rules)
        total = weighted(members, family.score_block(block, route)).sum(axis=1)
        own = {path: p.value for path, p in family.parameters().items() if not p.shared}
        return own, jnp.where(collapsed | jnp.isnan(total), -jnp.inf, total)

    block, steps = rows_last(x), jnp.where(jnp.arange(_DRAWS) % 3 == 2, 0, 4)
    uniforms = jax.random.uniform(key, (_DRAWS, _TRIALS * blank.fineness), members.dtype)
    values, totals = lax.map(attempt, (uniforms, steps))
    return take((values, totals), (totals.argmax(axis=0), jnp.arange(len(members))))
