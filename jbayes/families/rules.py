"""What an M-step has to respect."""

import dataclasses
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jbayes.numerics.constraints import SIMPLEX
from jbayes.numerics.parameters import Parameter, under
from jbayes.numerics.struct import Struct


class Sample(NamedTuple):
    """Some rows of a family's data, on which it finds out what it does not declare."""

    #: With the row axis last.
    block: Any
    weight: Array
    #: `(D,)`: for each column, a distance far below that between its distinct values.
    resolution: Array


class Rules(Struct):
    """Masks of fixed entries, priors, floors and samples, each a dict by parameter path.

    A family's conjugate prior and its sample stand at its first parameter.
    """

    fixed: dict[str, Array] = dataclasses.field(default_factory=dict)
    prior: dict[str, Any] = dataclasses.field(default_factory=dict)
    floor: dict[str, Array] = dataclasses.field(default_factory=dict)
    sample: dict[str, Sample] = dataclasses.field(default_factory=dict)

    def under(self, prefix: str) -> "Rules":
        return Rules(*(under(prefix, getattr(self, part)) for part in self.leaf_names))

    def mask(self, name: str, value: Array) -> Array:
        return jnp.broadcast_to(self.fixed.get(name, False), value.shape)

    def keep(self, name: str, old: Array, new: Array) -> Array:
        """`new`, but `old` in the fixed entries."""
        return jnp.where(self.fixed[name], old, new) if name in self.fixed else new

    def bounded(self, name: str, old: Parameter, new: Array) -> Array:
        """`keep`, with the free entries raised to their floor if they have one."""
        new = old.constraint.raise_to(new, self.floor[name]) if name in self.floor else new
        return self.keep(name, old.value, new)

    def with_prior(self, name: str, counts: Any) -> Any:
        """Counts whose maximum-likelihood estimate is the mode of the posterior, given a prior."""
        return self.prior[name].at_mode(counts) if name in self.prior else counts

    def probabilities(self, name: str, old: Array, counts: Array) -> Array:
        """The M-step of any parameter that sums to 1."""
        # Their total must be the sum of these very counts, and not a second sum over the rows.
        counts = lax.optimization_barrier(counts)
        return SIMPLEX.share_out(self.with_prior(name, counts), old, self.mask(name, old))
