"""Sums over each cluster's rows. They are taken about its centre, so offsets cost nothing."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax.numpy as jnp
from jax import Array

from jbayes.fast.blocks import sum_slices
from jbayes.fast.devices import Device
from jbayes.fast.flagged import fetch
from jbayes.fast.nearest import squared_lengths
from jbayes.fast.route import summing_route
from jbayes.numerics.arrays import matmul
from jbayes.numerics.moments import Moments


def sum_by_label(terms: Array, labels: Array, k: int, device: Device) -> Array:
    """Add the rows of `terms`, `(N, M)`, into `(k, M)`."""
    n, width = terms.shape
    if device.wide:  # where a scatter would add in no fixed order
        members = labels[None] == jnp.arange(k)[:, None]
        if width <= 4:
            return jnp.stack([jnp.where(members, term, 0).sum(axis=1) for term in terms.T], axis=1)
        return matmul(members.astype(terms.dtype), terms)
    # Rows take turns at several running sums, since a long one loses digits.
    turns = 1 << (n // max(512, 16 * k) // 2).bit_length()
    places = labels.astype(jnp.int32) + k * (jnp.arange(n, dtype=jnp.int32) & turns - 1)
    totals = jnp.zeros((turns * k, width), terms.dtype)
    totals = totals.at[places].add(terms, mode="promise_in_bounds", wrap_negative_indices=False)
    return totals.reshape(turns, k, width).sum(axis=0, dtype=terms.dtype)


def block_moments(
    centers: Array, x: Array, weights: Array, labels: Array, device: Device
) -> Moments:
    """Each cluster's weight, its pull `(K, D)` on its centre, and its inertia."""
    offsets, k = jnp.where(weights[:, None] > 0, x - fetch(centers, labels), 0), len(centers)
    scalars = jnp.stack([weights, weights * device.stored(squared_lengths(offsets))], axis=1)
    mass, inertia = sum_by_label(scalars, labels, k, device).T
    return Moments(mass, sum_by_label(weights[:, None] * offsets, labels, k, device), inertia)


def _over_rows(term: Callable, centers: Array, rows: tuple, device: Device) -> Any:
    def add(rows: tuple, fresh: Array) -> Any:
        return term(rows[0], jnp.where(fresh, rows[1], 0), rows[2])

    return sum_slices(add, rows, summing_route(centers, device))


def all_moments(centers: Array, x: Array, weights: Array, labels: Array, device: Device) -> Moments:
    term = partial(block_moments, centers, device=device)
    return _over_rows(term, centers, (x, weights, labels), device)


def total_inertia(centers: Array, x: Array, weights: Array, labels: Array, device: Device) -> Array:
    def term(x: Array, weights: Array, labels: Array) -> Array:
        return jnp.sum(weights * squared_lengths(x - fetch(centers, labels)), where=weights > 0)

    return _over_rows(term, centers, (x, weights, labels), device)


def total_counts(centers: Array, weights: Array, labels: Array, device: Device) -> Array:
    """The weight of each cluster: an exact integer, if the weights are flags."""

    def term(_: None, weights: Array, labels: Array) -> Array:
        return sum_by_label(weights[:, None], labels, len(centers), device)[:, 0]

    return _over_rows(term, centers, (None, weights, labels), device)


def total_halves(centers: Array, halves: Array, rows: tuple, device: Device) -> tuple[Array, Array]:
    """The weight and the pull of the rows that are nearer to each of a cluster's two `halves`.

    Those are `(K, 2, D)`, as offsets from its centre. `rows` are `(x, weights, labels)`.
    """
    normals = halves[:, 1] - halves[:, 0]
    levels = (normals * halves.mean(axis=1)).sum(axis=1)

    def term(x: Array, weights: Array, labels: Array) -> tuple[Array, ...]:
        offsets = jnp.where(weights[:, None] > 0, x - fetch(centers, labels), 0)
        side = (offsets * fetch(normals, labels)).sum(axis=1) > fetch(levels, labels)
        places, weights = 2 * labels.astype(jnp.int32) + side, weights.astype(x.dtype)[:, None]
        terms = weights, weights * offsets
        return tuple(sum_by_label(part, places, 2 * len(centers), device) for part in terms)

    mass, pull = _over_rows(term, centers, rows, device)
    return mass.reshape(-1, 2), pull.reshape(halves.shape)
