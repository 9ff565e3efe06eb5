"""The M-step of a family without a closed form: damped Newton steps in free coordinates.

A pass over the rows gathers the weighted log-likelihood at a trial point, with its slope and its
curvature. If the trial is no worse than the best point so far, it takes its place, and the damping
falls. Otherwise the damping rises, which shortens the next step and turns it uphill. It rises most
in the entries that overshot, so that one which rests on a kink does not hold the others back.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jbayes.families.probing import are_sharp
from jbayes.families.rules import Rules
from jbayes.fast.route import Kernel, Route, each_component
from jbayes.numerics.arrays import einsum, matmul, select, trailing
from jbayes.numerics.batching import map_in_groups
from jbayes.numerics.constraints import FRACTION, MAGNITUDE, REAL
from jbayes.numerics.logspace import weighted

PASSES = 10
#: The first damping, as a share of the curvature that a row brings in natural units.
_DAMPING = 0.01
#: The longest step in a logarithm or a logit.
_LONGEST = 2.0
#: A row that scores below this, and far below its best component, has no slope.
_FAR = -1e10


class Steps(NamedTuple):
    """A number for each entry of each parameter."""

    #: `(K, P)` and `(S,)`.
    own: Array
    shared: Array

    @classmethod
    def of(cls, family: Any, arrays: dict[str, Any]) -> "Steps":
        own, shared = [], [jnp.zeros(0, jnp.result_type(*arrays.values()))]
        for name, parameter in family.parameters().items():
            array = jnp.broadcast_to(arrays[name], parameter.value.shape)
            if parameter.shared:
                shared.append(array.ravel())
            else:
                own.append(array.reshape(len(array), -1))
        return cls(jnp.hstack(own), jnp.concatenate(shared))

    @classmethod
    def zeros(cls, family: Any) -> "Steps":
        return jax.tree.map(jnp.zeros_like, cls.of(family, family.values()))

    def taken_from(self, family: Any) -> Any:
        """The family that lies this far away. A `REAL` parameter moves in its own units."""
        values, left = {}, list(self)
        for name, (value, constraint, shared, _) in family.parameters().items():
            size = value.size if shared else value[0].size
            step, left[shared] = jnp.split(left[shared], [size], axis=-1)
            unit = np.inf if constraint in (MAGNITUDE, FRACTION) else 1  # plain logs and logits
            values[name] = constraint.move(value, step.reshape(value.shape), np.False_, unit)
        return family.with_values(values)

    def dot(self, other: "Steps") -> Array:
        return (self.own * other.own).sum() + (self.shared * other.shared).sum()


class Expansion(NamedTuple):
    """A function of the parameters to second order. All of it adds up over rows."""

    #: `(K,)`: the weight of each component's rows.
    counts: Array
    value: Array
    slope: Steps
    #: Minus the second derivatives, of which there are none between components: `(K, P, P + S)`
    #: for each one's own parameters, and `(S, S)` for the shared ones.
    curvature: Steps


def _expand(function: Callable[[Any], Array], family: Any, counts: Array) -> Expansion:
    origin = Steps.zeros(family)
    (k, p), s = origin.own.shape, len(origin.shared)
    at = jax.value_and_grad(lambda steps: function(steps.taken_from(family)))
    (value, slope), bend = jax.linearize(at, origin)

    def along(direction: Array) -> Steps:  # One direction moves that entry in every component.
        return bend(Steps(jnp.broadcast_to(direction[:p], (k, p)), direction[p:]))[1]

    own, shared = map_in_groups(along, jnp.eye(p + s, dtype=value.dtype), 4)
    return Expansion(counts, value, slope, Steps(-jnp.moveaxis(own, 0, -1), -shared[p:]))


def kernel(family: Any, route: Route) -> Kernel:
    def score(block: Array) -> Array:
        scores = lax.stop_gradient(family).score_block(block, route)
        near = scores > jnp.minimum(2 * scores.max(axis=0, keepdims=True), _FAR)
        return jnp.where(near, _scores(family, block, near, route), scores)

    def gather(block: Array, weights: Array) -> Expansion:
        def total(family: Any) -> Array:
            return weighted(weights, _scores(family, block, weights > 0, route)).sum()

        return _expand(total, family, weights.sum(axis=1))

    return Kernel(score, gather)


def _scores(family: Any, block: Array, wanted: Array, route: Route) -> Array:
    """The `wanted` entries of `score_block`. Others might overflow, and make derivatives NaN."""
    own = {name: p.value for name, p in family.parameters().items() if not p.shared}

    def one(values: dict[str, Array], wanted: Array) -> Array:
        component = family.with_values({name: value[None] for name, value in values.items()})
        component = select(wanted.any(), component, lax.stop_gradient(component))
        rows = jax.tree.map(lambda x: jnp.where(wanted, x, x[..., wanted.argmax(), None]), block)
        if (scores := component.score_block(rows, route)).shape != (1, len(wanted)):
            raise ValueError(
                f"{type(family).__name__}.log_prob has shape {scores.shape[::-1]}, not (N, 1), for "
                "one component: whatever differs between components must be a jb.parameter"
            )
        return scores[0]

    cells = sum(leaf.size for leaf in jax.tree.leaves(block))
    return each_component(one, (own, wanted), cells, route.device)


class Memory(NamedTuple):
    best: Any
    expansion: Expansion
    #: The step from there to the trial, and what was gained by the steps before it.
    step: Steps
    gained: Array
    damping: Array
    #: The share of its natural unit in which each entry is damped.
    trust: Steps


def nothing_yet(family: Any) -> Memory:
    zeros = Steps.zeros(family)
    (k, p), s, zero = zeros.own.shape, len(zeros.shared), jnp.zeros((), zeros.own.dtype)
    curvature = Steps(jnp.zeros((k, p, p + s), zero.dtype), jnp.zeros((s, s), zero.dtype))
    expansion = Expansion(zeros.own[:, 0], zero - jnp.inf, zeros, curvature)
    trust = jax.tree.map(jnp.ones_like, zeros)
    return Memory(family, expansion, zeros, zero, zero + 10 * _DAMPING, trust)


def improve(trial: Any, found: Expansion, rules: Rules, memory: Memory) -> tuple:
    """`Family.improve`."""
    if rules.prior:
        of_prior = _expand(lambda family: family.log_prior(rules), trial, 0 * found.counts)
        found = jax.tree.map(jnp.add, found, of_prior)
    before, eps = memory.expansion, jnp.finfo(found.value.dtype).eps
    gain, rounding = found.value - before.value, 4 * eps * (abs(found.value) + found.counts.sum())
    # Where rounding hides the gain, the slopes still tell whether the step overshot.
    overshot = found.slope.dot(memory.step) < -0.9 * before.slope.dot(memory.step)
    accepted = (gain > rounding) | ((gain > -rounding) & ~overshot)
    best, expansion = select(accepted, (trial, found), (memory.best, before))
    gained = memory.gained + jnp.where(accepted & (gain < jnp.inf), gain, 0)
    damping, trust = select(
        accepted, (memory.damping / 10, memory.trust), _more_cautious(memory, found.slope)
    )

    step = _newton_step(best, expansion, rules, damping, trust)
    # The first step is always tried, and later ones while they promise much beside the earlier.
    worthwhile = expansion.slope.dot(step) > jnp.maximum(gained / 100, rounding)
    again = worthwhile | ~accepted | (gain == jnp.inf)
    # A start below a floor is no rival, however well it scores.
    allowed = _bounded(best, best, rules)
    value = jnp.where((allowed.as_vector() == best.as_vector()).all(), expansion.value, -jnp.inf)
    memory = Memory(allowed, expansion._replace(value=value), step, gained, damping, trust)
    return allowed, _bounded(best, step.taken_from(best), rules), memory, again


def _more_cautious(memory: Memory, slope: Steps) -> tuple[Array, Steps]:
    """The damping and the trust after a step has failed, and ended at this `slope`."""

    def overshot(step: Array, before: Array, after: Array) -> Array:
        return after * step < -abs(before * step) / 2

    blamed = jax.tree.map(overshot, memory.step, memory.expansion.slope, slope)
    growth = jnp.where(blamed.own.any() | blamed.shared.any(), 2, 10)
    trust = jax.tree.map(lambda old, less: jnp.where(less, old / 5, old), memory.trust, blamed)
    return jnp.maximum(growth * memory.damping, _DAMPING), trust


def _bounded(old: Any, new: Any, rules: Rules) -> Any:
    values = new.values()
    return old.with_values({k: rules.bounded(k, p, values[k]) for k, p in old.parameters().items()})


def _free_units(family: Any, slope: Steps, rules: Rules) -> Steps:
    """The natural size of a step in each entry, or 0 where it may not move."""
    units, uphill = family.units_under(rules), slope.taken_from(family).values()
    sharp = [are_sharp(family, sample) for sample in rules.sample.values()]
    sizes = {}
    for name, (value, constraint, shared, _) in family.parameters().items():
        free = constraint.coordinates(value, rules.mask(name, value))
        if name in rules.floor:
            free &= ~(constraint.is_collapsed(value, rules.floor[name]) & ~(uphill[name] > value))
        for collapsed in sharp:  # Its likelihood has no bound.
            free &= ~(collapsed.all() if shared else trailing(collapsed, value))
        sizes[name] = jnp.where(
            free, units[name] if constraint is REAL else jnp.ones_like(value), 0
        )
    return Steps.of(family, sizes)


def _inverse(curvature: Array, damping: Array) -> Array:
    """Of a symmetric matrix made positive definite, so that every step leads uphill."""
    sizes, axes = jnp.linalg.eigh(jnp.nan_to_num(curvature, posinf=0, neginf=0))
    return matmul(axes / (jnp.abs(sizes) + damping[..., None])[..., None, :], axes.mT)


def _solve(slope: Steps, curvature: Steps, counts: Array, damping: Array) -> Steps:
    """Solve for the shared entries with the components' own eliminated, and then for those."""
    own, coupling = jnp.split(curvature.own, [slope.own.shape[1]], -1)
    inverse = _inverse(own, damping * jnp.where(counts > 1e-20, counts, 1))
    step = einsum("kij,kj->ki", inverse, slope.own)
    if not len(slope.shared):
        return Steps(step, slope.shared)
    response = matmul(inverse, coupling)
    rest = curvature.shared - einsum("kis,kit->st", coupling, response)
    pull = slope.shared - einsum("kis,ki->s", coupling, step)
    shared = matmul(_inverse(rest, damping * counts.sum()), pull)
    return Steps(step - matmul(response, shared), shared)


def _with_ties_shared(slope: Steps, curvature: Steps, tied: Array) -> tuple[Steps, Steps]:
    """The same function, with P more shared entries that stand for the `tied` ones, `(K, P)`."""
    p, ties = tied.shape[1], tied.astype(slope.own.dtype)
    own, coupling = jnp.split(curvature.own, [p], -1)
    columns = jnp.concatenate([own * (1 - ties)[:, None], own * ties[:, None], coupling], axis=-1)
    of_ties = (ties[:, :, None] * columns[..., p:]).sum(axis=0)
    shared = jnp.block([[of_ties], [of_ties[:, p:].T, curvature.shared]])
    slope = Steps((1 - ties) * slope.own, jnp.append((ties * slope.own).sum(axis=0), slope.shared))
    return slope, Steps((1 - ties)[:, :, None] * columns, shared)


def _newton_step(
    family: Any, expansion: Expansion, rules: Rules, damping: Array, trust: Steps
) -> Steps:
    counts, _, slope, curvature = expansion
    units = jax.tree.map(jnp.multiply, _free_units(family, slope, rules), trust)
    tied = Steps.of(family, dict.fromkeys(family.values(), False) | rules.tied).own
    if rules.tied:  # They move as one, so by the shortest of their units.
        shortest = jnp.where(tied & (counts > 1e-20)[:, None], units.own, jnp.inf).min(axis=0)
        units = units._replace(
            own=jnp.where(tied, jnp.nan_to_num(shortest, posinf=0)[None], units.own)
        )
    slope, p = jax.tree.map(weighted, units, slope), units.own.shape[1]
    columns = jnp.hstack([units.own, jnp.tile(units.shared, (len(counts), 1))])
    curvature = Steps(
        curvature.own * units.own[:, :, None] * columns[:, None],
        curvature.shared * jnp.outer(units.shared, units.shared),
    )
    if rules.tied:
        step = _solve(*_with_ties_shared(slope, curvature, tied), counts, damping)
        step = Steps(jnp.where(tied, step.shared[None, :p], step.own), step.shared[p:])
    else:
        step = _solve(slope, curvature, counts, damping)
    limits = {
        k: np.inf if p.constraint is REAL else _LONGEST for k, p in family.parameters().items()
    }

    def limited(step: Array, unit: Array, limit: Array) -> Array:
        return jnp.clip(unit * jnp.nan_to_num(step), -limit, limit).astype(step.dtype)

    return jax.tree.map(limited, step, units, Steps.of(family, limits))
