"""The chain's steps, driven over lanes a chunk at a time: forward, backward, and the walk back."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jbayes.chain import viterbi
from jbayes.fast.arithmetic import Log, MaxPlus, Scaled, tolerance
from jbayes.fast.lanes import Chain, Steps, Track, as_block
from jbayes.fast.relay import Recursion, relay
from jbayes.numerics.arrays import leading
from jbayes.numerics.logspace import divide, finite, log


class Filtered(NamedTuple):
    """One chunk of the forward pass, in its arithmetic. Leaves are `(..., chunk, lanes)`."""

    #: The law of each state given the rows so far.
    belief: Array
    #: log P(row | earlier rows).
    increment: Array


def _matrix(arithmetic: Log, chain: Chain) -> Any:
    """The transition matrix of all steps, or None if each brings its own."""
    return None if chain.varies else arithmetic.from_probability(chain.transition)[..., None]


def _matrices(arithmetic: Log, chain: Chain, steps: Steps) -> Any:
    """Those that a chunk's steps bring, `(K, K, chunk, lanes)`, or None."""
    if not chain.varies:
        return None
    probs, logs = chain.transition.at(as_block(steps.transition))
    own = probs if isinstance(arithmetic, Scaled) else logs
    return own.reshape(*own.shape[:2], *steps.flags.shape)


def forward(
    arithmetic: Log, chain: Chain, track: Track, keep: Callable[[Steps, Filtered], Any]
) -> tuple[Any, Array]:
    """Stack `keep` over the chunks. Also says if they are right, as in log space they are."""
    score, matrix, device = chain.scorer(), _matrix(arithmetic, chain), track.device
    log_initial, scaled = log(chain.initial)[:, None, None], isinstance(arithmetic, Scaled)
    states, dtype = len(chain.initial), chain.initial.dtype

    def step(matrix: Any, message: tuple, inputs: tuple) -> tuple[tuple, Filtered]:
        (prediction, underflow), (evidence, last, own) = message, inputs
        matrix = matrix if own is None else own
        belief, normalizer = arithmetic.update(prediction, evidence)
        following = arithmetic.predict(belief, matrix)
        following = device.stored(jnp.where(last, arithmetic.one, following))
        underflow = arithmetic.underflow(underflow, following, normalizer)
        return (following, underflow), Filtered(belief, arithmetic.to_log(normalizer))

    def run(message: Array, steps: Steps) -> tuple[Array, Filtered, Array]:
        # Only what depends on the step before is left inside the scan.
        scores = score(as_block(steps)).reshape(states, *steps.live.shape)
        scores = jnp.where(steps.live, scores, 0) + jnp.where(steps.first, log_initial, 0)
        shift = device.peak(lax.stop_gradient(scores))
        evidence = arithmetic.from_log(scores - finite(shift)[None])
        inputs = evidence, steps.last, _matrices(arithmetic, chain, steps)
        parts, best = (message[:states], message[states:]), isinstance(arithmetic, MaxPlus)
        parts, now = track.scan_chunk(step, matrix, parts, inputs, differentiable=best)
        return jnp.concatenate(parts), now, shift

    def chunk(message: Array, steps: Steps) -> tuple[Array, Any]:
        message, now, shift = run(message, steps)
        safe = ~jnp.isnan(message[states:]).any()
        return message, (keep(steps, now._replace(increment=now.increment + shift)), safe)

    def respond(message: Array, steps: Steps) -> tuple[Array, Array]:
        message, now, _ = run(message, steps)
        return message, now.increment.sum(axis=0)

    def combine(message: Array, responses: Array, scales: Array) -> tuple[Array, Array]:
        weights, scale = arithmetic.update(message, scales)
        return arithmetic.predict(weights, responses), scale

    recursion = Recursion(chunk, arithmetic.agree, False, is_sound=lambda out: out[1].all())
    if not scaled:
        basis = log(jnp.eye(states, dtype=dtype))[..., None]
        recursion = recursion._replace(respond=respond, basis=basis, combine=combine)
    blank = arithmetic.blank(states, track.layout.lanes, dtype)
    (kept, _), right = relay(recursion, track.steps, track, blank, may_give_up=scaled)
    return kept, right


def stored_order(arithmetic: Log, beliefs: Array) -> Array:
    """To and from the order in which the scaled scans write and read, which saves copies."""
    return beliefs.swapaxes(0, 1) if isinstance(arithmetic, Scaled) else beliefs


def backward(
    arithmetic: Log, chain: Chain, track: Track, beliefs: Array, keep: Callable, add: bool
) -> Any:
    """Stack or `add` `keep` over the chunks, given `forward`'s beliefs."""
    matrix, states, dtype = _matrix(arithmetic, chain), len(chain.initial), chain.initial.dtype

    def step(matrix: Any, later: Array, inputs: tuple) -> tuple[Array, tuple[Array, Array]]:
        belief, last, weight, own = inputs
        matrix = matrix if own is None else own
        smoothed, share = arithmetic.look_back(belief, matrix, later)
        smoothed = jnp.where(last, arithmetic.to_probability(belief), smoothed)
        share *= leading(weight, share)
        if share.ndim > later.ndim and track.layout.lanes > 1 and own is None:
            share = share.sum(axis=-1, keepdims=True)  # K^2 for each lane are too many to keep.
        return smoothed, (smoothed, share)

    def chunk(later: Array, inputs: tuple[Steps, Array]) -> tuple[Array, Any]:
        steps, laws = inputs[0], stored_order(arithmetic, inputs[1])
        own = _matrices(arithmetic, chain, steps)
        scanned = laws, steps.last, steps.counted((~steps.last).astype(dtype)), own
        later, (smoothed, shares) = track.scan_chunk(step, matrix, later, scanned, reverse=True)
        count = arithmetic.each_move if chain.varies else arithmetic.count_moves
        moves = count(laws, matrix if own is None else own, shares)
        # The recursion conserves the total, so it would never forget what rounding does to it.
        return divide(later, later.sum(axis=0, keepdims=True)), keep(steps, smoothed, moves)

    def agree(guess: Array, truth: Array) -> Array:
        return ~(jnp.abs(guess - truth) > tolerance(truth) / 2).any(axis=0)

    def combine(message: Array, responses: Array, _: None) -> tuple[Array, None]:
        return (message[:, None] * responses).sum(axis=0), None

    recursion = Recursion(chunk, agree, reverse=True)
    if not isinstance(arithmetic, Scaled):  # which gets here only with a chain that forgets
        basis = jnp.eye(states, dtype=dtype)[..., None]
        recursion = recursion._replace(basis=basis, combine=combine)
    blank = jnp.full((states, track.layout.lanes), 1 / states, dtype)
    return relay(recursion, (track.steps, beliefs), track, blank, add=add)[0]


def walk_back(chain: Chain, track: Track, scores: Array) -> Array:
    """`viterbi.walk_back` in lanes."""
    matrix, largest = _matrix(Log(track.device), chain), track.device.largest
    index = np.arange(len(chain.initial), dtype=np.int32)[:, None]

    def step(matrix: Any, later: Array, inputs: tuple) -> tuple[Array, Array]:
        scores, last, own = inputs
        matrix = matrix if own is None else own
        if len(index) <= 8 or matrix.shape[-1] > 1:  # Comparing then beats looking up.
            chosen = (later[None] == index)[:, None]
            moves = largest(jnp.where(chosen, matrix.swapaxes(0, 1), -jnp.inf))
        else:
            moves = viterbi.moves_into(matrix[..., 0], later)
        state = viterbi.best_state(scores + jnp.where(last, 0, moves), largest)
        return state, state

    def chunk(later: Array, inputs: tuple[Steps, Array]) -> tuple[Array, Array]:
        scanned = inputs[1], inputs[0].last, _matrices(Log(track.device), chain, inputs[0])
        return track.scan_chunk(step, matrix, later, scanned, reverse=True)

    def combine(message: Array, responses: Array, _: None) -> tuple[Array, None]:
        return jnp.where(message[None] == index, responses, -1).max(axis=0), None

    recursion = Recursion(chunk, jnp.equal, reverse=True, basis=jnp.asarray(index), combine=combine)
    # A lane's last step seldom goes against its own score, so that is the first guess.
    blank = scores[min(len(scores) - 1, track.warm_chunks), :, 0].argmax(axis=0).astype(jnp.int32)
    return relay(recursion, (track.steps, scores), track, blank)[0]
