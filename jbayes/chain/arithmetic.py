"""The three arithmetics that one recursion runs in. States come first in arrays, lanes last.

A matrix is `(K, K, 1)`, or `(K, K, lanes)` if each lane has its own.
"""

import functools
from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from jbayes.numerics.arrays import einsum, gram, matmul
from jbayes.numerics.fusion import add_up, largest, max_plus, once, smallest
from jbayes.numerics.logspace import finite, log, logsumexp, normalize
from jbayes.numerics.verbs import shapes

#: Up to this many states, a product written out as a sum fuses with its neighbours.
_FEW = 12


def _apply(matrix: Array, vectors: Array) -> Array:
    """sum_i matrix[i, j] vectors[i]."""
    if len(matrix) <= _FEW or matrix.shape[-1] > 1:
        return functools.reduce(jnp.add, map(jnp.multiply, matrix, vectors))
    return matmul(matrix[..., 0].T, vectors)


def tolerance(values: Array) -> float:
    """How far rounding alone can part two runs of one lane."""
    return 32 * float(jnp.finfo(values.dtype).eps)


class Log:
    """Log-probabilities: always right, at K^2 exponentials a step."""

    #: The prediction for a first step, whose emissions carry the initial law.
    one = 0.0

    def encode(self, probabilities: Array) -> Array:
        return log(probabilities)

    def to_log(self, values: Array) -> Array:
        return values

    def to_probability(self, values: Array) -> Array:
        return jnp.exp(values)

    def from_log(self, values: Array) -> Array:
        return values

    def total(self, values: Array) -> Array:
        return logsumexp(values)

    def update(self, prediction: Array, evidence: Array) -> tuple[Array, Array]:
        """Bayes' rule: the belief, and the normaliser."""
        # Shifting the evidence first keeps an outlier from rounding the prediction away.
        peak = lax.stop_gradient(prediction + evidence).max(axis=0)
        joint = prediction + (evidence - finite(peak))
        rest = self.total(joint)
        return joint - finite(rest), peak + rest

    def predict(self, belief: Array, matrix: Array) -> Array:
        return self.total(belief[:, None] + matrix)

    def agree(self, guess: Array, truth: Array) -> Array:
        apart = jnp.abs(guess - truth) > tolerance(truth) * (1 + jnp.abs(finite(truth)) / 8)
        return ~apart.any(axis=0)

    def blank(self, states: int, lanes: int, dtype: Any) -> Array:
        """Messages that know nothing: predictions, with a row of `doubt` if there can be any."""
        return jnp.zeros((states, lanes), dtype)

    def doubt(self, before: Array, prediction: Array, normalizer: Array) -> Array:
        """A bound on the probability that underflow has taken from a prediction."""
        return before

    def keeps_predictions(self, states: int) -> bool:
        """Whether storing the predictions for `look_back` beats making them again."""
        return False

    def look_back(
        self, belief: Array, prediction: Any, matrix: Array, later: Array, weight: Array
    ) -> tuple:
        """The smoothed law of a step from the `later` one, and its share in `count_moves`."""
        moves = normalize(belief[:, None] + matrix)[0] * later
        return add_up(moves.swapaxes(0, 1)), moves * weight

    def count_moves(self, beliefs: Array, matrix: Array, shares: Array) -> Array:
        """The expected `(K, K)` moves in a chunk."""
        return shares.sum(axis=(-2, -1))


class MaxPlus(Log):
    """Log-probabilities of best paths."""

    def total(self, values: Array) -> Array:
        return largest(values)

    def update(self, prediction: Array, evidence: Array) -> tuple[Array, Array]:
        peak = once(self.total(prediction + evidence))
        return once(prediction + (evidence - finite(peak))), peak

    def predict(self, belief: Array, matrix: Array) -> Array:
        return max_plus(belief, matrix)


class Scaled(Log):
    """Probabilities, normalised at each step: several times faster, and right unless in `doubt`."""

    one = 1.0

    def encode(self, probabilities: Array) -> Array:
        return probabilities

    def to_log(self, values: Array) -> Array:
        return jnp.log(values)

    def to_probability(self, values: Array) -> Array:
        return values

    def from_log(self, values: Array) -> Array:
        return jnp.exp(values)

    def update(self, prediction: Array, evidence: Array) -> tuple[Array, Array]:
        joint = prediction * evidence
        total = once(add_up(joint, _FEW))
        return once(joint * once(1 / total)), total

    def predict(self, belief: Array, matrix: Array) -> Array:
        return _apply(matrix, belief)

    def agree(self, guess: Array, truth: Array) -> Array:
        return ~(jnp.abs(guess - truth) > tolerance(truth) * truth).any(axis=0)

    def blank(self, states: int, lanes: int, dtype: Any) -> Array:
        return jnp.ones((states + 1, lanes), dtype).at[states].set(0)

    def doubt(self, before: Array, prediction: Array, normalizer: Array) -> Array:
        # What was lost might have explained every row since as well as any state did. It is
        # forgotten once it is below the rounding of every prediction, and NaN once it may matter.
        limits = jnp.finfo(prediction.dtype)
        lost = (before + len(prediction) ** 2 * limits.tiny) / normalizer
        forgotten = lost < smallest(prediction) * limits.eps
        return jnp.where(lost < limits.eps, jnp.where(forgotten, 0, lost), jnp.nan)

    def keeps_predictions(self, states: int) -> bool:
        return states > _FEW

    def look_back(
        self, belief: Array, prediction: Any, matrix: Array, later: Array, weight: Array
    ) -> tuple:
        prediction = _apply(matrix, belief) if prediction is None else prediction
        surprise = later / jnp.maximum(prediction, jnp.finfo(belief.dtype).tiny)
        return belief * _apply(matrix.swapaxes(0, 1), surprise), surprise * weight

    def count_moves(self, beliefs: Array, matrix: Array, shares: Array) -> Array:
        states, _, lanes = beliefs.shape
        if _FEW < states <= 2 * lanes and not shapes().wide:
            # A product for each step reads both in the order in which they were stored.
            return matrix[..., 0] * once(einsum("isl,jsl->sij", beliefs, shares)).sum(axis=0)
        return matrix[..., 0] * gram(beliefs.reshape(states, -1), shares.reshape(states, -1))


LOG, MAX_PLUS, SCALED = Log(), MaxPlus(), Scaled()
