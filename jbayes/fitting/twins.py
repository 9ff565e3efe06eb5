"""Components that are the same. EM can never part them, so it rests at a saddle point."""

import jax.numpy as jnp
import numpy as np
from jax import Array

from jbayes.families import Family
from jbayes.families.rules import Rules
from jbayes.models.base import Model
from jbayes.numerics.arrays import is_traced, matmul
from jbayes.numerics.batching import map_in_groups

#: Twins differ by less than this, in the units of the stopping rule.
_APART = 1e-3


def twins(family: Family) -> Array:
    """`(K, K)`: whether two components are the same in all their parameters."""
    units = family.units()
    own = {path: p for path, p in family.parameters().items() if not p.shared}
    roots = [p.constraint.root(p.value) for p in own.values()]
    scales = [jnp.broadcast_to(units[path], p.value.shape) for path, p in own.items()]
    root, unit = (jnp.hstack([a.reshape(len(a), -1) for a in part]) for part in (roots, scales))

    def same_as(one: Array) -> Array:
        return (jnp.abs(root - one) <= _APART * unit).all(axis=1)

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


def are_free(family: Family, rules: Rules) -> Array:
    """`(K,)`: whether a fit may change anything in a component."""
    own = ((path, p) for path, p in family.parameters().items() if not p.shared)
    free = [~(rules.mask(path, p.value) | p.padding) for path, p in own]
    return jnp.hstack([mask.reshape(len(mask), -1) for mask in free]).any(axis=1)


def has_twins(model: Model, rules: Rules) -> Array:
    """Whether the model has a component that it could do without, and was not told to keep.

    States that emit alike still differ if they lead to different kinds of state.
    """
    same = twins(model.family)
    free = are_free(model.family, rules.under(model.family_field))
    spare = same & free & ~jnp.eye(model.size, dtype=bool)
    if (transition := getattr(model, "transition", None)) is not None:
        ahead = matmul(transition, same.astype(transition.dtype))
        spare &= jnp.abs(ahead - ahead[same.argmax(axis=1)]).max() <= _APART
    return spare.any()
