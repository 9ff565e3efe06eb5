"""Work on a few flagged rows, at a cost that follows their number."""

from collections.abc import Callable
from typing import NamedTuple, TypeVar

import jax.numpy as jnp
from jax import Array, lax

from jbayes.numerics.batching import anywhere
from jbayes.numerics.fusion import once

State = TypeVar("State")

#: Fills the spare places in a list of rows. `fetch` reads the last row for it, and `put` drops it.
NO_ROW = 2**31 - 1


class Flagged(NamedTuple):
    """Flags packed into words of 32. `jnp.nonzero` would cost as much as a Lloyd step."""

    #: The words that have a flag set, then zeros.
    words: Array
    #: The first row of each word.
    starts: Array
    #: The flags set up to the end of each word.
    ends: Array
    total: Array

    @classmethod
    def of(cls, flags: Array) -> "Flagged":
        bits = jnp.pad(flags, (0, -len(flags) % 32)).astype(jnp.uint8)
        # A word takes the flags' bytes four at a time, so row 4 j + i lands on bit 8 i + j.
        quads = lax.bitcast_convert_type(bits.reshape(-1, 8, 4), jnp.uint32)
        packed = jnp.asarray(sum(quads[:, j] << j for j in range(8)))
        places = jnp.where(packed > 0, jnp.cumsum(packed > 0, dtype=jnp.int32) - 1, NO_ROW)
        order = put(jnp.full_like(places, -1), places, jnp.arange(len(packed), dtype=jnp.int32))
        words = jnp.where(order >= 0, fetch(packed, order), 0)
        ends = jnp.cumsum(_count(words))
        return cls(words, 32 * order, ends, ends[-1])

    def fold(self, function: Callable[[State, Array], State], state: State, size: int) -> State:
        """Repeat `state = function(state, rows)` over the flagged rows, `size` at a time."""
        ends = jnp.pad(self.ends, (0, size), constant_values=NO_ROW)

        def trip(carry: tuple[Array, Array, State]) -> tuple[Array, Array, State]:
            done, first_word, state = carry
            breaks = lax.dynamic_slice_in_dim(ends, first_word, size) - done
            words = first_word + jnp.cumsum(jnp.zeros(size + 1, jnp.int32).at[breaks].add(1))
            word, slot = words[:-1], done + jnp.arange(size, dtype=jnp.int32)
            bit = _bit_from_top(fetch(self.words, word), fetch(ends, word) - slot)
            rows = fetch(self.starts, word) + 4 * (bit & 7) + (bit >> 3)
            rows = once(jnp.where(slot < self.total, rows, NO_ROW))
            return done + size, words[-1], function(state, rows)

        start = jnp.int32(0), jnp.int32(0), state
        return lax.while_loop(lambda carry: anywhere(carry[0] < self.total), trip, start)[2]


def fetch(values: Array, rows: Array) -> Array:
    return values.at[rows].get(mode="clip", wrap_negative_indices=False)


def put(values: Array, rows: Array, new: Array) -> Array:
    return values.at[rows].set(new.astype(values.dtype), mode="drop", wrap_negative_indices=False)


def _count(words: Array) -> Array:
    return lax.population_count(words).astype(jnp.int32)


def _bit_from_top(words: Array, rank: Array) -> Array:
    """The position of the `rank`-th highest set bit, from 1, by bisection."""
    position = jnp.zeros_like(words)
    for step in (16, 8, 4, 2, 1):
        position = jnp.where(_count(words >> position + step) >= rank, position + step, position)
    return position.astype(jnp.int32)
