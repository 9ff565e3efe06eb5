"""`jb.em_stream`: the EM loop on the host, for data that do not fit in memory."""

from collections.abc import Callable, Iterable
from typing import Any

import jax
import jax.numpy as jnp

from jbayes.fitting.batches import Source
from jbayes.fitting.expectation_maximization import MAX_ITER, TOL, Schedule
from jbayes.fitting.loop import Problem, run_em
from jbayes.fitting.options import make_rules, read_options
from jbayes.fitting.result import Fit, conclude
from jbayes.models.base import Model
from jbayes.numerics.progress import reporter

_conclude = jax.jit(conclude, static_argnames="labelled")


def em_stream(
    model: Model,
    batches: Iterable,
    *,
    max_iter: int = MAX_ITER,
    tol: float = TOL,
    accelerate: bool = True,
    fixed: dict[str, Any] | None = None,
    prior: dict[str, Any] | None = None,
    floor: Any = None,
    progress: bool = False,
) -> Fit:
    """`jb.em` over a source of batches, which is read once to survey it and once for each step.

    A batch is whatever `jb.em` takes as `x`, or a `jb.Batch`. An HMM's batches hold whole
    sequences. They may differ in size: all are padded to the largest, so the E-step compiles once.

    >>> x = jb.datasets.earthquakes()
    >>> start = jb.Mixture(jb.Poisson([10.0, 30.0]), weights=[0.5, 0.5])
    >>> print(jb.em_stream(start, [x[:60], x[60:]]).log_likelihood.round(2))
    -360.37
    """
    Schedule(max_iter, accelerate).checked(tol)
    options, source = read_options(fixed, prior, floor), Source(model, batches)
    model, excerpt = source.survey()
    rules = make_rules(model, model, excerpt, options)
    model.family.check_rules(model.family_field, rules.under(model.family_field))
    report = reporter("EM") if progress else lambda *_: None
    problem = Problem(source.expect, while_loop=_host_loop, report=report)
    run = run_em(
        problem, model, rules, tol, jnp.asarray(True), max_iter=max_iter, accelerate=accelerate
    )
    report(0, True)
    if run.best.log_likelihood == -jnp.inf:
        source.name_the_impossible(model)
    return _conclude(
        run, model, options, jnp.asarray(source.totals, run.trace.dtype), source.labelled
    )


def _host_loop(goes_on: Callable, step: Callable, state: Any) -> Any:
    while goes_on(state):
        state = step(state)
    return state
