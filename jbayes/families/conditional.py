"""Families whose law differs from row to row, and the rows that they read.

At any one row, such a family is an ordinary one. So whatever is asked of it besides scores and
statistics, such as draws, tails and means, is asked of that, row by row.
"""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jbayes.numerics.arrays import take


class Explained(NamedTuple):
    """A response, with what its law depends on."""

    y: Any
    #: `(N, P)`, with the lags after the inputs.
    inputs: Any = None
    offset: Any = None
    trials: Any = None
    #: 1 if all of those are known, and 0 if the row is not scored. It has as many axes as `y`.
    known: Any = None


def _is_explained(node: Any) -> bool:
    return isinstance(node, Explained)


def responses(x: Any) -> Any:
    """The data without what explains them."""
    return jax.tree.map(lambda own: own.y if _is_explained(own) else own, x, is_leaf=_is_explained)


def scored(x: Any) -> Any:
    """`responses`, with NaN in the rows that are not scored."""

    def of_part(own: Any) -> Array:
        return jnp.where(own.known > 0, own.y, jnp.nan) if _is_explained(own) else own

    return jax.tree.map(of_part, x, is_leaf=_is_explained)


def with_responses(x: Any, y: Any) -> Any:
    def of_part(own: Any, y: Array) -> Any:
        return own._replace(y=y) if _is_explained(own) else y

    return jax.tree.map(of_part, x, y, is_leaf=_is_explained)


def without_inputs(x: Any) -> Any:
    def of_part(own: Any) -> Any:
        return own._replace(inputs=None) if _is_explained(own) else own

    return jax.tree.map(of_part, x, is_leaf=_is_explained)


def _paths(family: Any, prefix: str) -> list[str]:
    return [f"{prefix}.{path}".strip(".") for path in family.ends()]


def by_path(family: Any, x: Any, prefix: str = "") -> dict[str, Any]:
    """The data of each of the family's conditional parts."""
    leaves, parts = jax.tree.leaves(x, is_leaf=_is_explained), family.ends().values()
    found = zip(_paths(family, prefix), parts, leaves, strict=True)
    return {path: own for path, part, own in found if part.is_conditional}


def with_paths(family: Any, x: Any, changes: Mapping[str, Any], prefix: str = "") -> Any:
    """Undo `by_path`."""
    leaves, structure = jax.tree.flatten(x, is_leaf=_is_explained)
    return jax.tree.unflatten(structure, list(map(changes.get, _paths(family, prefix), leaves)))


def at_row(family: Any, row: Mapping[str, Explained]) -> Any:
    """The ordinary family that holds in one row, whose parts are given `by_path`."""
    parts = family.ends()
    return family.with_ends({path: parts[path].at_row(own) for path, own in row.items()})


def by_row(function: Callable, family: Any, x: Any, *arrays: Any) -> Any:
    """`function(ordinary family, scored responses, *arrays)`, where all have their rows first."""
    if not family.is_conditional:
        return function(family, x, *arrays)

    def one(row: Any, *arrays: Any) -> Any:
        law = at_row(family, by_path(family, row))
        return take(function(law, *take((scored(row), *arrays), None)), 0)

    return jax.vmap(one)(x, *arrays)
