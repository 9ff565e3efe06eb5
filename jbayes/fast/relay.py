"""Run a recursion in all lanes at once, though each needs a message from its neighbour.

The messages are guessed, and after a sweep each guess is held against the message that really
arrived. A chain that forgets its past passes at once or within a few sweeps. For one that never
does, the messages are worked out: from every lane's response to each pure state, or, where that
would cost too much, one lane after another.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jbayes.fast.blocks import scan_sum
from jbayes.fast.lanes import Steps, Track
from jbayes.numerics.arrays import select, take
from jbayes.numerics.batching import anywhere
from jbayes.numerics.logspace import finite

#: Sweeps before a route that cannot work its messages out gives up.
_MOST_SWEEPS = 16


class Recursion(NamedTuple):
    """A recursion along lanes. Messages have the lanes on their last axis."""

    #: message, chunk of inputs -> next message, the chunk's output.
    chunk: Callable[[Array, Any], tuple[Array, Any]]
    #: guess, truth -> whether they agree, for each lane.
    agree: Callable[[Array, Array], Array]
    reverse: bool
    #: message, chunk of inputs -> next message, and how it scales. Defaults to `chunk`'s.
    respond: Callable[[Array, Any], tuple[Array, Any]] | None = None
    #: One message for each pure state, `(K, ..., 1)`; None if messages cannot be worked out.
    basis: Array | None = None
    #: Messages, the lanes' responses to the basis, their scales -> outgoing messages, their scale.
    combine: Callable[[Array, Array, Any], tuple[Array, Any]] | None = None
    #: Stacked outputs -> whether sweeping on is of any use.
    is_sound: Callable[[Any], Array] = lambda outputs: jnp.asarray(True)


def relay(
    recursion: Recursion,
    inputs: Any,
    track: Track,
    blank: Array,
    *,
    add: bool = False,
    may_give_up: bool = False,
) -> tuple[Any, Array]:
    """The stacked outputs, and whether they are right, as they are unless it `may_give_up`.

    Args:
        blank: Messages that know nothing.
        add: Whether to add the outputs up instead.
    """
    reverse, scan = recursion.reverse, scan_sum if add else lax.scan
    layout, flags = track.layout, track.steps.flags
    cut = Steps(None, flags[-1, -1]).last if reverse else Steps(None, flags[0, 0]).first
    recursion = recursion._replace(chunk=jax.jit(recursion.chunk))  # so that it is traced once

    def sweep(messages: Array, inputs: Any = inputs) -> tuple[Array, Any]:
        return scan(recursion.chunk, messages, inputs, reverse=reverse)

    def hand_on(messages: Array) -> Array:
        return jnp.roll(messages, -1 if reverse else 1, axis=-1)

    if not layout.linked:
        outputs = sweep(blank)[1]
        return outputs, recursion.is_sound(outputs)

    def unsettled(state: tuple) -> Array:
        sweeps, _, outputs, settled = state
        hopeful = (sweeps == 0) | (recursion.is_sound(outputs) & (sweeps < _MOST_SWEEPS))
        return anywhere(~settled & (hopeful | (not may_give_up)))

    def again(state: tuple) -> tuple:
        sweeps, guess, *_ = state
        solved = jnp.asarray(False)
        if recursion.basis is not None:
            solved = sweeps == track.device.patience(len(recursion.basis), layout.lanes)
            guess = lax.cond(solved, lambda: _solve(recursion, inputs, track, blank), lambda: guess)
        outgoing, outputs = sweep(guess)
        truth = hand_on(outgoing)
        right = recursion.agree(guess, truth) | cut
        return sweeps + 1, jnp.where(right, guess, truth), outputs, right.all() | solved

    def warm_up(messages: Array, index: Array) -> tuple[Array, None]:
        return recursion.chunk(messages, take(inputs, index))[0], None

    near_end = jnp.arange(track.warm_chunks) + (0 if reverse else layout.chunks - track.warm_chunks)
    guess = hand_on(lax.scan(warm_up, blank, near_end, reverse=reverse)[0])
    nothing = jax.tree.map(jnp.zeros_like, jax.eval_shape(sweep, blank)[1])
    start = (jnp.asarray(0), guess, nothing, jnp.asarray(False))
    _, _, outputs, settled = lax.while_loop(unsettled, again, start)
    return outputs, settled & recursion.is_sound(outputs)


def _solve(recursion: Recursion, inputs: Any, track: Track, blank: Array) -> Array:
    """Every lane's true incoming message."""
    assert recursion.basis is not None
    layout, reverse = track.layout, recursion.reverse
    respond = recursion.respond or (lambda *args: (recursion.chunk(*args)[0], None))

    def through(message: Array) -> _Stretch:
        messages = jnp.broadcast_to(message, blank.shape)
        messages, scales = lax.scan(respond, messages, inputs, reverse=reverse)
        return _Stretch(messages, None if scales is None else scales.sum(axis=0), None)

    def by_running(message: Array, lane: Array) -> tuple[Array, Array]:
        def as_one_chunk(leaf: Array) -> Array:
            leaf = jnp.moveaxis(leaf[..., lane], 0, -2)
            return leaf.reshape(*leaf.shape[:-2], -1, 1)

        return respond(message[..., None], jax.tree.map(as_one_chunk, inputs))[0][..., 0], message

    if not track.device.affords_responses(len(recursion.basis), layout.lanes):
        lanes = jnp.arange(layout.lanes)
        return jnp.moveaxis(lax.scan(by_running, blank[..., 0], lanes, reverse=reverse)[1], 0, -1)
    each = jax.vmap(through)(recursion.basis)._replace(restarts=track.steps.last.any(axis=(0, 1)))
    return _by_doubling(recursion, each, blank)


class _Stretch(NamedTuple):
    """For each lane, how a run of lanes that ends with it responds to each pure state."""

    responses: Array
    scales: Any
    #: Whether a sequence ends within it, so that nothing passes through.
    restarts: Any


def _by_doubling(recursion: Recursion, lanes: _Stretch, blank: Array) -> Array:
    """Join each stretch to the one before it until all reach back to the start."""
    count, direction = blank.shape[-1], -1 if recursion.reverse else 1
    place = jnp.arange(count)[::direction]

    def cross(message: Array, stretch: _Stretch) -> tuple[Array, Any]:
        assert recursion.combine is not None
        outgoing, scale = recursion.combine(message, stretch.responses, stretch.scales)
        return jnp.where(stretch.restarts, stretch.responses[0], outgoing), scale

    def double(level: Array, later: _Stretch) -> _Stretch:
        earlier = jax.tree.map(lambda leaf: jnp.roll(leaf, direction << level, axis=-1), later)
        responses, scales = jax.vmap(cross, (0, None))(earlier.responses, later)
        if scales is not None:  # Only their differences matter, which keep their digits near 0.
            scales = earlier.scales + scales
            scales -= finite(scales.max(axis=0, keepdims=True))
        joined = _Stretch(responses, scales, earlier.restarts | later.restarts)
        return select(place >= 1 << level, joined, later)

    outgoing, _ = cross(blank, lax.fori_loop(0, (count - 1).bit_length(), double, lanes))
    return jnp.where(place > 0, jnp.roll(outgoing, direction, axis=-1), blank)
