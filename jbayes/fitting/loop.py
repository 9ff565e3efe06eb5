"""The EM loop. Each trip makes one E-step, whether of a plain step or of an extrapolated one."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jbayes.families import Family
from jbayes.families.rules import Rules
from jbayes.fitting.acceleration import Move, extrapolate, horizon, measure
from jbayes.models.base import Model, Statistics
from jbayes.numerics.arrays import select
from jbayes.numerics.batching import anywhere

#: Small steps that bring no visible gain for this long have met the float type's resolution.
_STALL_STEPS, _STALL_SIZE = 100, 1e-3
#: A restart gives up if, at the pace of its last stretch of steps, it would need more than so many
#: stretches to reach its rival. It has tied once it rests this near.
_STRETCH, _PATIENCE, _TIE = 6, 200, 0.005


class Point(NamedTuple):
    """A model and what its E-step found."""

    model: Model
    log_likelihood: Array
    objective: Array
    counts: Array


class Run(NamedTuple):
    """Where an optimiser ended."""

    best: Point
    iterations: Array
    converged: Array
    failed: Array
    trace: Array
    #: Their floors may be overestimates, but only if nothing touches them.
    rules: Rules


class Problem(NamedTuple):
    """The data's side of a fit."""

    #: model, the family that gathers -> the E-step.
    expect: Callable[[Model, Family], Statistics]
    #: Gives the true floors, if those in the rules are overestimates.
    true_floors: Callable[[], dict[str, Array]] | None = None
    while_loop: Callable = lax.while_loop
    report: Callable[[int], None] = lambda advance: None
    #: The objective that an earlier restart reached, if there is one to beat.
    rival: Array | None = None


def _touches_floor(model: Model, rules: Rules) -> Array:
    parameters = model.parameters()
    lowest = [
        (parameters[path].constraint.variances(parameters[path].value) / floor).min()
        for path, floor in rules.floor.items()
    ]
    return ~(jnp.stack(lowest).min() > 2)


@jax.jit
def _maximize(model: Model, about: Family, statistics: Statistics, rules: Rules) -> tuple:
    found = model.with_family(about).maximize(statistics, rules)
    objective = statistics.log_likelihood + model.log_prior(rules)
    point = Point(model, statistics.log_likelihood, objective, statistics.counts)
    return point, found, about.is_far_from(found.family)


def update(
    problem: Problem, model: Model, rules: Rules, rough: Array
) -> tuple[Point, Model, Rules, Array]:
    """One textbook step. It is taken again, with the same posterior, in two rare cases.

    A component that moved far needs its moments about its new mean. And the true floors, which
    take a sort, are found only once a variance nears the `rough` ones.
    """

    def attempt(state: tuple) -> tuple:
        tries, about, rules, rough, *_ = state
        point, found, far = _maximize(model, about, problem.expect(model, about), rules)
        far = (tries < 2) & far
        about, again = select(far, found.family, about), far
        if problem.true_floors is not None:
            near = rough & _touches_floor(found, rules)
            floor = lax.cond(anywhere(near), problem.true_floors, lambda: rules.floor)
            rules, rough = rules.replace(floor=select(near, floor, rules.floor)), rough & ~near
            about, again = select(near, state[1], about), far | near
        return tries + 1, about, rules, rough, point, found, again

    if model.family.is_far_from(model.family) is None:
        point, found, _ = _maximize(model, model.family, problem.expect(model, model.family), rules)
        return point, found, rules, rough
    start = (jnp.asarray(0), model.family, rules, rough, _unknown(model), model, jnp.asarray(True))
    _, _, rules, rough, point, found, _ = problem.while_loop(
        lambda state: state[-1], attempt, start
    )
    return point, found, rules, rough


def _unknown(model: Model) -> Point:
    nothing = jnp.full((), -jnp.inf, next(iter(model.values().values())).dtype)
    return Point(model, nothing, nothing, jnp.zeros(model.size, nothing.dtype))


class _Cycle(NamedTuple):
    """SQUAREM's three steps: two plain ones, then one from the extrapolated point."""

    phase: Array
    #: Whether the candidate comes from a jump, and so has to prove itself.
    on_trial: Array
    #: The plain successor of the best point, to fall back on.
    fallback: Model
    longest_stride: Array


class _State(NamedTuple):
    run: Run
    candidate: Model
    rough: Array
    cycle: _Cycle
    #: The step before, and whether it was a plain one that led to the candidate.
    move: Move
    follows: Array
    horizon: Array
    #: The objective at the last visible gain, and the step at which that was.
    milestone: tuple[Array, Array]


def _advance(state: _State, point: Point, found: Model, tol: Array, accelerate: bool) -> _State:
    run, cycle, steps = state.run, state.cycle, state.run.iterations + 1
    move = measure(point.model, found)
    rounding = 2 * jnp.finfo(tol.dtype).eps * jnp.abs(point.objective)
    # A start may lie where the prior is 0; the first step leaves it.
    sound = jnp.isfinite(point.log_likelihood) & (point.objective < jnp.inf)
    holds_up = (cycle.phase == 0) & (point.objective >= run.best.objective - rounding)
    accepted = sound & (~cycle.on_trial | holds_up)
    failed = ~sound & ~cycle.on_trial
    best = select(accepted | (steps == 0), point, run.best)

    # The distance left is about the step times the horizon. Slow directions show only now and
    # then, so a long horizon is remembered for a while.
    ahead = jnp.where(state.follows, horizon(state.move, move), 0)
    remembered = jnp.maximum(jnp.minimum(ahead, 1e4), 0.9 * state.horizon)
    shrinking = state.follows & (move.size <= state.move.size)
    close = (move.size == 0) | (shrinking & (move.size * jnp.maximum(remembered, 1) <= tol))
    gained = best.objective > state.milestone[0] + rounding
    milestone = select(gained, (best.objective, steps), state.milestone)
    stalled = (steps - milestone[1] >= _STALL_STEPS) & (move.size < _STALL_SIZE)
    converged = accepted & (tol > 0) & (steps > 0) & ((close & ~move.rising.any()) | stalled)

    candidate, follows = found, accepted
    if accelerate:
        stride = jnp.clip(ahead, 1, cycle.longest_stride)
        jumps = (cycle.phase == 1) & (stride > 1)
        rejected = cycle.on_trial & (cycle.phase == 0) & ~accepted
        jumped = extrapolate(found, state.move, move, stride, run.rules)
        candidate = select(jumps, jumped, select(rejected, cycle.fallback, found))
        follows = accepted & ~jumps
        longest = jnp.where(
            (cycle.phase == 1) & (ahead >= cycle.longest_stride), 4 * stride, cycle.longest_stride
        )
        cycle = _Cycle(
            phase=jnp.where(jumps, 2, ((cycle.phase == 0) & accepted).astype(cycle.phase.dtype)),
            on_trial=jumps | (cycle.phase == 2),
            fallback=select(accepted, found, cycle.fallback),
            longest_stride=jnp.where(
                rejected, jnp.maximum(jnp.minimum(longest, 4 * state.horizon) / 8, 2), longest
            ),
        )
    run = Run(best, steps, converged, failed, run.trace.at[steps].set(best.objective), run.rules)
    return _State(run, candidate, state.rough, cycle, move, follows, remembered, milestone)


_compiled_advance = jax.jit(_advance, static_argnames="accelerate")


def _cannot_win(run: Run, rival: Array) -> Array:
    """Whether the run has slowed down too far below its rival, or has come to rest beside it."""
    now, gap = run.best.objective, rival - run.best.objective
    rounding = 3 * jnp.finfo(now.dtype).eps * jnp.abs(now)
    tie = _TIE + rounding
    hopeless = _PATIENCE * (now - run.trace[jnp.maximum(run.iterations - _STRETCH, 0)]) < gap
    rests = now - run.trace[run.iterations - 3] < tie / 4
    return (run.iterations >= 3) & (gap > -rounding) & jnp.where(gap > tie, hopeless, rests)


def run_em(
    problem: Problem,
    model: Model,
    rules: Rules,
    tol: Any,
    ok: Array,
    *,
    max_iter: int,
    accelerate: bool,
) -> Run:
    """Iterate from `model`, unless the input is not `ok`."""

    def goes_on(state: _State) -> Array:
        beaten = problem.rival is not None and (tol > 0) & _cannot_win(state.run, problem.rival)
        return ~(state.run.converged | state.run.failed | beaten) & (
            state.run.iterations < max_iter
        )

    def step(state: _State) -> _State:
        point, found, rules, rough = update(problem, state.candidate, state.run.rules, state.rough)
        problem.report(1)
        state = state._replace(run=state.run._replace(rules=rules), rough=rough)
        return _compiled_advance(state, point, found, tol, accelerate)

    nowhere, no = _unknown(model), jnp.asarray(False)
    dtype, zero = nowhere.objective.dtype, jnp.zeros((), jnp.int32)
    tol = jnp.asarray(tol, dtype)
    start = _State(
        run=Run(nowhere, zero - 1, no, ~ok, jnp.full(max_iter + 1, jnp.nan, dtype), rules),
        candidate=model,
        rough=jnp.asarray(problem.true_floors is not None),
        cycle=_Cycle(zero, no, model, jnp.asarray(4, dtype)),
        move=jax.tree.map(jnp.zeros_like, jax.eval_shape(measure, model, model)),
        follows=no,
        horizon=jnp.ones((), dtype),
        milestone=(nowhere.objective, zero),
    )
    return problem.while_loop(goes_on, step, start).run
