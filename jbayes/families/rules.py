"""What an M-step has to respect."""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jbayes.numerics.arrays import leading
from jbayes.numerics.constraints import SIMPLEX
from jbayes.numerics.logspace import divide
from jbayes.numerics.parameters import Parameter, Parameterized, under
from jbayes.numerics.struct import Struct


class Sample(NamedTuple):
    """Some rows of a family's data, on which it finds out what it does not declare."""

    #: With the row axis last.
    block: Any
    weight: Array
    #: `(D,)`: for each column, a distance far below that between its distinct values.
    resolution: Array


class Rules(Struct):
    """Masks of fixed and tied entries, priors, bounds and samples, each a dict by parameter path.

    A family's conjugate prior and its sample stand at its first parameter.
    """

    fixed: dict[str, Array] = dataclasses.field(default_factory=dict)
    prior: dict[str, Any] = dataclasses.field(default_factory=dict)
    floor: dict[str, Array] = dataclasses.field(default_factory=dict)
    sample: dict[str, Sample] = dataclasses.field(default_factory=dict)
    tied: dict[str, Array] = dataclasses.field(default_factory=dict)
    #: Upper bounds, for parameters that grow as a component collapses.
    ceiling: dict[str, Array] = dataclasses.field(default_factory=dict)

    def under(self, prefix: str) -> "Rules":
        return Rules(*(under(prefix, getattr(self, part)) for part in self.leaf_names))

    def renamed(self, **names: str) -> "Rules":
        """For a family that knows these parameters by other names."""
        parts = (getattr(self, part).items() for part in self.leaf_names)
        return Rules(*({names.get(path, path): rule for path, rule in part} for part in parts))

    def mask(self, name: str, value: Array) -> Array:
        return jnp.broadcast_to(self.fixed.get(name, False), value.shape)

    def keep(self, name: str, old: Array, new: Array) -> Array:
        """`new`, but `old` in the fixed entries."""
        return jnp.where(self.fixed[name], old, new) if name in self.fixed else new

    def bounded(self, name: str, old: Parameter, new: Array) -> Array:
        """`keep`, with the free entries between their floor and their ceiling, if they have any."""
        new = jnp.minimum(new, leading(self.ceiling[name], new)) if name in self.ceiling else new
        new = old.constraint.raise_to(new, self.floor[name]) if name in self.floor else new
        return self.keep(name, old.value, new)

    # Tied entries. A mask's first axis runs over all the components or parts that share them.

    def ties(self, name: str, value: Array) -> Array:
        """The mask, for an array that is shaped like its parameter or like its leading axes."""
        if name not in self.tied:
            return jnp.zeros(value.shape, bool)
        return self.tied[name].reshape(*value.shape, -1)[..., 0]

    def pooled(self, name: str, terms: Array) -> Array:
        """In each tied entry, the sum over the components that share it."""
        if name not in self.tied:
            return terms
        rows = terms.reshape(len(self.tied[name]), -1)
        tied = self.ties(name, rows)
        sums = jnp.where(tied, rows, 0).sum(axis=0, keepdims=True)
        return jnp.where(tied, sums, rows).reshape(terms.shape)

    def average(self, name: str, values: Array, weights: Array) -> Array:
        """In each tied entry, the weighted mean over the components that share it."""
        if name not in self.tied:
            return values
        mean = divide(self.pooled(name, weights * values), self.pooled(name, weights))
        return jnp.where(self.ties(name, values), mean, values)

    def once(self, name: str, terms: Array) -> Array:
        """A prior's terms, shared out among tied entries so that it counts once."""
        return terms / self.pooled(name, jnp.ones_like(terms)) if name in self.tied else terms

    def repeats(self, name: str, value: Array) -> Any:
        """The tied entries of all components but the first that has them."""
        if name not in self.tied:
            return np.False_
        tied = self.tied[name]
        return (tied & (tied.cumsum(axis=0) > 1)).reshape(value.shape)

    def from_first(self, name: str, value: Array) -> Array:
        """In each tied entry, the value of the first component that has it."""
        if name not in self.tied:
            return value
        return self.pooled(name, jnp.where(self.repeats(name, value), 0, value))

    def tie[P: Parameterized](self, model: P) -> P:
        """`model` with its tied entries at their mean."""
        values = {}
        for name in self.tied:
            value, constraint, _, _ = model.parameters()[name]
            first = self.from_first(name, value)
            gaps = constraint.gap(value, first)
            values[name] = first + self.average(name, gaps, jnp.ones_like(gaps))
        return model.with_values(values) if values else model

    # Closed forms.

    def with_prior(self, name: str, counts: Any) -> Any:
        """Counts whose maximum-likelihood estimate is the M-step, given any prior and ties."""
        if name in self.prior:
            extra = self.prior[name].at_mode(jax.tree.map(jnp.zeros_like, counts))
            counts = jax.tree.map(lambda own, extra: own + self.once(name, extra), counts, extra)
        return jax.tree.map(lambda own: self.pooled(name, own), counts)

    def probabilities(self, name: str, old: Array, counts: Array) -> Array:
        """The M-step of any parameter that sums to 1."""
        # Their total must be the sum of these very counts, and not a second sum over the rows.
        counts = lax.optimization_barrier(counts)
        return SIMPLEX.share_out(self.with_prior(name, counts), old, self.mask(name, old))

    def step(self, name: str, slope: Array, information: Array) -> Array:
        """Fisher's scoring step in a logarithm or a logit, of at most 1."""
        step = divide(self.pooled(name, slope), self.pooled(name, information))
        return self.keep(name, jnp.zeros_like(step), jnp.clip(step, -1, 1))

    def prior_slope(self, name: str, value: Array) -> tuple[Array | float, Array | float]:
        """The first two derivatives of a gamma prior's log-density, in the log of `value`."""
        if name not in self.prior:
            return 0.0, 0.0
        shape, rate = (leading(p, value) for p in (self.prior[name].shape, self.prior[name].rate))
        return self.once(name, shape - 1 - rate * value), self.once(name, -rate * value)
