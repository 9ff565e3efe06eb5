"""The forward algorithm, in logarithms: weigh the prediction by the evidence, and predict again.

States run along the first axis. The steps take any further axes, so `fast/` can run them in lanes.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jbayes.numerics.arrays import rows_first, rows_last
from jbayes.numerics.logspace import finite, logsumexp


class Trellis(NamedTuple):
    """Sequences, one after another along the last axis, and the chain that runs through them."""

    #: `(K,)`.
    log_initial: Array
    #: `(K, K, T)`: from state i at step t to state j at the next.
    log_transition: Array
    #: `(K, T)`.
    log_emission: Array
    #: `(T,)`: whether a step starts a sequence, and whether it ends one.
    first: Array
    last: Array


def scan_in_time(step: Callable, carry: Any, inputs: Any, reverse: bool = False) -> Any:
    """The outputs of `lax.scan` along the last axis."""
    return rows_last(lax.scan(step, carry, rows_first(inputs), reverse=reverse)[1])


def update(log_prediction: Array, log_emission: Array) -> tuple[Array, Array]:
    """Bayes' rule: log P(state | rows so far), and log P(this row | earlier rows)."""
    # Shifting the emissions first keeps an outlier from rounding the prediction away.
    peak = lax.stop_gradient(log_prediction + log_emission).max(axis=0)
    joint = log_prediction + (log_emission - finite(peak)[None])
    rest = logsumexp(joint)
    return joint - finite(rest)[None], peak + rest


def predict(log_belief: Array, log_transition: Array) -> Array:
    """log P(next state | rows so far)."""
    return logsumexp(log_belief[:, None] + log_transition)


def forward(trellis: Trellis) -> tuple[Array, Array]:
    """The results of `update` at every step, `(K, T)` and `(T,)`."""

    def step(log_prediction: Array, inputs: tuple) -> tuple[Array, tuple[Array, Array]]:
        first, log_emission, log_transition = inputs
        log_prediction = jnp.where(first, trellis.log_initial, log_prediction)
        log_belief, increment = update(log_prediction, log_emission)
        return predict(log_belief, log_transition), (log_belief, increment)

    inputs = trellis.first, trellis.log_emission, trellis.log_transition
    return scan_in_time(step, trellis.log_initial, inputs)
