"""The forward algorithm, in logarithms: weigh the prediction by the evidence, and predict again.

States run along the first axis. The steps take any further axes, so `fast/` can run them in lanes.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jbayes.numerics.logspace import finite, logsumexp, normalize


class Trellis(NamedTuple):
    """Sequences, one after another, and the chain that runs through them."""

    #: `(K,)`.
    log_initial: Array
    #: `(K, K)`, or `(T, K, K)`: from state i at a step to state j at the next.
    log_transition: Array
    #: `(T, K)`.
    log_emission: Array
    #: `(T,)`: whether a step starts a sequence, and whether it ends one.
    first: Array
    last: Array

    def scan(self, step: Any, carry: Any, inputs: tuple, reverse: bool = False) -> Any:
        """The stacked outputs of `step(carry, log_transition, *inputs)`."""
        shared: tuple = (self.log_transition,)
        if self.log_transition.ndim == 3:
            inputs, shared = shared + inputs, ()
        return lax.scan(lambda c, now: step(c, *shared, *now), carry, inputs, reverse=reverse)[1]


def update(log_prediction: Array, log_emission: Array) -> tuple[Array, Array]:
    """Bayes' rule: log P(state | rows so far), and log P(this row | earlier rows)."""
    # Shifting the emissions first keeps an outlier from rounding the prediction away.
    peak = lax.stop_gradient(log_prediction + log_emission).max(axis=0)
    joint = log_prediction + (log_emission - finite(peak)[None])
    rest = logsumexp(joint)
    return joint - finite(rest)[None], peak + rest


def predict(log_belief: Array, log_transition: Array) -> tuple[Array, Array]:
    """log P(next state | rows so far), and the `predecessors`: P(i now | j next, rows so far)."""
    return normalize(log_belief[:, None] + log_transition)[::-1]


def forward(trellis: Trellis) -> tuple[Array, Array, Array]:
    """At every step, both results of `update` and the predecessors."""

    def step(
        log_prediction: Array, log_transition: Array, first: Array, log_emission: Array
    ) -> Any:
        log_prediction = jnp.where(first, trellis.log_initial, log_prediction)
        log_belief, increment = update(log_prediction, log_emission)
        log_prediction, predecessors = predict(log_belief, log_transition)
        return log_prediction, (log_belief, increment, predecessors)

    return trellis.scan(step, trellis.log_initial, (trellis.first, trellis.log_emission))
