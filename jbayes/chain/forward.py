"""The forward recursion: predict, weigh by the evidence, normalise."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jbayes.chain.arithmetic import SCALED, Log
from jbayes.chain.relay import Recursion, relay
from jbayes.chain.stream import Chain, Steps, Track, along_steps, as_block
from jbayes.numerics.logspace import finite, log


class Filtered(NamedTuple):
    """One chunk of the recursion, in its arithmetic. Leaves are `(..., chunk, lanes)`."""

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

    def step(prediction: Array, inputs: tuple) -> tuple[Array, tuple]:
        evidence, last, transition = inputs
        belief, normalizer = arithmetic.update(prediction, evidence)
        following = arithmetic.predict(belief, matrix(transition))
        following = jnp.where(last, arithmetic.one, arithmetic.guard(following, normalizer))
        return following, (belief, normalizer)

    def run(message: Array, steps: Steps) -> tuple[Array, Array, Array, Array]:
        # Only what depends on the step before is left inside the scan.
        scores = score(as_block(steps.rows)).reshape(states, *steps.live.shape)
        scores = jnp.where(steps.live, scores, 0) + jnp.where(steps.first, log_initial, 0)
        shift = lax.stop_gradient(scores).max(axis=0)
        evidence = arithmetic.from_log(scores - finite(shift))
        inputs = (evidence, steps.last, steps.transition)
        message, (beliefs, normalizers) = along_steps(step, message, inputs, track.layout)
        return message, beliefs, arithmetic.to_log(normalizers), shift

    def chunk(message: Array, steps: Steps) -> tuple[Array, Any]:
        message, beliefs, surprises, shift = run(message, steps)
        safe = jnp.isfinite(surprises.sum() + message.sum()) if arithmetic is SCALED else True
        return message, (report(steps, Filtered(beliefs, surprises + shift)), jnp.asarray(safe))

    def respond(message: Array, steps: Steps) -> tuple[Array, Array]:
        message, _, surprises, _ = run(message, steps)
        return message, surprises.sum(axis=0)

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
