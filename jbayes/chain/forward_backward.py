"""The forward-backward algorithm. The backward pass runs on smoothed probabilities themselves:

    P(i at t | all rows) = sum_j P(i at t | j at t + 1, rows up to t) P(j at t + 1 | all rows)

It needs no emissions, and its messages are probabilities, which cannot overflow.
"""

import jax.numpy as jnp
from jax import Array

from jbayes.chain.forward import Trellis, forward, scan_in_time
from jbayes.numerics.arrays import add_up
from jbayes.numerics.logspace import normalize


def predecessors(log_belief: Array, log_transition: Array) -> Array:
    """`(K, K)` values of P(i now | j next, rows so far)."""
    return normalize(log_belief[:, None] + log_transition)[0]


def look_back(predecessors: Array, later: Array) -> tuple[Array, Array]:
    """P(i now | all rows) and P(i now, j next | all rows), from the `later` step's law."""
    moves = predecessors * later[None]
    return add_up(moves.swapaxes(0, 1)), moves


def forward_backward(trellis: Trellis) -> tuple[Array, Array, Array]:
    """The increments of the log-likelihood `(T,)`, and both results of `look_back` at every step.

    The moves from a sequence's last step mean nothing.
    """

    def step(later: Array, inputs: tuple) -> tuple[Array, Array]:
        last, belief, predecessors = inputs
        smoothed = jnp.where(last, belief, look_back(predecessors, later)[0])
        return smoothed, smoothed

    log_beliefs, increments = forward(trellis)
    beliefs, before = jnp.exp(log_beliefs), predecessors(log_beliefs, trellis.log_transition)
    inputs = trellis.last, beliefs, before
    smoothed = scan_in_time(step, jnp.zeros_like(trellis.log_initial), inputs, reverse=True)
    return increments, smoothed, look_back(before, jnp.roll(smoothed, -1, axis=-1))[1]
