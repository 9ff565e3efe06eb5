"""Sequences as one stream of rows, and the stream cut into lanes that run side by side."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
from jax import Array, lax

from jbayes.fast.devices import Device
from jbayes.fast.route import Layout, Route, choose_layout
from jbayes.numerics.arrays import ceiling, leading
from jbayes.numerics.batching import anywhere
from jbayes.numerics.logspace import log
from jbayes.numerics.struct import Struct, static


class Emissions(Struct):
    """Turns blocks of rows, with the row axis last, into `(K, n)` log-emissions.

    This one takes rows that are log-emissions already.
    """

    def scorer(self) -> Callable[[Any], Array]:
        return lambda block: block


class Varying(Protocol):
    """Probabilities that differ from step to step."""

    def at(self, block: Array) -> tuple[Array, Array]:
        """Them and their logarithms, from what a block of steps brings. Steps come last."""


class Given(Struct):
    """Each step brings its matrix itself."""

    def at(self, block: Array) -> tuple[Array, Array]:
        return block, log(block)


class Transposed(Struct):
    """The matrices of the mirrored chain."""

    matrices: Varying

    def at(self, block: Array) -> tuple[Array, Array]:
        probs, logs = self.matrices.at(block)
        return probs.swapaxes(0, 1), logs.swapaxes(0, 1)


class Chain(NamedTuple):
    initial: Array
    #: `(K, K)`, or `Varying`.
    transition: Any
    emissions: Emissions
    #: The law of a first step, if that is `Varying`. `initial` is then all ones.
    opening: Any = None

    @property
    def varies(self) -> bool:
        return isinstance(self.transition, Struct)

    @property
    def mirrored(self) -> Any:
        return Transposed(self.transition) if self.varies else self.transition.T

    def scorer(self) -> Callable[["Steps"], Array]:
        """Turns a block of steps into `(K, n)` log-emissions, with any `opening` in them."""

        def opened(steps: Steps) -> Array:
            logs = steps.if_any_first(lambda: self.opening.at(steps.opening)[1])
            return score(steps.rows) + jnp.where(steps.first, logs, 0)

        score = self.emissions.scorer()
        return (lambda steps: score(steps.rows)) if self.opening is None else opened

    def log_matrices(self, block: Any) -> Array:
        """`(K, K, n)` for what a block of steps brings, or `(K, K, 1)`."""
        return self.transition.at(block)[1] if self.varies else log(self.transition)[..., None]


def as_flags(first: Any, last: Any, live: Any) -> Array:
    first, last, live = (jnp.asarray(flag, jnp.uint8) for flag in (first, last, live))
    return first | last << 1 | live << 2


class Steps(NamedTuple):
    """What is known of each step. Padding is a sequence of one step that is not `live`."""

    rows: Any
    #: `first`, `last` and `live`, in one array because cutting it is a slow transposition.
    flags: Array
    weight: Any = None
    #: What decides the move from each step to the next, and the law of a first step, if they vary.
    transition: Any = None
    opening: Any = None

    @property
    def first(self) -> Array:
        return self.flags & 1 > 0

    @property
    def last(self) -> Array:
        return self.flags & 2 > 0

    @property
    def live(self) -> Array:
        return self.flags & 4 > 0

    def if_any_first[R](self, work: Callable[[], R]) -> R:
        """`work()`, or zeros if no sequence starts in these steps."""
        work = jax.jit(work)  # traced once, for its shapes and for the branch
        zeros = jax.tree.map(jnp.zeros_like, jax.eval_shape(work))
        return lax.cond(anywhere(self.first & self.live), work, lambda: zeros)

    def counted(self, values: Array) -> Array:
        """`values` times each step's weight, and exactly 0 where a step does not count."""
        values = jnp.where(self.live, values, 0)
        return values if self.weight is None else values * leading(self.weight, values)


class Stream(Struct):
    """All steps, in order."""

    steps: Steps
    #: Every sequence lies within one stretch of this many steps.
    period: int = static()
    route: Route = static()

    def in_batch(self, batch: int) -> "Stream":
        return self.replace(route=self.route._replace(batch=batch))

    def layout(self, states: int, plain: bool = False) -> Layout:
        return choose_layout(self.route, len(self.steps.flags), self.period, states, plain)

    def in_lanes(self, states: int, *, plain: bool = False) -> "Track":
        """Cut the stream for its route, or leave it in one lane if `plain`."""
        layout, (rows, flags, weight, *drives) = self.layout(states, plain), self.steps
        track = Track(self.steps, layout, self.route.device)
        steps = Steps(None, track.cut(flags, as_flags(True, True, False)))
        # Padding repeats a real row, which any family can score without making NaN.
        spare = jnp.argmax(self.steps.live)

        def filled(array: Array) -> Array:
            alive = jnp.expand_dims(steps.live, tuple(range(1, array.ndim)))
            return jnp.where(alive, track.cut(array), array[spare][None, ..., None, None])

        rows, drives = jax.tree.map(filled, (rows, drives))
        weight = jax.tree.map(track.cut, weight)
        return track.replace(steps=Steps(rows, steps.flags, weight, *drives))


class Track(Struct):
    """Steps whose leaves are `(chunks, ..., chunk, lanes)`."""

    steps: Steps
    layout: Layout = static()
    device: Device = static()

    @property
    def warm_chunks(self) -> int:
        """The chunks from which a lane's message is guessed."""
        layout = self.layout
        return min(ceiling(self.device.warm_up(layout.length), layout.chunk), layout.chunks)

    def cut(self, array: Array, padding: Any = 0) -> Array:
        """`(N, ...)` -> `(chunks, ..., chunk, lanes)`."""

        def pad(array: Array, axis: int, size: int) -> Array:
            widths = [(0, (size - n) * (i == axis), 0) for i, n in enumerate(array.shape)]
            return lax.pad(array, jnp.asarray(padding, array.dtype), widths)

        _, lanes, length, chunk, *_ = self.layout
        chunks = self.layout.chunks
        rest = array.shape[1:]
        array = pad(pad(array, 0, lanes * length).reshape(lanes, length, *rest), 1, chunks * chunk)
        return jnp.moveaxis(array.reshape(lanes, chunks, chunk, *rest), (2, 0), (-2, -1))

    def join(self, array: Array) -> Array:
        """Undo `cut`."""
        array, (rows, lanes, length, *_) = jnp.moveaxis(array, (-2, -1), (2, 0)), self.layout
        rest = array.shape[3:]
        return array.reshape(lanes, -1, *rest)[:, :length].reshape(-1, *rest)[:rows]

    def total(self, steps: Steps, values: Array) -> Array:
        """The weighted sum over a chunk. Lane by lane, since one running sum would drift."""
        return self.device.stored(steps.counted(values).sum(axis=0)).sum()

    def scan_chunk(
        self,
        step: Callable,
        matrix: Any,
        carry: Any,
        inputs: Any,
        *,
        reverse: bool = False,
        differentiable: bool = False,
    ) -> Any:
        """Scan `step(matrix, carry, inputs)` along a chunk's steps, the second last axis.

        One lane leaves the vector units idle, so under `vmap` the batch takes the lanes' place.
        Reverse derivatives cannot follow that, so it is not done if they may be wanted.
        """

        def scan(matrix: Any, carry: Any, inputs: Any) -> Any:
            inputs = jax.tree.map(lambda leaf: jnp.moveaxis(leaf, -2, 0), inputs)
            one, unroll = functools.partial(step, matrix), self.device.unroll
            carry, outputs = lax.scan(one, carry, inputs, reverse=reverse, unroll=unroll)
            return carry, jax.tree.map(lambda leaf: jnp.moveaxis(leaf, 0, -2), outputs)

        def side_by_side(size: int, batched: list, *arguments: Any) -> tuple[Any, Any]:
            def as_lanes(leaf: Array, mapped: bool) -> Array:
                return jnp.moveaxis(leaf[..., 0], 0, -1) if mapped else leaf

            matrix, carry, inputs = jax.tree.map(as_lanes, list(arguments), list(batched))
            carry = jax.tree.map(lambda a: jnp.broadcast_to(a, (*a.shape[:-1], size)), carry)
            results = scan(matrix, carry, inputs)
            results = jax.tree.map(lambda leaf: jnp.moveaxis(leaf, -1, 0)[..., None], results)
            return results, jax.tree.map(lambda _: True, results)

        if differentiable or self.layout.lanes > 1:
            return scan(matrix, carry, inputs)
        folding = jax.custom_batching.custom_vmap(scan)
        folding.def_vmap(side_by_side)
        return folding(matrix, carry, inputs)


def as_block(chunk: Any) -> Any:
    """`(..., chunk, lanes)` -> `(..., n)`."""
    return jax.tree.map(lambda leaf: leaf.reshape(*leaf.shape[:-2], -1), chunk)
