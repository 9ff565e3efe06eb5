"""Moving probabilities and rates off the boundaries that EM could never leave."""

from collections.abc import Mapping
from typing import Any

import jax.numpy as jnp
from jax import Array

from jbayes.numerics.parameters import Parameterized


def zeros_of(given: Parameterized) -> dict[str, Array]:
    """Where the parameters that are set lie on a boundary."""
    parameters = [(k, p) for k, p in given.parameters().items() if p.value is not None]
    return {path: p.constraint.margin(p.value) == 0 for path, p in parameters}


def reopened[P: Parameterized](
    model: P, margin: Any, held: Mapping[str, Any], changes: Mapping[str, Array] | None = None
) -> P:
    """`model` with any `changes`, `margin` away from boundaries. The `held` entries stay."""
    values = {}
    for path, (old, constraint, _, padding) in model.parameters().items():
        shut = jnp.broadcast_to(held.get(path, False) | padding, old.shape)
        value = jnp.where(shut, old, (changes or {}).get(path, old))
        values[path] = jnp.where(shut, old, constraint.reopen(value, margin, shut))
    return model.with_values(values)
