"""`jb.em_step` and `jb.em`."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jbayes.data.dataset import Dataset
from jbayes.families.rules import Rules
from jbayes.fitting.excerpts import take_excerpt
from jbayes.fitting.loop import Problem, run_em, update
from jbayes.fitting.options import Options, floors, make_rules, read_options
from jbayes.fitting.result import Fit, conclude
from jbayes.models.base import Model
from jbayes.models.scoring import receive, unit_log_probs
from jbayes.numerics.arrays import ArrayLike, is_traced
from jbayes.numerics.batching import grouped_under_vmap
from jbayes.numerics.hardware import Shapes
from jbayes.numerics.host import check_count
from jbayes.numerics.progress import progress_bar
from jbayes.numerics.verbs import all_well, require, shapes, verb

MAX_ITER, TOL = 1000, 1e-4


class Schedule(NamedTuple):
    """The options that are not traced."""

    max_iter: int
    accelerate: bool
    progress: bool = False

    def checked(self, tol: ArrayLike) -> "Schedule":
        check_count(self.max_iter, "max_iter", 0)
        require(jnp.asarray(tol) >= 0, "tol", "it must be at least 0", tol)
        return self


def _problem(model: Model, data: Dataset, options: Options, sizes: Shapes, lazy: bool) -> Problem:
    arranged = model.arrange(data, sizes)

    def true_floors() -> dict[str, Array]:
        return floors(model, take_excerpt(model, data), options.floor)

    return Problem(
        lambda model, about: model.expect(arranged, about), true_floors if lazy else None
    )


def _rules(model: Model, data: Dataset, options: Options) -> Rules:
    rules = make_rules(model, model, take_excerpt(model, data), options, rough=True)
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
    return conclude(
        run, given or model, options, data.totals(run.trace.dtype), data.labels is not None
    )


def group_size(model: Model, data: Dataset, sizes: Shapes, uneven: bool = True) -> int:
    rows = data.size
    columns = sum(leaf.size for leaf in jax.tree.leaves(data.x)) // rows
    if model.sequential:
        return sizes.chains_at_once(rows, max(model.size, columns), uneven)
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
    model, intake = receive(
        model, x, sample_weight=sample_weight, labels=labels, complete=complete, fitting=True
    )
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
        model, x, tol, sample_weight=sample_weight, labels=labels, complete=complete, fitting=True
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
        grouped = grouped_under_vmap(one, size)
        return grouped(model, data, _rules(model, data, options), options, tol, all_well())

    model, data = model.meet(data)
    return progress_bar("EM", run, schedule.progress)
