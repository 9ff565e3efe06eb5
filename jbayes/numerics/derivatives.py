"""Help for custom derivative rules."""

from collections.abc import Callable
from typing import Any

import jax
from jax.custom_derivatives import SymbolicZero


def push_forward(function: Callable[..., Any], primals: tuple, tangents: tuple) -> tuple[Any, Any]:
    """`jax.jvp` that spends nothing on the leaves whose tangent is a symbolic zero."""
    leaves, structure = jax.tree.flatten(primals)
    directions = dict(enumerate(jax.tree.leaves(tangents)))
    moving = {i: tangent for i, tangent in directions.items() if type(tangent) is not SymbolicZero}

    def of_moving(values: dict) -> Any:
        return function(
            *jax.tree.unflatten(structure, [values.get(i, leaf) for i, leaf in enumerate(leaves)])
        )

    return jax.jvp(of_moving, ({i: leaves[i] for i in moving},), (moving,))
