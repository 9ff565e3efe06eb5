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
#: Losses for each row that differ by less belong to one optimum.
_SAME_LOSS = 1e-5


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
    #: The least loss so far, and the latest point that came within rounding of it.
    least: Array
    best: Array


@functools.cache
def _lbfgs() -> Any:
    import optax  # slow to import, and needed only here

    return optax.lbfgs()


def _serving(optimizer: Any, theta: Array) -> Any:
    """The optimiser, taking every extra argument, if a dry run shows that it can do this job."""
    import optax

    def dry_run(theta: Array) -> Any:
        extras = {"value": theta.sum(), "grad": theta, "value_fn": jnp.sum}
        return theta + serving.update(theta, serving.init(theta), theta, **extras)[0]

    try:
        serving = optax.with_extra_args_support(optimizer)
        if optimizer is not _lbfgs():
            jax.eval_shape(dry_run, theta)
    except Exception as error:  # whatever another library's code raises
        raise ValueError(
            "optimizer cannot serve: pass one like optax.adam(0.1), which takes a plain vector and "
            f"needs no more than its gradient, value and value_fn. It raised {error!r}"
        ) from error
    return serving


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
    It stops when no entry of that gradient exceeds `tol`, and returns the best point that it met.
    The other options are `jb.em`'s.

    >>> start = jb.Mixture(jb.Poisson([10.0, 30.0]), weights=[0.5, 0.5])
    >>> print(jb.optimize(start, jb.datasets.earthquakes()).log_likelihood.round(2))
    -360.37
    """
    model, intake = receive(
        model, x, tol, sample_weight=sample_weight, labels=labels, complete=complete, fitting=True
    )
    options, schedule = read_options(fixed, prior, floor), Schedule(max_iter, False, progress)
    result = _optimize(model, intake.data, options, tol, optimizer or _lbfgs(), schedule)
    return name_the_impossible(result, result.log_likelihood, model, intake.data)


@verb("optimizer", "schedule", tuned=True)
def _optimize(
    model: Model, data: Dataset, options: Options, tol: Array, optimizer: Any, schedule: Schedule
) -> Fit:
    model, data = model.meet(data)
    rules = make_rules(model, model, take_excerpt(model, data), options)
    chart, sizes = Chart(model, rules.fixed), shapes()
    origin, unravel = ravel_pytree(chart.origin)
    totals = data.totals(origin.dtype)
    # The default's line search ends with the value and the slope at the point that it chose.
    remembers = optimizer is _lbfgs()
    optimizer, rounding = _serving(optimizer, origin), 2 * jnp.finfo(origin.dtype).eps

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
        improves = (value <= state.least + 4 * rounding * jnp.abs(value)) | (steps == 0)
        objective = jnp.where(improves, -value * totals[0], state.trace[state.steps])
        trace, best = state.trace.at[steps].set(objective), select(improves, theta, state.best)
        milestone = select(gained, (value, steps), state.milestone)
        moved = _State(
            steps,
            theta,
            value,
            slope,
            memory,
            trace,
            milestone,
            ~sound,
            jnp.minimum(value, state.least),
            best,
        )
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
            worst,
            origin,
        )
        end = lax.while_loop(goes_on, functools.partial(step, report), start)
        built = build(end.best)
        found = built.expect(built.arrange(data, sizes), built.family)
        point = Point(
            built, found.log_likelihood, found.log_likelihood + built.log_prior(rules), found.counts
        )
        # It may have come to rest somewhere worse than it has been.
        converged = has_converged(end) & (end.loss <= end.least + _SAME_LOSS * (1 + abs(end.loss)))
        ended = Run(point, end.steps, converged, end.failed, end.trace, rules)
        return conclude(ended, model, options, totals, data.labels is not None)

    return progress_bar("optimize", run, schedule.checked(tol).progress)
