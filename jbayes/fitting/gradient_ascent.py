"""`jb.optimize`: the same objective as EM's, climbed by an optax optimiser."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.flatten_util import ravel_pytree

from jbayes.data.dataset import Dataset
from jbayes.fitting.coordinates import Chart
from jbayes.fitting.excerpts import take_excerpt
from jbayes.fitting.expectation_maximization import MAX_ITER, Schedule, name_the_impossible
from jbayes.fitting.loop import Point, Run
from jbayes.fitting.options import Options, make_rules, read_options
from jbayes.fitting.result import Fit, conclude
from jbayes.models.base import Model
from jbayes.models.scoring import receive
from jbayes.numerics.arrays import ArrayLike, select
from jbayes.numerics.batching import anywhere
from jbayes.numerics.constraints import REAL
from jbayes.numerics.progress import progress_bar
from jbayes.numerics.verbs import all_well, shapes, verb

#: Steps without visible gain after which a small gradient is as small as the float type allows.
_STALL_STEPS, _STALL_SLOPE = 30, 1e-4


class _State(NamedTuple):
    steps: Array
    theta: Array
    loss: Array
    slope: Array
    memory: Any
    trace: Array
    #: The loss at the last visible gain, and the step at which that was.
    milestone: tuple[Array, Array]
    failed: Array


@functools.cache
def _lbfgs() -> Any:
    import optax  # slow to import, and needed only here

    return optax.lbfgs()


def optimize(
    model: Model,
    x: Any,
    *,
    optimizer: Any = None,
    max_iter: int = MAX_ITER,
    tol: ArrayLike = 1e-6,
    sample_weight: ArrayLike = None,
    labels: ArrayLike = None,
    fixed: dict[str, Any] | None = None,
    prior: dict[str, Any] | None = None,
    floor: Any = None,
    complete: bool = False,
    progress: bool = False,
) -> Fit:
    """Fit from exactly this start by gradients, in the coordinates of `jb.unconstrain`.

    `optimizer` is any optax optimiser, L-BFGS by default; it sees minus the objective per row.
    It stops when no entry of that gradient exceeds `tol`. The other options are `jb.em`'s.

    >>> start = jb.Mixture(jb.Poisson([10.0, 30.0]), weights=[0.5, 0.5])
    >>> print(jb.optimize(start, jb.datasets.earthquakes()).log_likelihood.round(2))
    -360.37
    """
    model, intake = receive(
        model, x, tol, sample_weight=sample_weight, labels=labels, complete=complete
    )
    options, schedule = read_options(fixed, prior, floor), Schedule(max_iter, False, progress)
    result = _optimize(model, intake.data, options, tol, optimizer or _lbfgs(), schedule)
    return name_the_impossible(result, result.log_likelihood, model, intake.data)


@verb("optimizer", "schedule", tuned=True)
def _optimize(
    model: Model, data: Dataset, options: Options, tol: Array, optimizer: Any, schedule: Schedule
) -> Fit:
    import optax

    model, data = model.meet(data)
    rules = make_rules(model, model, take_excerpt(model, data), options)
    chart, sizes = Chart(model, rules.fixed), shapes()
    origin, unravel = ravel_pytree(chart.origin)
    totals = data.totals(origin.dtype)
    # The default's line search ends with the value and the slope at the point that it chose.
    remembers = optimizer is _lbfgs()
    optimizer, rounding = optax.with_extra_args_support(optimizer), 2 * jnp.finfo(origin.dtype).eps

    def build(theta: Array) -> Model:
        built = chart.at(unravel(theta))
        return built.with_values(
            {path: rules.floored(path, p) for path, p in built.parameters().items()}
        )

    @jax.jit
    def loss(theta: Array) -> Array:
        built = build(theta)
        return -(built.total(data, sizes) + built.log_prior(rules)) / totals[0]

    def has_converged(state: _State) -> Array:
        # A mean's coordinate is in the start's standard deviations, which may be far off by now.
        now, then = build(state.theta).units(), model.units()
        slopes = unravel(state.slope).items()
        rescaled = [
            s * now[k] / then[k] if chart.parameters[k].constraint is REAL else s for k, s in slopes
        ]
        steepest = jnp.abs(ravel_pytree(rescaled)[0]).max()
        stalled = (state.steps - state.milestone[1] >= _STALL_STEPS) & (steepest < _STALL_SLOPE)
        return (tol > 0) & (state.steps >= 0) & ((steepest <= tol) | stalled)

    def goes_on(state: _State) -> Array:
        return (state.steps < schedule.max_iter) & ~state.failed & ~has_converged(state)

    def step(report: Callable, state: _State) -> _State:
        def move() -> tuple[Array, Any]:
            updates, memory = optimizer.update(
                state.slope,
                state.memory,
                state.theta,
                value=state.loss,
                grad=state.slope,
                value_fn=loss,
            )
            return state.theta + updates, memory

        # The first trip only scores the start, so that the gradient is compiled here once.
        first = anywhere((state.steps < 0) & ~state.failed)
        theta, memory = lax.cond(first, lambda: (state.theta, state.memory), move)
        evaluate = functools.partial(jax.value_and_grad(loss), theta)
        if remembers:
            value, slope = lax.cond(first, evaluate, lambda: (memory[-1].value, memory[-1].grad))
        else:
            value, slope = evaluate()
        report(1)
        steps, sound = state.steps + 1, jnp.isfinite(value) & jnp.isfinite(slope).all()
        gained = value < state.milestone[0] - rounding * jnp.abs(value)
        trace = state.trace.at[steps].set(-value * totals[0])
        milestone = select(gained, (value, steps), state.milestone)
        moved = _State(steps, theta, value, slope, memory, trace, milestone, ~sound)
        return select(sound | (steps == 0), moved, state._replace(failed=~sound))

    def run(report: Callable) -> Fit:
        before, worst = jnp.asarray(-1, jnp.int32), jnp.asarray(jnp.inf, origin.dtype)
        trace = jnp.full(schedule.max_iter + 1, jnp.nan, origin.dtype)
        start = _State(
            before,
            origin,
            worst,
            origin,
            optimizer.init(origin),
            trace,
            (worst, before),
            ~all_well(),
        )
        end = lax.while_loop(goes_on, functools.partial(step, report), start)
        built = build(end.theta)
        found = built.expect(built.arrange(data, sizes), built.family)
        point = Point(
            built, found.log_likelihood, found.log_likelihood + built.log_prior(rules), found.counts
        )
        return conclude(
            Run(point, end.steps, has_converged(end), end.failed, end.trace, rules),
            model,
            options,
            totals,
        )

    return progress_bar("optimize", run, schedule.checked(tol).progress)
