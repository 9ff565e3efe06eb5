"""The forward recursion: predict, weigh by the evidence, normalise."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jbayes.chain.arithmetic import SCALED, Log
from jbayes.chain.relay import Recursion, relay
from jbayes.chain.stream import Chain, Steps, Track, as_block, by_state, by_step
from jbayes.numerics.logspace import finite, log


class Filtered(NamedTuple):
    """One chunk of the recursion, in its arithmetic. Leaves are `(..., chunk, lanes)`."""

    #: The law of each state given the earlier rows; `one` at a first step.
    prediction: Array
    #: The law of each state given the rows so far.
    belief: Array
    #: log P(row | earlier rows).
    increment: Array


def matrices(arithmetic: Log, chain: Chain) -> Callable[[Any], Array]:
    """A step's own transition matrices, or None -> the matrices to use, encoded."""
    if chain.transition is None:
        return arithmetic.encode
    shared = arithmetic.encode(chain.transition)[..., None]
    return lambda _: shared


def forward(
    arithmetic: Log, chain: Chain, track: Track, report: Callable[[Steps, Filtered], Any]
) -> tuple[Any, Array]:
    """Stack `report` over the chunks. Also says if they are right, as in log space they are."""
    score, matrix = chain.emissions.scorer(), matrices(arithmetic, chain)
    log_initial = log(chain.initial)[:, None, None]
    states, dtype = len(chain.initial), chain.initial.dtype

    def step(prediction: Array, inputs: tuple) -> tuple[Array, Array]:
        evidence, last, transition = inputs
        belief, _ = arithmetic.update(prediction, evidence)
        following = arithmetic.predict(belief, matrix(transition))
        return jnp.where(last, arithmetic.one, following), prediction

    def run(message: Array, steps: Steps) -> tuple[Array, Array, Array, Array]:
        # Only what depends on the step before is left inside the scan.
        scores = score(as_block(steps.rows)).reshape(states, *steps.live.shape)
        scores = jnp.where(steps.live, scores, 0) + jnp.where(steps.first, log_initial, 0)
        shift = lax.stop_gradient(scores).max(axis=0)
        evidence = arithmetic.from_log(scores - finite(shift))
        inputs = by_step((evidence, steps.last, steps.transition))
        message, predictions = lax.scan(step, message, inputs, unroll=track.layout.shapes.unroll)
        return message, by_state(predictions), evidence, shift

    def chunk(message: Array, steps: Steps) -> tuple[Array, Any]:
        message, predictions, evidence, shift = run(message, steps)
        beliefs, normalizers = arithmetic.update(predictions, evidence)
        filtered = Filtered(predictions, beliefs, arithmetic.to_log(normalizers) + shift)
        return message, (report(steps, filtered), arithmetic.is_safe(predictions, normalizers))

    def respond(message: Array, steps: Steps) -> tuple[Array, Array]:
        message, predictions, evidence, _ = run(message, steps)
        return message, arithmetic.update(predictions, evidence)[1].sum(axis=0)

    def combine(message: Array, responses: Array, scales: Array, lane: Array) -> Array:
        scales = scales.sum(axis=1)
        weights, _ = arithmetic.update(message, scales)
        restarts = track.steps.last[..., lane].any()
        return jnp.where(restarts, responses[0], arithmetic.total(weights[:, None] + responses))

    recursion = Recursion(chunk, arithmetic.agree, False, is_sound=lambda out: out[1].all())
    if arithmetic is not SCALED:
        basis = log(jnp.eye(states, dtype=dtype))[..., None]
        recursion = recursion._replace(respond=respond, basis=basis, combine=combine)
    blank = jnp.full((states, track.layout.lanes), arithmetic.one, dtype)
    (reports, _), right = relay(
        recursion,
        track.steps,
        track.layout,
        blank,
        track.steps.first[0, 0],
        may_give_up=arithmetic is SCALED,
    )
    return reports, right
