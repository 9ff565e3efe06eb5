"""What an M-step has to respect."""

import dataclasses
from typing import Any

import jax.numpy as jnp
from jax import Array

from jbayes.numerics.constraints import SIMPLEX
from jbayes.numerics.parameters import Parameter, under
from jbayes.numerics.struct import Struct


class Rules(Struct):
    """Masks of fixed entries, priors and variance floors, each a dict by parameter path.

    A family's prior stands at its first parameter.
    """

    fixed: dict[str, Array] = dataclasses.field(default_factory=dict)
    prior: dict[str, Any] = dataclasses.field(default_factory=dict)
    floor: dict[str, Array] = dataclasses.field(default_factory=dict)

    def under(self, prefix: str) -> "Rules":
        return Rules(*(under(prefix, part) for part in (self.fixed, self.prior, self.floor)))

    def mask(self, name: str, value: Array) -> Array:
        return jnp.broadcast_to(self.fixed.get(name, False), value.shape)

    def keep(self, name: str, old: Array, new: Array) -> Array:
        """`new`, but `old` in the fixed entries."""
        return jnp.where(self.fixed[name], old, new) if name in self.fixed else new

    def floored(self, name: str, parameter: Parameter) -> Array:
        """The parameter's value, with its free entries raised to their floor if it has one."""
        value = parameter.value
        if name not in self.floor:
            return value
        return self.keep(name, value, parameter.constraint.raise_to(value, self.floor[name]))

    def probabilities(self, name: str, old: Array, counts: Array) -> Array:
        """The M-step of any parameter that sums to 1, under an optional Dirichlet prior."""
        return SIMPLEX.share_out(self.with_prior(name, counts), old, self.mask(name, old))

    def with_prior(self, name: str, counts: Array) -> Array:
        return counts + (self.prior[name].concentration - 1) if name in self.prior else counts
