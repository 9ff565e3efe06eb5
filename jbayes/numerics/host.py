"""Data on the host, before anything is compiled."""

import dataclasses
import math
from typing import Any

import jax
import numpy as np

from jbayes.numerics.arrays import ArrayLike, ceiling, float_type, is_traced, num_rows
from jbayes.numerics.rounding import refuse_lost_spread
from jbayes.tables.cells import as_number, is_missing
from jbayes.tables.columns import Column, as_column
from jbayes.tables.frames import columns_of, is_table

#: A call is mostly overhead up to this many rows, and this many rows times their cost.
FEW_ROWS, _CHEAP = 5120, 1 << 17
#: Data of up to this many cells are worth taking off the device, to pad them or look for gaps.
FEW_CELLS = 16 * FEW_ROWS


@dataclasses.dataclass
class Unreadable:
    """The error of a column without numbers. It is raised only if a model asks for the column."""

    message: str


def check_count(value: Any, name: str, least: int = 1) -> None:
    """Refuse anything but a concrete whole number where it sets a shape."""
    if not isinstance(value, int | np.integer) or value < least:
        raise ValueError(
            f"{name} is {value!r}: it sets a shape, so pass a Python integer from {least}"
        )


def as_scalar(value: Any) -> Any:
    """A float, unless it is traced, so that 0 and 1e-4 share a compilation."""
    return value if is_traced(value) else float(value)


def is_for_the_host(tree: Any) -> bool:
    """Whether all the arrays are there already, or are concrete and cheap to fetch."""
    on_device = [leaf for leaf in jax.tree.leaves(tree) if isinstance(leaf, jax.Array)]
    if is_traced(on_device):
        return False
    return all(leaf.size <= FEW_CELLS and len(leaf.devices()) == 1 for leaf in on_device)


def extended(array: Any, size: int, fill: Any = None) -> np.ndarray:
    """`array` on the host, lengthened to `size` rows by `fill`, or else by its last row."""
    array = np.asarray(array)
    if len(array) == size:
        return array
    longer = np.empty((size, *array.shape[1:]), array.dtype)
    longer[: len(array)], longer[len(array) :] = array, array[-1] if fill is None else fill
    return longer


def padded_size(rows: int, cost: int) -> int:
    """One of a few sizes, so that a new length seldom compiles.

    They are doublings of 160 while rows of this `cost` are cheap, or else eight to an octave.
    """
    doubled = 160 << (max(rows - 1, 0) // 160).bit_length()
    if rows <= FEW_ROWS and doubled * cost <= _CHEAP:
        return doubled
    step = 1 << max(rows.bit_length() - 4, 5)
    return max(ceiling(rows, step), 1) * step


def padded_rows(x: Any, weights: Any, cost: int, others: Any = None) -> tuple[Any, Any]:
    """Rows and their weights, with padding of weight 0 if they are few and on the host.

    If there were no weights, the new ones are flags. Nothing is padded if `others` are traced.
    """
    n = num_rows(x)
    if weights is not None:
        weights = as_data(weights, "sample_weight", check_spread=False)
        if weights.shape != (n,):
            raise ValueError(
                f"sample_weight has shape {weights.shape}: give one for each of {n} rows"
            )
    if isinstance(x, jax.Array) or n > 2 * FEW_ROWS or is_traced((weights, others)):
        return x, weights
    size = padded_size(n, cost + math.prod(x.shape[1:]))
    weights = np.ones(n, bool) if weights is None else weights
    return extended(x, size, None if n else np.nan), extended(weights, size, 0)


def first_rows(array: Any, size: int, axes: int = 1) -> Any:
    """`array[:size]` on so many axes, by way of the host: a device compiles for every length."""
    if len(array) == size:
        return array
    part = (slice(size),) * axes
    if is_traced(array):
        return array[part]
    return jax.device_put(np.asarray(array)[part], array.sharding if array.committed else None)


def as_data(x: ArrayLike, name: str = "x", *, check_spread: bool = True) -> Any:
    """Observations as an array. Host data become NumPy floats, if the float type can hold them."""
    if isinstance(x, Column):
        x = _without_levels(x, name)
    if isinstance(x, jax.Array):
        return x
    if is_table(x):
        return _only_column(x, name)
    if isinstance(x, list | tuple) and x and is_traced(x[0]):
        return jax.numpy.asarray(x)
    values = as_numbers(x, name)
    dtype = float_type(values)
    with np.errstate(over="ignore", invalid="ignore"):
        rounds = dtype == np.float32 and not np.can_cast(values.dtype, dtype)
        if check_spread and rounds and values.ndim and values.size:
            refuse_lost_spread(values, name)
        return values.astype(dtype, copy=False)


def _only_column(table: Any, name: str) -> Any:
    """A frame of one column, `(N, 1)`. With more, their order would decide the answer."""
    columns = columns_of(table)
    for key, cells in columns.items():
        place = f"{name}[{key!r}]"
        if (column := as_column(cells, place)).levels:
            raise not_a_number(column, place, "leave it out, or use a mixture of jb.Categorical")
    if len(columns) > 1 or isinstance(table, dict):
        raise ValueError(
            f"{name} has named columns, but here they go by position: fix their order by passing "
            f"an array, such as np.column_stack([{name}[column] for column in columns])"
        )
    return as_data(column, place)[:, None]


def _without_levels(x: Any, name: str) -> Any:
    column = as_column(x, name)
    if column.shows_levels:
        raise not_a_number(column, name, "convert it to numbers")
    return column.values


def not_a_number(column: Column, name: str, remedy: str) -> ValueError:
    """The error for levels in the wrong place. It shows a cell that is no number, if one is."""
    if column.origin != "text" or is_traced(column.values):
        return ValueError(f"{name} holds levels, not numbers: {remedy}")
    levels, codes = column.levels or (), np.asarray(column.values)
    text = [code for code, level in enumerate(levels) if isinstance(level, str)]
    wrong = np.isin(codes, [code for code in text if as_number(levels[code]) is None] or text)
    position = [int(i) for i in np.unravel_index(wrong.argmax(), wrong.shape)]
    cell = column.cells()[tuple(position)]
    return ValueError(f"{name}{position or ''} is {cell!r}, not a number: {remedy}")


def as_numbers(x: Any, name: str) -> Any:
    """Real numbers as wide as they came, with NaN for masked cells, None and NA."""
    if isinstance(x, jax.Array):
        return x
    if isinstance(x, Unreadable):
        raise ValueError(x.message)
    x = _without_levels(x, name)
    if isinstance(x, np.ma.MaskedArray):
        return np.ma.filled(x.astype(float), np.nan)
    try:
        values = np.asarray(x)
    except ValueError as error:
        raise ValueError(
            f"{name} has rows of different lengths: pack sequences with jb.sequences"
        ) from error
    if values.dtype.kind in "biuf":
        return values
    if values.dtype != object:
        raise ValueError(f"{name} holds {values.dtype}: convert it to real numbers")
    numbers = np.full(values.shape, np.nan)
    for position, cell in np.ndenumerate(values):
        if hasattr(cell, "__float__") and getattr(cell, "ndim", 0) == 0:
            numbers[position] = cell
        elif not is_missing(cell):
            found = "holds several values" if hasattr(cell, "__len__") else f"is {cell!r}"
            raise ValueError(
                f"{name}{list(position) or ''} {found}, not a number: each cell must hold one"
            )
    return numbers
