"""`jb.em_step` and `jb.em`."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jbayes.data.dataset import Dataset
from jbayes.data.intake import Intake
from jbayes.fast.devices import Device
from jbayes.fast.route import PLAIN_ROWS
from jbayes.fitting import em as textbook
from jbayes.fitting.excerpts import take_excerpt
from jbayes.fitting.loop import MAX_ITER, TOL, Run, Schedule, Stepper
from jbayes.fitting.options import Options, em_rules, read_options
from jbayes.fitting.result import Fit, as_fit, judge
from jbayes.jobs import Job
from jbayes.latent.model import Model
from jbayes.numerics.arrays import ArrayLike, is_traced
from jbayes.numerics.batching import grouped_under_vmap
from jbayes.numerics.checks import all_well
from jbayes.numerics.host import as_scalar, check_count
from jbayes.numerics.progress import ticker
from jbayes.numerics.struct import static
from jbayes.scoring import receive, unit_log_probs
from jbayes.verbs import verb

#: What a step costs besides its rows.
_OVERHEAD = 1 << 11
#: The most cells times components in a brief job.
_BRIEF = 1 << 15


def receive_to_fit(
    model: Any, x: Any, options: Options, *others: Any, **reading: Any
) -> tuple[Any, Intake]:
    return receive(model, x, *others, fitting=True, masks=options.masks, **reading)


def name_the_impossible(log_likelihood: Array, model: Model, data: Dataset) -> None:
    """Raise if an eager fit could not begin because of some row or sequence."""
    if is_traced(log_likelihood) or np.asarray(log_likelihood) != -np.inf:
        return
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
    tied: dict[str, Any] | None = None,
    prior: dict[str, Any] | None = None,
    floor: Any = None,
    complete: bool = False,
) -> tuple[Model, Array]:
    """One textbook step of EM: the next model, and the log-likelihood of this one.

    >>> model = jb.Mixture(jb.Poisson([1.0]), weights=[1.0])
    >>> print(jb.em_step(model, [2, 4])[0].components.rate)
    [3.]
    """
    options = read_options(fixed, prior, floor, tied)
    model, intake = receive_to_fit(
        model, x, options, sample_weight=sample_weight, labels=labels, complete=complete
    )
    improved, log_likelihood = _em_step(model, intake.data, options)
    name_the_impossible(log_likelihood, model, intake.data)
    return improved.restored(intake.model), log_likelihood


@verb()
def _em_step(model: Model, data: Dataset, options: Options, device: Device) -> tuple[Model, Array]:
    model, data = model.checked_with(data)
    rules = em_rules(model, model, take_excerpt(model, data), options)
    statistics, improved = textbook.em_step(model.e_step(data, device), rules.tie(model), rules)
    return improved, statistics.log_likelihood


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
    tied: dict[str, Any] | None = None,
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
        tied: Likewise, the entries that all components share: `{"components.df": True}`. A mask
            may leave out the components' axis. Where the start differs, it takes their mean.
        prior: By attribute path, a conjugate prior: `{"weights": jb.priors.Dirichlet([2, 2])}`.
        floor: The least variance: one number, one for each column, or a dict of those by path.
            By default it is 1e-3 times the squared median gap between a column's distinct values.
        complete: A promise that traced data have no missing cell, which leaves their code out.
        progress: Show a tqdm bar.

    >>> start = jb.Mixture(jb.Poisson([10.0, 30.0]), weights=[0.5, 0.5])
    >>> print(jb.em(start, jb.datasets.earthquakes()).log_likelihood.round(2))
    -360.37
    """
    options = read_options(fixed, prior, floor, tied)
    model, intake = receive_to_fit(
        model, x, options, tol, sample_weight=sample_weight, labels=labels, complete=complete
    )
    schedule = Schedule(max_iter, accelerate, progress)
    return EM(model, intake.data, options, tol, schedule).fit(intake.model)


class EM(Job):
    """EM from one start. A state is the model in the data's float type, its rules, and a run."""

    model: Model
    data: Dataset
    options: Options
    tol: ArrayLike
    schedule: Schedule = static()

    def __post_init__(self) -> None:
        self._settle(tol=as_scalar(self.tol))
        check_count(self.schedule.max_iter, "max_iter", 0)

    def fit(self, named: Any) -> Fit:
        """Run it. The result gets the names and levels of the model `named`."""
        fit = self.run()
        name_the_impossible(fit.log_likelihood, fit.model, self.data)
        return fit.replace(model=fit.model.restored(named))

    def step_size(self) -> int:
        moves = self.data.size * self.model.size * self.model.sequential
        return self.model.size * (self.data.cells + moves) + _OVERHEAD

    def most_steps(self) -> int:
        return self.schedule.max_iter + 1

    def is_brief(self) -> bool:
        return self.data.size <= PLAIN_ROWS and self.model.size * self.data.cells <= _BRIEF

    def group_size(self, device: Device) -> int:
        """How many such fits run side by side."""
        rows, uneven = self.data.size, self.schedule.accelerate
        width = max(self.model.size, self.data.cells // rows)
        if self.model.sequential:
            return device.chains_at_once(rows, width, uneven)
        return device.fits_at_once(rows * width, uneven)

    def begin(self, device: Device) -> Any:
        model, data = self.model.checked_with(self.data)
        rules = em_rules(model, model, take_excerpt(model, data), self.options)
        self.schedule.check(self.tol)
        start = rules.tie(model).as_vector()
        return model, rules, Run.starting_at(start, model, self.schedule, all_well())

    def advance(self, state: Any, steps: Array, device: Device) -> tuple[Any, Array]:
        def member(job: EM, state: Any, steps: Array, batch: int) -> tuple[Any, Array]:
            model, rules, progress = state
            job = job.replace(
                data=job.data.cleaned(model.dtype), tol=jnp.asarray(job.tol, model.dtype)
            )
            return job.proceed(Stepper(model, rules, job.tol, tick, device, batch), progress, steps)

        tick = ticker("EM", self.schedule.progress)
        progress, done = grouped_under_vmap(member, self.group_size(device))(self, state, steps)
        tick(0, self.is_finished(progress, done))
        return (*state[:2], progress), done

    def is_finished(self, progress: Any, done: Array) -> Array:
        """Whether no step of any kind is to follow."""
        return done

    def proceed(self, stepper: Stepper, run: Any, steps: Array) -> tuple[Any, Array]:
        run = stepper.iterate(stepper.e_step(self.data), run, steps)
        return run, run.is_over(self.tol)

    def finish(self, state: Any, device: Device) -> Fit:
        (model, rules, run), tally = state, self.data.tally(state[0].dtype)
        return as_fit(judge(model, run, rules, tally), model, self.model, self.options, tally)
