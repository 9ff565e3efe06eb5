"""The same model under other labels."""

from typing import TypeVar

import jax.numpy as jnp
from jax import Array

from jbayes.models.base import Model
from jbayes.numerics.arrays import ArrayLike, cast_floats, float_type
from jbayes.numerics.verbs import require, verb

M = TypeVar("M", bound=Model)


def relabel(model: M, order: Array) -> M:
    """Component i of the result is component `order[i]` of `model`."""
    values = {}
    for path, (value, _, shared, _) in model.parameters().items():
        if path in model.own_shapes():  # every axis runs over states
            values[path] = value[jnp.ix_(*[order] * value.ndim)]
        elif not shared:
            values[path] = value[order]
    return model.with_values(values)


def best_match(model: Model, to: Model) -> Array:
    """The order that brings the components nearest to those of `to`, in their own spreads."""
    from optax.assignment import hungarian_algorithm  # optax is slow to import

    units, targets = to.family.units(), to.family.values()
    cost = jnp.zeros((model.size, model.size), float_type(model.values()))
    for path, (value, constraint, shared, _) in model.family.parameters().items():
        if not shared:
            gaps = (constraint.root(targets[path])[:, None] - constraint.root(value)) / units[path][
                :, None
            ]
            cost += (gaps**2).reshape(*cost.shape, -1).sum(axis=-1)
    wanted, found = hungarian_algorithm(jnp.nan_to_num(jnp.log1p(cost), posinf=1e3))
    return found[jnp.argsort(wanted)]


@verb()
def sort(model: M, by: ArrayLike) -> M:
    """Relabel so that `by`, which has one value for each component, ascends.

    >>> model = jb.Mixture(jb.Poisson([9.0, 2.0]), weights=[0.25, 0.75])
    >>> print(jb.sort(model, model.components.rate).weights)
    [0.75 0.25]
    """
    model.check()
    if jnp.shape(by) != (model.size,):
        raise ValueError(
            f"by has shape {jnp.shape(by)}: give one value for each of {model.size} components"
        )
    require(~jnp.isnan(by), "by", "it must be a number", by)
    return relabel(model, jnp.argsort(by))


@verb()
def align(model: M, to: M) -> M:
    """Relabel `model` so that each component lies nearest to the same one of `to`.

    >>> model = jb.Mixture(jb.Poisson([9.0, 2.0]), weights=[0.25, 0.75])
    >>> print(jb.align(model, jb.Mixture(jb.Poisson([1.0, 8.0]), weights=[0.5, 0.5])).weights)
    [0.75 0.25]
    """
    model, to = cast_floats((model, to), float_type(model.values(), to.values()))
    model.check()
    to.check()
    mine, theirs = ({k: v.shape for k, v in m.family.values().items()} for m in (model, to))
    if mine != theirs or (
        model.family.columns != to.family.columns
        and None not in (model.family.columns, to.family.columns)
    ):
        raise ValueError(
            f"the models must have the same parameters and columns, but have {mine} and {theirs}"
        )
    return relabel(model, best_match(model, to))
