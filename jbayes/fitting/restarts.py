"""`jb.fit`: EM from many starts, and the best of them."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jbayes.families import Family
from jbayes.families.rules import Rules
from jbayes.fast.devices import Device
from jbayes.fitting.excerpts import Excerpt, take_excerpt
from jbayes.fitting.loop import MAX_ITER, TOL, Run, Schedule, Stepper
from jbayes.fitting.options import em_rules, read_options
from jbayes.fitting.result import Fit, as_fit, judge, merit
from jbayes.fitting.single_start import EM
from jbayes.fitting.starts import Starts, is_located, stand_in
from jbayes.fitting.twins import may_start_with_twins
from jbayes.latent.model import Model
from jbayes.numerics.arrays import (
    ArrayLike,
    cast_floats,
    ceiling,
    repeated,
    slice_rows,
    take,
    with_rows,
)
from jbayes.numerics.batching import Queue, side_by_side
from jbayes.numerics.checks import all_well, require
from jbayes.numerics.host import check_count
from jbayes.numerics.struct import static
from jbayes.scoring import receive

#: Steps of up to this size cost less with spare components than compiling without them would.
_PADDED = 1 << 19
#: Starts are drawn beforehand, where nothing can interrupt them, up to this size of all together.
_DRAWN_AHEAD = 1 << 25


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


class _Source(NamedTuple):
    """Either all the starts, or the rows to draw each from in its turn."""

    starts: Any
    excerpt: Any
    ok: Array


class Restarts(EM):
    """EM from many starts: in turn on a CPU, where one can stop early, and together on a GPU."""

    key: Array
    #: `(K,)`. The other components stay empty, so that one program fits every smaller size.
    active: ArrayLike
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
        if self.options.prior or self.data.labels is not None:
            return False
        return self.model.family.takes_empty_components and self.step_size() <= _PADDED

    def together(self, device: Device) -> int:
        return min(super().group_size(device), self.distinct) if device.wide else 1

    def group_size(self, device: Device) -> int:
        return max(super().group_size(device) // self.together(device), 1)

    def _draw(self, model: Model, rules: Rules, excerpt: Excerpt, device: Device) -> Callable:
        given, data = cast_floats(self.model, model.dtype), self.data
        return Starts(given, model, data, excerpt, rules, self.active, self.untie, device).draw

    def _runs(self, model: Model, rules: Rules, source: _Source, group: Any, device: Device) -> Run:
        """The runs of one group, before their first step."""

        def run(vector: Array) -> Run:
            return Run.starting_at(vector, model.size, self.schedule, source.ok)

        size = self.together(device)
        if source.starts is not None:
            return side_by_side(run, slice_rows(source.starts, group * size, size))
        draw = self._draw(model, rules, source.excerpt, device)
        return side_by_side(run, draw(jax.random.fold_in(self.key, group), group * size, size))

    def begin(self, device: Device) -> Any:
        given, data = self.model.checked_with(self.data, unset_ok=True)
        excerpt = take_excerpt(given, data)
        model = stand_in(given, excerpt)
        rules = em_rules(given, model, excerpt, self.options)
        if not is_located(given.family):
            rule = f"too few rows have weight to draw starts for {model.size} components"
            require(data.tally(model.dtype).rows >= model.size, "x", rule)
        self.schedule.check(self.tol)
        source = _Source(None, excerpt, all_well())
        one_start = len(excerpt.rows) * (data.cells // data.size) * model.size
        if self.distinct * max(one_start, 1 << 14) <= _DRAWN_AHEAD:
            starts = self._draw(model, rules, excerpt, device)(self.key, 0, self.distinct)
            source = _Source(starts, None, source.ok)
        runs = self._runs(model, rules, source, 0, device)
        no_rival = jnp.full((), -jnp.inf, model.dtype)
        endings = repeated(take(runs, 0).ending(), self.distinct)
        return model, rules, (source, Queue(jnp.int32(0), runs, (no_rival, endings)))

    def proceed(self, stepper: Stepper, progress: Any, steps: Array) -> tuple[Any, Array]:
        (source, queue), device = progress, stepper.device
        together = self.together(device)
        e_step = stepper.e_step(self.data, together)

        def work(group: Array, runs: Run, found: tuple[Array, Run], steps: Array) -> tuple:
            def one(run: Run) -> tuple[Run, Array, Array]:
                run = stepper.iterate(e_step, run, steps, rival)
                return run, run.is_over(self.tol, rival), self._as_rival(stepper, run)

            rival = None if device.wide else found[0]
            runs, over, rivals = side_by_side(one, runs)
            endings = with_rows(found[1], runs.ending(), group * together)
            following = self._runs(stepper.model, stepper.rules, source, group + 1, device)
            return runs, over.all(), (jnp.maximum(found[0], rivals.max()), endings), following

        queue, done = queue.work_through(work, ceiling(self.distinct, together), steps)
        return (source, queue), done

    def _as_rival(self, stepper: Stepper, run: Run) -> Array:
        """What later runs have to beat: an objective that is final, and owes nothing to a spike."""
        model = stepper.model.with_vector(run.best.vector)
        collapsed, _ = model.family.spikes(run.best.counts, stepper.rules.under(model.family_field))
        sound = run.converged & ~(collapsed & self.active).any()
        return jnp.where(sound, run.best.objective, -jnp.inf)

    def finish(self, state: Any, device: Device) -> Fit:
        model, rules, (_, queue) = state
        tally, (_, endings) = self.data.tally(model.dtype), queue.found
        outcomes = jax.vmap(lambda run: judge(model, run, rules, tally, self.active))(endings)
        best = take(outcomes, merit(outcomes, tally.weight).argmax())
        fit = as_fit(best, model, self.model, self.options, tally, self.active)
        ends = jnp.broadcast_to(outcomes.log_likelihood, self.restarts)
        return fit.replace(restart_log_likelihoods=ends)
