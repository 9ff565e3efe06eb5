"""Work on a few flagged rows, at a cost that follows their number."""

from collections.abc import Callable
from typing import NamedTuple, TypeVar

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jbayes.numerics.arrays import add_up, matmul
from jbayes.numerics.batching import anywhere

State = TypeVar("State")

#: Fills the spare places in a list of rows. `fetch` reads the last row for it, and `put` drops it.
NO_ROW = 2**31 - 1
_GROUP = 16


class Flagged(NamedTuple):
    """Flags counted by groups of rows. `jnp.nonzero` would cost as much as a Lloyd step."""

    groups: Array
    #: The flags set before each group.
    before: Array
    total: Array

    @classmethod
    def of(cls, flags: Array) -> "Flagged":
        groups = jnp.pad(flags, (0, -len(flags) % _GROUP)).astype(jnp.uint8).reshape(-1, _GROUP)
        counts = add_up(groups.T, _GROUP).astype(jnp.int32)
        ends = jnp.cumsum(counts)
        return cls(groups, ends - counts, ends[-1])

    def rows(self, ranks: Array) -> Array:
        """The flagged rows that have these numbers of flagged rows before them."""

        def climb(group: Array, stride: Array) -> tuple[Array, None]:
            higher = jnp.minimum(group + stride, len(self.before) - 1)
            return jnp.where(fetch(self.before, higher) <= ranks, higher, group), None

        strides = 1 << jnp.arange(len(self.before).bit_length(), dtype=jnp.int32)
        group = lax.scan(climb, jnp.zeros_like(ranks), strides, reverse=True)[0]
        flags = fetch(self.groups, group).astype(jnp.float32)
        passed = matmul(np.tri(_GROUP, dtype=np.float32), flags.T).astype(jnp.int32)
        place = add_up(
            (passed <= (ranks - fetch(self.before, group))[None]).astype(jnp.int32), _GROUP
        )
        return jnp.where(ranks < self.total, _GROUP * group + place, NO_ROW)

    def fold(self, function: Callable[[State, Array], State], state: State, size: int) -> State:
        """Repeat `state = function(state, rows)` over the flagged rows, `size` at a time."""

        def trip(carry: tuple[Array, State]) -> tuple[Array, State]:
            rows = self.rows(carry[0] + jnp.arange(size, dtype=jnp.int32))
            return carry[0] + size, function(carry[1], lax.optimization_barrier(rows))

        return lax.while_loop(lambda c: anywhere(c[0] < self.total), trip, (jnp.int32(0), state))[1]


def fetch(values: Array, rows: Array) -> Array:
    return values.at[rows].get(mode="clip", wrap_negative_indices=False)


def put(values: Array, rows: Array, new: Array) -> Array:
    return values.at[rows].set(new.astype(values.dtype), mode="drop", wrap_negative_indices=False)
