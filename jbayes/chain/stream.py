"""Sequences as one stream of rows, and the stream cut into lanes that run side by side."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jbayes.numerics.arrays import ceiling
from jbayes.numerics.hardware import Shapes
from jbayes.numerics.struct import Struct, static
from jbayes.numerics.verbs import tuned_for


class Emissions(Struct):
    """Turns blocks of rows, with the row axis last, into `(K, n)` log-emissions.

    This one takes rows that are log-emissions already.
    """

    def scorer(self) -> Callable[[Any], Array]:
        return lambda block: block


class Chain(NamedTuple):
    initial: Array
    #: `(K, K)`, or None if each step brings its own.
    transition: Any
    emissions: Emissions


def as_flags(first: Any, last: Any, live: Any) -> Array:
    first, last, live = (jnp.asarray(flag, jnp.uint8) for flag in (first, last, live))
    return first | last << 1 | live << 2


class Steps(NamedTuple):
    """What is known of each step. Padding is a sequence of one step that is not `live`."""

    rows: Any
    #: `first`, `last` and `live`, in one array because cutting it is a slow transposition.
    flags: Array
    weight: Any = None
    #: The matrix that leads from each step to the next, if it varies.
    transition: Any = None

    @property
    def first(self) -> Array:
        return self.flags & 1 > 0

    @property
    def last(self) -> Array:
        return self.flags & 2 > 0

    @property
    def live(self) -> Array:
        return self.flags & 4 > 0

    def counted(self, values: Array) -> Array:
        """`values` times each step's weight, and exactly 0 where a step does not count."""
        values = jnp.where(self.live, values, 0)
        return values if self.weight is None else values * self.weight


class Layout(NamedTuple):
    """`lanes` stretches of `length` steps each, worked through `chunk` steps at a time."""

    rows: int
    lanes: int
    length: int
    chunk: int
    #: Whether a sequence can run on from one lane into the next.
    linked: bool
    #: Whether it is one lane so that derivatives can follow it.
    plain: bool
    shapes: Shapes

    @property
    def chunks(self) -> int:
        return ceiling(self.length, self.chunk)

    @property
    def warm_chunks(self) -> int:
        """The chunks from which a lane's message is guessed."""
        return min(ceiling(self.shapes.warm_up(self.length), self.chunk), self.chunks)

    def cut(self, array: Array, padding: Any = 0) -> Array:
        """`(N, ...)` -> `(chunks, ..., chunk, lanes)`."""

        def pad(array: Array, axis: int, size: int) -> Array:
            widths = [(0, size - array.shape[axis] if i == axis else 0) for i in range(array.ndim)]
            return jax.lax.pad(array, jnp.asarray(padding, array.dtype), [(*w, 0) for w in widths])

        array = pad(array, 0, self.lanes * self.length)
        array = pad(
            array.reshape(self.lanes, self.length, *array.shape[1:]), 1, self.chunks * self.chunk
        )
        array = array.reshape(self.lanes, self.chunks, self.chunk, *array.shape[2:])
        return jnp.moveaxis(array, (2, 0), (-2, -1))

    def join(self, array: Array) -> Array:
        """Undo `cut`."""
        array = jnp.moveaxis(array, (-2, -1), (2, 0))
        rest = array.shape[3:]
        return array.reshape(self.lanes, -1, *rest)[:, : self.length].reshape(-1, *rest)[
            : self.rows
        ]


class Stream(Struct):
    """All steps, in order."""

    steps: Steps
    #: Every sequence lies within one stretch of this many steps.
    period: int = static()
    #: About how many numbers scoring holds for each row.
    width: int = static()
    shapes: Shapes = static()

    def layout(self, states: int, plain: bool = False) -> Layout:
        rows, shapes = len(self.steps.first), self.shapes
        block = shapes.rows_per_block(max(states, self.width))
        lanes, sequences = 1 if plain else shapes.lanes(rows, states, block), rows // self.period
        linked = lanes > 1 and not shapes.keeps_whole(sequences, self.period, lanes)
        length = ceiling(rows, lanes)
        if lanes > 1 and not linked:
            length = self.period * ceiling(sequences, shapes.most_lanes(states, block))
            lanes = ceiling(rows, length)
        chunks = ceiling(length, max(1, min(block // lanes, shapes.chunk if linked else 512)))
        chunk = ceiling(length, chunks)
        if chunk > shapes.unroll:  # Steps left over from unrolling would cost a copy of the chunk.
            chunk += -chunk % shapes.unroll
            chunks = ceiling(length, chunk)
        # Padding may follow a whole sequence, but cannot stand where one runs on.
        return Layout(
            rows, lanes, chunks * chunk if linked else length, chunk, linked, plain, shapes
        )

    def in_lanes(self, states: int, *, plain: bool = False) -> "Track":
        """Cut the stream for the device, or leave it in one lane if `plain`."""
        layout = self.layout(states, plain)
        rows, weight, transition = jax.tree.map(
            layout.cut, (self.steps.rows, self.steps.weight, self.steps.transition)
        )
        steps = Steps(rows, layout.cut(self.steps.flags, as_flags(True, True, False)), weight)
        # Padding repeats a real row, which any family can score without making NaN.
        spare = jnp.argmax(self.steps.live)

        def fill(cut: Array, natural: Array) -> Array:
            alive = jnp.expand_dims(steps.live, tuple(range(1, natural.ndim)))
            return jnp.where(alive, cut, natural[spare][None, ..., None, None])

        rows, transition = jax.tree.map(
            fill, (rows, transition), (self.steps.rows, self.steps.transition)
        )
        return Track(steps._replace(rows=rows, transition=transition), layout)


class Track(Struct):
    """Steps whose leaves are `(chunks, ..., chunk, lanes)`."""

    steps: Steps
    layout: Layout = static()


def as_block(chunk: Any) -> Any:
    """`(..., chunk, lanes)` -> `(..., n)`."""
    return jax.tree.map(lambda leaf: leaf.reshape(*leaf.shape[:-2], -1), chunk)


def along_steps(
    step: Callable,
    matrix: Any,
    carry: Any,
    inputs: Any,
    layout: Layout,
    *,
    reverse: bool = False,
    differentiable: bool = False,
) -> Any:
    """Scan `step(matrix, carry, inputs)` along a chunk's steps, which are the second last axis.

    One lane leaves the vector units idle, so under `vmap` the batch takes the lanes' place. Reverse
    derivatives cannot follow that, so it is not done if they may be wanted.
    """

    def scan(matrix: Any, carry: Any, inputs: Any) -> Any:
        inputs = jax.tree.map(lambda leaf: jnp.moveaxis(leaf, -2, 0), inputs)
        one, unroll = functools.partial(step, matrix), layout.shapes.unroll
        carry, outputs = lax.scan(one, carry, inputs, reverse=reverse, unroll=unroll)
        return carry, jax.tree.map(lambda leaf: jnp.moveaxis(leaf, 0, -2), outputs)

    def side_by_side(size: int, batched: list, *arguments: Any) -> tuple[Any, Any]:
        def as_lanes(leaf: Array, mapped: bool) -> Array:
            return jnp.moveaxis(leaf[..., 0], 0, -1) if mapped else leaf

        matrix, carry, inputs = jax.tree.map(as_lanes, list(arguments), list(batched))
        carry = jax.tree.map(lambda leaf: jnp.broadcast_to(leaf, (*leaf.shape[:-1], size)), carry)
        results = jax.tree.map(
            lambda a: jnp.moveaxis(a, -1, 0)[..., None], scan(matrix, carry, inputs)
        )
        return results, jax.tree.map(lambda _: True, results)

    if differentiable or layout.plain or layout.lanes > 1:
        return scan(matrix, carry, inputs)
    folding = jax.custom_batching.custom_vmap(scan)
    folding.def_vmap(tuned_for(layout.shapes, side_by_side))
    return folding(matrix, carry, inputs)
