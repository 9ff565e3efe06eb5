"""The sums over rows from which a linear predictor takes Newton's step. Blocks have rows last."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jbayes.numerics.arrays import gram
from jbayes.numerics.covariances import packing


class Slopes(NamedTuple):
    """Of a weighted log-likelihood, in the intercept and then the coefficients. They add up."""

    #: `(..., M)`, and minus the second derivatives, `(..., M, M)`.
    slope: Array
    curvature: Array

    @classmethod
    def of(cls, pulls: Array, bends: Array, inputs: Array | None) -> "Slopes":
        """From both derivatives in each row's predictor, `(..., n)`, and its inputs, `(P, n)`."""
        n = pulls.shape[-1]
        ones = jnp.ones((1, n), pulls.dtype)
        z = ones if inputs is None else jnp.concatenate([ones, inputs])
        slope = gram(pulls.reshape(-1, n), z).reshape(*pulls.shape[:-1], -1)
        curvature = _weighted_squares(bends.reshape(-1, n), z)
        return cls(slope, curvature.reshape(*bends.shape[:-1], len(z), len(z)))


def _weighted_squares(weights: Array, z: Array) -> Array:
    """Many weights share the products of pairs of inputs."""
    if len(z) > 4 * len(weights) + 8:
        return jax.vmap(lambda weights: gram(z * weights[None], z))(weights)
    i, j, place = packing(len(z))
    return gram(weights, z[i] * z[j])[:, place]


def width_of(inputs: int, predictors: int) -> int:
    """About how many numbers `Slopes.of` holds for each row."""
    return predictors + (inputs + 1) * min(inputs // 2 + 1, 2 * predictors + 4)
