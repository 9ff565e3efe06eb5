"""`jb.em_stream`: the EM loop on the host, for data that do not fit in memory."""

from collections.abc import Callable, Iterable
from typing import Any

import jax.numpy as jnp

from jbayes.data.dataset import Tally
from jbayes.families.rules import Rules
from jbayes.fitting.batches import Source
from jbayes.fitting.loop import MAX_ITER, TOL, Run, Schedule, Stepper
from jbayes.fitting.options import Options, em_rules, read_options
from jbayes.fitting.result import Fit, as_fit, judge
from jbayes.latent.model import Model
from jbayes.numerics.progress import ticker
from jbayes.verbs import verb

_rules = verb()(em_rules)


def em_stream(
    model: Model,
    batches: Iterable,
    *,
    max_iter: int = MAX_ITER,
    tol: float = TOL,
    accelerate: bool = True,
    fixed: dict[str, Any] | None = None,
    tied: dict[str, Any] | None = None,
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
    schedule = Schedule(max_iter, accelerate)
    schedule.check(tol)
    options = read_options(fixed, prior, floor, tied)
    source = Source(model, batches, options.masks)
    model, excerpt = source.survey()
    rules, tick = _rules(model, model, excerpt, options), ticker("EM", progress)
    run = Run.starting_at(rules.tie(model).as_vector(), model, schedule, jnp.asarray(True))
    stepper = Stepper(model, rules, jnp.asarray(tol, model.dtype), tick, while_loop=_host_loop)
    run = stepper.iterate(source.expect, run, max_iter + 1)
    tick(0, True)
    if run.best.log_likelihood == -jnp.inf:
        source.name_the_impossible(model)
    fit = _conclude(model, run, rules, options, source.totals, source.labelled)
    return fit.replace(model=fit.model.restored(source.model))


@verb("labelled")
def _conclude(
    model: Model, run: Run, rules: Rules, options: Options, totals: Any, labelled: bool
) -> Fit:
    tally = Tally(totals[0].astype(model.dtype), totals[1].astype(model.dtype), labelled)
    return as_fit(judge(model, run, rules, tally), model, model, options, tally)


def _host_loop(goes_on: Callable, step: Callable, state: Any) -> Any:
    while goes_on(state):
        state = step(state)
    return state
