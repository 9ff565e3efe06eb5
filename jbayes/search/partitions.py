"""The few steps of k-means that share rows out for a start."""

import jax.numpy as jnp
from jax import Array, lax

from jbayes.fast.devices import Device
from jbayes.fast.nearest import nearest_labels
from jbayes.numerics.arrays import matmul
from jbayes.numerics.logspace import divide


def clustered(
    centers: Array, columns: Array, weights: Array, steps: Array, active: Array, device: Device
) -> Array:
    """The labels of `columns`, `(F, N)`, after so many steps. Only `active` centres get rows."""

    def lloyd_step(_: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        centers = jnp.where(active[:, None], state[0], state[0][:1])  # Copies lose ties.
        labels = nearest_labels(centers, columns, device)
        own = labels[None] == jnp.arange(len(centers), dtype=labels.dtype)[:, None]
        members = jnp.where(own, weights, 0)
        return divide(matmul(members, columns.T), members.sum(1, keepdims=True), centers), labels

    unlabelled = jnp.zeros(columns.shape[1], jnp.int32)
    return lax.fori_loop(0, steps + 1, lloyd_step, (centers, unlabelled))[1]
