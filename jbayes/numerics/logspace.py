"""Logarithms and normalisation in which zeros stay exact and derivatives stay finite."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array

#: A way to take the maximum over the first axis.
type Largest = Callable[[Array], Array]


def largest(terms: Array) -> Array:
    return terms.max(axis=0)


def log(p: Array) -> Array:
    """The logarithm, with -inf and a derivative of 0 at 0."""
    return jnp.where(p == 0, -jnp.inf, jnp.log(jnp.where(p == 0, 1, p)))


def divide(top: Array, bottom: Array, otherwise: Array | float = 0) -> Array:
    """`top / bottom`, or `otherwise` where the bottom is too small to divide by."""
    empty = bottom < jnp.finfo(bottom.dtype).tiny
    return jnp.where(empty, otherwise, top / jnp.where(empty, 1, bottom))


def finite(shift: Array) -> Array:
    """A shift that can be subtracted from -inf without making NaN."""
    return jnp.maximum(shift, jnp.finfo(shift.dtype).min)


def normalize(logits: Array, largest: Largest = largest) -> tuple[Array, Array]:
    """Probabilities along the first axis and the log of their total; zeros and -inf if it is 0."""
    peak = largest(jax.lax.stop_gradient(logits))
    shares = jnp.exp(logits - finite(peak)[None])
    total = jnp.maximum(shares.sum(axis=0), 0.5)  # at least 1 unless everything is impossible
    return shares * (1 / total)[None], jnp.log(total) + peak


def logsumexp(logits: Array, largest: Largest = largest) -> Array:
    """log(sum(exp(logits))) along the first axis."""
    return normalize(logits, largest)[1]


def weighted(weights: Array, values: Array) -> Array:
    """A product in which a weight of 0 silences even an infinity."""
    return weights * jnp.where(weights == 0, 0, values)


def as_probabilities(shares: Array, axis: int = -1) -> Array:
    """Rows scaled to sum to 1. Nothing can be said of an impossible row, so it is NaN."""
    return divide(shares, shares.sum(axis=axis, keepdims=True), jnp.nan)
