"""`jb.optimize`: the same objective as EM's, climbed by an optax optimiser."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jbayes.data.dataset import Dataset
from jbayes.families.rules import Rules
from jbayes.fast.devices import Device
from jbayes.fitting.coordinates import Chart
from jbayes.fitting.em import em_step
from jbayes.fitting.excerpts import take_excerpt
from jbayes.fitting.loop import MAX_ITER, Point, Run, Schedule, diverging
from jbayes.fitting.options import make_rules, read_options
from jbayes.fitting.result import Fit
from jbayes.fitting.single_start import EM, receive_to_fit
from jbayes.fitting.stopping import rounding
from jbayes.latent.model import Model
from jbayes.numerics.arrays import ArrayLike, select
from jbayes.numerics.batching import anywhere
from jbayes.numerics.checks import all_well
from jbayes.numerics.constraints import ANGLE, REAL
from jbayes.numerics.progress import ticker
from jbayes.numerics.struct import static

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
    tied: dict[str, Any] | None = None,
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
    options, schedule = read_options(fixed, prior, floor, tied), Schedule(max_iter, False, progress)
    model, intake = receive_to_fit(
        model, x, options, tol, sample_weight=sample_weight, labels=labels, complete=complete
    )
    job = Ascent(model, intake.data, options, tol, schedule, optimizer or _lbfgs())
    return job.fit(intake.model)


class _Surface(NamedTuple):
    """Minus the objective for each row, over the coordinates of a chart."""

    chart: Chart
    rules: Rules
    data: Dataset
    device: Device

    def model_at(self, theta: Array) -> Model:
        built = self.chart.at(self.chart.model.split_vector(theta))
        parameters = built.parameters().items()
        return built.with_values({k: self.rules.bounded(k, p, p.value) for k, p in parameters})

    def loss(self, theta: Array) -> Array:
        built = self.model_at(theta)
        objective = built.total(self.data, self.device) + built.log_prior(self.rules)
        return -objective / self.data.tally(theta.dtype).weight

    def is_level(self, state: _State, tol: Array) -> Array:
        # A mean's coordinate is in the start's standard deviations, which may be far off by now.
        now = self.model_at(state.theta).units(self.rules)
        model, then = self.chart.model, self.chart.units
        ratios = {
            k: now[k] / then[k] if p.constraint in (REAL, ANGLE) else 1
            for k, p in model.parameters().items()
        }
        steepest = jnp.abs(state.slope * model.as_vector(ratios)).max()
        stalled = (state.steps - state.milestone[1] >= _STALL_STEPS) & (steepest < _STALL_SLOPE)
        return (tol > 0) & (state.steps >= 0) & ((steepest <= tol) | stalled)


class Ascent(EM):
    """Gradient steps in place of EM's."""

    optimizer: Any = static()

    def step_size(self) -> int:
        return 4 * super().step_size()

    def begin(self, device: Device) -> Any:
        model, data = self.model.checked_with(self.data)
        rules = make_rules(model, model, take_excerpt(model, data), self.options)
        self.schedule.check(self.tol)
        origin = jnp.zeros_like(model.as_vector())
        before, worst = jnp.int32(-1), jnp.full((), jnp.inf, model.dtype)
        state = _State(
            steps=before,
            theta=origin,
            loss=worst,
            slope=origin,
            memory=_serving(self.optimizer, origin).init(origin),
            trace=jnp.full(self.schedule.max_iter + 1, jnp.nan, model.dtype),
            milestone=(worst, before),
            failed=~all_well(),
            least=worst,
            best=origin,
        )
        return (
            model,
            rules,
            jax.tree.map(lambda leaf: lax.convert_element_type(leaf, leaf.dtype), state),
        )

    def _surface(self, model: Model, rules: Rules, device: Device) -> _Surface:
        return _Surface(Chart(model, rules), rules, self.data.cleaned(model.dtype), device)

    def advance(self, state: Any, steps: Array, device: Device) -> tuple[Any, Array]:
        (model, rules, start), tick = state, ticker("optimize", self.schedule.progress)
        surface = self._surface(model, rules, device)
        loss, rows = jax.jit(surface.loss), self.data.tally(model.dtype).weight

        def is_over(now: _State) -> Array:
            capped = now.steps >= self.schedule.max_iter
            return capped | now.failed | surface.is_level(now, self.tol)

        def step(now: _State) -> _State:
            tick(1)
            return _record(now, *self._move(now, loss), rows)

        end = lax.while_loop(lambda s: ~is_over(s) & (s.steps < start.steps + steps), step, start)
        tick(0, is_over(end))
        return (model, rules, end), is_over(end)

    def finish(self, state: Any, device: Device) -> Fit:
        model, rules, end = state
        surface = self._surface(model, rules, device)
        best = surface.model_at(end.best)
        e_step = best.e_step(surface.data, device)
        found, flags = e_step(best, best.family), {}
        if best.surveys():
            found, improved = em_step(e_step, best, rules)
            flags = diverging(improved)
        objective = found.log_likelihood + best.log_prior(rules)
        point = Point(best.as_vector(), found.log_likelihood, objective, found.counts, flags)
        # It may have come to rest somewhere worse than it has been.
        at_best = end.loss <= end.least + _SAME_LOSS * (1 + abs(end.loss))
        run = Run(
            point, end.steps, surface.is_level(end, self.tol) & at_best, end.failed, end.trace
        )
        return super().finish((model, rules, run), device)

    def _move(self, state: _State, loss: Any) -> tuple[Array, Any, Array, Array]:
        """The next point, the optimiser's memory, and the loss and its slope there."""

        def move() -> tuple[Array, Any]:
            extras = {"value": state.loss, "grad": state.slope, "value_fn": loss}
            updates, memory = optimizer.update(state.slope, state.memory, state.theta, **extras)
            return state.theta + updates, memory

        # The first trip only scores the start, so that the gradient is compiled here once.
        optimizer = _serving(self.optimizer, state.theta)
        first = anywhere((state.steps < 0) & ~state.failed)
        theta, memory = lax.cond(first, lambda: (state.theta, state.memory), move)
        evaluate = functools.partial(jax.value_and_grad(loss), theta)
        if self.optimizer is not _lbfgs():
            return theta, memory, *evaluate()
        # The default's line search ends with the value and the slope at the point that it chose.
        return (
            theta,
            memory,
            *lax.cond(first, evaluate, lambda: (memory[-1].value, memory[-1].grad)),
        )


def _record(
    state: _State, theta: Array, memory: Any, loss: Array, slope: Array, rows: Array
) -> _State:
    steps, sound = state.steps + 1, jnp.isfinite(loss) & jnp.isfinite(slope).all()
    improves = (loss <= state.least + 4 * rounding(loss)) | (steps == 0)
    moved = _State(
        steps=steps,
        theta=theta,
        loss=loss,
        slope=slope,
        memory=memory,
        trace=state.trace.at[steps].set(
            jnp.where(improves, -loss * rows, state.trace[state.steps])
        ),
        milestone=select(
            loss < state.milestone[0] - rounding(loss), (loss, steps), state.milestone
        ),
        failed=~sound,
        least=jnp.minimum(loss, state.least),
        best=select(improves, theta, state.best),
    )
    return select(sound | (steps == 0), moved, state._replace(failed=~sound))
