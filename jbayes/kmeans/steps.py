"""One step of Lloyd's algorithm on a block of data, `(D, N)` with its rows last."""

import jax.numpy as jnp
from jax import Array

from jbayes.kmeans.distances import squared_distances
from jbayes.numerics.arrays import matmul


def nearest(centers: Array, columns: Array) -> tuple[Array, Array]:
    """The index of each row's nearest centre, the lowest if tied, and its squared distance."""
    distances = squared_distances(centers, columns)
    least = distances.min(axis=0)
    index = jnp.arange(len(centers), dtype=jnp.int32)[:, None]
    return jnp.where(distances == least, index, len(centers) - 1).min(axis=0), least


def lloyd_step(centers: Array, columns: Array, weights: Array) -> Array:
    """Move each centre to the weighted mean of the rows nearest to it. One without rows stays."""
    labels, _ = nearest(centers, columns)
    members = jnp.where(labels == jnp.arange(len(centers))[:, None], weights, 0)
    mass = members.sum(axis=1, keepdims=True)
    pull = matmul(members, columns.T - centers[labels])
    return centers + pull / jnp.where(mass > 0, mass, 1)
