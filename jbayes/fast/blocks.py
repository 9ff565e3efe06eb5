"""Work through rows a block at a time, so that working memory does not grow with their number.

A block has its row axis *last*, which turns every reduction over components or columns into
arithmetic on whole vectors.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jbayes.fast.route import Route
from jbayes.numerics.arrays import (
    even_size,
    laid_out,
    num_rows,
    rows_first,
    rows_last,
    slice_rows,
    take,
    with_rows,
)
from jbayes.numerics.sharding import add, on_each_device

_STRETCH = 64


def _transposed(rows: Any) -> Any:
    return jax.tree.map(laid_out, rows_last(rows))


def sum_blocks(function: Callable[[Any, Array], Any], rows: Any, route: Route) -> Any:
    """Add up `function(block, fresh)` over blocks of `rows`, with compensated sums.

    The last block overlaps the one before it, which saves padding a copy of the data. `fresh`
    marks the rows that no earlier block held, and `function` must count only those.
    """
    return sum_slices(lambda rows, fresh: function(_transposed(rows), fresh), rows, route)


def sum_slices(function: Callable[[Any, Array], Any], rows: Any, route: Route) -> Any:
    """`sum_blocks` for a function that takes its rows first."""

    def on_device(rows: Any) -> Any:
        n = num_rows(rows)
        size = route.device.summed_block(n, route.block)
        if n <= size:
            return function(rows, jnp.ones(n, bool))

        def term(_: None, start: Array) -> tuple[None, Any]:
            moved = jnp.minimum(start, n - size)
            return None, function(slice_rows(rows, moved, size), moved + jnp.arange(size) >= start)

        return scan_sum(jax.checkpoint(term, prevent_cse=False), None, jnp.arange(0, n, size))[1]

    return on_each_device(on_device, rows, add)


def scan_sum(step: Callable, carry: Any, inputs: Any, reverse: bool = False) -> tuple[Any, Any]:
    """`lax.scan` that adds its outputs up instead of stacking them."""

    def accumulate(state: tuple, one: Any) -> tuple[tuple, None]:
        carry, term = step(state[0], one)
        return (carry, add_compensated(state[1], term)), None

    step = jax.jit(step)  # traced once, for its shapes and for the loop
    first = take(inputs, 0)
    if num_rows(inputs) == 1:
        return step(carry, first)
    zero = jax.tree.map(jnp.zeros_like, step.eval_shape(carry, first)[1])
    carry, (total, _) = lax.scan(accumulate, (carry, (zero, zero)), inputs, reverse=reverse)[0]
    return carry, total


def add_compensated(running: tuple[Any, Any], term: Any) -> tuple[Any, Any]:
    """Kahan's step on pytrees. `running` is the total, and what rounding has kept out of it."""

    def rounding(total: Array, term: Array, grown: Array) -> Array:
        return lax.stop_gradient(jnp.where(jnp.isfinite(grown), term - (grown - total), 0))

    total, lost = running
    owed = jax.tree.map(jnp.add, term, lost)
    grown = jax.tree.map(jnp.add, total, owed)
    return grown, jax.tree.map(rounding, total, owed, grown)


def running(merge: Callable[[Any, Any], Any], rows: Any) -> Any:
    """For each row, the merger of all rows up to it. `merge` maps over their first axis.

    Short stretches run side by side and then join, so that few roundings lead to any result.
    `lax.associative_scan` takes twice as long on a CPU, and far longer to compile.
    """

    def advance(total: Any, row: Any) -> tuple[Any, Any]:
        return (merge(total, row),) * 2

    def in_stretches(leaf: Array) -> Array:
        leaf = jnp.pad(leaf, [(0, -n % length)] + [(0, 0)] * (leaf.ndim - 1))
        return leaf.reshape(-1, length, *leaf.shape[1:]).swapaxes(0, 1)

    n = num_rows(rows)
    length = min(n, _STRETCH)
    steps = jax.tree.map(in_stretches, rows)
    first, later = take(steps, 0), take(steps, slice(1, None))
    if n > length:
        totals = running(merge, lax.scan(advance, first, later)[0])
        joined = merge(take(totals, slice(-1)), take(first, slice(1, None)))
        first = jax.tree.map(lambda a, b: jnp.concatenate([a[:1], b]), first, joined)

    def in_order(first: Array, later: Array) -> Array:
        whole = jnp.concatenate([first[:, None], later.swapaxes(0, 1)], axis=1)
        return whole.reshape(-1, *first.shape[1:])[:n]

    return jax.tree.map(in_order, first, lax.scan(advance, first, later)[1])


def map_blocks(function: Callable[[Any], Any], rows: Any, size: int) -> Any:
    """Join `function(block)`, whose leaves have their row axis last, into arrays of rows."""
    return map_slices(lambda rows: rows_first(function(_transposed(rows))), rows, size)


def map_slices(function: Callable[[Any], Any], rows: Any, size: int) -> Any:
    """`map_blocks` for a function that takes and gives its rows first."""
    return on_each_device(lambda rows: _map_slices(function, rows, size), rows)


def _map_slices(function: Callable[[Any], Any], rows: Any, size: int) -> Any:
    n = num_rows(rows)
    if n <= size:
        return function(rows)
    size = even_size(n, size, 32)

    def part(start: Array) -> Any:
        return function(slice_rows(rows, start, size))

    def write(whole: Any, start: Array) -> tuple[Any, None]:
        return with_rows(whole, jax.checkpoint(part, prevent_cse=False)(start), start), None

    starts = jnp.minimum(jnp.arange(0, n, size), n - size)
    shape = jax.eval_shape(part, starts[0])
    empty = jax.tree.map(lambda leaf: jnp.zeros((n, *leaf.shape[1:]), leaf.dtype), shape)
    return lax.scan(write, empty, starts)[0]
