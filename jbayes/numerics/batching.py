"""Control flow that stays cheap under `vmap`."""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax

from jbayes.numerics.arrays import even_size, num_rows, take
from jbayes.numerics.sharding import on_each_device
from jbayes.numerics.verbs import shapes, tuned_for

R = TypeVar("R")


@jax.custom_batching.custom_vmap
def anywhere(flag: Array) -> Array:
    """Whether any entry is set, in any member of any enclosing `vmap`."""
    return jnp.any(flag)


@anywhere.def_vmap
def _anywhere_in_batch(size: int, batched: list, flag: Array) -> tuple[Array, bool]:
    return anywhere(jnp.any(flag)), False


def map_in_groups(function: Callable[[Any], R], batch: Any, size: int) -> R:
    """`vmap` over at most `size` members at a time. Unlike `lax.map`, it compiles one group."""
    n = num_rows(batch)
    if size == 1:
        return lax.map(function, batch)
    if size >= n:
        return jax.vmap(function)(batch)
    groups = -(-n // size)
    members = jnp.minimum(jnp.arange(groups * even_size(n, size, 8)), n - 1).reshape(groups, -1)
    results = lax.map(jax.vmap(function), take(batch, members))
    return jax.tree.map(lambda leaf: leaf.reshape(-1, *leaf.shape[2:])[:n], results)


def grouped_under_vmap(function: Callable[..., R], size: int) -> Callable[..., R]:
    """Make `vmap` run `function` in groups, which stay in cache and wait only for each other."""
    function = jax.jit(tuned_for(shapes(), function))  # so that it is traced once
    grouped = jax.custom_batching.custom_vmap(function)

    @grouped.def_vmap
    def rule(n: int, batched: list, *args: Any) -> tuple[R, Any]:
        flags = jax.tree.leaves(batched)

        def mapped(*args: Any) -> R:
            leaves, structure = jax.tree.flatten(args)

            def one(own: dict) -> R:
                return function(
                    *jax.tree.unflatten(structure, [own.get(i, x) for i, x in enumerate(leaves)])
                )

            batch = {i: x for i, x in enumerate(leaves) if flags[i]}
            return on_each_device(lambda batch: map_in_groups(one, batch, size), batch)

        results = grouped_under_vmap(mapped, max(size // n, 1))(*args)
        return results, jax.tree.map(lambda _: True, results)

    return grouped


def fast_or_exact(safe: Array, fast: Callable[..., R], exact: Callable[..., R], *args: Any) -> R:
    """Run one of two equivalent routes. A batch takes the exact one if any member needs it.

    `lax.cond` alone would run both under `vmap`.
    """
    return lax.cond(anywhere(~safe), exact, fast, *args)
