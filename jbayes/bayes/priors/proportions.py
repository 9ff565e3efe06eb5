"""Priors on probabilities."""

from typing import Any, Self

import jax.numpy as jnp
from jax import Array

from jbayes.bayes.priors.base import Prior
from jbayes.numerics import draws
from jbayes.numerics.arrays import ArrayLike, add_up
from jbayes.numerics.checks import require
from jbayes.numerics.quantiles import beta_interval
from jbayes.numerics.special import as_floats, log_gamma_density


class Dirichlet(Prior):
    """The density on probability vectors proportional to the product of p^(concentration - 1).

    It is conjugate to the categorical and multinomial families. `concentration` is `(..., V)`;
    one number stands for that number on every symbol, where V is known from elsewhere.

    >>> jb.priors.Dirichlet([1, 1, 2]).expectation().tolist()
    [0.25, 0.25, 0.5]
    """

    concentration: ArrayLike

    event_axes = {"concentration": 1}  # noqa: RUF012
    positive = ("concentration",)

    def _vector(self) -> Array:
        if not jnp.ndim(self.concentration):
            raise ValueError("the number of symbols is unknown: give one concentration for each")
        return self.concentration

    def updated(self, summary: Array) -> Self:
        """By the count of each symbol."""
        return self.replace(
            concentration=jnp.add(*jnp.broadcast_arrays(self.concentration, summary))
        )

    def at_mode(self, counts: Array) -> Array:
        return self.replace(concentration=self.concentration - 1).updated(counts).concentration

    def check_value(self, value: Array) -> None:
        symbols = jnp.shape(self.concentration)[-1:]
        if not value.ndim or symbols not in ((), value.shape[-1:]):
            raise ValueError(f"value has shape {value.shape}: give a probability for each symbol")
        total = value.sum(axis=-1)
        require(abs(total - 1) < 1e-4, "the sum of value", "probabilities must sum to 1", total)

    def log_density(self, value: Array) -> Array:
        value, concentration = jnp.broadcast_arrays(*as_floats(value, self.concentration))
        return _log_density(jnp.moveaxis(value, -1, 0), jnp.moveaxis(concentration, -1, 0))

    def draw(self, key: Array) -> Array:
        return jnp.exp(draws.log_dirichlet(key, self._vector()))

    def expectation(self) -> Array:
        return self.concentration / self._vector().sum(axis=-1, keepdims=True)

    def mode(self) -> Array:
        excess, bounded = jnp.maximum(self._vector() - 1, 0), self.concentration >= 1
        excess = jnp.where(bounded.sum(axis=-1, keepdims=True) == 1, bounded, excess)
        return excess / excess.sum(axis=-1, keepdims=True)

    def interval(self, tail: Array) -> Array:
        return beta_interval(self.concentration, sum_of_others(self._vector()), tail)


def _log_density(value: Array, concentration: Array) -> Array:
    """Of independent gamma variables along the first axis, given that they sum to 1."""
    total = add_up(concentration)
    parts = log_gamma_density(value, concentration, total[None])
    outside = jnp.any(parts == -jnp.inf, axis=0)
    return jnp.where(outside, -jnp.inf, add_up(parts) - log_gamma_density(1, total, total))


def sum_of_others(values: Array) -> Array:
    """For each entry of the last axis, the sum of the rest, even beside one that dwarfs them."""
    total = values.sum(axis=-1, keepdims=True)
    most = values > total / 2
    return jnp.where(most, jnp.where(most, 0, values).sum(axis=-1, keepdims=True), total - values)


class Beta(Prior):
    """The density proportional to p^(a - 1) (1 - p)^(b - 1): `a` heads and `b` tails.

    It is conjugate to the Bernoulli and binomial families. Both arguments are numbers, or arrays
    that broadcast.

    >>> float(jb.priors.Beta(3, 9).expectation())
    0.25
    """

    a: ArrayLike
    b: ArrayLike

    positive = ("a", "b")

    def updated(self, summary: Any) -> Self:
        """By the numbers of heads and of tails."""
        (heads, tails), law = summary, self.against(summary[0].shape)
        return self.replace(a=law.a + heads, b=law.b + tails)

    def at_mode(self, counts: Any) -> Any:
        law = self.replace(a=self.a - 1, b=self.b - 1).updated(counts)
        return law.a, law.b

    def as_dirichlet(self) -> Dirichlet:
        """The law of (1 - p, p)."""
        return Dirichlet(jnp.stack(jnp.broadcast_arrays(self.b, self.a), axis=-1))

    def log_density(self, value: Array) -> Array:
        value, a, b = jnp.broadcast_arrays(*as_floats(value, self.a, self.b))
        return _log_density(jnp.stack([1 - value, value]), jnp.stack([b, a]))

    def draw(self, key: Array) -> Array:
        return jnp.exp(draws.log_beta(key, self.a, self.b)[0])

    def expectation(self) -> Array:
        return self.a / (self.a + self.b)

    def mode(self) -> Array:
        heads, tails = jnp.maximum(self.a - 1, 0), jnp.maximum(self.b - 1, 0)
        return jnp.where((self.a < 1) != (self.b < 1), self.a >= 1, heads / (heads + tails))

    def interval(self, tail: Array) -> Array:
        return beta_interval(self.a, self.b, tail)
