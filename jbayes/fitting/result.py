"""The result of a fit."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jbayes.data.dataset import Dataset, Tally
from jbayes.data.intake import Intake
from jbayes.families import Family
from jbayes.families.rules import Rules
from jbayes.fitting.coordinates import idle_entries
from jbayes.fitting.loop import Run
from jbayes.fitting.masks import mask_rules
from jbayes.fitting.openings import zeros_of
from jbayes.fitting.options import Options
from jbayes.fitting.twins import has_twins
from jbayes.latent.model import Model
from jbayes.numerics.arrays import is_traced
from jbayes.numerics.basis import Fault
from jbayes.numerics.checks import require
from jbayes.numerics.host import as_data
from jbayes.numerics.status import Result, Status
from jbayes.scoring import receive
from jbayes.tables.columns import listed

#: A component with less than this share of one row is empty.
_EMPTY = 1e-3
#: Fractional weights that add up to fewer rows than this are taken for shares.
_FEWEST_COUNTED = 30
_ADVICE = {
    Fault.CONSTANT: "the intercept does the same, so leave it out",
    Fault.COLLINEAR: "the last follows from the others and the intercept, so leave one out",
    Fault.DIVERGING: "it separates the outcomes, so leave it out, merge levels or fix its effect",
}


class Fit(Result):
    """A fitted model and how the fit went. Under `vmap`, `fits[i]` is one of the batch."""

    model: Any
    #: Of `model` itself, on the data it was fitted to.
    log_likelihood: Array
    #: The log-likelihood plus the log-density of the prior.
    objective: Array
    #: A `jb.Status`.
    status: Array
    #: E-steps after the first, counting those of extrapolations.
    iterations: Array
    #: Entry i is the objective after i steps. NaN pads it.
    trace: Array
    #: Where each start ended, the best after its moves. If they ran on a sample, the others are
    #: estimates: `log_likelihood`, less what they lacked there.
    restart_log_likelihoods: Array
    #: The rounds of split-and-remove moves that improved on the best start.
    moves: Array
    #: The size of the sample on which the starts ran, or 0 if they ran on all rows.
    sampled_rows: Array
    #: Only `fixed` and `tied` lower it: a probability that fell to zero still counts.
    num_parameters: Array
    #: The weighted number of rows or steps.
    num_rows: Array
    #: The part of the log-likelihood that is owed to collapsed components alone.
    spike: Array
    #: The options, as given. A `floor` of None was drawn from the data.
    fixed: dict[str, Array]
    prior: dict[str, Any]
    floor: Any
    tied: dict[str, Array]
    #: Where the start already lay on a boundary, which the fit could not leave.
    zeros: dict[str, Array]
    #: For each `Regression` and `Logit` by path, a number for each of its `terms`: 0 if it is
    #: sound, 1 if it is constant, 2 if it is collinear, and 3 if its coefficients diverge.
    input_faults: dict[str, Array]

    @property
    def converged(self) -> Array:
        return self.status == int(Status.CONVERGED)

    @property
    def aic(self) -> Array:
        """2 parameters - 2 log-likelihood. Lower is better."""
        return 2 * self.num_parameters.astype(self.num_rows.dtype) - 2 * self.log_likelihood

    @property
    def bic(self) -> Array:
        """parameters log(rows) - 2 log-likelihood. Lower is better.

        It is NaN for one row or less, as under weights that sum to 1: there would be no penalty.
        """
        count = self.num_parameters.astype(self.num_rows.dtype)
        penalty = jnp.where(self.num_rows > 1.001, count * jnp.log(self.num_rows), jnp.nan)
        return penalty - 2 * self.log_likelihood

    @property
    def options(self) -> Options:
        return Options(self.fixed, self.prior, self.floor, self.tied)

    def check_against(self, data: Dataset) -> None:
        """`require` a fit that did not fail, and data that could be the ones it was fitted to."""
        require(self.status != int(Status.FAILED), "fit", "it failed")
        rows = data.tally(self.num_rows.dtype).weight
        rule = "it differs from the fit's, so pass the same x and sample_weight"
        require(abs(rows - self.num_rows) <= 1e-4 * rows, "the weighted number of rows", rule, rows)

    def __repr__(self) -> str:
        if is_traced(self) or not hasattr(self.status, "ndim"):
            return super().__repr__()
        fit = jax.device_get(self)
        title = describe(fit.model)
        if fit.status.ndim:
            tally = [(int((fit.status == status).sum()), status.name) for status in Status]
            found = ", ".join(f"{count} {name}" for count, name in tally if count)
            return f"{' x '.join(map(str, fit.status.shape))} fits of {title}: {found}"
        lines = {
            "status": f"{Status(int(fit.status)).name} after {fit.iterations} steps",
            "log-likelihood": f"{fit.log_likelihood:.4f}",
        }
        if fit.prior:
            lines["objective"] = f"{fit.objective:.4f}"
        lines["AIC, BIC"] = f"{fit.aic:.2f}, {fit.bic:.2f} ({fit.num_parameters} parameters)"
        lines |= _search_lines(fit) | _input_lines(fit)
        if fit.model.family.columns:
            lines["columns"] = ", ".join(fit.model.family.columns)
        lines |= _level_lines(fit.model.family)
        parameters = fit.model.parameters()
        for path, parameter in parameters.items():
            bounded = np.all(parameter.constraint.margin(parameter.value) <= 1)
            lines[path] = np.array2string(
                parameter.value, precision=4, suppress_small=bool(bounded), threshold=200
            )
        width = max(map(len, lines)) + 2
        indent = "\n" + " " * (width + 2)
        body = (
            f"  {name:{width}}" + text.replace("\n\n", "\n").replace("\n", indent)
            for name, text in lines.items()
        )
        return "\n".join([f"Fit of {title}", *body])

    @property
    def times_reached(self) -> Array:
        """How many starts ended within 0.01, or rounding, of this log-likelihood.

        Agreement is no proof: all starts can end at the same poor optimum.
        """
        best = self.log_likelihood[..., None]
        return (abs(self.restart_log_likelihoods - best) <= 0.01 + 1e-6 * abs(best)).sum(axis=-1)


def refuse_shares(sample_weight: Any) -> None:
    """Refuse shares or densities as weights, where a result depends on the number of rows."""
    if sample_weight is None or is_traced(sample_weight):
        return
    weights = as_data(sample_weight, "sample_weight", check_spread=False)
    with jax.ensure_compile_time_eval():
        total, given = float(weights.sum()), int((weights > 0).sum())
    if 0 < total < min(0.9 * given, _FEWEST_COUNTED):
        raise ValueError(
            f"sample_weight sums to {total:.4g} over {given} entries, but weights count rows: "
            "multiply shares by the number of observations behind them"
        )


def receive_fit(fit: Any, x: Any, **options: Any) -> tuple[Fit, Intake]:
    """The host's part of a verb on a fit and its data."""
    if not isinstance(fit, Fit):
        raise TypeError(f"fit must be a jb.Fit, not a {type(fit).__name__}")
    model, intake = receive(fit.model, x, masks=fit.options.masks, **options)
    refuse_shares(options["sample_weight"])
    return fit.replace(model=model), intake


def _search_lines(fit: Fit) -> dict[str, str]:
    starts, lines = len(fit.restart_log_likelihoods), {}
    if starts > 1:
        sampled = f"about this value, judged on a sample of {fit.sampled_rows} rows"
        value = sampled if fit.sampled_rows else "this value"
        lines["restarts"] = f"{fit.times_reached} of {starts} led to {value}"
    if fit.moves:
        lines["moves"] = f"{fit.moves} improved on the best start"
    return lines


def _input_lines(fit: Fit) -> dict[str, str]:
    """What each coefficient multiplies, and why the data do not settle some."""
    lines = {}
    for path, part in fit.model.linears().items():
        if part.terms:
            lines[f"terms of {path}"] = ", ".join(part.terms)
        for fault, advice in _ADVICE.items():
            places = np.flatnonzero(fit.input_faults.get(path, 0) == fault)
            if names := [part.terms[place] if part.terms else str(place) for place in places]:
                lines[f"{fault.name.lower()} in {path}"] = f"{', '.join(names)}: {advice}"
    return lines


def _level_lines(family: Family, name: str | None = None) -> dict[str, str]:
    """What the codes of each column stand for."""
    lines: dict[str, str] = {}
    for key, part in family.children().items():
        lines |= _level_lines(part, key)
    each = family.levels if family.has_levels_by_column else (family.levels,)
    names = family.columns if family.has_levels_by_column else (name,)
    for column, levels in zip(names or range(len(each or ())), each or (), strict=True):
        if levels:
            lines["levels" if column is None else f"levels of {column}"] = listed(levels)
    return lines


def describe(model: Model) -> str:
    return f"{type(model).__name__}({type(model.family).__name__}, {model.size})"


class Outcome(NamedTuple):
    """The fields of a `Fit` that differ from run to run. The model is a vector."""

    vector: Array
    log_likelihood: Array
    objective: Array
    status: Array
    iterations: Array
    trace: Array
    spike: Array
    diverging: dict[str, Array]

    @classmethod
    def of(cls, run: Run, status: Array, spike: Array) -> "Outcome":
        return cls(*run.best[:3], status, run.iterations, run.trace, spike, run.best.diverging)


def judge(like: Model, run: Run, rules: Rules, tally: Tally, active: Any = True) -> Outcome:
    """Say how a run has ended, by its `active` components."""
    model, counts = like.with_vector(run.best.vector), run.best.counts
    collapsed, spike = model.family.spikes(counts, rules.under(model.family_field))
    degenerate = (active & (collapsed | (counts < _EMPTY * tally.weight / tally.rows))).any()
    for inputs in run.best.diverging.values():
        degenerate |= inputs.any()
    if not tally.labelled:  # Known classes may well be alike.
        degenerate |= has_twins(model, rules, active)
    status = jnp.where(run.converged, int(Status.CONVERGED), int(Status.MAX_ITER))
    status = jnp.where(degenerate, int(Status.DEGENERATE), status)
    return Outcome.of(
        run, jnp.where(run.failed, int(Status.FAILED), status).astype(jnp.int32), spike
    )


def as_fit(
    outcome: Outcome, like: Model, given: Model, options: Options, tally: Tally, active: Any = None
) -> Fit:
    """The `Fit` of a run that started from what `given` has set."""
    fields, free = outcome._asdict(), 0
    model = like.with_vector(fields.pop("vector"))
    _, idle = idle_entries(model, mask_rules(given, like, options.fixed, options.tied))
    for path, (_, constraint, _, _) in model.parameters().items():
        held = idle[path]
        free += constraint.count(held if active is None else held | ~model.within(path, active))
    diverging = fields.pop("diverging")
    faults = {path: survey.faults(diverging[path]) for path, survey in like.surveys().items()}
    for own in faults.values():  # Every start has the same inputs, so `judge` ignores theirs.
        spoilt = own.any() & (outcome.status != int(Status.FAILED))
        fields["status"] = jnp.where(spoilt, int(Status.DEGENERATE), fields["status"])
    return Fit(
        model=model,
        input_faults=faults,
        restart_log_likelihoods=outcome.log_likelihood[None],
        moves=jnp.int32(0),
        sampled_rows=jnp.int32(0),
        num_parameters=jnp.asarray(free, jnp.int32),
        num_rows=tally.weight,
        zeros=zeros_of(given),
        **fields,
        **options._asdict(),
    )


def merit(fit: Fit | Outcome, num_rows: Array) -> Array:
    """The objective without credit for a spike. A degenerate fit has to win clearly."""
    rounding = 4 * jnp.finfo(fit.objective.dtype).eps * jnp.abs(fit.objective)
    handicap = jnp.where(fit.status == int(Status.DEGENERATE), jnp.log1p(num_rows), rounding)
    value = fit.objective - fit.spike - jnp.where(fit.status == int(Status.CONVERGED), 0, handicap)
    return jnp.where(fit.status == int(Status.FAILED), -jnp.inf, value)
