"""The forward-backward algorithm. The backward pass runs on smoothed probabilities themselves:

    P(i at t | all rows) = sum_j P(i at t | j at t + 1, rows up to t) P(j at t + 1 | all rows)

It needs no emissions, and its messages are probabilities, which cannot overflow.
"""

import jax.numpy as jnp
from jax import Array, lax

from jbayes.chain.forward import Trellis, forward


def look_back(predecessors: Array, later: Array) -> tuple[Array, Array]:
    """P(i now | all rows) and P(i now, j next | all rows), from the `later` step's law."""
    moves = predecessors * later[None]
    return moves.sum(axis=1), moves


def forward_backward(trellis: Trellis, weights: Array) -> tuple[Array, Array, Array]:
    """log P(row | earlier rows) `(T,)`, P(state | all rows) `(T, K)`, and the expected moves.

    The moves count by the `weights` of the steps that they leave. They are added up to `(K, K)`,
    unless each step has its own matrix.
    """

    def step(carry: tuple[Array, Array], inputs: tuple) -> tuple[tuple[Array, Array], tuple]:
        (later, total), (last, weight, log_belief, predecessors) = carry, inputs
        smoothed, moves = look_back(predecessors, later)
        smoothed = jnp.where(last, jnp.exp(log_belief), smoothed)
        moves = jnp.where(last, 0, weight * moves)
        return (smoothed, total + moves), (smoothed, moves if varies else None)

    log_beliefs, increments, predecessors = forward(trellis)
    varies = trellis.log_transition.ndim == 3
    start = jnp.zeros_like(log_beliefs[0]), jnp.zeros_like(predecessors[0])
    inputs = trellis.last, weights, log_beliefs, predecessors
    (_, total), (smoothed, moves) = lax.scan(step, start, inputs, reverse=True)
    return increments, smoothed, moves if varies else total
