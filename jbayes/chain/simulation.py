"""Paths of the chain itself, with no rows to go by."""

import jax
import jax.numpy as jnp
from jax import Array

from jbayes.chain.stream import Chain, Emissions, Steps, Stream, as_flags
from jbayes.chain.viterbi import walk_back
from jbayes.numerics.hardware import Shapes
from jbayes.numerics.logspace import log


def simulate(key: Array, initial: Array, transition: Array, first: Array, shapes: Shapes) -> Array:
    """One state for each flag in `first`, which says where a sequence starts afresh.

    With time and the matrix mirrored, this is the walk that samples posterior paths.
    """
    last, n, k = first[::-1], len(first), len(initial)
    noise = jax.random.gumbel(key, (n, k), initial.dtype, mode="high")
    scores = noise + jnp.where(last[:, None], log(initial), 0)
    steps = Steps(scores, as_flags(jnp.roll(last, 1), last, True))
    track = Stream(steps, n, k, shapes).in_lanes(k)
    return walk_back(Chain(initial, transition.T, Emissions()), track, track.steps.rows)[::-1]
