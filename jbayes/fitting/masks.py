"""From the paths in `fixed` and `tied` to a mask for each parameter that they reach."""

from collections.abc import Mapping
from typing import Any

import jax.numpy as jnp
import numpy as np

from jbayes.families.rules import Rules
from jbayes.latent.model import Model
from jbayes.numerics.arrays import is_traced, trailing
from jbayes.numerics.checks import require
from jbayes.numerics.parameters import Parameter, Parameterized


def paths_under(model: Parameterized, path: str, option: str) -> list[str]:
    """The parameters at or below a path."""
    known = list(model.parameters())
    found = [full for full in known if f"{full}.".startswith(f"{path}.")]
    if not found:
        raise ValueError(f"{option} names {path!r}, but the model's parameters are {known}")
    return found


def owner_of(node: Parameterized, full: str) -> tuple[Parameterized, str]:
    """The model or family that declares a parameter, and its name there."""
    for name, child in node.children().items():
        if full.startswith(f"{name}."):
            return owner_of(child, full.removeprefix(f"{name}."))
    return node, full


def declared(model: Parameterized, full: str) -> Parameter:
    """A parameter as users see it. That of a submixture's parts has a row for each part."""
    owner, name = owner_of(model, full)
    return owner.own_parameters()[name]


def read_masks(given: Mapping[str, Any] | None, option: str) -> dict[str, Any]:
    masks = {
        path: jnp.asarray(mask) if is_traced(mask) else np.asarray(mask)
        for path, mask in (given or {}).items()
        if mask is not False
    }
    for path, mask in masks.items():
        if mask.dtype != bool:
            raise ValueError(
                f"{option}[{path!r}] must be True or a boolean mask: values go in the model"
            )
    return masks


def mask_rules(model: Model, shaped: Model, fixed: Mapping, tied: Mapping) -> Rules:
    """The `Rules` of both options. `shaped` is the model with stand-ins for what is unset."""
    rules = Rules(_fixed_masks(model, fixed), tied=_tied_masks(shaped, tied))
    for path in rules.tied.keys() & rules.fixed.keys():
        ties = rules.tied[path]
        held = ties & rules.fixed[path].reshape(ties.shape)
        rule = "a tied entry is fixed in all the components that share it, or in none"
        require(~held.any(axis=0) | (held == ties).all(axis=0), f"fixed {path}", rule)
        rules.tied[path] = ties & ~held
    return rules


def _spread(model: Model, full: str, path: str, mask: Any, name: str) -> Any:
    """The mask of a parameter, or of the components of a family above it, for all its entries."""
    value, _, shared, _ = declared(model, full)
    if full == path:
        allowed = [value.shape]
    else:
        allowed = [()] if shared else [(model.size,), value.shape[: model.label_axes(full) or 1]]
    if mask.shape not in ((), *allowed):
        raise ValueError(f"{name} has shape {mask.shape}: give True, or a mask {allowed[0]}")
    if mask.ndim and full != path:
        mask = mask.repeat(len(value) // len(mask), axis=0)
    return trailing(mask, value) | np.zeros(value.shape, bool)


def _fixed_masks(model: Model, fixed: Mapping[str, Any]) -> dict[str, Any]:
    masks: dict[str, Any] = {}
    for path, mask in fixed.items():
        for full in paths_under(model, path, "fixed"):
            value, constraint, _, _ = model.parameters()[full]
            if value is None:
                raise ValueError(f"{full} is fixed, but the model has not set it")
            spread = _spread(model, full, path, mask, f"fixed[{path!r}]")
            masks[full] = masks.get(full, False) | spread.reshape(value.shape)
            constraint.check_mask(f"fixed[{path!r}]", masks[full])
    return masks


def _tied_masks(model: Model, tied: Mapping[str, Any]) -> dict[str, Any]:
    masks: dict[str, Any] = {}
    for path, mask in tied.items():
        for full in paths_under(model, path, "tied"):
            if model.label_axes(full):
                raise ValueError(
                    f"tied names {full!r}, but only the parameters of {model.family_field} can be "
                    "tied: set it in the model, and hold it with fixed="
                )
            value, constraint, shared, _ = declared(model, full)
            if shared:
                continue
            for_each = full == path and mask.shape == value.shape[1:]
            own = mask[None].repeat(len(value), axis=0) if for_each else mask
            masks[full] = masks.get(full, False) | _spread(
                model, full, path, own, f"tied[{path!r}]"
            )
            constraint.check_tie(f"tied[{path!r}]", masks[full])
    return masks
