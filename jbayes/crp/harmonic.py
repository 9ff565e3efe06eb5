"""Sums over customers in closed form, accurate however large their start or their length."""

import jax.numpy as jnp
from jax import Array

#: Terms added one by one, after which the asymptotic series is exact in float64.
_HEAD = 64


def harmonic(start: Array, count: Array, discount: Array | float = 0.0) -> Array:
    """The sum of log(1 + discount / (start + i)) / discount over i < count.

    At discount 0 that is the sum of 1 / (start + i), a difference of digamma functions.
    `start` and `discount` are scalars, and `count` has any shape.
    """
    step = 1 / (start + jnp.arange(_HEAD))
    terms = step * _log1p_over(discount * step)
    head = jnp.cumsum(jnp.pad(terms, (1, 0)))[jnp.clip(count, 0, _HEAD).astype(int)]

    def beyond_log(y: Array) -> Array:
        """(gammaln(x + discount) - gammaln(x)) / discount - log y; x = y + (1 - discount) / 2."""
        d, z = discount**2, (1 / y) ** 2
        return (1 - d) * z * (1 / 24 - (7 - 3 * d) / 960 * z)

    first, rest = start + _HEAD + (discount - 1) / 2, jnp.maximum(count - _HEAD, 0)
    return head + jnp.log1p(rest / first) + (beyond_log(first + rest) - beyond_log(first))


def _log1p_over(z: Array) -> Array:
    """log(1 + z) / z, with its limit and its derivative at 0."""
    small = z < jnp.finfo(z.dtype).eps ** (1 / 3)
    safe = jnp.where(small, 1, z)
    return jnp.where(small, 1 - z / 2 + z * z / 3, jnp.log1p(safe) / safe)


def expm1_over(z: Array) -> Array:
    """(exp(z) - 1) / z, with its limit and its derivative at 0."""
    return 1 / _log1p_over(jnp.expm1(z))
