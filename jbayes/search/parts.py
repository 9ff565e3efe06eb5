"""Starts for components that are made of several groups of rows."""

import jax.numpy as jnp
from jax import Array, lax

from jbayes.families import Family
from jbayes.fast.devices import Device
from jbayes.fast.nearest import nearest_labels
from jbayes.kmeans.seeding import seeds_from
from jbayes.numerics.arrays import matmul
from jbayes.numerics.logspace import divide
from jbayes.numerics.moments import column_moments

#: The candidates for each seed.
_TRIALS = 3


def uniforms_needed(family: Family, size: int) -> int:
    return _TRIALS * size * family.fineness if family.fineness > 1 else 0


def split(
    uniforms: Array, steps: Array, device: Device, points: Array, weights: Array, count: int
) -> Array:
    """Labels below `count` for `(N, F)` points, after so many `steps` of k-means."""

    def lloyd_step(_: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        labels = nearest_labels(state[0], points.T, device)
        members = jnp.where(labels[None] == jnp.arange(count)[:, None], weights[None], 0)
        return divide(matmul(members, points), members.sum(1, keepdims=True), state[0]), labels

    points = jnp.where(jnp.isnan(points), column_moments(points, weights)[0][None], points)
    uniforms = uniforms.reshape(-1, _TRIALS)[:count]
    seeds = seeds_from(jnp.where(steps == 0, uniforms[:, :1], uniforms), points.T, weights, device)
    return lax.fori_loop(0, steps + 1, lloyd_step, (seeds, jnp.zeros(len(points), jnp.int32)))[1]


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
