"""Squared distances between centres and rows."""

import jax.numpy as jnp
from jax import Array


def squared_distances(centers: Array, columns: Array) -> Array:
    """`(K, N)` from `(K, D)` centres and `(D, N)` data, by differences, which do not cancel."""
    return jnp.sum((centers.T[:, :, None] - columns[:, None, :]) ** 2, axis=0)
