"""From a model's inputs to the matrices that its predictors multiply, with lags and in a basis.

Concrete data are worked on in NumPy's float64, and others on the device. `xp` is either library.
"""

import functools
import operator
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jbayes.data.dataset import Dataset
from jbayes.data.inputs import as_table, read_conditions, with_lag_terms
from jbayes.families.conditional import Explained, by_path, with_paths
from jbayes.families.linear import Linear
from jbayes.numerics.arrays import float_type, trailing
from jbayes.numerics.basis import SAMPLE_ROWS, Basis, Freedom, basis_of
from jbayes.numerics.checks import require
from jbayes.numerics.host import is_for_the_host
from jbayes.numerics.sharding import rows_by_mass
from jbayes.verbs import verb

#: `fixed` and `tied` by path, or None if nothing is to be fitted.
type Masks = tuple[Mapping[str, Any], Mapping[str, Any]] | None


class Plan(NamedTuple):
    """All about one part of a model that decides its design."""

    #: What errors call its inputs, its offset and its trials.
    places: tuple[str, ...]
    lags: int = 0
    scale: Any = None
    #: Whether the first row of a sequence needs the inputs, and whether later ones do.
    rows: tuple[bool, bool] = (True, True)
    freedom: Freedom | None = None

    @classmethod
    def of(cls, part: Any, name: str) -> "Plan":
        lags, places = getattr(part, "lags", 0), (f"{name}[{key!r}]" for key in part.columns_read)
        return cls(tuple(places), lags, part.scale if lags else None)


def freedom_at(path: str, masks: Masks) -> Freedom:
    """What leaves the fixed and tied entries of the predictor at `path` their meaning."""
    if masks is None:
        return Freedom()

    def reaching(given: Mapping[str, Any], name: str) -> list:
        return [mask for key, mask in given.items() if f"{path}.{name}.".startswith(f"{key}.")]

    (fixed_level, fixed_slopes), (tied_level, tied_slopes) = (
        (reaching(given, "intercept"), reaching(given, "coefficients")) for given in masks
    )
    all_tied = any(not mask.ndim for mask in tied_slopes)
    shifts = not fixed_level and (all_tied or not tied_level)
    rotates = shifts and not fixed_slopes and (all_tied or not tied_slopes)
    return Freedom(True, shifts, rotates, not (fixed_level or fixed_slopes))


def with_designs(model: Any, data: Dataset, x: Any, masks: Masks) -> tuple[Any, Dataset]:
    """The model in the bases of its inputs, and `data`, so far its responses, with those inputs."""
    table, parts, designs = as_table(model, x, "x"), model.predictors(), {}
    responses = by_path(model.family, data.x, model.family_field)
    for path, part in parts.items():
        part, raw = read_conditions(part, table, "x", data.shape)
        plan, y = Plan.of(part, "x")._replace(rows=model.rows_driven(path)), responses.get(path)
        if isinstance(part, Linear):
            shape = () if y is None else y.shape[len(data.shape) :]
            part = with_lag_terms(part, shape, model.columns_at(path))
            plan = plan._replace(freedom=freedom_at(path, masks))
        own = data.replace(x=raw._replace(y=y), labels=None)
        design = _on_host if is_for_the_host(own) else _on_device
        designs[path], basis = design(plan, model.sequential, own, getattr(part, "basis", None))
        parts[path] = part if basis is None else part.in_basis(basis, designs[path].known.dtype)
    inputs = {path: own.inputs for path, own in designs.items() if path not in responses}
    x = with_paths(model.family, data.x, designs, model.family_field)
    return model.with_ends(parts), data.replace(x=x, inputs=inputs or None)


def _design(
    xp: Any, plan: Plan, sequential: bool, data: Dataset, basis: Basis | None
) -> tuple[Explained, Basis | None]:
    raw, (time, weights) = data.x, _positions(xp, data, sequential)
    dtype, past = float_type(raw), []
    for lag in range(1, plan.lags + 1):
        earlier = plan.scale.forward(xp, xp.roll(raw.y, lag, axis=int(data.padded)))
        past.append(xp.where(trailing(time >= lag, earlier), earlier, np.nan))
    rows, needed = assembled(xp, plan, raw, past, (weights != 0) & xp.where(time == 0, *plan.rows))
    if plan.freedom is not None:
        weights = xp.where(needed, weights, 0)
        rows, basis = _in_basis(xp, rows, weights, basis, plan.freedom, np.finfo(dtype).eps)
    return jax.tree.map(lambda leaf: leaf.astype(dtype, copy=False), rows), basis


def _on_host(plan: Plan, sequential: bool, data: Dataset, basis: Any) -> tuple[Explained, Any]:
    with np.errstate(all="ignore"):  # A response that has no logarithm has an error of its own.
        return _design(np, plan, sequential, jax.tree.map(np.asarray, data), basis)


@verb("plan", "sequential")
def _on_device(plan: Plan, sequential: bool, data: Dataset, basis: Any) -> tuple[Explained, Any]:
    return _design(jnp, plan, sequential, data, basis)


def _positions(xp: Any, data: Dataset, sequential: bool) -> tuple[Array, Array]:
    """Each row's place in its sequence, and its weight. A mixture has one sequence."""
    index = xp.arange(data.size, dtype=np.int32).reshape(data.shape)
    unit, time = divmod(index, data.period) if data.stretches > 1 else (0 * index, index)
    if data.is_ragged:
        ends = xp.cumsum(data.lengths)
        unit = xp.minimum(xp.searchsorted(ends, index, side="right"), len(ends) - 1)
        time = index - (ends - data.lengths)[unit]
    counted = time < (data.period if data.lengths is None else data.lengths[unit])
    weights = counted if data.weight is None else xp.where(counted, data.weight[unit], 0)
    return time if sequential else index, weights.astype(np.float32)


def assembled(
    xp: Any, plan: Plan, raw: Explained, past: Sequence[Array], needed: Array
) -> tuple[Explained, Array]:
    """Rows with their inputs and lags in one matrix, and the mask of those that need them.

    It `require`s each input in those rows. Any other row that lacks one is not `known`.
    """

    def finite(cells: Array) -> Array:
        return xp.isfinite(cells).all(axis=tuple(range(needed.ndim, cells.ndim)))

    def like_y(cells: Any) -> Any:
        return cells if cells is None or raw.y is None else trailing(cells, raw.y)

    if raw.y is not None:
        needed = needed & ~xp.isnan(raw.y).all(axis=tuple(range(needed.ndim, raw.y.ndim)))
    known = functools.reduce(operator.and_, map(finite, past), xp.ones_like(needed))
    given = [cells for cells in (*raw.inputs, raw.offset, raw.trials) if cells is not None]
    lagged, rule = known, "this row needs its input, which is missing or infinite"
    for place, cells in zip(plan.places, given, strict=True):
        ok = finite(cells)
        require(ok | ~(needed & (lagged | (cells is raw.trials))), place, rule + _remedy(raw))
        known = known & ok
    columns = [c if c.ndim > needed.ndim else c[..., None] for c in (*raw.inputs, *past)]
    wide = np.float64 if xp is np else float_type(raw)
    inputs = _side_by_side(xp, columns, wide) if columns else None
    trials = None if raw.trials is None else xp.where(xp.isfinite(raw.trials), raw.trials, 0)
    rows = Explained(raw.y, inputs, like_y(raw.offset), like_y(trials), like_y(known))
    return rows, needed & lagged


def _side_by_side(xp: Any, columns: list[Array], dtype: Any) -> Array:
    """NumPy works through narrow rows several times faster if each column lies in one piece."""
    if xp is jnp:
        return jnp.concatenate(columns, axis=-1, dtype=dtype)
    shape = sum(each.shape[-1] for each in columns), *columns[0].shape[:-1]
    return xp.concatenate(columns, axis=-1, out=np.moveaxis(np.empty(shape, dtype), 0, -1))


def _remedy(raw: Explained) -> str:
    other = "" if raw.y is None else ", or make the row's response missing too"
    return f": fill it in, or leave the row out{other}"


def zeroed(xp: Any, rows: Explained, wanted: Array) -> Explained:
    """With inputs and offsets of 0 outside the `wanted` rows."""
    inputs, offset = jax.tree.map(
        lambda cells: xp.where(trailing(wanted, cells), cells, 0), (rows.inputs, rows.offset)
    )
    return rows._replace(inputs=inputs, offset=offset)


def _in_basis(
    xp: Any, rows: Explained, weights: Array, basis: Basis | None, freedom: Freedom, eps: float
) -> tuple[Explained, Basis]:
    """A `basis` that is given is kept, so that all batches of a stream share one."""
    needed = weights != 0
    wanted = needed if rows.y is None else rows.known.reshape(needed.shape)
    inputs = xp.zeros((*needed.shape, 0)) if rows.inputs is None else rows.inputs
    if basis is None:
        pick = _spread_over if freedom.fits else _a_few_of
        places = xp.unravel_index(pick(xp, needed.ravel()), needed.shape)
        offsets = xp.zeros(1) if rows.offset is None else rows.offset[places]
        sample = (xp.nan_to_num(cells, posinf=0, neginf=0) for cells in (inputs[places], offsets))
        basis = basis_of(xp, *map(_constant, sample), freedom, eps)
    if rows.inputs is not None:
        rows = rows._replace(inputs=basis.standard(xp, inputs))
    if basis.survey:
        flat = (_constant(each).reshape(needed.size, -1) for each in (inputs, rows.inputs))
        basis = basis.measured(xp, *flat, _constant(weights).ravel(), freedom.rotates)
    offset = None if rows.offset is None else rows.offset - basis.level
    return zeroed(xp, rows._replace(offset=offset), wanted), basis


def _constant(array: Any) -> Any:
    return jax.lax.stop_gradient(array) if isinstance(array, jax.Array) else array


def _a_few_of(xp: Any, wanted: Array) -> Array:
    """Enough rows for a median."""
    rows = xp.asarray(np.arange(1, 30, 2) * len(wanted) // 30)
    return xp.where(wanted[rows], rows, wanted.argmax())


def _spread_over(xp: Any, wanted: Array) -> Array:
    """An even spread of the `wanted` rows, which holds them all if they are few."""
    if xp is jnp:
        size = min(len(wanted), SAMPLE_ROWS)
        rows = rows_by_mass(wanted.astype(np.float32), (jnp.arange(size) + 0.5) / size)
        return jnp.minimum(rows, len(wanted) - 1)
    rows = np.flatnonzero(wanted)
    return rows[:: len(rows) // (SAMPLE_ROWS + 1) + 1] if len(rows) else np.zeros(1, int)  # type: ignore[return-value]


def raw_inputs(model: Any, data: Dataset) -> dict[str, tuple[Any, Any]]:
    """For each predictor of a stream's batch, a sample of its inputs and offsets as they came."""
    found, family = {}, by_path(model.family, data.x, model.family_field)
    for path, part in model.linears().items():
        own = family[path] if path in family else Explained(None, data.inputs[path])
        own, basis = jax.device_get((data.flat(own), part.basis))
        inputs = np.zeros((data.size, 0)) if own.inputs is None else own.inputs
        rows = _spread_over(np, inputs.any(axis=1) if own.known is None else own.known.ravel())
        offsets = np.zeros(data.size) if own.offset is None else own.offset + basis.level
        found[path] = basis.raw(np, inputs[rows].astype(float)), offsets[rows]
    return found


def with_bases(model: Any, samples: Mapping[str, list], masks: Masks) -> Any:
    """`model` in the bases of the `raw_inputs` of all batches."""
    parts, eps = model.linears(), np.finfo(model.dtype).eps
    for path, batches in samples.items() if all(samples.values()) else ():
        sample = jax.tree.map(lambda *rows: np.concatenate(rows), *batches)
        basis = basis_of(np, *sample, freedom_at(path, masks), eps)
        parts[path] = parts[path].in_basis(basis, model.dtype)
    return model.with_ends(parts)
