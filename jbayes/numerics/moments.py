"""Weighted means and spreads that keep their digits far from zero."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jbayes.numerics.arrays import trailing
from jbayes.numerics.logspace import divide, weighted


def _product(left: Array, right: Array, like: Array) -> Array:
    """Products of columns, as `like` holds them: every pair, each with itself, or those added."""
    if like.ndim > left.ndim:
        return left[..., :, None] * right[..., None, :]
    return left * right if like.ndim == left.ndim else (left * right).sum(axis=-1)


class Summary(NamedTuple):
    """The number of rows, their mean and their sum of squares about it."""

    count: Array  # type: ignore[assignment]
    mean: Array
    scatter: Array

    def merge(self, other: "Summary") -> "Summary":
        """The summary of both groups together."""
        count, gap = self.count + other.count, other.mean - self.mean
        stay, move = (trailing(divide(part.count, count), gap) for part in (self, other))
        # Stepping from the heavier side keeps its digits.
        mean = jnp.where(stay >= move, self.mean + move * gap, other.mean - stay * gap)
        between = _product(trailing(self.count, gap) * move * gap, gap, other.scatter)
        return Summary(count, mean, self.scatter + other.scatter + between)

    def scatter_about(self, point: Array) -> Array:
        gap = self.mean - point
        return self.scatter + _product(trailing(self.count, gap) * gap, gap, self.scatter)


class Moments(NamedTuple):
    """Weighted sums of 1, of x - origin and of its square. They add up over rows."""

    mass: Array
    first: Array
    second: Array

    def shifted(self, shift: Array) -> "Moments":
        """The same rows' moments about origin + `shift`."""
        first = self.first - trailing(self.mass, shift) * shift
        excess = _product(shift, self.first, self.second) + _product(first, shift, self.second)
        return Moments(self.mass, first, self.second - excess)

    def mean(self) -> Array:
        """The mean of x - origin, or 0 without rows."""
        return divide(self.first, trailing(self.mass, self.first))

    def summary(self) -> Summary:
        """Of x - origin."""
        return Summary(self.mass, self.mean(), self.shifted(self.mean()).second)


def column_moments(x: Array, weights: Array) -> tuple[Array, Array]:
    """The weighted mean and variance of each column's observed cells; 1 for no variance."""
    weights = jnp.where(jnp.isnan(x), 0, trailing(weights, x))
    origin = jnp.where(weights > 0, x, -jnp.inf).max(axis=0, keepdims=True)
    origin = jnp.where(origin > -jnp.inf, origin, 0)
    shares = divide(weights, weights.sum(axis=0, keepdims=True))
    mean = origin + weighted(shares, x - origin).sum(axis=0, keepdims=True)
    variance = weighted(shares, (x - mean) ** 2).sum(axis=0)
    return mean[0], jnp.where(variance > 0, variance, 1)


def standard_scores(x: Array, weights: Array) -> Array:
    """Columns with mean 0 and variance 1."""
    mean, variance = column_moments(x, weights)
    return (x - mean[None]) / jnp.sqrt(variance)[None]
