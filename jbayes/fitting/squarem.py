"""SQUAREM: after two steps of EM, jump along their parabola, and take one more step from there.

The jump is kept only if the objective has not fallen after that step.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jbayes.families.rules import Rules
from jbayes.fitting.stopping import TINY_ROOT, Move, Pace, rounding
from jbayes.latent.model import Model

#: What the candidate is: the point before the first step or the second, a jump, or its successor.
_FIRST, _SECOND, _JUMP, _VERDICT = range(4)


class Cycle(NamedTuple):
    phase: Array
    #: The plain successor of the best point, to fall back on.
    fallback: Array
    longest_stride: Array

    @classmethod
    def at(cls, vector: Array) -> "Cycle":
        return cls(jnp.int32(_FIRST), vector, jnp.full((), 4, vector.dtype))

    @property
    def on_trial(self) -> Array:
        return self.phase >= _JUMP

    def accepts(self, objective: Array, best: Array) -> Array:
        holds_up = (self.phase == _VERDICT) & (objective >= best - rounding(objective))
        return ~self.on_trial | holds_up

    def propose(
        self, accepted: Array, found: Model, pace: Pace, move: Move, rules: Rules
    ) -> tuple["Cycle", Array]:
        """The next phase and candidate, after a `move` that ended at `found`."""
        phase, horizon, plain = self.phase, pace.horizon(move), found.as_vector()
        stride = jnp.clip(horizon, 1, self.longest_stride)
        jumps, rejected = (phase == _SECOND) & (stride > 1), (phase == _VERDICT) & ~accepted
        jumped = _extrapolate(found, pace.change, move, stride, rules)
        candidate = jnp.where(jumps, jumped, jnp.where(rejected, self.fallback, plain))

        held_back = (phase == _SECOND) & (horizon >= self.longest_stride)
        longest = jnp.where(held_back, 4 * stride, self.longest_stride)
        shorter = jnp.maximum(jnp.minimum(longest, 4 * pace.longest_horizon) / 8, 2)
        following = jnp.where(accepted & (phase != _SECOND), _SECOND, _FIRST)
        phase = jnp.where(jumps | (phase == _JUMP), phase + 1, following)
        fallback = jnp.where(accepted, plain, self.fallback)
        return Cycle(phase, fallback, jnp.where(rejected, shorter, longest)), candidate


def _extrapolate(model: Model, first: Array, second: Move, stride: Array, rules: Rules) -> Array:
    """Follow the change `first` and the move `second`, which ended at `model`. Stride 1 is that."""
    roots = second.start + (2 * stride - 1) * first + stride**2 * (second.change - first)
    parts, values = model.split_vector(jnp.where(second.rising, TINY_ROOT, roots)), {}
    for path, parameter in model.parameters().items():
        value, constraint = parameter.value, parameter.constraint
        moved = constraint.from_root(parts[path], value, rules.mask(path, value))
        # A jump may neither open a boundary that EM keeps shut nor shut one for good.
        shut = (constraint.margin(value) == 0) | (constraint.margin(moved) == 0)
        values[path] = rules.bounded(path, parameter, jnp.where(shut, value, moved))
    return model.as_vector(values)
