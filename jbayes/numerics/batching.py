"""Control flow that stays cheap under `vmap`."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jbayes.numerics.arrays import ceiling, even_size, num_rows, take
from jbayes.numerics.sharding import on_each_device


@jax.custom_batching.custom_vmap
def anywhere(flag: Array) -> Array:
    """Whether any entry is set, in any member of any enclosing `vmap`."""
    return jnp.any(flag)


@anywhere.def_vmap
def _anywhere_in_batch(size: int, batched: list, flag: Array) -> tuple[Array, bool]:
    return anywhere(jnp.any(flag)), False


def map_in_groups[R](function: Callable[[Any], R], batch: Any, size: int) -> R:
    """`vmap` over at most `size` members at a time. Unlike `lax.map`, it compiles one group."""
    n = num_rows(batch)
    if size == 1:
        return lax.map(function, batch)
    if size >= n:
        return jax.vmap(function)(batch)
    groups = ceiling(n, size)
    members = jnp.minimum(jnp.arange(groups * even_size(n, size, 8)), n - 1).reshape(groups, -1)
    results = lax.map(jax.vmap(function), take(batch, members))
    return jax.tree.map(lambda leaf: leaf.reshape(members.size, *leaf.shape[2:])[:n], results)


def side_by_side[R](function: Callable[..., R], *batches: Any) -> R:
    """`vmap`, except that a batch of one runs as it would alone."""
    if num_rows(batches) > 1:
        return jax.vmap(function)(*batches)
    return jax.tree.map(lambda leaf: leaf[None], function(*take(batches, 0)))


def choose[R](condition: Array, chosen: R, other: R) -> R:
    """`select` by a branch, which compiles no kernel for each leaf."""
    return lax.cond(condition, lambda: chosen, lambda: other)


class Queue(NamedTuple):
    """Groups of runs that go in turn: the present group's number and runs, and what is found."""

    group: Array
    runs: Any
    found: Any

    def work_through(self, work: Callable, groups: int, steps: Array) -> tuple["Queue", Array]:
        """Go on for this many `steps`, and say whether all the groups are done.

        `work(*queue, steps)` returns the runs, with their `iterations`; whether they are over; what
        is found by then; and the next group's runs.
        """

        def turn(state: tuple[Queue, Array]) -> tuple[Queue, Array]:
            queue, left = state
            runs, over, found, following = work(*queue, left)
            left -= jnp.maximum((runs.iterations - queue.runs.iterations).max(), 1)
            return Queue(queue.group + over, choose(over, following, runs), found), left

        queue, _ = lax.while_loop(lambda s: (s[0].group < groups) & (s[1] > 0), turn, (self, steps))
        return queue, queue.group == groups


def grouped_under_vmap[R](
    function: Callable[..., R], size: int, batch: int = 1
) -> Callable[..., R]:
    """Make `vmap` run `function` in groups, which stay in cache and wait only for each other.

    The function is told the size of the whole `batch`, by that keyword.
    """
    grouped = jax.custom_batching.custom_vmap(functools.partial(function, batch=batch))

    @grouped.def_vmap
    def rule(n: int, batched: list, *args: Any) -> tuple[R, Any]:
        flags = jax.tree.leaves(batched)

        def mapped(*args: Any, batch: int) -> R:
            leaves, structure = jax.tree.flatten(args)

            def one(own: dict) -> R:
                member = [own.get(i, leaf) for i, leaf in enumerate(leaves)]
                return function(*jax.tree.unflatten(structure, member), batch=batch)

            members = {i: leaf for i, leaf in enumerate(leaves) if flags[i]}
            return on_each_device(lambda members: map_in_groups(one, members, size), members)

        results = grouped_under_vmap(mapped, max(size // n, 1), batch * n)(*args)
        return results, jax.tree.map(lambda _: True, results)

    return grouped


def fast_or_exact[R](safe: Array, fast: Callable[..., R], exact: Callable[..., R], *args: Any) -> R:
    """Run one of two equivalent routes. A batch takes the exact one if any member needs it.

    `lax.cond` alone would run both under `vmap`.
    """
    return lax.cond(anywhere(~safe), exact, fast, *args)
