"""The backward recursion, on smoothed probabilities themselves.

    smoothed[t, i] = belief[t, i] sum_j transition[i, j] smoothed[t + 1, j] / prediction[t + 1, j]

It needs no emissions, and its messages are probabilities, which cannot overflow.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jbayes.chain.arithmetic import LOG, SCALED, Log, tolerance
from jbayes.chain.forward import Filtered, forward, matrix_of, shared_matrix
from jbayes.chain.relay import Recursion, relay
from jbayes.chain.stream import Chain, Steps, Track, along_steps
from jbayes.numerics.batching import fast_or_exact
from jbayes.numerics.logspace import divide

#: A chunk's steps, its smoothed probabilities and its expected `(K, K)` moves -> what to keep.
Report = Callable[[Steps, Array, Any], Any]


def _stored(arithmetic: Log, laws: tuple) -> tuple:
    """To and from the order in which the fast route's scans write and read, which saves copies."""
    return jax.tree.map(lambda leaf: leaf.swapaxes(0, 1), laws) if arithmetic is SCALED else laws


def backward(
    arithmetic: Log, chain: Chain, track: Track, laws: tuple, report: Report, add: bool
) -> Any:
    """Stack or `add` `report` over the chunks, given `forward`'s beliefs and predictions."""
    matrix = shared_matrix(arithmetic, chain)
    states, dtype = len(chain.initial), chain.initial.dtype

    def step(matrix: Any, later: Array, inputs: tuple) -> tuple[Array, tuple[Array, Array]]:
        (belief, prediction), last, weight, transition = inputs
        matrix = matrix_of(arithmetic, matrix, transition)
        smoothed, share = arithmetic.look_back(belief, prediction, matrix, later, weight)
        smoothed = jnp.where(last, arithmetic.to_probability(belief), smoothed)
        if share.ndim > later.ndim and track.layout.lanes > 1:
            # K^2 numbers for each lane are too many to keep.
            share = share.sum(axis=-1, keepdims=True)
        return smoothed, (smoothed, share)

    def chunk(later: Array, inputs: tuple[Steps, tuple]) -> tuple[Array, Any]:
        steps, laws = inputs[0], _stored(arithmetic, inputs[1])
        scanned = (laws, steps.last, steps.counted((~steps.last).astype(dtype)), steps.transition)
        later, (smoothed, shares) = along_steps(
            step, matrix, later, scanned, track.layout, reverse=True
        )
        moves = None
        if matrix is not None:
            moves = arithmetic.count_moves(laws[0], matrix, shares)
        # The recursion conserves the total, so it would never forget what rounding does to it.
        return divide(later, later.sum(axis=0)), report(steps, smoothed, moves)

    def agree(guess: Array, truth: Array) -> Array:
        return ~(jnp.abs(guess - truth) > tolerance(truth) / 2).any(axis=0)

    def combine(message: Array, responses: Array, _: None) -> tuple[Array, None]:
        return (message[:, None] * responses).sum(axis=0), None

    recursion = Recursion(chunk, agree, reverse=True)
    if arithmetic is not SCALED:  # which gets here only with a chain that forgets
        recursion = recursion._replace(
            basis=jnp.eye(states, dtype=dtype)[..., None], combine=combine
        )
    blank = jnp.full((states, track.layout.lanes), 1 / states, dtype)
    return relay(recursion, (track.steps, laws), track, blank, add=add)[0]


def smooth(
    chain: Chain, track: Track, report: Report, *, add: bool = False, plain: bool = False
) -> tuple[Array, Any]:
    """The weighted log-likelihood and the stacked reports, by the fastest route that is right."""

    def keep(arithmetic: Log, steps: Steps, now: Filtered) -> tuple:
        laws = _stored(arithmetic, (now.belief, now.prediction))
        return laws, steps.counted(now.increment).sum()

    def finish(arithmetic: Log, kept: tuple) -> tuple[Array, Any]:
        laws, totals = kept
        return totals.sum(), backward(arithmetic, chain, track, laws, report, add)

    def exact() -> tuple[Array, Any]:
        return finish(LOG, forward(LOG, chain, track, partial(keep, LOG))[0])

    if plain:
        return exact()
    kept, right = forward(SCALED, chain, track, partial(keep, SCALED))
    return fast_or_exact(right, lambda: finish(SCALED, kept), exact)
