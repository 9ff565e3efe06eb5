"""From a family's numbers back to the kind of table that they were read from."""

from typing import Any

import jax.numpy as jnp
import numpy as np

from jbayes.families import Family
from jbayes.tables.columns import Column, as_column
from jbayes.tables.encoded import EncodedTable
from jbayes.tables.frames import columns_of, is_table


def shows_levels(x: Any) -> bool:
    """Whether `x` holds levels as themselves, not as codes."""
    if is_table(x):
        return any(map(shows_levels, columns_of(x).values()))
    return as_column(x, "x").shows_levels


def with_levels(family: Family, numbers: Any, axis: int = 1) -> Any:
    """Concrete numbers, with levels in place of their codes."""
    if parts := family.by_name():
        return {key: with_levels(part, numbers[key], axis) for key, part in parts.items()}
    if family.levels is None:
        return numbers
    if not family.has_levels_by_column:
        return Column(numbers, family.levels, "text").cells()
    columns = zip(np.moveaxis(np.asarray(numbers), axis, 0), family.levels, strict=True)
    return np.stack([Column(codes, own, "text").cells() for codes, own in columns], axis)


def as_columns(family: Family, rows: Any, axis: int = 1) -> Any:
    """A dict of columns wherever the family knows their names. Codes keep their levels."""
    if parts := family.by_name():
        columns = {key: as_columns(part, rows[key], axis) for key, part in parts.items()}
        levels = [None if part.columns else part.levels for part in parts.values()]
    elif family.columns is None:
        return rows
    elif len(family.columns) == 1 and rows.shape[axis:] != (1,):  # as a model with inputs reads it
        columns, levels = {family.columns[0]: rows}, [family.levels if rows.ndim == axis else None]
    else:
        levels = list(family.levels_by_column(len(family.columns)))
        columns = dict(zip(family.columns, _unstacked(rows, levels, axis), strict=True))
    named = zip(columns, levels, strict=True)
    coded = {name: own for name, own in named if own and columns[name].dtype != object}
    return EncodedTable(columns, coded) if coded else columns


def _unstacked(rows: Any, levels: list, axis: int) -> Any:
    """The columns. Those of numbers are floats again, if levels beside them made them objects."""
    if rows.dtype != object:
        return jnp.unstack(rows, axis=axis)
    columns = zip(np.moveaxis(rows, axis, 0), levels, strict=True)
    return [column if own else column.astype(float) for column, own in columns]
