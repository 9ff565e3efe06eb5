"""Newton's step for a concave function that may be flat in some directions."""

import jax
import jax.numpy as jnp
from jax import Array, lax

from jbayes.numerics.arrays import einsum
from jbayes.numerics.covariances import diagonal

#: Curvatures and gains below this many nats are not worth following.
_SLIGHT = 1e-4


def newton_step(curvature: Array, slope: Array, held: Array, at: Array) -> tuple[Array, Array]:
    """Solve `curvature` `(..., M, M)` for `slope` `(..., M)` by Gauss-Jordan elimination.

    An entry stays where it is if it is `held`, or if it is flat and has nothing to gain by running
    farther out from where it is `at`. Also returns the pivots, which are 0 if lost to rounding.
    """
    size, eps = slope.shape[-1], jnp.finfo(slope.dtype).eps
    curvature = jnp.broadcast_to(curvature, (*slope.shape, size))
    table = jnp.concatenate([curvature, slope[..., None]], axis=-1)

    def eliminate(table: Array, entry: tuple) -> tuple[Array, Array]:
        j, held, at, noise = entry
        row = lax.dynamic_index_in_dim(table, j, -2)
        column = lax.dynamic_index_in_dim(table, j, -1)
        pivot, pull = lax.dynamic_index_in_dim(row, j, -1), row[..., -1:]
        lost, pivot = pivot < noise, jnp.maximum(pivot, noise)
        idle = pull**2 < pivot * (_SLIGHT + noise / 400)
        stays = held | (idle & (lost | ((pivot < _SLIGHT) & (pull * at > 0))))
        row = jnp.where(stays, 0, row / pivot)
        own = lax.broadcasted_iota(j.dtype, table.shape, table.ndim - 2) == j
        return jnp.where(own, row, table - column * row), jnp.where(lost, 0, pivot)[..., 0, 0]

    noise = 32 * eps * diagonal(curvature) + 1e-20
    entries = (jnp.moveaxis(each, -1, 0)[..., None, None] for each in (held, at, noise))
    table, pivots = lax.scan(eliminate, table, (jnp.arange(size), *entries))
    return table[..., -1], jnp.moveaxis(pivots, 0, -1)


def tied_step(
    curvature: Array, slope: Array, held: Array, at: Array, tied: Array
) -> tuple[Array, Array]:
    """`newton_step` for arrays `(K, E, M, ...)` in which `tied` entries move as one along K."""
    k, blocks, size = slope.shape
    owner = jnp.where(tied, tied.argmax(axis=0)[None], jnp.arange(k)[:, None, None])
    follows = jax.nn.one_hot(owner, k, dtype=slope.dtype)
    curvature = jnp.broadcast_to(curvature, (*slope.shape, size))
    bends = einsum("keia,keij,kejb->eaibj", follows, curvature, follows)
    pulls = einsum("keia,kei->eai", follows, slope)
    vectors = (each.reshape(blocks, -1) for each in (pulls, held.swapaxes(0, 1), at.swapaxes(0, 1)))
    found = newton_step(bends.reshape(blocks, k * size, -1), *vectors)
    step, pivots = (
        jnp.take_along_axis(each.reshape(pulls.shape).swapaxes(0, 1), owner, 0) for each in found
    )
    return step, pivots
