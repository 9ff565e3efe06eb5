"""`jb.em_step`, `jb.em` and `jb.fit`."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jbayes.data.dataset import Dataset
from jbayes.families.rules import Rules
from jbayes.fitting.loop import Problem, run_em, update
from jbayes.fitting.options import Options, excerpt_size, floors, make_rules, read_options
from jbayes.fitting.result import Fit, conclude, merit
from jbayes.fitting.starts import Starts, is_located, stand_in
from jbayes.models.base import Model
from jbayes.models.scoring import receive, unit_log_probs
from jbayes.numerics.arrays import ArrayLike, is_traced
from jbayes.numerics.batching import grouped_under_vmap, map_in_groups
from jbayes.numerics.hardware import Shapes
from jbayes.numerics.progress import progress_bar
from jbayes.numerics.status import Status
from jbayes.numerics.verbs import all_well, require, shapes, verb

MAX_ITER, TOL = 1000, 1e-4


class Schedule(NamedTuple):
    """The options that are not traced."""

    max_iter: int
    accelerate: bool
    progress: bool = False

    def checked(self, tol: ArrayLike) -> "Schedule":
        if not isinstance(self.max_iter, int | np.integer) or self.max_iter < 0:
            raise ValueError(f"max_iter is {self.max_iter!r}: it must be a Python integer from 0")
        require(jnp.asarray(tol) >= 0, "tol", "it must be at least 0", tol)
        return self


def _problem(model: Model, data: Dataset, options: Options, sizes: Shapes, lazy: bool) -> Problem:
    arranged = model.arrange(data, sizes)

    def true_floors() -> dict[str, Array]:
        return floors(model, data.excerpt(excerpt_size(model)), options.floor)

    return Problem(
        lambda model, about: model.expect(arranged, about), true_floors if lazy else None
    )


def _rules(model: Model, data: Dataset, options: Options) -> Rules:
    rules = make_rules(model, model, data.excerpt(excerpt_size(model)), options, rough=True)
    model.family.check_rules(model.family_field, rules.under(model.family_field))
    return rules


def fit_from(
    model: Model,
    data: Dataset,
    rules: Rules,
    options: Options,
    tol: Array,
    ok: Array,
    *,
    schedule: Schedule,
    sizes: Shapes,
    report: Callable,
    given: Model | None = None,
    rough: bool = True,
    rival: Array | None = None,
) -> Fit:
    """One checked start -> its `Fit`. `rough` says whether the floors are overestimates."""
    problem = _problem(model, data, options, sizes, rough and bool(rules.floor))._replace(
        report=report, rival=rival
    )
    run = run_em(
        problem, model, rules, tol, ok, max_iter=schedule.max_iter, accelerate=schedule.accelerate
    )
    return conclude(run, given or model, options, data.totals(run.trace.dtype))


def group_size(model: Model, data: Dataset, sizes: Shapes, uneven: bool = True) -> int:
    rows = int(np.prod(data.shape))
    columns = sum(leaf.size for leaf in jax.tree.leaves(data.x)) // rows
    return sizes.fits_at_once(rows * max(model.size, columns), uneven)


def name_the_impossible(result: Any, log_likelihood: Array, model: Model, data: Dataset) -> Any:
    """Return `result`, unless an eager fit could not begin because of some row or sequence."""
    if is_traced(log_likelihood) or float(log_likelihood) != -np.inf:
        return result
    impossible = np.asarray(unit_log_probs(model, data)) == -np.inf
    impossible &= True if data.weight is None else np.asarray(data.weight) > 0
    unit = "sequence" if model.sequential else "row"
    raise ValueError(
        f"{unit} {impossible.argmax()} of x is impossible under the start and the labels, "
        "and a fit never opens a zero probability: remove it, or change the start"
    )


def em_step(
    model: Model,
    x: Any,
    *,
    sample_weight: ArrayLike = None,
    labels: ArrayLike = None,
    fixed: dict[str, Any] | None = None,
    prior: dict[str, Any] | None = None,
    floor: Any = None,
    complete: bool = False,
) -> tuple[Model, Array]:
    """One textbook step of EM: the next model, and the log-likelihood of this one.

    >>> model = jb.Mixture(jb.Poisson([1.0]), weights=[1.0])
    >>> print(jb.em_step(model, [2, 4])[0].components.rate)
    [3.]
    """
    model, intake = receive(model, x, sample_weight=sample_weight, labels=labels, complete=complete)
    result = _em_step(model, intake.data, read_options(fixed, prior, floor))
    return name_the_impossible(result, result[1], model, intake.data)


@verb(tuned=True)
def _em_step(model: Model, data: Dataset, options: Options) -> tuple[Model, Array]:
    model, data = model.meet(data)
    rules = _rules(model, data, options)
    problem = _problem(model, data, options, shapes(), bool(rules.floor))
    point, found, _, _ = update(problem, model, rules, jnp.asarray(True))
    return found, point.log_likelihood


def em(
    model: Model,
    x: Any,
    *,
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
    """Maximise the likelihood, or the posterior, by EM from exactly this start.

    Args:
        max_iter: The most steps, counting those spent on extrapolations.
        tol: Stop when the parameters are estimated to be this close to their limit, in units of a
            component's standard deviation or of the square root of a probability or rate.
        accelerate: Extrapolate by SQUAREM, and keep a jump only if the objective does not fall.
            With `tol=0, accelerate=False`, this runs `max_iter` textbook steps.
        sample_weight: How often each row of a mixture, or each sequence of an HMM, counts.
        labels: Each row's known component or state, or -1.
        fixed: By attribute path, True or a mask of the entries to hold: `{"transition": mask}`.
        prior: By attribute path, a conjugate prior: `{"weights": jb.priors.Dirichlet([2, 2])}`.
        floor: The least variance: one number, one for each column, or a dict of those by path.
            By default it is 1e-3 times the squared median gap between a column's distinct values.
        complete: A promise that traced data have no missing cell, which leaves their code out.
        progress: Show a tqdm bar.

    >>> start = jb.Mixture(jb.Poisson([10.0, 30.0]), weights=[0.5, 0.5])
    >>> print(jb.em(start, jb.datasets.earthquakes()).log_likelihood.round(2))
    -360.37
    """
    model, intake = receive(
        model, x, tol, sample_weight=sample_weight, labels=labels, complete=complete
    )
    options = read_options(fixed, prior, floor)
    result = _em(model, intake.data, options, tol, Schedule(max_iter, accelerate, progress))
    return name_the_impossible(result, result.log_likelihood, model, intake.data)


@verb("schedule", tuned=True)
def _em(model: Model, data: Dataset, options: Options, tol: Array, schedule: Schedule) -> Fit:
    def run(report: Callable) -> Fit:
        one = functools.partial(
            fit_from, schedule=schedule.checked(tol), sizes=shapes(), report=report
        )
        size = group_size(model, data, shapes(), uneven=schedule.accelerate)
        grouped = grouped_under_vmap(jax.jit(one), size)
        return grouped(model, data, _rules(model, data, options), options, tol, all_well())

    model, data = model.meet(data)
    return progress_bar("EM", run, schedule.progress)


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

    What the model has set is part of every start; the rest is drawn from the data. Restarts are
    ranked by their objective, with no credit for a component that has collapsed to a spike.

    >>> fit = jb.fit(jax.random.key(0), jb.HMM(jb.Poisson(), 3), jb.datasets.earthquakes())
    >>> print(fit.log_likelihood.round(2), np.sort(fit.model.emissions.rate).round(1))
    -328.53 [13.1 19.7 29.7]
    """
    if not isinstance(restarts, int | np.integer) or restarts < 1:
        raise ValueError(f"restarts is {restarts!r}: it must be a Python integer from 1")
    model, intake = receive(
        model, x, key, tol, sample_weight=sample_weight, labels=labels, complete=complete
    )
    rows = intake.rows * int(np.prod(intake.data.shape[1:]))
    if rows < model.size and not is_located(model.family):
        raise ValueError(f"x has {rows} rows, too few to draw starts for {model.size} components")
    options, schedule = read_options(fixed, prior, floor), Schedule(max_iter, accelerate, progress)
    result = _fit(key, model, intake.data, options, tol, restarts, schedule)
    return name_the_impossible(result, result.log_likelihood, result.model, intake.data)


@verb("restarts", "schedule", tuned=True)
def _fit(
    key: Array,
    model: Model,
    data: Dataset,
    options: Options,
    tol: Array,
    restarts: int,
    schedule: Schedule,
) -> Fit:
    model, data = model.meet(data, unset_ok=True)
    sizes, excerpt = shapes(), data.excerpt(excerpt_size(model))
    neutral = stand_in(model, excerpt)
    rules = make_rules(model, neutral, excerpt, options)
    neutral.family.check_rules(model.family_field, rules.under(model.family_field))
    if not is_located(model.family):
        rule = f"too few rows have weight to draw starts for {model.size} components"
        require(data.totals(excerpt.weight.dtype)[1] >= model.size, "x", rule)
    starts = Starts(model, neutral, excerpt, rules.floor)
    distinct = restarts if any(value is None for value in model.values().values()) else 1
    together = min(group_size(neutral, data, sizes), distinct) if sizes.wide else 1

    def best(report: Callable, key: Array, starts: Starts, data: Dataset, *inputs: Any) -> Fit:
        workload = starts.neutral.workload(data, sizes)._replace(large=False)
        one = functools.partial(fit_from, schedule=schedule, sizes=sizes, report=report)

        def restart(own: tuple, rival: Array | None = None) -> Fit:
            start = starts.draw(own[0], own[1], workload)
            return one(start, data, *inputs, given=starts.model, rough=False, rival=rival)

        def in_turn(rival: Array, own: tuple) -> tuple[Array, Fit]:
            found = restart(own, rival)
            return jnp.maximum(
                rival, jnp.where(found.status == Status.MAX_ITER, -jnp.inf, merit(found))
            ), found

        lots = jnp.arange(distinct), starts.luck(key, distinct)
        if sizes.wide:
            fits = map_in_groups(restart, lots, together)
        else:
            fits = jax.lax.scan(in_turn, jnp.asarray(-jnp.inf, excerpt.weight.dtype), lots)[1]
        ends = jnp.broadcast_to(fits.log_likelihood, (restarts,))
        return fits[merit(fits).argmax()].replace(restart_log_likelihoods=ends)

    def run(report: Callable) -> Fit:
        size = max(group_size(neutral, data, sizes) // together, 1)
        grouped = grouped_under_vmap(jax.jit(functools.partial(best, report)), size)
        return grouped(key, starts, data, rules, options, tol, all_well())

    return progress_bar("EM", run, schedule.checked(tol).progress)
