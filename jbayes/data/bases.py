"""Choosing the `Basis` of a predictor from the data, and putting rows into it."""

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jbayes.data.dataset import Dataset
from jbayes.families.conditional import Explained, by_path
from jbayes.numerics.arrays import trailing
from jbayes.numerics.basis import SAMPLE_ROWS, Basis, Freedom, basis_of
from jbayes.numerics.sharding import rows_by_mass

#: `fixed` and `tied` by path, or None if nothing is to be fitted.
type Masks = tuple[Mapping[str, Any], Mapping[str, Any]] | None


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


def zeroed(xp: Any, rows: Explained, wanted: Array) -> Explained:
    """With inputs and offsets of 0 outside the `wanted` rows."""
    inputs, offset = jax.tree.map(
        lambda cells: xp.where(trailing(wanted, cells), cells, 0), (rows.inputs, rows.offset)
    )
    return rows._replace(inputs=inputs, offset=offset)


def in_basis(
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
        sample, offsets = (
            _constant(xp.nan_to_num(each, posinf=0, neginf=0)) for each in (inputs[places], offsets)
        )
        basis = basis_of(xp, sample, offsets, freedom, eps)
    if rows.inputs is not None:
        rows = rows._replace(inputs=basis.standard(xp, inputs))
    if basis.survey:
        raw, z = (_constant(each).reshape(needed.size, -1) for each in (inputs, rows.inputs))
        basis = basis.measured(xp, raw, z, _constant(weights).ravel(), freedom.rotates)
    offset = None if rows.offset is None else rows.offset - basis.level
    return zeroed(xp, rows._replace(offset=offset), wanted), basis


def _constant(array: Any) -> Any:
    return jax.lax.stop_gradient(array) if isinstance(array, jax.Array) else array


def _a_few_of(xp: Any, wanted: Array) -> Array:
    """Enough rows for a median."""
    rows = xp.asarray(np.arange(1, 30, 2) * len(wanted) // 30)
    return xp.where(wanted[rows], rows, wanted.argmax())


def _spread_over(xp: Any, wanted: Any) -> Any:
    """An even spread of the `wanted` rows, which holds them all if they are few."""
    if xp is jnp:
        size = min(len(wanted), SAMPLE_ROWS)
        places = (jnp.arange(size) + 0.5) / size
        return jnp.minimum(rows_by_mass(wanted.astype(np.float32), places), len(wanted) - 1)
    rows = np.flatnonzero(wanted)
    return rows[:: len(rows) // (SAMPLE_ROWS + 1) + 1] if len(rows) else np.zeros(1, int)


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
        inputs, offsets = jax.tree.map(lambda *rows: np.concatenate(rows), *batches)
        basis = basis_of(np, inputs, offsets, freedom_at(path, masks), eps)
        parts[path] = parts[path].in_basis(basis, model.dtype)
    return model.with_ends(parts)
