"""From a model's inputs to the matrices that its predictors multiply, with lags and in a basis.

Concrete data are worked on in NumPy's float64, and others on the device. `xp` is either library.
"""

import functools
import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jbayes.data.bases import Masks, freedom_at, in_basis
from jbayes.data.dataset import Dataset
from jbayes.data.inputs import as_table, read_conditions, with_lag_terms
from jbayes.families.conditional import Explained, by_path, with_paths
from jbayes.families.linear import Linear
from jbayes.numerics.arrays import float_type, trailing
from jbayes.numerics.basis import Basis, Freedom
from jbayes.numerics.checks import require
from jbayes.numerics.host import is_for_the_host
from jbayes.verbs import verb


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
        rows, basis = in_basis(xp, rows, weights, basis, plan.freedom, np.finfo(dtype).eps)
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
    xp: Any, plan: Plan, raw: Explained, past: Sequence[Any], needed: Any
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
