"""Data on the host, before anything is compiled."""

from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from jbayes.numerics.arrays import ArrayLike, float_type, is_traced

_INSPECTED_ROWS = 256
#: A call is mostly overhead up to this many rows, and this many rows times their cost.
FEW_ROWS, _CHEAP = 5120, 1 << 17


class Unreadable(str):
    """The error of a column without numbers. It is raised only if a model asks for the column."""


def check_count(value: Any, name: str, least: int = 1) -> None:
    """Refuse anything but a concrete whole number where it sets a shape."""
    if not isinstance(value, int | np.integer) or value < least:
        raise ValueError(
            f"{name} is {value!r}: it sets a shape, so pass a Python integer from {least}"
        )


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
    return max(-(-rows // step), 1) * step


def first_rows(array: Any, size: int) -> Any:
    """`array[:size]`, by way of the host: slicing on the device compiles once for every length."""
    if len(array) == size:
        return array
    if is_traced(array):
        return array[:size]
    return jax.device_put(np.asarray(array)[:size], array.sharding if array.committed else None)


def as_data(x: ArrayLike, name: str = "x") -> Any:
    """Observations as an array. Host data become NumPy floats, if the float type can hold them."""
    if isinstance(x, jax.Array):
        return x
    if isinstance(x, Mapping) or len(getattr(x, "columns", ())) > 1:
        raise ValueError(
            f"{name} has named columns, but here they go by position: fix their order by passing "
            f"an array, such as np.column_stack([{name}[column] for column in columns])"
        )
    if isinstance(x, list | tuple) and x and is_traced(x[0]):
        return jax.numpy.asarray(x)
    values = _numbers(x, name)
    dtype = float_type(values)
    with np.errstate(over="ignore", invalid="ignore"):
        narrow = values.astype(dtype, copy=False)
        if values.ndim and values.size and not np.can_cast(values.dtype, dtype):
            stride = -(-len(values) // _INSPECTED_ROWS)
            _refuse_lost_spread(values[::stride], narrow[::stride], name)
    return narrow


def _numbers(x: Any, name: str) -> np.ndarray:
    """Real numbers, with NaN for masked cells, None and the missing values of data frames."""
    if isinstance(x, np.ma.MaskedArray):
        return np.ma.filled(x.astype(float), np.nan)
    if isinstance(x, Unreadable):
        raise ValueError(x)
    if is_categorical(x):
        raise ValueError(f"{name} is categorical: turn it into codes with jb.encode")
    try:
        values = np.asarray(x)
    except ValueError as error:
        raise ValueError(
            f"{name} has rows of different lengths: pack sequences with jb.sequences"
        ) from error
    if values.dtype.kind in "biuf":
        return values
    if values.dtype.kind not in "OUST":
        raise ValueError(f"{name} holds {values.dtype}: convert it to real numbers")
    cells = np.asarray(x, dtype=object)
    numbers = np.full(cells.shape, np.nan)
    for position, cell in np.ndenumerate(cells):
        if is_missing(cell):
            continue
        if isinstance(cell, str | bytes) or not hasattr(cell, "__float__"):
            raise ValueError(
                f"{name}{list(position)} is {cell!r}, not a number: "
                "convert the column, or turn text into codes with jb.encode"
            )
        numbers[position] = cell
    return numbers


def is_categorical(column: Any) -> bool:
    """Whether a pandas or polars column declares its cells to be levels."""
    return type(getattr(column, "dtype", None)).__name__.startswith(("Categorical", "Enum"))


def is_missing(cell: Any) -> bool:
    """Whether one cell of a table is None, NaN or pandas' NA, which does not equal itself."""
    same = cell == cell
    return cell is None or not (isinstance(same, bool | np.bool_) and same)


def _refuse_lost_spread(wide: np.ndarray, narrow: np.ndarray, name: str) -> None:
    """Refuse a column in which rounding merges much of what the values tell apart."""
    wide = np.sort(wide.reshape(len(wide), -1).astype(float), axis=0)
    narrow = np.sort(narrow.reshape(len(narrow), -1), axis=0)
    # Differences at float64's own rounding level are noise, not spread.
    differ = np.diff(wide, axis=0) > 1e-13 * np.abs(wide[1:])
    merged = differ & (narrow[1:] == narrow[:-1]) & (narrow[1:] != 0) & np.isfinite(narrow[1:])
    for column in np.flatnonzero(merged.any(axis=0)):
        _, absorbed = np.unique(narrow[1:, column][merged[:, column]], return_counts=True)
        distinct = differ[:, column].sum()
        if absorbed.max() > min(distinct / 2, max(distinct / 5, 10)):
            place = f"column {column} of {name}" if wide.shape[1] > 1 else name
            raise ValueError(
                f"{place} varies too little around {np.nanmedian(wide[:, column]):.6g} for "
                "float32: centre it, or enable x64 with jax.config.update('jax_enable_x64', True)"
            )
