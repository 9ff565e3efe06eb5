"""`jb.fit`: EM from many starts, and the best of them."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jbayes.data.dataset import Dataset
from jbayes.fitting.excerpts import take_excerpt
from jbayes.fitting.expectation_maximization import (
    MAX_ITER,
    TOL,
    Schedule,
    fit_from,
    group_size,
    name_the_impossible,
)
from jbayes.fitting.options import Options, make_rules, read_options
from jbayes.fitting.result import Fit, merit
from jbayes.fitting.starts import Starts, is_located, stand_in
from jbayes.fitting.twins import may_start_with_twins
from jbayes.models.base import Model
from jbayes.models.scoring import receive
from jbayes.numerics.arrays import ArrayLike
from jbayes.numerics.batching import grouped_under_vmap, map_in_groups
from jbayes.numerics.host import check_count
from jbayes.numerics.progress import progress_bar
from jbayes.numerics.status import Status
from jbayes.numerics.verbs import all_well, require, shapes, verb


def fit(
    key: Array,
    model: Model,
    x: Any,
    *,
    restarts: int = 10,
    max_iter: int = MAX_ITER,
    tol: ArrayLike = TOL,
    accelerate: bool = True,
    sample_weight: ArrayLike = None,
    labels: ArrayLike = None,
    fixed: dict[str, Any] | None = None,
    prior: dict[str, Any] | None = None,
    floor: Any = None,
    complete: bool = False,
    progress: bool = False,
) -> Fit:
    """Run `jb.em` from `restarts` varied starts, and return the best fit.

    What the model has set is part of every start; the rest is drawn from the data, and so are
    components that it has set alike. Restarts are ranked by their objective, with no credit for a
    component that has collapsed to a spike.

    >>> fit = jb.fit(jax.random.key(0), jb.HMM(jb.Poisson(), 3), jb.datasets.earthquakes())
    >>> print(fit.log_likelihood.round(2), np.sort(fit.model.emissions.rate).round(1))
    -328.53 [13.1 19.7 29.7]
    """
    check_count(restarts, "restarts")
    model, intake = receive(
        model,
        x,
        key,
        tol,
        sample_weight=sample_weight,
        labels=labels,
        complete=complete,
        fitting=True,
    )
    rows = intake.rows * int(np.prod(intake.data.shape[1:]))
    if rows < model.size and not is_located(model.family):
        raise ValueError(f"x has {rows} rows, too few to draw starts for {model.size} components")
    options, schedule = read_options(fixed, prior, floor), Schedule(max_iter, accelerate, progress)
    result = _fit(
        key,
        model,
        intake.data,
        options,
        tol,
        restarts,
        schedule,
        may_start_with_twins(model.family),
    )
    return name_the_impossible(result, result.log_likelihood, result.model, intake.data)


@verb("restarts", "schedule", "untie", tuned=True)
def _fit(
    key: Array,
    model: Model,
    data: Dataset,
    options: Options,
    tol: Array,
    restarts: int,
    schedule: Schedule,
    untie: bool,
) -> Fit:
    model, data = model.meet(data, unset_ok=True)
    sizes, excerpt = shapes(), take_excerpt(model, data)
    neutral = stand_in(model, excerpt)
    rules = make_rules(model, neutral, excerpt, options)
    neutral.family.check_rules(model.family_field, rules.under(model.family_field))
    if not is_located(model.family):
        rule = f"too few rows have weight to draw starts for {model.size} components"
        require(data.totals(excerpt.weight.dtype)[1] >= model.size, "x", rule)
    starts = Starts(model, neutral, excerpt, rules)
    distinct = restarts if untie or any(value is None for value in model.values().values()) else 1
    together = min(group_size(neutral, data, sizes), distinct) if sizes.wide else 1

    def best(report: Callable, key: Array, starts: Starts, data: Dataset, *inputs: Any) -> Fit:
        workload = starts.neutral.workload(data, sizes)._replace(large=False)
        one = functools.partial(fit_from, schedule=schedule, sizes=sizes, report=report)

        def restart(own: tuple, rival: Array | None = None) -> Fit:
            start = starts.draw(own[0], own[1], workload, untie)
            return one(start, data, *inputs, given=starts.model, rough=False, rival=rival)

        def in_turn(rival: Array, own: tuple) -> tuple[Array, Fit]:
            found = restart(own, rival)
            settled = found.status != int(Status.MAX_ITER)
            return jnp.where(settled, jnp.maximum(rival, merit(found)), rival), found

        lots = jnp.arange(distinct), starts.luck(key, distinct)
        if sizes.wide:
            fits = map_in_groups(restart, lots, together)
        else:
            fits = jax.lax.scan(in_turn, jnp.asarray(-jnp.inf, excerpt.weight.dtype), lots)[1]
        ends = jnp.broadcast_to(fits.log_likelihood, (restarts,))
        return fits[merit(fits).argmax()].replace(restart_log_likelihoods=ends)

    def run(report: Callable) -> Fit:
        size = max(group_size(neutral, data, sizes) // together, 1)
        grouped = grouped_under_vmap(functools.partial(best, report), size)
        return grouped(key, starts, data, rules, options, tol, all_well())

    return progress_bar("EM", run, schedule.checked(tol).progress)
