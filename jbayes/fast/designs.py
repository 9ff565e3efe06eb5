"""The sums over rows from which a linear predictor takes Newton's step. Blocks have rows last."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from jbayes.numerics.arrays import gram, leading, matmul
from jbayes.numerics.covariances import packing

#: With more outcomes, a matrix product is faster than writing their pairs out.
_FEW_OUTCOMES = 4


class Slopes(NamedTuple):
    """Of a weighted log-likelihood, in the intercept and then the coefficients. They add up."""

    #: `(..., M)`, and minus the second derivatives, `(..., M, M)`.
    slope: Array
    curvature: Array

    @classmethod
    def of(cls, pulls: Array, bends: Array, inputs: Array | None) -> "Slopes":
        """From both derivatives in each row's predictor, `(..., n)`, and its inputs, `(P, n)`."""
        z = with_ones(inputs, pulls)
        return cls(_summed(pulls, z), _weighted_squares(bends, z))

    @classmethod
    def of_pairs(cls, pulls: Array, left: Array, right: Array, inputs: Array) -> "Slopes":
        """For K outcomes, `(..., K, n)`. The curvature is `(..., K, K, M, M)`, one for each pair.

        A pair's bend is `left` of one times `right` of the other, in either order. The diagonal of
        the result means nothing.
        """
        z, (*sources, k, n) = with_ones(inputs, pulls), pulls.shape
        if k > _FEW_OUTCOMES:
            one, other = (
                (side.reshape(-1, k, 1, n) * z[None, None]).reshape(-1, k * len(z), n)
                for side in (left, right)
            )
            squares = matmul(one, other.mT).reshape(*sources, k, len(z), k, len(z))
            return cls(_summed(pulls, z), squares.swapaxes(-3, -2))
        pairs = [left[..., j : j + 1, :] * right[..., j + 1 :, :] for j in range(k - 1)]
        place = np.zeros((k, k), int)
        place[np.triu_indices(k, 1)] = np.arange(k * (k - 1) // 2)
        squares = _weighted_squares(jnp.concatenate(pairs or [left], axis=-2), z)
        return cls(_summed(pulls, z), squares[..., place + place.T, :, :])


def with_ones(inputs: Array | None, like: Array) -> Array:
    ones = jnp.ones((1, like.shape[-1]), like.dtype)
    return ones if inputs is None else jnp.concatenate([ones, inputs])


def _summed(values: Array, z: Array) -> Array:
    return gram(values.reshape(-1, z.shape[1]), z).reshape(*values.shape[:-1], -1)


def _weighted_squares(weights: Array, z: Array) -> Array:
    """Many weights share the products of pairs of inputs."""
    if len(z) > 4 * weights[..., 0].size + 8:
        return _summed(weights[..., None, :] * leading(z, weights[..., None]), z)
    i, j, place = packing(len(z))
    return _summed(weights, z[i] * z[j])[..., place]


def width_of(inputs: int, predictors: int) -> int:
    """About how many numbers `Slopes.of` holds for each row."""
    return predictors + (inputs + 1) * min(inputs // 2 + 1, 2 * predictors + 4)
