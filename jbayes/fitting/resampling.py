"""`jb.bootstrap`: refits to data drawn from a fit."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jbayes.data.dataset import Dataset
from jbayes.families.rules import Rules
from jbayes.families.simulation import simulate_like
from jbayes.fast.devices import Device
from jbayes.fast.route import batch_of_refits
from jbayes.fitting.excerpts import take_excerpt
from jbayes.fitting.loop import MAX_ITER, TOL, Run, Schedule, Stepper
from jbayes.fitting.openings import reopened
from jbayes.fitting.options import with_floors
from jbayes.fitting.relabelling import best_match, relabel
from jbayes.fitting.result import Fit, Outcome, as_fit, judge, receive_fit
from jbayes.fitting.single_start import EM
from jbayes.latent.model import Model
from jbayes.numerics.arrays import (
    ArrayLike,
    ceiling,
    even_size,
    is_traced,
    repeated,
    select,
    slice_rows,
    with_rows,
)
from jbayes.numerics.batching import Queue, side_by_side
from jbayes.numerics.checks import all_well, require_weights
from jbayes.numerics.constraints import ANGLE
from jbayes.numerics.host import check_count
from jbayes.numerics.status import Status
from jbayes.numerics.struct import static

#: How far from a boundary a start is moved.
_OPENING = 1e-2
_MOST_ROWS = 1 << 27


def bootstrap(
    key: Array,
    fit: Fit,
    x: Any,
    replicates: int,
    *,
    sample_weight: ArrayLike = None,
    labels: ArrayLike = None,
    max_iter: int = MAX_ITER,
    tol: ArrayLike = TOL,
    progress: bool = False,
) -> Fit:
    """A batch of refits to data drawn from `fit.model`, with labels aligned to it.

    Each data set keeps the lengths, the missing cells, the inputs and the places of known labels in
    `x`. Lags follow the new rows, from those of `x` that are not scored. A
    row or sequence of weight 3 is drawn three times, so `sample_weight` cannot be traced. Starts
    reopen the probabilities that the fit drove to zero, but not those that its start had set to
    zero. A replicate is also `DEGENERATE` if its data hold no row from some component.
    A mean direction lies within half a turn of the fit's, so its quantiles ignore the seam.

    >>> x = jb.datasets.earthquakes()
    >>> fit = jb.em(jb.Mixture(jb.Poisson([10.0]), weights=[1.0]), x)
    >>> rates = jb.bootstrap(jax.random.key(0), fit, x, 400).model.components.rate
    >>> print(rates.shape, rates.std().round(1))
    (400, 1) 0.4
    """
    check_count(replicates, "replicates")
    fit, intake = receive_fit(fit, x, sample_weight=sample_weight, labels=labels, pad=False)
    data, schedule = _written_out(intake.data), Schedule(max_iter, True, progress)
    fits = Bootstrap(fit.model, data, fit.options, tol, schedule, key, fit, replicates).run()
    return fits.replace(model=fits.model.restored(intake.model))


def _written_out(data: Dataset) -> Dataset:
    """Each unit as often as its weight says, with the copies sharing a fractional weight."""
    if data.weight is None:
        return data
    if is_traced((data.weight, data.lengths)):
        raise ValueError("sample_weight decides how many rows are drawn, so it cannot be traced")
    weight = np.asarray(data.weight)
    with jax.ensure_compile_time_eval():
        require_weights(weight)
    lengths = np.asarray(data.lengths) if data.is_ragged else np.full(len(weight), data.period)
    if (total := (np.ceil(weight) * lengths).sum()) > _MOST_ROWS:
        raise ValueError(
            f"sample_weight stands for {total:.3g} rows, over {_MOST_ROWS}: use jb.standard_errors"
        )
    units = np.repeat(np.arange(len(weight)), np.ceil(weight).astype(int))
    rows = units
    if not data.padded:
        shift = (np.cumsum(lengths)[units]) - np.cumsum(lengths[units])
        rows = np.arange(lengths[units].sum()) + np.repeat(shift, lengths[units])
    data = data.with_rows(lambda leaf: leaf[rows])
    data = data.replace(weight=weight[units] / np.ceil(weight[units]))
    if data.lengths is None:
        return data
    return data.replace(
        lengths=np.asarray(data.lengths)[units], period=data.period if data.padded else len(rows)
    )


class Bootstrap(EM):
    """Refits from `model` to data drawn from it, a group at a time."""

    key: Array
    fitted: Fit
    replicates: int = static()

    def step_size(self) -> int:
        return min(self.replicates, 64) * super().step_size()

    def most_steps(self) -> int:
        return self.replicates * super().most_steps()

    def together(self, device: Device) -> int:
        most = super().group_size(device)
        return min(self.replicates, even_size(self.replicates, most, min(most, 8)))

    def group_size(self, device: Device) -> int:
        return 1

    def _held(self, model: Model, rules: Rules) -> dict[str, Array]:
        zeros = self.fitted.zeros
        return {k: rules.mask(k, v) | zeros.get(k, False) for k, v in model.values().items()}

    def begin(self, device: Device) -> Any:
        model, rules, _ = super().begin(device)
        self.fitted.check_against(self.data.cleaned(model.dtype))
        start = reopened(model, _OPENING, self._held(model, rules)).as_vector()
        run = Run.starting_at(start, model, self.schedule, all_well())
        nothing = Outcome.of(run, jnp.int32(Status.FAILED), jnp.zeros((), model.dtype))
        runs, outcomes = repeated(run, self.together(device)), repeated(nothing, self.replicates)
        return model, rules, (runs, Queue(jnp.int32(0), runs, outcomes))

    def _drawn(self, key: Array, model: Model, device: Device) -> tuple[Dataset, Array]:
        """A data set, and whether it holds a row from every component."""
        data, (label_key, row_key) = self.data, jax.random.split(key)
        first, _, live = data.flags()
        states = model.draw_labels(label_key, first, data.flat(data.inputs), device)
        x = simulate_like(row_key, model.family, states, data.flat(data.x))
        drawn = data.replace(x=jax.tree.map(lambda new, old: new.reshape(old.shape), x, data.x))
        if data.labels is not None:
            known = states.reshape(data.shape).astype(data.labels.dtype)
            drawn = drawn.replace(labels=jnp.where(data.labels < 0, -1, known))
        visited = (states[None] == jnp.arange(model.size)[:, None]) & live[None]
        return drawn, visited.any(axis=1).all()

    def proceed(self, stepper: Stepper, progress: Any, steps: Array) -> tuple[Any, Array]:
        (fresh, queue), model, together = progress, stepper.model, self.together(stepper.device)
        tally, keys = self.data.tally(model.dtype), jax.random.split(self.key, self.replicates)
        batch = batch_of_refits(self.replicates, self.data.size, stepper.device)

        def refit(steps: Array, key: Array, run: Run) -> tuple[Run, Array, Outcome]:
            data, whole = self._drawn(key, model, stepper.device)
            rules = with_floors(stepper.rules, model, take_excerpt(model, data), self.options.floor)
            run = stepper._replace(rules=rules).iterate(stepper.e_step(data, batch), run, steps)
            outcome = judge(model, run, rules, tally)
            status = jnp.where(whole | run.failed, outcome.status, int(Status.DEGENERATE))
            return run, run.is_over(self.tol), outcome._replace(status=status)

        def work(group: Array, runs: Run, found: Outcome, steps: Array) -> tuple:
            own = slice_rows(keys, group * together, together)
            runs, over, outcomes = side_by_side(partial(refit, steps), own, runs)
            return runs, over.all(), with_rows(found, outcomes, group * together), fresh

        queue, done = queue.work_through(work, ceiling(self.replicates, together), steps)
        return (fresh, queue), done

    def finish(self, state: Any, device: Device) -> Fit:
        (model, rules, (fresh, queue)), tally = state, self.data.tally(state[0].dtype)

        def one(outcome: Outcome) -> Fit:
            fit = as_fit(outcome, model, model.with_vector(fresh.candidate[0]), self.options, tally)
            if self.data.labels is not None:
                return fit
            return fit.replace(model=_aligned(fit.model, model, self._held(model, rules), rules))

        return jax.vmap(one)(queue.found)


def _aligned(model: Model, to: Model, held: dict[str, Array], rules: Rules) -> Model:
    """Relabelled, unless that would move what is held or tied and so tells components apart.

    Angles are given in the turn that is nearest to those of `to`.
    """
    moved, old = relabel(model, best_match(model, to, rules)), model.values()
    kept = [
        ((~held[k] | (v == old[k])) & (v == rules.from_first(k, v))).all()
        for k, v in moved.values().items()
    ]
    model, values = select(jnp.stack(kept).all(), moved, model), to.values()
    turning = ((k, p.value) for k, p in model.parameters().items() if p.constraint is ANGLE)
    return model.with_values({k: values[k] + ANGLE.gap(v, values[k]) for k, v in turning})
