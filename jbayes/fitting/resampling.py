"""`jb.bootstrap`: refits to data drawn from a fit."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jbayes.data.dataset import Dataset
from jbayes.fitting.excerpts import take_excerpt
from jbayes.fitting.expectation_maximization import MAX_ITER, TOL, Schedule, fit_from, group_size
from jbayes.fitting.options import floors, make_rules
from jbayes.fitting.relabelling import best_match, relabel
from jbayes.fitting.result import Fit, receive_fit
from jbayes.models.base import Model
from jbayes.numerics.arrays import ArrayLike, is_traced, select, take
from jbayes.numerics.batching import map_in_groups
from jbayes.numerics.blocks import require_weights
from jbayes.numerics.host import check_count
from jbayes.numerics.progress import progress_bar
from jbayes.numerics.status import Status
from jbayes.numerics.verbs import all_well, shapes, verb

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

    Each data set keeps the lengths, the missing cells and the places of known labels in `x`. A
    row or sequence of weight 3 is drawn three times, so `sample_weight` cannot be traced. Starts
    reopen the probabilities that the fit drove to zero, but not those that its start had set to
    zero. A replicate is also `DEGENERATE` if its data hold no row from some component.

    >>> x = jb.datasets.earthquakes()
    >>> fit = jb.em(jb.Mixture(jb.Poisson([10.0]), weights=[1.0]), x)
    >>> rates = jb.bootstrap(jax.random.key(0), fit, x, 400).model.components.rate
    >>> print(rates.shape, rates.std().round(1))
    (400, 1) 0.4
    """
    check_count(replicates, "replicates")
    fit, intake = receive_fit(fit, x, sample_weight=sample_weight, labels=labels, pad=False)
    schedule = Schedule(max_iter, True, progress)
    return _bootstrap(key, fit, _written_out(intake.data), tol, replicates, schedule)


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
    x, labels = take((data.x, data.labels), rows)
    data = data.replace(x=x, labels=labels, weight=weight[units] / np.ceil(weight[units]))
    if data.lengths is None:
        return data
    return data.replace(
        lengths=np.asarray(data.lengths)[units], period=data.period if data.padded else len(rows)
    )


def _reopened(model: Model, held: dict[str, Array]) -> Model:
    values = {}
    for path, (value, constraint, _, padding) in model.parameters().items():
        shut = held[path] | padding
        values[path] = jnp.where(shut, value, constraint.reopen(value, _OPENING, shut))
    return model.with_values(values)


@verb("replicates", "schedule", tuned=True)
def _bootstrap(
    key: Array, fit: Fit, data: Dataset, tol: Array, replicates: int, schedule: Schedule
) -> Fit:
    model, data = fit.model.meet(data)
    sizes = shapes()
    rules = make_rules(model, model, take_excerpt(model, data), fit.options, rough=True)
    model.family.check_rules(model.family_field, rules.under(model.family_field))
    fit.check_against(data)
    held = {k: rules.mask(k, v) | fit.zeros.get(k, False) for k, v in model.values().items()}
    start = _reopened(model, held)

    def replicate(report: Callable, ok: Array, key: Array) -> Fit:
        label_key, row_key = jax.random.split(key)
        states = model.draw_labels(label_key, data.flags()[0], sizes)
        x = model.family.sample_like(row_key, states, data.flat(data.x))
        drawn = data.replace(x=jax.tree.map(lambda new, old: new.reshape(old.shape), x, data.x))
        if data.labels is not None:
            known = states.reshape(data.shape).astype(data.labels.dtype)
            drawn = drawn.replace(labels=jnp.where(data.labels < 0, -1, known))
        own = rules.replace(floor=floors(model, take_excerpt(model, drawn), fit.floor, rough=True))
        refit = fit_from(
            start, drawn, own, fit.options, tol, ok, schedule=schedule, sizes=sizes, report=report
        )
        visited = (states == jnp.arange(model.size)[:, None]) & data.flags()[2]
        lost = ~visited.any(axis=1).all() & (refit.status != int(Status.FAILED))
        refit = refit.replace(status=jnp.where(lost, int(Status.DEGENERATE), refit.status))
        if data.labels is not None:
            return refit
        return refit.replace(model=_aligned(refit.model, model, held))

    def run(report: Callable) -> Fit:
        one = functools.partial(replicate, report, all_well())
        return map_in_groups(one, jax.random.split(key, replicates), group_size(model, data, sizes))

    return progress_bar("bootstrap", run, schedule.checked(tol).progress)


def _aligned(model: Model, to: Model, held: dict[str, Array]) -> Model:
    """Relabelled, unless that would move a value that is held and so tells components apart."""
    moved = relabel(model, best_match(model, to))
    kept = [(~held[k] | (v == model.values()[k])).all() for k, v in moved.values().items()]
    return select(jnp.stack(kept).all(), moved, model)
