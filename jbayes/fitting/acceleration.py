"""SQUAREM's extrapolation, and the measure of a step that it shares with the stopping rule.

Both work on the square roots of variances, rates and probabilities, in units of each
component's own spread. There every point is valid, zeros stay zeros, a maximum on the boundary
is reached geometrically, and the data's units do not matter.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jbayes.families.rules import Rules
from jbayes.models.base import Model

#: A probability or rate below the square of this is tiny, and one that gains this much a step
#: is on its way up however small its steps are.
_TINY_ROOT, _GROWTH = 1e-3, 1.01


class Move(NamedTuple):
    """One EM step. Arrays run over all entries of all parameters."""

    start: Array
    change: Array
    unit: Array
    rising: Array
    #: The largest change that rounding does not explain, in units.
    size: Array


def _flat(model: Model, arrays: list[Array]) -> Array:
    pairs = zip(arrays, model.values().values(), strict=True)
    return jnp.concatenate([jnp.broadcast_to(array, like.shape).ravel() for array, like in pairs])


def measure(old: Model, new: Model) -> Move:
    pairs = list(zip(old.parameters().values(), new.values().values(), strict=True))
    start = _flat(old, [p.constraint.root(p.value) for p, _ in pairs])
    end = _flat(old, [p.constraint.root(value) for p, value in pairs])
    units = new.units()
    unit = _flat(old, [units[path] for path in old.values()])
    before, after = (
        _flat(old, [p.value for p, _ in pairs]),
        _flat(old, [value for _, value in pairs]),
    )
    bounded = _flat(old, [p.constraint.margin(p.value) < _TINY_ROOT**2 for p, _ in pairs])
    rounding = 4 * jnp.finfo(start.dtype).eps
    real = jnp.abs(after - before) > rounding * jnp.abs(before)
    size = jnp.where(real, jnp.abs(end - start) / unit, 0).max()
    return Move(start, end - start, unit, bounded & (after > _GROWTH * before), size)


def horizon(first: Move, second: Move) -> Array:
    """1 / (1 - rate of convergence): how many such steps are still to come."""
    length, bend = jnp.stack([first.change, second.change - first.change]) / second.unit
    return jnp.sqrt((length**2).sum() / jnp.maximum((bend**2).sum(), jnp.finfo(bend.dtype).tiny))


def extrapolate(model: Model, first: Move, second: Move, stride: Array, rules: Rules) -> Model:
    """Follow two steps, which ended at `model`, along their parabola. Stride 1 is `model`."""
    roots = first.start + 2 * stride * first.change + stride**2 * (second.change - first.change)
    roots = jnp.where(second.rising, _TINY_ROOT, roots)
    values, used = {}, 0
    for path, (value, constraint, _, _) in model.parameters().items():
        root = roots[used : used + value.size].reshape(value.shape)
        used += value.size
        moved = constraint.from_root(root, value, rules.mask(path, value))
        if path in rules.floor:
            moved = constraint.raise_to(moved, rules.floor[path])
        # A jump may neither open a boundary that EM keeps shut nor shut one for good.
        shut = (constraint.margin(value) == 0) | (constraint.margin(moved) == 0)
        values[path] = rules.keep(path, value, jnp.where(shut, value, moved))
    return model.with_values(values)
