"""Work on a few flagged rows, at a cost that follows their number."""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jbayes.numerics.arrays import add_up
from jbayes.numerics.batching import anywhere

#: Fills the spare places in a list of rows. `fetch` reads the last row for it, and `put` drops it.
NO_ROW = 2**31 - 1
_GROUP = 16


class Flagged(NamedTuple):
    """Flags counted by groups of rows. `jnp.nonzero` would cost as much as a Lloyd step."""

    flags: Array
    #: The groups that have a flag set, and the flags set up to the end of each.
    groups: Array
    ends: Array
    total: Array

    @classmethod
    def of(cls, flags: Array) -> "Flagged":
        flags = jnp.pad(flags, (0, -len(flags) % _GROUP)).astype(jnp.uint8).reshape(-1, _GROUP)
        counts = add_up(flags.T, _GROUP).astype(jnp.int32)
        places = jnp.where(counts > 0, jnp.cumsum(counts > 0, dtype=jnp.int32) - 1, NO_ROW)
        groups = put(jnp.full_like(places, -1), places, jnp.arange(len(counts)))
        ends = jnp.cumsum(jnp.where(groups < 0, 0, fetch(counts, groups)))
        return cls(flags, groups, ends, ends[-1])

    def fold[State](
        self, function: Callable[[State, Array], State], state: State, size: int
    ) -> State:
        """Repeat `state = function(state, rows)` over the flagged rows, `size` at a time."""
        ends = jnp.pad(self.ends, (0, size), constant_values=NO_ROW)

        def trip(carry: tuple[Array, Array, State]) -> tuple[Array, Array, State]:
            done, first, state = carry
            breaks = lax.dynamic_slice_in_dim(ends, first, size) - done
            entries = first + jnp.cumsum(jnp.zeros(size + 1, jnp.int32).at[breaks].add(1))
            ranks = done + jnp.arange(size, dtype=jnp.int32)
            group = fetch(self.groups, entries[:-1])
            place = _place_from_end(fetch(self.flags, group), fetch(ends, entries[:-1]) - ranks)
            rows = jnp.where(ranks < self.total, _GROUP * group + place, NO_ROW)
            return done + size, entries[-1], function(state, lax.optimization_barrier(rows))

        start = jnp.int32(0), jnp.int32(0), state
        return lax.while_loop(lambda carry: anywhere(carry[0] < self.total), trip, start)[2]


def _place_from_end(flags: Array, rank: Array) -> Array:
    """In each row of `flags`, the place of the `rank`-th last one that is set, from 1."""
    place, later = jnp.full_like(rank, -1), jnp.zeros_like(rank)
    for column in jnp.unstack(lax.optimization_barrier(flags), axis=1)[::-1]:
        later += column
        place += later >= rank
    return place


def fetch(values: Array, rows: Array) -> Array:
    return values.at[rows].get(mode="clip", wrap_negative_indices=False)


def put(values: Array, rows: Array, new: Array) -> Array:
    return values.at[rows].set(new.astype(values.dtype), mode="drop", wrap_negative_indices=False)
