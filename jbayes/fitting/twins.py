"""Components that are the same. EM can never part them, so it rests at a saddle point."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jbayes.families import Family
from jbayes.families.probing import are_free
from jbayes.families.rules import Rules
from jbayes.latent.model import Model
from jbayes.numerics.arrays import by_column, is_traced, matmul
from jbayes.numerics.batching import map_in_groups
from jbayes.numerics.logspace import divide

#: Twins differ by less than this, in the units of the stopping rule.
_APART = 1e-3


def twins(family: Family, rules: Rules) -> Array:
    """`(K, K)`: whether two components are the same in all their parameters."""
    units = family.units_under(rules)
    own = {path: p for path, p in family.parameters().items() if not p.shared}
    roots = [p.constraint.root(p.value) for p in own.values()]
    scales = [jnp.broadcast_to(units[path], p.value.shape) for path, p in own.items()]
    root, unit = (jnp.hstack([*map(by_column, part)]) for part in (roots, scales))

    def same_as(one: Array) -> Array:
        return (jnp.abs(root - one[None]) <= _APART * unit).all(axis=1)

    return map_in_groups(same_as, root, max(1, (1 << 20) // root.size))


def may_start_with_twins(family: Family) -> bool:
    """Whether two components agree in all that is set, or might, because it is traced."""
    given = [p.value for p in family.parameters().values() if not p.shared and p.value is not None]
    if not given or len(given[0]) == 1:
        return False
    if is_traced(given):
        return True
    table = np.hstack([np.reshape(np.asarray(value), (len(value), -1)) for value in given])
    table = table[np.argsort(table @ np.cos(np.arange(table.shape[1])))]
    return bool(np.isclose(table[1:], table[:-1], rtol=_APART, atol=0).all(axis=1).any())


def has_twins(model: Model, rules: Rules, active: Any) -> Array:
    """Whether the model has a component that it could do without, and was not told to keep.

    States that emit alike still differ if they lead to different kinds of state.
    """
    rules, active = rules.under(model.family_field), jnp.broadcast_to(active, model.size)
    same = twins(model.family, rules) & active[None] & active[:, None]
    spare = same & are_free(model.family, rules)[None] & ~np.eye(model.size, dtype=bool)
    if (transition := model.typical_law().get("transition")) is not None:
        ahead = matmul(transition, same.astype(transition.dtype))
        members = same.astype(ahead.dtype)
        typical = divide(matmul(members, ahead), members.sum(axis=1, keepdims=True), ahead)
        spare &= jnp.abs(ahead - typical).max() <= _APART
    return spare.any()
