"""Work on a few flagged rows, at a cost that follows their number."""

from collections.abc import Callable
from typing import TypeVar

import jax.numpy as jnp
from jax import Array, lax

from jbayes.numerics.batching import anywhere

State = TypeVar("State")


def fold_flagged(
    function: Callable[[State, Array], State], state: State, flags: Array, size: int
) -> State:
    """Repeat `state = function(state, rows)` over the indices of the set flags, `size` at a time.

    Spare places in `rows` hold `len(flags)`, which `take` reads as 0 and `put` drops. Flags are
    packed into words of 32, because listing them by `jnp.nonzero` costs as much as a Lloyd step.
    """
    n, stride = len(flags), -(-len(flags) // 32)
    planes = jnp.pad(flags, (0, 32 * stride - n)).reshape(32, stride)
    packed = sum(planes[bit].astype(jnp.uint32) << bit for bit in range(32))
    (places,) = jnp.nonzero(packed, size=stride + size, fill_value=stride)
    words = take(jnp.asarray(packed), places)
    ends = jnp.cumsum(_count(words))

    def trip(carry: tuple[Array, Array, State]) -> tuple[Array, Array, State]:
        start, first_word, state = carry
        boundaries = lax.dynamic_slice_in_dim(ends, first_word, size) - start
        word = first_word + jnp.cumsum(jnp.zeros(size + 1, jnp.int32).at[boundaries].add(1))
        word, next_word = word[:-1], word[-1]
        remaining = ends[word] - (start + jnp.arange(size, dtype=jnp.int32))
        rows = _bit_from_top(words[word], remaining) * stride + places[word]
        return start + size, next_word, function(state, jnp.where(remaining > 0, rows, n))

    zero = jnp.int32(0)
    return lax.while_loop(lambda carry: anywhere(carry[0] < ends[-1]), trip, (zero, zero, state))[2]


def take(values: Array, rows: Array) -> Array:
    return values.at[rows].get(mode="fill", fill_value=0, wrap_negative_indices=False)


def put(values: Array, rows: Array, new: Array) -> Array:
    return values.at[rows].set(new, mode="drop", wrap_negative_indices=False)


def _count(words: Array) -> Array:
    return lax.population_count(words).astype(jnp.int32)


def _bit_from_top(words: Array, rank: Array) -> Array:
    """The position of the `rank`-th highest set bit, from 1, by bisection."""
    position = jnp.zeros_like(words)
    for step in (16, 8, 4, 2, 1):
        position = jnp.where(_count(words >> position + step) >= rank, position + step, position)
    return position.astype(jnp.int32)
