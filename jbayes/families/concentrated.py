"""What the gamma, beta and von Mises families have in common."""

from collections.abc import Callable
from typing import Self

import jax.numpy as jnp
from jax import Array

from jbayes.families.elementwise import Elementwise
from jbayes.families.floors import spike_credit, variance_floor
from jbayes.families.rules import Rules
from jbayes.numerics.arrays import by_column, leading
from jbayes.numerics.quantiles import first_crossing

#: The least precision that a fit gives, and the most. Beyond it float32 could not show a spread.
LEAST, MOST = 1e-15, 1e12


class Concentrated(Elementwise):
    """A location, and then a precision that is about 1 / the variance of `steadied(x)`."""

    def steadied(self, x: Array) -> Array:
        """The data, on a scale where their spread does not depend on the location."""
        raise NotImplementedError

    @property
    def _precision(self) -> tuple[str, Array]:
        return list(self.values().items())[1]

    def best_precision(self, slope: Callable[[Array], Array], count: Array, rules: Rules) -> Array:
        """Where the log-likelihood of `count` rows stops rising, given its derivative."""
        name, old = self._precision

        def falls(value: Array) -> Array:
            return rules.pooled(name, value * slope(value) + rules.prior_slope(name, value)[0]) <= 0

        best = jnp.maximum(first_crossing(falls, jnp.full_like(old, MOST)), LEAST)
        informed = (rules.pooled(name, count) > 1e-20) | (name in rules.prior)
        return rules.bounded(name, self.parameters()[name], jnp.where(informed, best, old))

    def is_far_from(self, other: Self) -> Array:
        """Whether the new spread is a small difference between large sums about this location."""
        (name, old), new = self._precision, other._precision[1]
        path, (start, constraint, _, _) = next(iter(self.parameters().items()))
        gap = constraint.gap(constraint.root(other.values()[path]), constraint.root(start))
        unit = jnp.minimum(self.with_values({name: new}).units()[path], other.units()[path])
        return jnp.any((abs(gap) > 4 * unit) | (new > 64 * (1 + old)))

    def ceilings(self, x: Array, present: Array) -> dict[str, Array]:
        floor = variance_floor(self.steadied(by_column(x)), present)
        return {self._precision[0]: jnp.minimum(1 / floor, MOST).reshape(x.shape[1:])}

    def spikes(self, counts: Array, rules: Rules) -> tuple[Array, Array]:
        name, value = self._precision
        ceiling, free = rules.ceiling[name], ~rules.mask(name, value)
        collapsed = by_column((1.001 * value >= leading(ceiling, value)) & free)
        credit = spike_credit(by_column(1 / (1 + value)), collapsed, counts, 1 / ceiling)
        return collapsed.any(axis=1), credit
