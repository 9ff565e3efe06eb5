"""`jb.fit`: EM from many starts, and the best of them."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jbayes.families import Family
from jbayes.fast.devices import Device
from jbayes.fitting.excerpts import take_excerpt
from jbayes.fitting.loop import MAX_ITER, TOL, Run, Schedule, Stepper
from jbayes.fitting.options import em_rules, read_options
from jbayes.fitting.result import Fit, as_fit, judge, merit
from jbayes.fitting.single_start import EM
from jbayes.fitting.starts import Starts, is_located, stand_in
from jbayes.fitting.twins import may_start_with_twins
from jbayes.latent.model import Model
from jbayes.numerics.arrays import ArrayLike, ceiling, repeated, slice_rows, take, with_rows
from jbayes.numerics.batching import Queue, side_by_side
from jbayes.numerics.checks import all_well, require
from jbayes.numerics.host import check_count
from jbayes.numerics.struct import static
from jbayes.scoring import receive

#: Steps of up to this size cost less with spare components than compiling without them would.
_PADDED = 1 << 19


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
    job, named = plan_fit(**locals())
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
    prior: Any = None,
    floor: Any = None,
    progress: bool = False,
    **reading: Any,
) -> tuple["Restarts", Family]:
    """The job of `fit`, and the family with the names and levels of the data."""
    check_count(restarts, "restarts")
    model, intake = receive(model, x, key, tol, fitting=True, **reading)
    rows = intake.rows * int(np.prod(intake.data.shape[1:]))
    if rows < model.size and not is_located(model.family):
        raise ValueError(f"x has {rows} rows, too few to draw starts for {model.size} components")
    options, schedule = read_options(fixed, prior, floor), Schedule(max_iter, accelerate, progress)
    untie, active = may_start_with_twins(model.family), np.ones(model.size, bool)
    job = Restarts(model, intake.data, options, tol, schedule, key, active, restarts, untie)
    return job, intake.family


class Restarts(EM):
    """EM from many starts: in turn on a CPU, where one can stop early, and together on a GPU."""

    key: Array
    #: `(K,)`. The other components stay empty, so that one program fits every smaller size.
    active: Array
    restarts: int = static()
    #: Whether the model may have set some components alike.
    untie: bool = static()

    @property
    def distinct(self) -> int:
        unset = any(value is None for value in self.model.values().values())
        return self.restarts if unset or self.untie else 1

    def most_steps(self) -> int:
        return self.distinct * super().most_steps()

    def is_brief(self) -> bool:
        return super().is_brief() and self.restarts <= 100

    def can_leave_components_empty(self) -> bool:
        """Whether that saves time, and nothing in the options or the family would notice them."""
        indifferent = not self.options.prior and self.data.labels is None
        return (
            indifferent and self.model.family.takes_empty_components and self.step_size() <= _PADDED
        )

    def together(self, device: Device) -> int:
        return min(super().group_size(device), self.distinct) if device.wide else 1

    def group_size(self, device: Device) -> int:
        return max(super().group_size(device) // self.together(device), 1)

    def _runs(self, starts: Array, group: Any, ok: Array, device: Device) -> Run:
        def run(vector: Array) -> Run:
            return Run.starting_at(vector, self.model.size, self.schedule, ok)

        size = self.together(device)
        return side_by_side(run, slice_rows(starts, group * size, size))

    def begin(self, device: Device) -> Any:
        model, data = self.model.checked_with(self.data, unset_ok=True)
        excerpt = take_excerpt(model, data)
        neutral = stand_in(model, excerpt)
        rules, tally = em_rules(model, neutral, excerpt, self.options), data.tally(neutral.dtype)
        if not is_located(model.family):
            rule = f"too few rows have weight to draw starts for {model.size} components"
            require(tally.rows >= model.size, "x", rule)
        self.schedule.check(self.tol)
        drawn = Starts(model, neutral, data, excerpt, rules, self.active, self.untie, device)
        starts, ok = drawn.draw(self.key, self.distinct), all_well()
        runs = self._runs(starts, 0, ok, device)
        found = (
            jnp.full((), -jnp.inf, neutral.dtype),
            repeated(take(runs, 0).ending(), self.distinct),
        )
        return neutral, rules, (starts, ok, Queue(jnp.int32(0), runs, found))

    def proceed(self, stepper: Stepper, progress: Any, steps: Array) -> tuple[Any, Array]:
        (starts, ok, queue), device = progress, stepper.device
        together = self.together(device)
        e_step = stepper.e_step(self.data, together)

        def work(group: Array, runs: Run, found: tuple[Array, Run], steps: Array) -> tuple:
            def one(run: Run) -> tuple[Run, Array, Array]:
                run = stepper.iterate(e_step, run, steps, rival)
                return run, run.is_over(self.tol, rival), self._as_rival(stepper, run)

            rival = None if device.wide else found[0]
            runs, over, rivals = side_by_side(one, runs)
            endings = with_rows(found[1], runs.ending(), group * together)
            found = jnp.maximum(found[0], rivals.max()), endings
            return runs, over.all(), found, self._runs(starts, group + 1, ok, device)

        queue, done = queue.work_through(work, ceiling(self.distinct, together), steps)
        return (starts, ok, queue), done

    def _as_rival(self, stepper: Stepper, run: Run) -> Array:
        """What later runs have to beat: an objective that is final, and owes nothing to a spike."""
        model = stepper.model.with_vector(run.best.vector)
        collapsed, _ = model.family.spikes(run.best.counts, stepper.rules.under(model.family_field))
        return jnp.where(
            run.converged & ~(collapsed & self.active).any(), run.best.objective, -jnp.inf
        )

    def finish(self, state: Any, device: Device) -> Fit:
        (model, rules, (_, _, queue)), tally = state, self.data.tally(state[0].dtype)
        outcomes = jax.vmap(lambda run: judge(model, run, rules, tally, self.active))(
            queue.found[1]
        )
        best = take(outcomes, merit(outcomes, tally.weight).argmax())
        fit = as_fit(best, model, self.model, self.options, tally, self.active)
        return fit.replace(
            restart_log_likelihoods=jnp.resize(outcomes.log_likelihood, self.restarts)
        )
