"""Conversions and products that every layer uses."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

#: Anything that stands for an array: JAX or NumPy arrays, numbers and nested lists.
ArrayLike = Any

#: Products at full precision. A GPU would otherwise round their inputs to ten bits.
matmul = functools.partial(jnp.matmul, precision=lax.Precision.HIGHEST)
einsum = functools.partial(jnp.einsum, precision=lax.Precision.HIGHEST)


def is_traced(tree: Any) -> bool:
    """Whether any leaf is under a JAX transformation, where its value cannot be read."""
    return any(issubclass(kind, jax.core.Tracer) for kind in set(map(type, jax.tree.leaves(tree))))


def float_type(*trees: Any) -> np.dtype:
    """The widest float type among the leaves, at least float32; JAX's default if there is none."""
    types = {leaf.dtype for leaf in jax.tree.leaves(trees) if hasattr(leaf, "dtype")}
    floats = [dtype for dtype in types if jnp.issubdtype(dtype, jnp.floating)]
    wide = not floats or any(dtype.itemsize == 8 for dtype in floats)
    return jax.dtypes.canonicalize_dtype(np.float64 if wide else np.float32)


def as_float(value: ArrayLike) -> Array:
    """A JAX array of floats. Host values are converted on the host, which compiles nothing."""
    if is_traced(value) or isinstance(value, jax.Array):
        value = jnp.asarray(value)
        return value.astype(float_type(value))
    value = np.asarray(value)
    with jax.ensure_compile_time_eval():
        return jax.device_put(value.astype(float_type(value)))


def cast_floats(tree: Any, dtype: np.dtype) -> Any:
    """Give every float leaf one type."""

    def cast(leaf: Array) -> Array:
        return leaf.astype(dtype) if jnp.issubdtype(leaf.dtype, jnp.floating) else leaf

    return jax.tree.map(cast, tree)


def gram(left: Array, right: Array) -> Array:
    """`left @ right.T`: sums over the rows of two blocks.

    A CPU repacks the second operand, so the smaller block goes there. The barrier keeps the
    compiler from swapping them back.
    """
    if len(left) * len(right) <= 12 or len(left) == 1:
        return (left[:, None] * right[None]).sum(axis=-1)
    if len(left) >= len(right):
        return matmul(left, right.T)
    return lax.optimization_barrier(matmul(right, left.T)).T


def ceiling(top: Any, bottom: int) -> int:
    """`top / bottom`, rounded up."""
    return -(-top // bottom)


def even_size(n: int, size: int, vector: int) -> int:
    """The least size, in whole vectors, that cuts `n` into no more parts than `size` does."""
    return min(size, vector * ceiling(n, vector * ceiling(n, size)))


def num_rows(tree: Any) -> int:
    """The length of the leaves' first axis."""
    return jax.tree.leaves(tree)[0].shape[0]


def take(tree: Any, index: Any) -> Any:
    """`leaf[index]` for each leaf."""
    return jax.tree.map(lambda leaf: leaf[index], tree)


def select(condition: Array, chosen: Any, other: Any) -> Any:
    """`jnp.where` on each leaf of two pytrees."""
    return jax.tree.map(lambda a, b: jnp.where(condition, a, b), chosen, other)


def slice_rows(rows: Any, start: Array, size: int) -> Any:
    cut = functools.partial(lax.dynamic_slice_in_dim, allow_negative_indices=False)
    return jax.tree.map(lambda leaf: cut(leaf, start, size), rows)


def with_rows(rows: Any, new: Any, start: Array) -> Any:
    """Undo `slice_rows`."""
    put = functools.partial(lax.dynamic_update_slice_in_dim, allow_negative_indices=False)
    return jax.tree.map(lambda leaf, values: put(leaf, values, start, 0), rows, new)


def repeated(tree: Any, n: int) -> Any:
    """`n` copies along a new first axis."""
    return jax.tree.map(lambda leaf: jnp.broadcast_to(leaf, (n, *leaf.shape)), tree)


def rolled(tree: Any, shift: int) -> Any:
    """Each row takes the place `shift` later, and those at the end come round."""
    return jax.tree.map(lambda leaf: jnp.roll(leaf, shift, axis=0), tree)


def rows_last(tree: Any) -> Any:
    return jax.tree.map(lambda leaf: jnp.moveaxis(leaf, 0, -1), tree)


def rows_first(tree: Any) -> Any:
    return jax.tree.map(lambda leaf: jnp.moveaxis(leaf, -1, 0), tree)


def by_column(array: Array) -> Array:
    """`(K,)` or `(K, ...)` -> `(K, D)`."""
    return array.reshape(len(array), -1)


def trailing(array: Any, like: Array) -> Any:
    """`array`, which runs over the leading axes of `like`, made to broadcast against it."""
    return array.reshape(*array.shape, *[1] * (like.ndim - array.ndim))


def leading(array: Any, like: Array) -> Any:
    """`array`, which runs over the trailing axes of `like`, made to broadcast against it."""
    return array.reshape(*[1] * (like.ndim - array.ndim), *array.shape)


def where_rows(keep: Array, rows: Array, other: Any) -> Array:
    """`jnp.where` with a condition on the leading axes."""
    return jnp.where(trailing(keep, rows), rows, other)


def add_up(terms: Array, written_out: int = 4) -> Array:
    """The sum over the first axis. A few terms that are written out fuse with their producer."""
    few = len(terms) <= written_out
    return functools.reduce(jnp.add, list(terms)) if few else terms.sum(axis=0)


def laid_out(array: Array) -> Array:
    """Transpose a block here and now: only a flat array leaves no layout in which to put it off.

    A GPU needs this too, or its compiler transposes a copy of all the data instead.
    """
    return lax.optimization_barrier(array.ravel()).reshape(array.shape)
