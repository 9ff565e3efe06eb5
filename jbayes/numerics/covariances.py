"""Linear algebra on stacks of covariance matrices, `(..., D, D)`."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jbayes.numerics.arrays import leading

#: In a batch, arithmetic on entries beats calling LAPACK for each matrix up to this size.
_WRITTEN_OUT = 3


def diagonal(matrices: Array) -> Array:
    flat = matrices.reshape(*matrices.shape[:-2], -1)  # A slice compiles sooner than a gather.
    return lax.slice_in_dim(flat, 0, None, matrices.shape[-1] + 1, axis=-1)


def from_diagonal(values: Array) -> Array:
    return jnp.where(jnp.eye(values.shape[-1], dtype=bool), values[..., None], 0)


def symmetric(matrices: Array) -> Array:
    return (matrices + matrices.mT) / 2


def packing(size: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The rows and columns of an upper triangle, and each entry's place in that list."""
    rows, columns = np.triu_indices(size)
    places = np.zeros((size, size), int)
    places[rows, columns] = places[columns, rows] = np.arange(len(rows))
    return rows, columns, places


def log_determinant(triangle: Array) -> Array:
    return jnp.log(diagonal(triangle)).sum(axis=-1)


def _written_out_in_batches(lapack: Callable, written_out: Callable) -> Callable[[Array], Array]:
    """Only `vmap` repays what small matrices take to compile when they are written out."""
    either = jax.custom_batching.custom_vmap(lapack)
    either.def_vmap(lambda size, batched, matrices: (written_out(matrices), True))
    small = jax.custom_jvp(lambda matrices: either(matrices))
    small.defjvp(lambda values, steps: jax.jvp(written_out, values, steps))
    return lambda matrices: (small if matrices.shape[-1] <= _WRITTEN_OUT else lapack)(matrices)


def _factor(matrices: Array) -> Array:
    size, rest, columns = matrices.shape[-1], symmetric(matrices), []
    for j in range(size):
        pivot = rest[..., j, j, None]
        column = rest[..., j] * lax.rsqrt(jnp.where(pivot > 0, pivot, jnp.nan))
        columns.append(jnp.where(jnp.arange(size) >= j, column, 0))
        rest = rest - column[..., :, None] * column[..., None, :]
    return jnp.stack(columns, axis=-1)


def identity_like(matrices: Array) -> Array:
    return jnp.broadcast_to(jnp.eye(matrices.shape[-1], dtype=matrices.dtype), matrices.shape)


def _substitute(factor: Array) -> Array:
    rest, rows = identity_like(factor), []
    for j in range(factor.shape[-1]):
        rows.append(rest[..., j, :] / factor[..., j, j, None])
        rest = rest - factor[..., :, j, None] * rows[-1][..., None, :]
    return jnp.stack(rows, axis=-2)


def _solve(factor: Array) -> Array:
    return lax.linalg.triangular_solve(factor, identity_like(factor), left_side=True, lower=True)


#: The lower factor. Its last entry is NaN unless the matrix is positive definite.
cholesky = _written_out_in_batches(lambda matrices: lax.linalg.cholesky(matrices), _factor)
_invert_triangle = _written_out_in_batches(_solve, _substitute)


def whitener(matrices: Array) -> Array:
    """The inverse W of the lower factor, so that W (x - mean) has unit covariance."""
    return _invert_triangle(cholesky(matrices))


def is_definite(matrices: Array) -> Array:
    return cholesky(matrices)[..., -1, -1] > 0


def jitter(matrices: Array) -> Array:
    """The least share of its own diagonal that rounding cannot take from a matrix."""
    share = 16 * jnp.finfo(matrices.dtype).eps * matrices.shape[-1] ** 0.5
    return from_diagonal(share * diagonal(matrices))


def make_definite(matrices: Array, floor: Array) -> Array:
    """Raise the diagonal to `floor`, and add jitter to the matrices that need it."""
    raised = jnp.where(np.eye(matrices.shape[-1], dtype=bool), floor[..., None], -jnp.inf)
    matrices = jnp.maximum(symmetric(matrices), leading(raised, matrices))
    extra = jitter(matrices)
    sound, mendable = is_definite(jnp.stack([matrices - extra, matrices + extra]))
    mended = jnp.where(
        mendable[..., None, None], matrices + extra, from_diagonal(diagonal(matrices))
    )
    return jnp.where(sound[..., None, None], matrices, mended)


def is_singular(matrices: Array) -> Array:
    """Whether a matrix is positive definite only by the grace of its jitter."""
    return ~is_definite(matrices - 3 * jitter(matrices))
