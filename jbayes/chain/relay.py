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

from jbayes.chain.stream import Layout
from jbayes.numerics.batching import anywhere
from jbayes.numerics.blocks import scan_sum

#: Sweeps before the messages are worked out, and before a route that cannot do so gives up.
_PATIENCE, _MOST_SWEEPS = 3, 16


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
    #: One lane's message, its responses to the basis and their scales -> its outgoing message.
    combine: Callable[..., Array] | None = None
    #: Stacked outputs -> whether sweeping on is of any use.
    is_sound: Callable[[Any], Array] = lambda outputs: jnp.asarray(True)


def relay(
    recursion: Recursion,
    inputs: Any,
    layout: Layout,
    blank: Array,
    cut: Array,
    *,
    add: bool = False,
    may_give_up: bool = False,
) -> tuple[Any, Array]:
    """The stacked outputs, and whether they are right, as they are unless it `may_give_up`.

    Args:
        blank: Messages that know nothing.
        add: Whether to add the outputs up instead.
        cut: For each lane, whether it ignores its message.
    """
    reverse, scan = recursion.reverse, scan_sum if add else lax.scan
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
        solved = (recursion.basis is not None) & (sweeps == _PATIENCE)
        if recursion.basis is not None:
            guess = lax.cond(
                solved, lambda: _solve(recursion, inputs, layout, blank), lambda: guess
            )
        outgoing, outputs = sweep(guess)
        truth = hand_on(outgoing)
        right = recursion.agree(guess, truth) | cut
        return sweeps + 1, jnp.where(right, guess, truth), outputs, right.all() | solved

    def warm_up(messages: Array, index: Array) -> tuple[Array, None]:
        return recursion.chunk(messages, jax.tree.map(lambda leaf: leaf[index], inputs))[0], None

    near_end = jnp.arange(layout.warm_chunks) + (
        0 if reverse else layout.chunks - layout.warm_chunks
    )
    guess = hand_on(lax.scan(warm_up, blank, near_end, reverse=reverse)[0])
    nothing = jax.tree.map(jnp.zeros_like, jax.eval_shape(sweep, blank)[1])
    start = (jnp.asarray(0), guess, nothing, jnp.asarray(False))
    _, _, outputs, settled = lax.while_loop(unsettled, again, start)
    return outputs, settled & recursion.is_sound(outputs)


def _solve(recursion: Recursion, inputs: Any, layout: Layout, blank: Array) -> Array:
    """Every lane's true incoming message."""
    assert recursion.basis is not None and recursion.combine is not None
    reverse, combine = recursion.reverse, recursion.combine
    respond = recursion.respond or (lambda *args: (recursion.chunk(*args)[0], None))

    def through(message: Array) -> tuple[Array, Any]:
        return lax.scan(respond, jnp.broadcast_to(message, blank.shape), inputs, reverse=reverse)

    def by_responses(message: Array, lane: Array) -> tuple[Array, Array]:
        own = jax.tree.map(lambda leaf: leaf[..., lane], responses)
        return combine(message, *own, lane), message

    def by_running(message: Array, lane: Array) -> tuple[Array, Array]:
        def as_one_chunk(leaf: Array) -> Array:
            leaf = jnp.moveaxis(leaf[..., lane], 0, -2)
            return leaf.reshape(*leaf.shape[:-2], -1, 1)

        return respond(message[..., None], jax.tree.map(as_one_chunk, inputs))[0][..., 0], message

    step = by_running
    if layout.shapes.affords_responses(len(recursion.basis), layout.lanes):
        responses, step = jax.vmap(through)(recursion.basis), by_responses
    messages = lax.scan(step, blank[..., 0], jnp.arange(layout.lanes), reverse=reverse)[1]
    return jnp.moveaxis(messages, 0, -1)
