"""The EM loop, with acceleration and stopping around its step. It can pause and go on."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jbayes.data.dataset import Dataset
from jbayes.families.rules import Rules
from jbayes.fast.devices import CPU, Device
from jbayes.fitting.em import EStep, em_step
from jbayes.fitting.squarem import Cycle
from jbayes.fitting.stopping import Pace, cannot_win, gains_little, measure
from jbayes.latent.model import Model, Statistics
from jbayes.numerics.arrays import ArrayLike, select
from jbayes.numerics.checks import require
from jbayes.numerics.host import check_count

MAX_ITER, TOL = 1000, 1e-4


class Schedule(NamedTuple):
    """The options that are not traced."""

    max_iter: int
    accelerate: bool
    progress: bool = False

    def check(self, tol: ArrayLike) -> None:
        check_count(self.max_iter, "max_iter", 0)
        require(jnp.asarray(tol) >= 0, "tol", "it must be at least 0", tol)


class Point(NamedTuple):
    """A model, as a vector, and what its E-step found."""

    vector: Array
    log_likelihood: Array
    objective: Array
    counts: Array
    #: For each predictor, the inputs that seem to separate its outcomes.
    diverging: dict[str, Array]


def diverging(model: Model) -> dict[str, Array]:
    return {path: survey.diverging for path, survey in model.surveys().items()}


class Run(NamedTuple):
    """How far an optimiser has come from one start."""

    best: Point
    iterations: Array
    converged: Array
    failed: Array
    trace: Array
    #: The vector at which to take the next E-step.
    candidate: Any = None
    pace: Any = None
    #: None without acceleration.
    cycle: Any = None

    @classmethod
    def starting_at(cls, vector: Array, like: Model, schedule: Schedule, ok: Array) -> "Run":
        """It takes no step unless the input is `ok`."""
        worst = jnp.full((), -jnp.inf, vector.dtype)
        return cls(
            best=Point(vector, worst, worst, jnp.zeros(like.size, vector.dtype), diverging(like)),
            iterations=jnp.int32(-1),
            converged=jnp.asarray(False),
            failed=~ok,
            trace=jnp.full(schedule.max_iter + 1, jnp.nan, vector.dtype),
            candidate=vector,
            pace=Pace.before_any_step(vector),
            cycle=Cycle.at(vector) if schedule.accelerate else None,
        )

    def ending(self) -> "Run":
        """Without what only a further step would need."""
        return Run(*self[:5])

    def is_over(self, tol: Array, rival: Array | None = None) -> Array:
        """`rival` is the objective that an earlier restart reached."""
        over = self.converged | self.failed | (self.iterations >= len(self.trace) - 1)
        if rival is None:
            return over
        return over | ((tol > 0) & cannot_win(self.trace, self.iterations, rival))


class Stepper(NamedTuple):
    """What stays the same from step to step."""

    #: The runs' vectors are of models like this one.
    model: Model
    rules: Rules
    tol: Array
    tick: Callable
    device: Device = CPU
    #: How many fits run side by side.
    batch: int = 1
    while_loop: Callable = lax.while_loop
    #: If given, a run has also arrived once a few steps gain less than this.
    slight: Array | None = None

    def e_step(self, data: Dataset, fits: int = 1) -> EStep:
        return self.model.e_step(data, self.device, self.batch * fits)

    def iterate(self, e_step: EStep, run: Run, steps: Any, rival: Array | None = None) -> Run:
        """Go on until the run is over, or for this many `steps`."""

        def step(run: Run) -> Run:
            model = self.model.with_vector(run.candidate)
            statistics, improved = em_step(e_step, model, self.rules, self.while_loop)
            self.tick(1)
            run = _record(run, model, statistics, improved, self.rules, self.tol)
            if self.slight is None or rival is None:
                return run
            rests = gains_little(run.trace, run.iterations, self.slight, rival)
            return run._replace(converged=run.converged | rests)

        def goes_on(run: Run) -> Array:
            return ~run.is_over(self.tol, rival) & (run.iterations < pause)

        pause = run.iterations + steps
        return self.while_loop(goes_on, step, run)


@jax.jit
def _record(
    run: Run, model: Model, statistics: Statistics, improved: Model, rules: Rules, tol: Array
) -> Run:
    """Judge the candidate `model`, and choose the next."""
    steps, cycle, move = run.iterations + 1, run.cycle, measure(model, improved, rules)
    objective = statistics.log_likelihood + model.log_prior(rules)
    found = statistics.log_likelihood, objective, statistics.counts, diverging(improved)
    point = Point(run.candidate, *found)
    # A start may lie where the prior is 0; the first step leaves it.
    accepted = jnp.isfinite(point.log_likelihood) & (objective < jnp.inf)
    candidate, failed, follows = improved.as_vector(), ~accepted, accepted
    if cycle is not None:
        failed &= ~cycle.on_trial
        accepted &= cycle.accepts(objective, run.best.objective)
        cycle, candidate = cycle.propose(accepted, improved, run.pace, move, rules)
        follows = accepted & ~cycle.on_trial
    best = select(accepted | (steps == 0), point, run.best)
    pace, arrived = run.pace.after(move, best.objective, steps, tol)
    trace, pace = run.trace.at[steps].set(best.objective), pace._replace(follows=follows)
    return Run(best, steps, accepted & arrived, failed, trace, candidate, pace, cycle)
