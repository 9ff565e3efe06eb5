"""Steer how the compiler fuses operations. A GPU's is mostly best left alone."""

import functools

import jax.numpy as jnp
from jax import Array, lax

from jbayes.numerics.verbs import shapes

#: A few terms that are written out fuse with their producer, which a reduction does not.
_SUMMED, _COMPARED = 4, 16


def once(array: Array) -> Array:
    """Keep a value from being worked out again inside each operation that reads it."""
    return array if shapes().wide else lax.optimization_barrier(array)


def laid_out(array: Array) -> Array:
    """Transpose a block here and now: only a flat array leaves no layout in which to put it off.

    A GPU needs this too, or its compiler transposes a copy of all the data instead.
    """
    return lax.optimization_barrier(array.ravel()).reshape(array.shape)


def joined(blocks: list[Array]) -> Array:
    """`jnp.concatenate` for blocks of one shape, each of which a GPU would first store."""
    if not shapes().wide:
        return jnp.concatenate(blocks)
    planes = jnp.broadcast_arrays(jnp.arange(len(blocks))[:, None, None], *blocks)
    return laid_out(lax.select_n(*planes)).reshape(-1, blocks[0].shape[1])


def add_up(terms: Array, most: int = _SUMMED) -> Array:
    """The sum over the first axis."""
    return functools.reduce(jnp.add, list(terms)) if len(terms) <= most else terms.sum(axis=0)


def _larger(a: Array, b: Array) -> Array:
    """`jnp.maximum` for numbers that are not NaN, in one instruction instead of five."""
    return jnp.where(a > b, a, b)


def largest(terms: Array) -> Array:
    """The maximum over the first axis, of terms without NaN."""
    few = len(terms) <= _COMPARED and not shapes().wide
    return functools.reduce(_larger, list(terms)) if few else terms.max(axis=0)


def smallest(terms: Array) -> Array:
    return terms.min(axis=0) if len(terms) > _COMPARED else -largest(-terms)


def max_plus(vectors: Array, matrix: Array) -> Array:
    """max_i vectors[i] + matrix[i, j]. Written out, it never holds all the sums at once."""
    if shapes().wide or len(matrix) > 256:
        return (vectors[:, None] + matrix).max(axis=0)
    return functools.reduce(_larger, map(jnp.add, matrix, vectors))
