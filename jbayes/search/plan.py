"""`jb.fit`, and the reading of its options."""

from typing import Any

import numpy as np
from jax import Array

from jbayes.fitting.loop import MAX_ITER, TOL, Schedule
from jbayes.fitting.options import read_options
from jbayes.fitting.result import Fit
from jbayes.fitting.single_start import receive_to_fit
from jbayes.fitting.twins import may_start_with_twins
from jbayes.latent.model import Model
from jbayes.numerics.arrays import ArrayLike, is_traced
from jbayes.numerics.host import check_count
from jbayes.search.samples import can_be_sampled
from jbayes.search.stages import Search
from jbayes.search.starts import is_located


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
    tied: dict[str, Any] | None = None,
    prior: dict[str, Any] | None = None,
    floor: Any = None,
    complete: bool = False,
    progress: bool = False,
) -> Fit:
    """Search for the best fit: EM from `restarts` varied starts, then moves from the best of them.

    A move splits one component and removes another, and is kept if EM then does better. Large
    data are searched on a sample, and the result is finished on all rows. No credit is given for a
    component that has collapsed to a spike. The other options are those of `jb.em`.

    What the model has set is part of every start; the rest is drawn from the data. Components
    whose place it has set are not moved, unless they are alike or stand beside fixed ones.

    >>> fit = jb.fit(jax.random.key(0), jb.HMM(jb.Poisson(), 3), jb.datasets.earthquakes())
    >>> print(fit.log_likelihood.round(2), np.sort(fit.model.emissions.rate).round(1))
    -328.53 [13.1 19.7 29.7]
    """
    job, named = plan_fit(**locals())  # which are the arguments
    return job.fit(named)


def plan_fit(
    key: Array,
    model: Model,
    x: Any,
    restarts: int = 10,
    max_iter: int = MAX_ITER,
    tol: ArrayLike = TOL,
    accelerate: bool = True,
    fixed: Any = None,
    tied: Any = None,
    prior: Any = None,
    floor: Any = None,
    progress: bool = False,
    **reading: Any,
) -> tuple[Search, Model]:
    """The job of `fit`, and the model with the names and levels of the data."""
    check_count(restarts, "restarts")
    options = read_options(fixed, prior, floor, tied)
    model, intake = receive_to_fit(model, x, options, key, tol, **reading)
    rows = intake.rows * int(np.prod(intake.data.shape[1:]))
    if rows < model.size and not is_located(model.family):
        raise ValueError(f"x has {rows} rows, too few to draw starts for {model.size} components")
    untie, active = may_start_with_twins(model.family), np.ones(model.size, bool)
    samples = can_be_sampled(model, intake.data, options.fixed)
    known = intake.data.labels
    supervised = known is not None and not is_traced(known) and bool(np.min(known) >= 0)
    em = model, intake.data, options, tol, Schedule(max_iter, accelerate, progress)
    return Search(*em, key, active, restarts, untie, samples, supervised), intake.model
