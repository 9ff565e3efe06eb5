"""The host's part of a verb: read the data, look for gaps, and pad to one of a few sizes."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jbayes.data.bases import Masks
from jbayes.data.dataset import Dataset
from jbayes.data.designs import with_designs
from jbayes.data.inputs import read_responses
from jbayes.data.packing import Sequences
from jbayes.families import Family
from jbayes.fast.route import PLAIN_ROWS
from jbayes.numerics.arrays import is_traced
from jbayes.numerics.host import FEW_CELLS, FEW_ROWS, as_data, extended, first_rows, padded_size
from jbayes.tables.frames import from_records, is_table

#: Longer data take longer to work through than to compile for.
_MOST_PADDED = 1 << 20


class Intake(NamedTuple):
    #: With the names and levels that it read the data by, and in the bases of its inputs.
    model: Any
    data: Dataset
    #: The rows and the units that the caller gave, before padding.
    rows: int
    units: int

    @property
    def family(self) -> Family:
        return self.model.family

    def trim(self, tree: Any, size: int | None = None) -> Any:
        """Take the padding off results with an entry for each row, or else `size` entries."""
        size = self.rows if size is None else size
        return jax.tree.map(lambda leaf: first_rows(leaf, size), tree)


def take_in(
    model: Any,
    x: Any,
    *,
    sample_weight: Any = None,
    labels: Any = None,
    complete: bool | None = None,
    pad: bool = True,
    fitting: bool = False,
    masks: Masks = None,
) -> Intake:
    sequential = model.sequential
    packed = _as_sequences(from_records(x) if sequential or model.columns_read else x, sequential)
    model, x = read_responses(model, packed.rows(), "x", 1 + packed.padded, fitting)
    shape = jax.tree.leaves(x)[0].shape
    if not shape or 0 in shape:
        raise ValueError(f"x has shape {shape}: it needs at least one row and one column")
    shape = shape[: 1 + packed.padded]
    period = packed.period or (shape[0] if sequential else 1)
    lengths = packed.lengths if packed.padded or not packed.period else None
    units = math.prod(shape) // period if lengths is None else len(lengths)

    if packed.lengths is not None or isinstance(labels, Sequences):
        labels = packed.labels_for_rows(labels)
    labels = _vector(labels, "labels", shape, "row")
    weight = _vector(sample_weight, "sample_weight", (units,), "sequence" if sequential else "row")
    if concrete := not is_traced((x, lengths)):
        gaps = any(
            _has_gaps(leaf, lengths if packed.padded else None) for leaf in jax.tree.leaves(x)
        )
        if gaps and complete:
            raise ValueError(
                "x has missing cells (NaN), but complete=True promises that it has none"
            )
        complete = not gaps
    whole = all(leaf.dtype.kind in "biu" for leaf in jax.tree.leaves(x))
    data = Dataset(x, labels, weight, lengths, period, packed.padded, bool(complete) or whole)
    if model.family.is_unsized:
        model = model.with_family(model.family.adapted(_real_rows(data), _rows_that_count(data)))
    if concrete and model.family.knows_codes:
        model.family.refuse_unseen(_real_rows(data), _rows_that_count(data), "x")
    if model.is_conditional:
        model, data = with_designs(model, data, packed.rows(), masks)
    short = packed.lengths is not None and not packed.padded and shape[0] <= PLAIN_ROWS
    if pad and (short or not packed.period) and not is_traced(data):
        data = _bucketed(data, units, sequential, model.size, short)
    return Intake(model, data, shape[0], units)


def _as_sequences(x: Any, sequential: bool) -> Sequences:
    if isinstance(x, Sequences):
        if not sequential:
            raise ValueError(
                "a mixture takes independent rows: pass an array or a table, not Sequences"
            )
        return x
    head = x[0] if sequential and isinstance(x, list | tuple) and x else None
    if getattr(head, "ndim", 0) > 0 or is_table(head):
        raise ValueError(
            "x is a list of arrays: pack sequences with jb.sequences(x), or stack the rows of one "
            "sequence into an array"
        )
    return Sequences(x, None)


def _vector(values: Any, name: str, shape: tuple[int, ...], unit: str) -> Any:
    if values is None:
        return None
    values = as_data(values, name, check_spread=False)
    if values.shape != shape:
        raise ValueError(f"{name} has shape {values.shape}, not {shape}: give one for each {unit}")
    return values


def _find_gaps(isnan: Callable, x: Any, lengths: Any) -> Any:
    if lengths is None:
        return isnan(x).any()
    return (
        isnan(x).any(axis=tuple(range(2, x.ndim)))
        & (np.arange(x.shape[1])[None] < lengths[:, None])
    ).any()


_find_gaps_on_device = jax.jit(lambda x, lengths: _find_gaps(jnp.isnan, x, lengths))


def _has_gaps(x: Any, lengths: Any) -> bool:
    if isinstance(x, np.ndarray) or (x.is_fully_addressable and x.size <= FEW_CELLS):
        return bool(_find_gaps(np.isnan, *jax.tree.map(np.asarray, (x, lengths))))
    with jax.ensure_compile_time_eval():
        return bool(_find_gaps_on_device(x, lengths))


def _real_rows(data: Dataset) -> Any:
    """The rows without a batch's padding, for a family that reads its sizes off them."""
    if not data.padded:
        return data.x
    if is_traced((data.x, data.lengths)):
        return data.flat(data.cleaned(np.float32).x)
    lengths = data.period if data.lengths is None else np.asarray(data.lengths)[:, None]
    live = np.broadcast_to(np.arange(data.period) < lengths, data.shape)
    return jax.tree.map(lambda leaf: np.asarray(leaf)[live], data.x)


def _rows_that_count(data: Dataset) -> Any:
    """Which of the `_real_rows` have weight: a mask, or True for all."""
    if data.weight is None or is_traced((data.weight, data.lengths)):
        return True
    lengths = data.period if data.lengths is None else np.asarray(data.lengths)
    return np.repeat(np.asarray(data.weight) != 0, np.clip(lengths, 0, data.period))


def _bucketed(data: Dataset, units: int, sequential: bool, k: int, short: bool) -> Dataset:
    rows, leaves = data.shape[0], jax.tree.leaves(data.x)
    on_device = [leaf for leaf in leaves if isinstance(leaf, jax.Array)]
    cells = sum(leaf.size for leaf in leaves)
    stays = rows > FEW_ROWS or cells > FEW_CELLS or any(len(x.devices()) > 1 for x in on_device)
    if rows > _MOST_PADDED or (on_device and stays):
        return data
    size = padded_size(rows, k * (cells // rows + k * sequential))
    units = 1 << (units - 1).bit_length()
    if short:  # All short `Sequences` have one shape, however many they are.
        data, size, units = data.concatenated(), PLAIN_ROWS, max(units, PLAIN_ROWS)
    data = padded(data, size, units, sequential)
    if on_device and on_device[0].committed:
        return data.replace(x=jax.device_put(data.x, on_device[0].sharding))
    return data


def padded(data: Dataset, rows: int, units: int, sequential: bool) -> Dataset:
    """Concrete, concatenated data, lengthened on the host by rows and units that do not count."""
    given = data.shape[0]
    data = data.with_rows(lambda leaf: extended(leaf, rows))
    if not sequential:
        weight = np.ones(given, np.float32) if data.weight is None else data.weight
        return data.replace(weight=extended(weight, rows, 0))
    lengths = np.array([given], np.int32) if data.lengths is None else data.lengths
    weight = None if data.weight is None else extended(data.weight, units, 0)
    return data.replace(lengths=extended(lengths, units, 0), weight=weight, period=rows)
