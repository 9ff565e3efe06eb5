"""The forward recursion: predict, weigh by the evidence, normalise."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jbayes.chain.arithmetic import MAX_PLUS, SCALED, Log
from jbayes.chain.relay import Recursion, relay
from jbayes.chain.stream import Chain, Steps, Track, along_steps, as_block
from jbayes.numerics.fusion import largest, once
from jbayes.numerics.logspace import finite, log


class Filtered(NamedTuple):
    """One chunk of the recursion, in its arithmetic. Leaves are `(..., chunk, lanes)`."""

    #: The law of each state given the rows so far.
    belief: Array
    #: log P(row | earlier rows).
    increment: Array
    #: The law of each next state, if the arithmetic `keeps_predictions`.
    prediction: Any


def shared_matrix(arithmetic: Log, chain: Chain) -> Any:
    """The encoded transition matrix, or None if each step brings its own."""
    return None if chain.transition is None else arithmetic.encode(chain.transition)[..., None]


def matrix_of(arithmetic: Log, shared: Any, own: Any) -> Array:
    return arithmetic.encode(own) if shared is None else shared


def forward(
    arithmetic: Log, chain: Chain, track: Track, report: Callable[[Steps, Filtered], Any]
) -> tuple[Any, Array]:
    """Stack `report` over the chunks. Also says if they are right, as in log space they are."""
    score, matrix = chain.emissions.scorer(), shared_matrix(arithmetic, chain)
    log_initial = log(chain.initial)[:, None, None]
    states, dtype = len(chain.initial), chain.initial.dtype

    def step(matrix: Any, message: tuple, inputs: tuple) -> tuple[tuple, Filtered]:
        (prediction, doubt), (evidence, last, transition) = message, inputs
        belief, normalizer = arithmetic.update(prediction, evidence)
        following = arithmetic.predict(belief, matrix_of(arithmetic, matrix, transition))
        following = once(jnp.where(last, arithmetic.one, following))
        doubt = arithmetic.doubt(doubt, following, normalizer)
        kept = following if arithmetic.keeps_predictions(states) else None
        return (following, doubt), Filtered(belief, arithmetic.to_log(normalizer), kept)

    def run(message: Array, steps: Steps) -> tuple[Array, Filtered, Array]:
        # Only what depends on the step before is left inside the scan.
        scores = score(as_block(steps.rows)).reshape(states, *steps.live.shape)
        scores = jnp.where(steps.live, scores, 0) + jnp.where(steps.first, log_initial, 0)
        shift = once(largest(lax.stop_gradient(scores)))
        inputs = (arithmetic.from_log(scores - finite(shift)), steps.last, steps.transition)
        parts, best = (message[:states], message[states:]), arithmetic is MAX_PLUS
        parts, now = along_steps(step, matrix, parts, inputs, track.layout, differentiable=best)
        return jnp.concatenate(parts), now, shift

    def chunk(message: Array, steps: Steps) -> tuple[Array, Any]:
        message, now, shift = run(message, steps)
        safe = ~jnp.isnan(message[states:]).any()
        now = now._replace(increment=now.increment + shift)
        return message, (report(steps, now), safe)

    def respond(message: Array, steps: Steps) -> tuple[Array, Array]:
        message, now, _ = run(message, steps)
        return message, now.increment.sum(axis=0)

    def combine(message: Array, responses: Array, scales: Array) -> tuple[Array, Array]:
        weights, scale = arithmetic.update(message, scales)
        return arithmetic.predict(weights, responses), scale

    recursion = Recursion(chunk, arithmetic.agree, False, is_sound=lambda out: out[1].all())
    if arithmetic is not SCALED:
        basis = log(jnp.eye(states, dtype=dtype))[..., None]
        recursion = recursion._replace(respond=respond, basis=basis, combine=combine)
    blank = arithmetic.blank(states, track.layout.lanes, dtype)
    (reports, _), right = relay(
        recursion, track.steps, track, blank, may_give_up=arithmetic is SCALED
    )
    return reports, right
