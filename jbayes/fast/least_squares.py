"""Normal regressions on complete rows, in which all components share matrix products.

A component's residuals are a linear map of u = (1, inputs, responses). So its scores take one
product, and its sums follow from the weighted products of the pairs in u. Blocks have rows last.
"""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
from jax import Array

from jbayes.fast.designs import Slopes, with_ones
from jbayes.fast.devices import Device
from jbayes.fast.quadratic import is_accurate
from jbayes.fast.route import Choice, Kernel
from jbayes.numerics import covariances
from jbayes.numerics.arrays import add_up, gram, matmul
from jbayes.numerics.special import LOG_2PI


def is_worthwhile(k: int, terms: int, columns: int) -> bool:
    """Whether enough components share the pairs to pay for making them."""
    return 1 + terms + columns <= 8 * k


def kernel(
    weights: Array, whitener: Array, exact: Kernel, as_sums: Callable, device: Device
) -> Kernel:
    """For `weights` `(K, D, M)`, which begin with the intercept, and a `whitener` `(K, D, D)`.

    `as_sums(slopes, scatter)` puts statistics in the form of the `exact` kernel's. That takes over
    where too much would cancel.
    """
    k, d, m = weights.shape
    level = covariances.log_determinant(whitener) - d * LOG_2PI / 2
    # Sums are taken about a regression near the tightest components.
    precision = (whitener**2).sum(axis=1)
    closeness = (precision / precision.max(axis=0, keepdims=True))[..., None]
    center = (closeness * weights).sum(axis=0) / closeness.sum(axis=0)
    apart, (i, j, place) = weights - center[None], covariances.packing(m + d)

    def parts(block: Any) -> tuple[Array, Array]:
        y = block.y.reshape(d, -1)
        y = y if block.offset is None else y - block.offset.reshape(-1, y.shape[1])
        return with_ones(block.inputs, y), y

    def residual_map(weights: Array) -> Array:
        return jnp.concatenate([-weights, covariances.identity_like(whitener)], axis=2)

    def score(block: Any) -> Array:
        to_white = matmul(whitener, residual_map(weights)).swapaxes(0, 1).reshape(d * k, -1)
        white = device.stored(matmul(to_white, jnp.concatenate(parts(block)))).reshape(d, k, -1)
        scores = level[:, None] - add_up(white**2, 16) / 2
        return device.stored(jnp.where(block.known.reshape(1, -1) > 0, scores, 0))

    def gather(block: Any, shares: Array) -> Array:
        z, y = parts(block)
        u = device.stored(jnp.concatenate([z, y - matmul(center, z)]) * block.known.reshape(1, -1))
        return gram(shares, u[i] * u[j])

    def finish(sums: Array) -> Any:
        pairs, to_residuals = sums[:, place], residual_map(apart)
        products = matmul(to_residuals, pairs)
        slopes = Slopes(products[..., :m], pairs[:, None, :m, :m])
        return as_sums(slopes, matmul(products, to_residuals.mT))

    accurate = is_accurate(2 * (apart**2).sum(axis=2) * precision + 1)
    return Choice(accurate, Kernel(score, gather), Kernel(score, exact.gather), finish).kernel()
