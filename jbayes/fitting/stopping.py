"""When EM has gone far enough.

Steps are measured on the square roots of variances, rates and probabilities, in units of each
component's own spread. There every point is valid, zeros stay zeros, a maximum on the boundary is
reached geometrically, and the data's units do not matter.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jbayes.families.rules import Rules
from jbayes.latent.model import Model
from jbayes.numerics.arrays import select

#: A probability or rate below the square of this is tiny, and one that gains this much a step
#: is on its way up however small its steps are.
TINY_ROOT, _GROWTH = 1e-3, 1.01
#: Small steps that bring no visible gain for this long have met the float type's resolution.
_STALL_STEPS, _STALL_SIZE = 100, 1e-3
#: A restart gives up if, at the pace of its last stretch of steps, it would need more than so many
#: stretches to reach its rival. It has tied once it rests this near.
_STRETCH, _PATIENCE, _TIE = 6, 200, 0.005
#: The same patience, where a rough answer will do.
_SHORT_PATIENCE = 30


def rounding(objective: Array) -> Array:
    return 2 * jnp.finfo(objective.dtype).eps * jnp.abs(objective)


class Move(NamedTuple):
    """One EM step. Vectors run over all entries of all parameters."""

    start: Array
    change: Array
    unit: Array
    rising: Array
    #: The largest change that rounding does not explain, in units.
    size: Array


def measure(old: Model, new: Model, rules: Rules) -> Move:
    starts, changes, ends = {}, {}, new.values()
    for path, (value, constraint, _, _) in old.parameters().items():
        starts[path] = constraint.root(value)
        changes[path] = constraint.gap(constraint.root(ends[path]), starts[path])
    before, after = old.as_vector(), new.as_vector()
    start, change, unit = map(new.as_vector, (starts, changes, new.units(rules)))
    margins = old.as_vector({k: p.constraint.margin(p.value) for k, p in old.parameters().items()})
    size = jnp.where(
        jnp.abs(after - before) > 2 * rounding(before), jnp.abs(change) / unit, 0
    ).max()
    return Move(start, change, unit, (margins < TINY_ROOT**2) & (after > _GROWTH * before), size)


class Pace(NamedTuple):
    """What the stopping rule remembers."""

    #: Of the last move, and whether that was a plain one which led to the present candidate.
    change: Array
    size: Array
    follows: Array
    #: The longest `horizon` of late. Slow directions show only now and then.
    longest_horizon: Array
    #: The objective at the last visible gain, and the step at which that was.
    milestone: tuple[Array, Array]

    @classmethod
    def before_any_step(cls, vector: Array) -> "Pace":
        zero = jnp.zeros((), vector.dtype)
        milestone = zero - jnp.inf, jnp.int32(0)
        return cls(jnp.zeros_like(vector), zero, jnp.asarray(False), zero + 1, milestone)

    def horizon(self, move: Move) -> Array:
        """1 / (1 - rate of convergence): how many steps like `move` are still to come."""
        both = jnp.stack([self.change, move.change - self.change]) / move.unit[None]
        length, bend = (both**2).sum(axis=1)
        ratio = length / jnp.maximum(bend, jnp.finfo(bend.dtype).tiny)
        return jnp.where(self.follows, jnp.sqrt(ratio), 0)

    def after(self, move: Move, objective: Array, steps: Array, tol: Array) -> tuple["Pace", Array]:
        """Also whether the distance left, about the step times the horizon, is below `tol`."""
        horizon = jnp.maximum(jnp.minimum(self.horizon(move), 1e4), 0.9 * self.longest_horizon)
        shrinking = self.follows & (move.size <= self.size)
        close = (move.size == 0) | (shrinking & (move.size * jnp.maximum(horizon, 1) <= tol))
        gained = objective > self.milestone[0] + rounding(objective)
        milestone = select(gained, (objective, steps), self.milestone)
        stalled = (steps - milestone[1] >= _STALL_STEPS) & (move.size < _STALL_SIZE)
        arrived = (tol > 0) & (steps > 0) & ((close & ~move.rising.any()) | stalled)
        return Pace(move.change, move.size, self.follows, horizon, milestone), arrived


def _at(trace: Array, step: Array) -> Array:
    """The objective at a step, or at the first if that is negative."""
    return lax.dynamic_index_in_dim(trace, step, keepdims=False, allow_negative_indices=False)


def cannot_win(trace: Array, steps: Array, rival: Array) -> Array:
    """Whether a run has slowed down too far below its rival, or has come to rest beside it."""
    now, lately, earlier = (_at(trace, steps - back) for back in (0, 3, _STRETCH))
    gap, noise = rival - now, 1.5 * rounding(now)
    hopeless, rests = _PATIENCE * (now - earlier) < gap, now - lately < (_TIE + noise) / 4
    return (steps >= 3) & (gap > -noise) & jnp.where(gap > _TIE + noise, hopeless, rests)


def gains_little(trace: Array, steps: Array, slight: Array, rival: Array) -> Array:
    """Whether the last steps gained less than `slight`, or little of what its rival is ahead."""
    now, lately = _at(trace, steps), _at(trace, steps - 3)
    wanted = jnp.fmax(slight, (rival - now) / _SHORT_PATIENCE)
    return (slight > 0) & (steps >= 3) & (now - lately < wanted)
