"""`jb.standard_errors`, from the observed information."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.flatten_util import ravel_pytree

from jbayes.data.dataset import Dataset
from jbayes.families.rules import Rules
from jbayes.fast.devices import Device
from jbayes.fitting.coordinates import Chart
from jbayes.fitting.excerpts import take_excerpt
from jbayes.fitting.options import make_rules
from jbayes.fitting.result import Fit, receive_fit
from jbayes.latent.model import Model
from jbayes.numerics.arrays import ArrayLike, leading, matmul
from jbayes.numerics.basis import Fault
from jbayes.numerics.batching import map_in_groups
from jbayes.numerics.constraints import ZERO
from jbayes.numerics.parameters import prefixed
from jbayes.verbs import verb

#: With less information than this, a coordinate's standard error is over 10: the likelihood is
#: flat in it, as it is in the logarithm of a probability whose maximum lies at 0.
_FLAT = 1e-2
#: The Hessian has this many entries squared.
_MOST_ENTRIES = 10_000


def standard_errors(
    fit: Fit, x: Any, *, sample_weight: ArrayLike = None, labels: ArrayLike = None
) -> Any:
    """A pytree shaped like `fit.model`, with each parameter's standard error on its own scale.

    Fixed entries get 0. Entries on a boundary or at infinity, or that the data do not identify,
    get NaN, and are held while the others' errors are found. A prior's curvature counts. Pass the
    data, weights and labels of the fit.

    >>> x = jb.datasets.earthquakes()
    >>> fit = jb.em(jb.Mixture(jb.Poisson([10.0]), weights=[1.0]), x)
    >>> print(jb.standard_errors(fit, x).components.rate.round(3), np.sqrt(x.mean() / 107).round(3))
    [0.425] 0.425
    """
    fit, intake = receive_fit(fit, x, sample_weight=sample_weight, labels=labels)
    return _standard_errors(fit, intake.data).restored(intake.model)


def _pinned(model: Model, rules: Rules) -> dict[str, Array]:
    """The entries that sit at a limit, a floor or a ceiling. A matrix goes as a whole."""
    pinned, units = {}, model.units(rules)
    for path, (value, constraint, _, _) in model.parameters().items():
        found = constraint.is_at_limit(value, units[path])
        if path in rules.floor:
            found = constraint.is_collapsed(value, rules.floor[path])
        if path in rules.ceiling:
            found |= 1.001 * value >= leading(rules.ceiling[path], value)
        pinned[path] = rules.pooled(path, found.astype(int)) > 0
    return pinned


def _whitened(chart: Chart, steps: dict) -> dict:
    """Let correlated means move along their covariance's factor.

    Column by column, nearly collinear ones have an information that float32 takes for singular.
    """
    model = chart.model
    for path, axes in prefixed(model.family_field, model.family.location_axes()).items():
        own = ~(chart.held[path] | chart.rules.ties(path, steps[path])).any(axis=-1, keepdims=True)
        steps[path] = jnp.where(own, matmul(axes, steps[path][..., None])[..., 0], steps[path])
    return steps


@verb(brief=True)
def _standard_errors(fit: Fit, data: Dataset, device: Device) -> Any:
    model, data = fit.model.checked_with(data)
    rules = make_rules(model, model, take_excerpt(model, data), fit.options)
    fit.check_against(data)
    pinned = _pinned(model, rules)
    zeros = {
        k: jnp.where(pinned[k] & (abs(v) < ZERO), 0, v)
        for k, v in model.values().items()
        if k not in rules.floor and k not in rules.prior
    }
    held = {path: rules.mask(path, mask) | mask for path, mask in pinned.items()}
    chart = Chart(model.with_values(zeros), rules.replace(fixed=held))
    origin, unravel = ravel_pytree(chart.origin)
    if len(origin) > _MOST_ENTRIES:
        raise ValueError(
            f"the model has {len(origin)} entries, over {_MOST_ENTRIES}: use jb.bootstrap"
        )

    def build(theta: Array) -> Model:
        return chart.at(_whitened(chart, unravel(theta)))

    def objective(theta: Array) -> Array:
        built = build(theta)
        # A chain's second derivatives take the plain route anyway.
        total = built.plain_total if built.sequential else built.total
        return total(data, device) + built.log_prior(rules)

    def column(direction: Array) -> tuple[Array, Array]:
        bend = jax.jvp(jax.grad(objective), (origin,), (direction,))[1]
        moved = jax.jvp(lambda theta: build(theta).in_raw_units(), (origin,), (direction,))[1]
        return -bend, ravel_pytree(moved)[0]

    weight, rows, _ = data.tally(origin.dtype)
    at_once = device.fits_at_once(data.shape[0] * model.size**2)
    information, jacobian = map_in_groups(column, jnp.eye(len(origin), dtype=origin.dtype), at_once)
    active = ravel_pytree(chart.active)[0]
    informed = active & (jnp.diagonal(information) > _FLAT * jnp.minimum(weight / rows, 1))
    variance, unidentified = _delta_method(information, jacobian, informed)

    # An entry that owes most of its movement to flat coordinates has no error to speak of.
    flat = jnp.where((active & ~informed)[:, None], jnp.abs(jacobian), 0).max(axis=0)
    unknown = unidentified | (flat > 0.5 * jnp.abs(jacobian).max(axis=0))
    errors = ravel_pytree(model.in_raw_units())[1](jnp.where(unknown, jnp.nan, jnp.sqrt(variance)))
    marked, idle = {}, model.idle()
    for path, error in errors.values().items():
        value, constraint, _, padding = chart.parameters[path]
        edge = pinned[path] | constraint.is_left_over(
            value, pinned[path] & ~rules.mask(path, error)
        )
        exact = rules.mask(path, error) | padding | idle.get(path, False)
        marked[path] = jnp.where(exact, 0, jnp.where(edge, jnp.nan, error))
    for path, faults in fit.input_faults.items():
        baseline = idle.get(f"{path}.intercept", jnp.zeros(marked[f"{path}.intercept"].shape, bool))
        error = marked[path := f"{path}.coefficients"]
        needless = (faults == int(Fault.CONSTANT)) | (faults == int(Fault.COLLINEAR))
        marked[path] = jnp.where(leading(needless, error) & ~baseline[..., None], jnp.nan, error)
    return Model.with_values(errors, marked)


def _delta_method(information: Array, jacobian: Array, informed: Array) -> tuple[Array, Array]:
    """The variance of each output, and whether it moves along a direction without curvature."""
    scale = jnp.where(informed, jax.lax.rsqrt(jnp.where(informed, jnp.diagonal(information), 1)), 0)
    correlation = jnp.where(jnp.outer(informed, informed), information, 0) * jnp.outer(scale, scale)
    curvatures, directions = jnp.linalg.eigh(correlation + jnp.diag(~informed).astype(scale.dtype))
    loadings = matmul(directions.T, scale[:, None] * jacobian) ** 2
    curved = (curvatures > jnp.finfo(scale.dtype).eps ** 0.6)[:, None]
    lost = jnp.where(curved, 0, loadings).sum(axis=0) > 1e-3 * loadings.sum(axis=0)
    return jnp.where(curved, loadings / curvatures[:, None], 0).sum(axis=0), lost
