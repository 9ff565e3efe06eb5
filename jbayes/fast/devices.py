"""Everything that depends on the kind of device: sizes, and what the compiler may fuse."""

import functools
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jbayes.numerics.arrays import even_size, laid_out


def _power_of_two_below(n: int) -> int:
    return max(1 << n.bit_length() >> 1, 1)


def larger(a: Array, b: Array) -> Array:
    """`jnp.maximum` for numbers that are not NaN, in one instruction instead of five."""
    return jnp.where(a > b, a, b)


class Device(NamedTuple):
    """How work is cut up on one kind of device."""

    #: Whether launching a kernel costs more than idle arithmetic does.
    wide: bool
    #: The entries that the largest array of one block of rows should have.
    block_entries: int
    #: The fewest and the most rows in a block.
    block_rows: tuple[int, int]
    #: The most lanes that a chain is cut into, and the most rows that are left in one.
    lane_limit: int
    single_lane: int
    #: The most steps in a chunk of linked lanes, and how many of a scan's are unrolled.
    chunk: int
    unroll: int
    #: The entries, over all rows, that the fits which run together should hold.
    batch_entries: int
    #: How many times more work than usual it takes for a fast route to repay its compilation.
    thrift: int = 1

    def for_few_passes(self) -> "Device":
        """For work that passes over its rows a few times, and not hundreds."""
        return self if self.wide else self._replace(thrift=64)

    def rows_per_block(self, width: int) -> int:
        """The block size for work that holds `width` numbers for each row."""
        fewest, most = self.block_rows
        return min(max(_power_of_two_below(self.block_entries // width), fewest), most)

    def summed_block(self, rows: int, most: int) -> int:
        """The size of equal blocks for a sum over rows.

        A GPU shares a long product out evenly, and would copy its operands to pad them for that.
        """
        if self.wide and rows > 1 << 18:
            return even_size(rows, min(most, rows - rows % 4096), 4096)
        return rows if rows <= most else even_size(rows, most, 32)

    def most_lanes(self, states: int, block: int) -> int:
        return min(self.lane_limit, block, max(16, 16 * self.block_entries // states**2))

    def lanes(self, rows: int, states: int, block: int) -> int:
        """Enough lanes to fill the device, each long enough for its guess to be cheap."""
        if rows <= self.single_lane:
            return 1
        wanted = rows // 48 if self.wide else max(rows // 200, min(rows // 64, 64))
        return _power_of_two_below(min(wanted, self.most_lanes(states, block), rows // states))

    def keeps_whole(self, sequences: int, length: int, lanes: int) -> bool:
        """Whether sequences of one length are better left uncut, which needs no guesses."""
        return length <= 256 if self.wide else 4 * sequences >= lanes and sequences >= 8

    def warm_up(self, length: int) -> int:
        """The steps from which a lane's message is guessed."""
        return min(length, 64 if self.wide else min(max(length // 16, 24), 128))

    def patience(self, states: int, lanes: int) -> int:
        """The sweeps on guesses before the messages are worked out."""
        return 1 if self.wide and self.affords_responses(states, lanes) else 3

    def affords_responses(self, states: int, lanes: int) -> bool:
        """Whether running each lane from every state beats running the lanes in turn."""
        return states**3 * lanes <= 4 * self.block_entries if self.wide else states <= 4

    def fits_at_once(self, entries: int, uneven: bool = False) -> int:
        """How many fits run together, if each holds `entries` numbers.

        All wait for the slowest, so a CPU takes fewer if their numbers of steps are `uneven`.
        """
        if self.wide:
            return min(max(self.batch_entries // entries, 1), 1 << 16)
        return min(_power_of_two_below(self.batch_entries // entries), 64 if uneven else 256)

    def chains_at_once(self, rows: int, width: int, uneven: bool = False) -> int:
        """`fits_at_once` for chains. One that is cut into lanes already fills a CPU."""
        alone = rows > self.single_lane and not self.wide
        return 1 if alone else self.fits_at_once(rows * width, uneven)

    # A CPU's compiler needs steering. A GPU's is mostly best left alone.

    def stored(self, array: Array) -> Array:
        """Keep a value from being worked out again inside each operation that reads it."""
        return array if self.wide else lax.optimization_barrier(array)

    def largest(self, terms: Array) -> Array:
        """The maximum over the first axis, of terms without NaN. A few fuse if written out."""
        few = len(terms) <= 16 and not self.wide
        return functools.reduce(larger, list(terms)) if few else terms.max(axis=0)

    def peak(self, terms: Array) -> Array:
        return self.stored(self.largest(terms))

    def smallest(self, terms: Array) -> Array:
        return terms.min(axis=0) if len(terms) > 16 else -self.largest(-terms)

    def total(self, terms: Array) -> Array:
        """The sum of a vector. A short one may be compiled as one running sum, which drifts."""
        if self.wide or len(terms) > 1024:
            return terms.sum()
        runs = jnp.pad(terms, (0, -len(terms) % 32)).reshape(-1, 32)
        return self.stored(runs.sum(axis=1)).sum()

    def joined(self, blocks: list[Array]) -> Array:
        """`jnp.concatenate` for blocks of one shape, each of which a GPU would first store."""
        if not self.wide:
            return jnp.concatenate(blocks)
        planes = jnp.broadcast_arrays(jnp.arange(len(blocks))[:, None, None], *blocks)
        return laid_out(lax.select_n(*planes)).reshape(-1, blocks[0].shape[1])


CPU = Device(
    wide=False,
    block_entries=1 << 18,
    block_rows=(512, 4096),
    lane_limit=256,
    single_lane=1280,
    chunk=16,
    unroll=1,
    batch_entries=1 << 18,
)
GPU = Device(
    wide=True,
    block_entries=1 << 26,
    block_rows=(256, 1 << 22),
    lane_limit=1 << 15,
    single_lane=320,
    chunk=64,
    unroll=4,
    batch_entries=1 << 27,
)
