"""The choice between the plain route and the fast ones, from shapes and the device alone.

The plain route compiles in a fraction of the time, so it serves data that are too small to repay
anything else.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
from jax import Array

from jbayes.fast.devices import CPU, Device
from jbayes.numerics.arrays import ceiling, even_size
from jbayes.numerics.batching import fast_or_exact
from jbayes.numerics.sharding import num_parts

#: From this many rows times components times columns, matrix products repay their compilation.
_EXPANDED = 1 << 14
#: The plain recursions take up to this many rows in a whole batch, and rows times states squared.
PLAIN_ROWS, _PLAIN_MOVES = 1024, 1 << 16


class Route(NamedTuple):
    """How one model works through one set of data."""

    device: Device = CPU
    #: No cell is missing.
    complete: bool = False
    #: A family may score by matrix products, wherever they are accurate.
    expands: bool = False
    #: The rows in a block, and the fits that are run side by side.
    block: int = 1 << 30
    batch: int = 1


def choose_route(
    device: Device, k: int, cells: int, complete: bool, width: Callable[[Route], int]
) -> Route:
    """The route of `k` components through `cells` numbers, holding `width` for each row."""
    route = Route(device, complete, k * cells >= _EXPANDED * device.thrift)
    return route._replace(block=device.rows_per_block(max(k, width(route))))


class Layout(NamedTuple):
    """A chain as `lanes` stretches of `length` steps, worked through `chunk` steps at a time."""

    rows: int
    lanes: int
    length: int
    chunk: int
    #: Whether a sequence can run on from one lane into the next.
    linked: bool = False
    #: Whether the textbook's recursions run it.
    plain: bool = False

    @property
    def chunks(self) -> int:
        return ceiling(self.length, self.chunk)


def choose_layout(route: Route, rows: int, period: int, states: int, plain: bool) -> Layout:
    """The lanes for sequences that each lie within one stretch of `period` rows."""
    device, block, sequences = route.device, route.block, rows // period
    few = route.batch * rows <= min(PLAIN_ROWS, device.single_lane) * device.thrift
    if plain or (few and rows * states**2 <= _PLAIN_MOVES * device.thrift):
        return Layout(rows, 1, rows, rows, plain=True)
    lanes = device.lanes(rows, states, block)
    linked = lanes > 1 and not device.keeps_whole(sequences, period, lanes)
    length = ceiling(rows, lanes)
    if lanes > 1 and not linked:
        length = period * ceiling(sequences, device.most_lanes(states, block))
        lanes = ceiling(rows, length)
    chunks = ceiling(length, max(1, min(block // lanes, device.chunk if linked else 512)))
    chunk = ceiling(length, chunks)
    if chunk > device.unroll:  # Steps left over from unrolling would cost a copy of the chunk.
        chunk += -chunk % device.unroll
        chunks = ceiling(length, chunk)
    # Padding may follow a whole sequence, but cannot stand where one runs on.
    return Layout(rows, lanes, chunks * chunk if linked else length, chunk, linked)


def batch_of_refits(replicates: int, rows: int, device: Device) -> int:
    """The batch that a bootstrap's layout is chosen for. A small one would not repay the lanes."""
    return replicates if device.wide or replicates * rows > 1 << 15 else 1


class Kernel(NamedTuple):
    """A family at work on blocks whose row axis is last, with its set-up done once."""

    #: block -> `(K, n)` log-probabilities.
    score: Callable[[Any], Array]
    #: block, `(K, n)` weights -> statistics.
    gather: Callable[[Any, Array], Any]
    #: If it makes a choice for each block, the choice, so that a pass can make it once instead.
    choice: "Choice | None" = None


class Choice(NamedTuple):
    """Two kernels for one job."""

    #: Whether the fast one is accurate for the present parameters.
    accurate: Array
    fast: Kernel
    exact: Kernel
    #: Turns the sum of what the fast one gathers into statistics.
    finish: Callable[[Any], Any] = lambda sums: sums

    def kernel(self) -> Kernel:
        def score(block: Any) -> Array:
            if self.fast.score is self.exact.score:
                return self.exact.score(block)
            return fast_or_exact(self.accurate, self.fast.score, self.exact.score, block)

        def gather(*inputs: Any) -> Any:
            def fast() -> Any:
                return self.finish(self.fast.gather(*inputs))

            return fast_or_exact(self.accurate, fast, lambda: self.exact.gather(*inputs))

        return Kernel(score, gather, self)


def each_component(function: Callable, parameters: tuple, entries: int, device: Device) -> Any:
    """Map over components in groups, given the `entries` that one of them holds at a time."""
    k = len(jax.tree.leaves(parameters)[0])
    most = max(1, (1 << 27 if device.wide else 1 << 17) // entries)
    if k <= most:
        return jax.vmap(function)(*parameters)
    group = max(size for size in range(1, most + 1) if k % size == 0)
    one = jax.checkpoint(lambda values: function(*values), prevent_cse=False)
    return jax.lax.map(one, parameters, batch_size=group if group > 1 else None)


# k-means, with centres `(K, D)` and rows `(N, D)`.


def search_unrolls(centers: Array, rows: int) -> bool:
    """Whether to write a search out as one kernel, which is quick to run but slow to compile."""
    return centers.size <= (256 if rows > 8192 and centers.shape[1] <= 4 else 64)


def distances_expand(centers: int, x: Array, device: Device) -> bool:
    """Whether a matrix product saves enough to pay for its checks."""
    return x.shape[1] > (16 if device.wide else 4) and centers * x.size > 1 << 17


def lloyd_skips(centers: Array, x: Array, device: Device) -> bool:
    """Whether picking rows out beats visiting all: not across devices, nor for little work."""
    if device.wide:
        return num_parts(x) == 1 and len(x) * len(centers) * (x.shape[1] + 8) >= 1 << 30
    return num_parts(x) == 1 and (len(x) > 8192 or (len(x) > 1024 and centers.size > 64))


def summing_route(centers: Array, device: Device) -> Route:
    """For a pass that searches nothing. Only a GPU spreads its rows over the clusters."""
    k, d = centers.shape
    block = device.rows_per_block(k + d) if device.wide else max(min((1 << 19) // d, 16384), 512)
    return Route(device, block=block)


def search_block(centers: Array, rows: int, device: Device) -> int:
    """The rows in one block of a search: enough for threads, yet only a share of them all."""
    if device.wide:
        return summing_route(centers, device).block
    most = min((1 << 21) // max(centers.shape[1], 2 * len(centers)), 16384)
    return even_size(rows, max(min(rows // 3, most), 512), 32)
