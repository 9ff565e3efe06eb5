"""Viterbi's algorithm: score the best path into each state, then walk back from the end."""

import jax.numpy as jnp
import numpy as np
from jax import Array

from jbayes.chain.forward import Trellis
from jbayes.numerics.arrays import trailing
from jbayes.numerics.logspace import Largest, finite, largest


def rescore(arrival: Array, log_emission: Array, largest: Largest = largest) -> tuple[Array, Array]:
    """The best paths' scores once they emit the row, less their peak, and that peak."""
    peak = largest(arrival + log_emission)
    return arrival + (log_emission - finite(peak)[None]), peak


def extend(scores: Array, log_transition: Array, largest: Largest = largest) -> Array:
    """The score of the best path into each next state."""
    return largest(scores[:, None] + log_transition)


def best_state(scores: Array, largest: Largest = largest) -> Array:
    """The first state of highest score, or -1 if none is possible."""
    best, index = largest(scores), trailing(np.arange(len(scores), dtype=np.int32), scores)
    state = -largest(jnp.where(scores == best[None], -index, -len(scores)))
    return jnp.where(best > -jnp.inf, state, -1)


def moves_into(log_transition: Array, state: Array) -> Array:
    """log P(next = `state` | now), for each state now. Nothing leads into -1."""
    return jnp.where(state < 0, -jnp.inf, log_transition[:, state])


def walk_back(trellis: Trellis, scores: Array) -> Array:
    """state[t] = argmax_i scores[t, i] + log transition[i, state[t + 1]]."""

    def step(later: Array, log_transition: Array, last: Array, scores: Array) -> tuple:
        state = best_state(scores + jnp.where(last, 0, moves_into(log_transition, later)))
        return state, state

    return trellis.scan(step, jnp.int32(0), (trellis.last, scores), reverse=True)


def viterbi(trellis: Trellis) -> tuple[Array, Array]:
    """The most probable path `(T,)`, and terms `(T,)` that add up to log P(path, rows)."""

    def step(arrival: Array, log_transition: Array, first: Array, log_emission: Array) -> tuple:
        scores, peak = rescore(jnp.where(first, trellis.log_initial, arrival), log_emission)
        return extend(scores, log_transition), (scores, peak)

    scores, peaks = trellis.scan(step, trellis.log_initial, (trellis.first, trellis.log_emission))
    return walk_back(trellis, scores), peaks
