"""The three arithmetics that lanes run in. States come first in arrays, lanes last.

Two are the textbook's own steps. The third multiplies probabilities instead of adding logarithms.
A matrix is `(K, K, 1)`, or `(K, K, lanes)` if each lane has its own.
"""

import dataclasses
import functools
from typing import Any

import jax.numpy as jnp
from jax import Array

from jbayes.chain import forward_backward, viterbi
from jbayes.chain.forward import predict, update
from jbayes.fast.devices import Device, larger
from jbayes.numerics.arrays import add_up, by_column, gram, matmul
from jbayes.numerics.logspace import finite, log

#: Up to this many states, a product written out as a sum fuses with its neighbours.
_FEW = 12


def _apply(matrix: Array, vectors: Array) -> Array:
    """sum_i matrix[i, j] vectors[i]."""
    if len(matrix) <= _FEW or matrix.shape[-1] > 1:
        return functools.reduce(jnp.add, map(jnp.multiply, matrix, vectors[:, None]))
    return matmul(matrix[..., 0].T, vectors)


def tolerance(values: Array) -> float:
    """How far rounding alone can part two runs of one lane."""
    return 32 * float(jnp.finfo(values.dtype).eps)


def _same(values: Array) -> Array:
    return values


@dataclasses.dataclass
class Log:
    """Log-probabilities: always right, at K^2 exponentials a step."""

    device: Device

    #: The prediction for a first step, whose emissions carry the initial law.
    one = 0.0
    from_probability, to_probability = staticmethod(log), staticmethod(jnp.exp)
    from_log = to_log = staticmethod(_same)

    def update(self, prediction: Array, evidence: Array) -> tuple[Array, Array]:
        return update(prediction, evidence)

    def predict(self, belief: Array, matrix: Array) -> Array:
        return predict(belief, matrix)[0]

    def agree(self, guess: Array, truth: Array) -> Array:
        apart = jnp.abs(guess - truth) > tolerance(truth) * (1 + jnp.abs(finite(truth)) / 8)
        return ~apart.any(axis=0)

    def blank(self, states: int, lanes: int, dtype: Any) -> Array:
        """Messages that know nothing: predictions, and a row of `underflow` if there can be any."""
        return jnp.zeros((states, lanes), dtype)

    def underflow(self, before: Array, prediction: Array, normalizer: Array) -> Array:
        """A bound on the probability that underflow has taken from a prediction."""
        return before

    def look_back(self, belief: Array, matrix: Array, later: Array) -> tuple:
        """The smoothed law of a step from the `later` one, and its share in `count_moves`."""
        return forward_backward.look_back(predict(belief, matrix)[1], later)

    def count_moves(self, beliefs: Array, matrix: Array, shares: Array) -> Array:
        """The expected `(K, K)` moves in a chunk."""
        return shares.sum(axis=(-2, -1))

    def each_move(self, beliefs: Array, matrices: Array, shares: Array) -> Array:
        """The same for each step, which has its own matrix."""
        return shares


class MaxPlus(Log):
    """Log-probabilities of best paths."""

    def update(self, prediction: Array, evidence: Array) -> tuple[Array, Array]:
        scores, peak = viterbi.rescore(prediction, evidence, self.device.peak)
        return self.device.stored(scores), peak

    def predict(self, belief: Array, matrix: Array) -> Array:
        if self.device.wide or len(matrix) > 256:
            return viterbi.extend(belief, matrix)
        # From one state at a time, it never holds all the sums at once.
        return functools.reduce(larger, map(viterbi.extend, belief[:, None], matrix[:, None]))


class Scaled(Log):
    """Probabilities, normalised at each step: several times faster, but they can underflow."""

    one = 1.0
    from_probability = to_probability = staticmethod(_same)  # type: ignore[assignment]
    from_log, to_log = staticmethod(jnp.exp), staticmethod(jnp.log)  # type: ignore[assignment]

    def update(self, prediction: Array, evidence: Array) -> tuple[Array, Array]:
        joint, stored = prediction * evidence, self.device.stored
        total = stored(add_up(joint, _FEW))
        return stored(joint * stored(1 / total)[None]), total

    def predict(self, belief: Array, matrix: Array) -> Array:
        return _apply(matrix, belief)

    def agree(self, guess: Array, truth: Array) -> Array:
        return ~(jnp.abs(guess - truth) > tolerance(truth) * truth).any(axis=0)

    def blank(self, states: int, lanes: int, dtype: Any) -> Array:
        return jnp.ones((states + 1, lanes), dtype).at[states].set(0)

    def underflow(self, before: Array, prediction: Array, normalizer: Array) -> Array:
        # What was lost might have explained every row since as well as any state did. It is
        # forgotten once it is below the rounding of every prediction, and NaN once it may matter.
        limits = jnp.finfo(prediction.dtype)
        lost = (before + len(prediction) ** 2 * limits.tiny) / normalizer[None]
        forgotten = lost < self.device.smallest(prediction)[None] * limits.eps
        return jnp.where(lost < limits.eps, jnp.where(forgotten, 0, lost), jnp.nan)

    def look_back(self, belief: Array, matrix: Array, later: Array) -> tuple:
        surprise = later / jnp.maximum(_apply(matrix, belief), jnp.finfo(belief.dtype).tiny)
        return belief * _apply(matrix.swapaxes(0, 1), surprise), surprise

    def count_moves(self, beliefs: Array, matrix: Array, shares: Array) -> Array:
        return matrix[..., 0] * gram(by_column(beliefs), by_column(shares))

    def each_move(self, beliefs: Array, matrices: Array, shares: Array) -> Array:
        return beliefs[:, None] * matrices * shares[None]
