"""The columns of a table on which a model depends: inputs, offsets and trials."""

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from jbayes.data.reading import codes_of, read
from jbayes.families import Family
from jbayes.families.conditional import Explained
from jbayes.families.linear import Linear
from jbayes.numerics.arrays import is_traced
from jbayes.numerics.constraints import SIMPLEX
from jbayes.numerics.host import as_data, as_numbers, not_a_number
from jbayes.tables.columns import Column, as_column
from jbayes.tables.frames import columns_of, from_records, is_table, pick

#: A step costs the square of this for each row, and its cube besides.
_MOST_TERMS = 1000


def read_responses(model: Any, x: Any, name: str, axis: int, fitting: bool) -> tuple[Any, Any]:
    """`read` for a model. A family without names takes the columns that are not inputs."""
    family, inputs = model.family, model.columns_read
    if model.is_conditional and not family.by_name() and is_table(x):
        columns = columns_of(x)
        names = family.columns or tuple(key for key in columns if key not in inputs)
        if not names:
            raise ValueError(f"{name} has only the inputs {list(columns)}: add the response")
        x = {key: pick(columns, key, type(family).__name__) for key in names}
        if len(names) == 1 and not _takes_matrix(family, x[names[0]], axis):
            place = f"{name}[{names[0]!r}]"
            column = as_column(x[names[0]], place, in_table=True)
            family, y = read(
                family.replace(columns=None), column, place, axis=axis, fitting=fitting
            )
            return model.with_family(family.replace(columns=names)), y
    family, y = read(family, x, name, axis=axis, fitting=fitting)
    return model.with_family(family), y


def _takes_matrix(family: Family, cells: Any, axis: int) -> bool:
    """Whether a lone column of numbers is to be a matrix of one column."""
    if np.ndim(cells.values if isinstance(cells, Column) else cells) > axis:
        return False
    (end,) = family.ends().values()
    value, constraint, _, _ = next(iter(end.parameters().values()))
    return 1 not in family.ranks or np.ndim(value) > 1 + (constraint is SIMPLEX)


def as_table(model: Any, x: Any, name: str) -> dict[str, Any]:
    """The columns of `x` by name, which a model with inputs needs."""
    if not model.columns_read:
        return {}
    if not is_table(x := from_records(x, series=True)):
        raise ValueError(
            f"the model reads the columns {list(model.columns_read)}: pass a dict or a data frame "
            f"as {name}"
        )
    return columns_of(x)


def read_conditions(
    part: Any, table: dict[str, Any], name: str, rows: tuple[int, ...]
) -> tuple[Any, Explained]:
    """What one part of a model depends on, with one array for each input.

    The part comes back with the levels of its inputs and the names of their terms.
    """

    def column(key: str) -> tuple[Column, str]:
        place = f"{name}[{key!r}]"
        return as_column(pick(table, key, type(part).__name__), place, in_table=True), place

    def plain(key: str | None) -> Any:
        if key is None:
            return None
        cells, place = column(key)
        return _checked(as_data(cells, place, check_spread=False), place, rows)

    offset, trials = (plain(getattr(part, key, None)) for key in ("offset", "trials_column"))
    if not isinstance(part, Linear):
        return part, Explained(None, (), offset, trials)
    arrays, levels, terms = [], [], []
    for key, known in zip(part.inputs, part.input_levels or [None] * len(part.inputs), strict=True):
        own, array = _as_terms(*column(key), known, learns=part.coefficients is None)
        arrays.append(_checked(array, f"{name}[{key!r}]", rows))
        levels.append(own)
        terms += _term_names(key, own, array.shape[len(rows) :])
    named = part.replace(input_levels=tuple(levels) if any(levels) else None, terms=tuple(terms))
    return named, Explained(None, tuple(arrays), offset, trials)


def _term_names(key: str, levels: tuple | None, row_shape: tuple[int, ...]) -> list[str]:
    if levels:
        return [f"{key}[{level}]" for level in levels[1:] or levels]
    if row_shape:
        return [f"{key}[{index}]" for index in range(row_shape[0])]
    return [key]


def _checked(array: Any, place: str, rows: tuple[int, ...]) -> Any:
    if array.shape[: len(rows)] != rows or array.ndim > len(rows) + 1:
        raise ValueError(f"{place} has shape {array.shape}, but the rows have shape {rows}")
    return array


def _as_terms(column: Column, place: str, known: tuple | None, learns: bool) -> tuple[Any, Any]:
    """An input's levels, and its numbers as wide as they came, or else its indicators."""
    if known is None and column.levels is None:
        as_data(column, place)  # which refuses a spread that the float type would lose
        return None, as_numbers(column.values, place)
    if known is None:
        column.check_levels(place)
        known = _occurring(column) if learns else column.levels or ()
    if len(known) > _MOST_TERMS:
        raise not_a_number(column, place, f"its {len(known)} levels are too many for an input")
    codes = codes_of(column, known, place)
    xp: Any = jax.numpy if isinstance(codes, jax.Array) else np
    # A lone level has no indicator. Its column of zeros is then named as constant.
    steps = np.arange(1, max(len(known), 2)).reshape(*[1] * codes.ndim, -1)
    valid = (codes >= 0) & (codes < len(known)) & (codes == xp.floor(codes))
    indicators = xp.where(valid[..., None], codes[..., None] == steps, np.nan)
    return known, indicators.astype(np.float32)


def _occurring(column: Column) -> tuple:
    levels = column.levels or ()
    if is_traced(column.values):
        return levels
    codes = set(np.unique(np.asarray(column.values)).tolist())
    return tuple(level for code, level in enumerate(levels) if code in codes) or levels


def with_lag_terms(part: Any, shape: Sequence[int], columns: tuple[str, ...] | None) -> Any:
    """With its lags among its terms, for responses of this `shape`. Checks their number."""
    suffixes = [""]
    if shape:
        named = columns is not None and len(columns) == shape[0]
        suffixes = [f" of {key}" for key in (columns or () if named else range(shape[0]))]
    lags = range(1, getattr(part, "lags", 0) + 1)
    terms = part.terms + tuple(f"lag {lag}{suffix}" for lag in lags for suffix in suffixes)
    if len(terms) > _MOST_TERMS:
        raise ValueError(f"the inputs and lags make {len(terms)} terms, over {_MOST_TERMS}")
    if part.coefficients is not None and (given := np.shape(part.coefficients)[-1]) != len(terms):
        raise ValueError(
            f"coefficients has {given} entries on its last axis, but the data give the terms "
            f"{list(terms)}. If a text input lacks some levels here, list them in input_levels="
        )
    return part.replace(terms=terms)
