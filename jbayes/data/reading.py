"""From an array or a table to the numbers that a family scores, by its columns and levels."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jbayes.families import Family, Product, Submixture
from jbayes.numerics.arrays import is_traced
from jbayes.numerics.constraints import REAL
from jbayes.numerics.host import as_data, as_numbers, not_a_number
from jbayes.numerics.rounding import FEWEST_STEPS, LostSpread
from jbayes.tables.accidents import refuse_codes_as_amounts
from jbayes.tables.cells import as_number
from jbayes.tables.columns import Column, as_column, listed, look_up, recode
from jbayes.tables.frames import columns_of, from_records, is_table, pick


def read(
    family: Family, x: Any, name: str = "x", *, axis: int = 1, fitting: bool = True
) -> tuple[Family, Any]:
    """The numbers in `x` that `family` scores, and the family with the names and levels it used.

    `axis` is the number of axes that run over rows. Unless `fitting`, the family is only asked.
    """
    if type(x) in (list, tuple) and (family.reads_names or not _has_order(family)):
        x = from_records(x, series=family.reads_names)
    if isinstance(family, Product):
        return _read_parts(family, x, name, axis, fitting)
    if isinstance(family, Submixture) and family.by_name():
        parts, numbers = read(family.parts, x, name, axis=axis, fitting=fitting)
        return family.with_inner(parts), numbers
    if is_table(x):
        family, columns = _named_columns(family, x, name)
        return _read_columns(family, columns, name, axis, fitting)
    column = as_column(x, name)
    if column.levels is None and family.levels is None:
        return family, _numbers(family, column.values, name, fitting)
    if not isinstance(column.values, jax.Array):
        column = column._replace(values=np.asanyarray(column.values))
    if column.values.ndim > axis:
        return _read_columns(family, _by_position(column, name), name, axis, fitting)
    levels, numbers = _read_column(family, column, family.levels_by_column(1)[0], name, fitting)
    return family.replace(levels=levels), numbers


def _read_parts(family: Product, x: Any, name: str, axis: int, fitting: bool) -> tuple[Family, Any]:
    if not is_table(x):
        raise ValueError(f"Product reads {list(family.parts)} by name: pass a dict or data frame")
    columns, parts, numbers = columns_of(x), {}, {}
    for key, part in family.parts.items():
        if part.columns is not None and key not in columns:
            own, place = x, name
        else:
            own, place = pick(columns, key, "Product"), f"{name}[{key!r}]"
            own = own if is_table(own) else as_column(own, place, in_table=True)
        parts[key], numbers[key] = read(part, own, place, axis=axis, fitting=fitting)
    _check_lengths(numbers, name, axis)
    return family.with_children(parts), numbers


def _has_order(family: Family) -> bool:
    """Whether the family says something of each column by its position."""
    return (
        any(np.ndim(leaf) > 0 for leaf in jax.tree.leaves(family))
        or isinstance(getattr(family, "num_symbols", None), tuple)
        or family.has_levels_by_column
    )


def _named_columns(family: Family, x: Any, name: str) -> tuple[Family, dict[str, Column]]:
    columns, reader = columns_of(x), type(family).__name__
    names = family.columns or tuple(columns)
    if family.columns is None and len(names) > 1 and _has_order(family):
        raise ValueError(
            f"{reader} has values by position but does not know its columns' names, so their order "
            f"would decide the answer: give it columns={list(names)}, or pass an array"
        )
    given = {f"{name}[{key!r}]": pick(columns, key, reader) for key in names}
    found = {place: as_column(column, place, in_table=True) for place, column in given.items()}
    return family.replace(columns=names), found


def _by_position(matrix: Column, name: str) -> dict[str, Column]:
    """The columns of an array. Each column of text has only the levels that occur in it."""
    columns = {}
    for index in range(matrix.values.shape[-1]):
        column, place = matrix._replace(values=matrix.values[..., index]), f"{name}[:, {index}]"
        is_text = matrix.origin == "text" and not is_traced(column.values)
        columns[place] = as_column(column.cells(), place) if is_text else column
    return columns


def _read_columns(
    family: Family, columns: dict[str, Column], name: str, axis: int, fitting: bool
) -> tuple[Family, Any]:
    known = zip(columns.items(), family.levels_by_column(len(columns)), strict=True)
    found = [_read_column(family, column, own, place, fitting) for (place, column), own in known]
    levels, arrays = zip(*found, strict=True)
    _check_lengths(dict(zip(columns, arrays, strict=True)), name, axis)
    if any(array.ndim != axis for array in arrays):
        reader = type(family).__name__
        raise ValueError(f"{reader} takes one number a row from each column of {name}: use Product")
    if family.levels is None and any(levels):
        family = family.replace(levels=levels)
    stack: Any = jnp.stack if any(isinstance(array, jax.Array) for array in arrays) else np.stack
    return family, stack(arrays, axis=axis)


def _check_lengths(numbers: dict[str, Any], name: str, axis: int) -> None:
    sizes = {key: jax.tree.leaves(column)[0].shape[:axis] for key, column in numbers.items()}
    if len(set(sizes.values())) > 1:
        raise ValueError(f"the columns of {name} differ in length: {sizes}")


def _read_column(
    family: Family, column: Column, known: tuple | None, place: str, fitting: bool
) -> tuple[tuple | None, Any]:
    """The column's levels, which are the `known` ones if there are any, and its numbers."""
    if known is not None:
        return known, codes_of(column, known, place)
    if column.levels is None:
        return None, _numbers(family, column.values, place, fitting)
    return _first_levels(family, column, place, fitting)


def codes_of(column: Column, levels: tuple, place: str) -> Any:
    """The position of each cell in `levels`, unless the cells are such positions already."""
    if column.levels is None:
        column = column._replace(values=as_numbers(column.values, place))
        if _are_codes(column, levels, place):
            return as_data(column.values, place)
    return as_data(recode(column, levels, place), place)


def _are_codes(column: Column, levels: tuple, place: str) -> bool:
    """Whether plain numbers are codes. Where the levels are numbers too, they may be those."""
    named = np.array([as_number(level) for level in levels], float)
    if np.isnan(named).all():
        return True
    if column.origin == "cells":
        return False
    # Codes from jb.sample and jb.encode have 32 bits. Wider ones may have come from a table.
    if isinstance(column.values, np.ndarray) and column.values.dtype.itemsize > 4:
        cells = column.values[~np.isnan(column.values)]
        moved = named[named != np.arange(len(named))]
        if np.isin(cells, named).all() and np.isin(cells, moved).any():
            raise ValueError(
                f"{place} is an array of numbers that could be its levels {levels} or their codes: "
                "pass levels in a data frame or as text, and codes as a JAX array"
            )
    return True


def _first_levels(
    family: Family, column: Column, place: str, fitting: bool
) -> tuple[tuple | None, Any]:
    """Read levels where the family has none yet: it takes them on, unless that would be a guess."""
    levels, reader = column.levels or (), type(family).__name__
    learns = fitting and family.levels is None and not family.sizes()
    if column.origin == "encoded" and not family.has_levels_by_column:
        if learns and not family.reads_text:
            refuse_codes_as_amounts(f"{place}, which {reader} reads as amounts,", levels)
        return levels, as_data(column.values, place)
    if not family.reads_text:
        remedy = "convert the column. Only jb.Categorical and jb.Bernoulli read levels"
        raise not_a_number(column, place, f"{reader} needs numbers, so {remedy}")
    numbers, room = [as_number(level) for level in levels], family.alphabet
    if None not in numbers and (not learns or set(numbers) <= set(range(room or 0))):
        return None, as_data(look_up(numbers, column.values), place)  # They spell their own codes.
    declared = column.origin == "categorical" and family.levels is None and len(levels) == room
    if not learns and not declared:
        why = (
            f"{reader} has no levels for this column. If its codes stand for some, give it levels="
        )
        raise not_a_number(column, place, why)
    column.check_levels(place)
    if len(levels) > (room or len(levels)):
        raise ValueError(
            f"{place} has the {len(levels)} levels {listed(levels)}, but {reader} has room for "
            f"{room}: use jb.Categorical()"
        )
    return levels, as_data(column.values, place)


def _numbers(family: Family, x: Any, place: str, fitting: bool) -> Any:
    """`as_data`. To a model that is only asked, rounding matters only if it is as tight itself."""
    try:
        return as_data(x, place)
    except LostSpread:
        if fitting or is_traced(family) or _is_tight(family):
            raise
        return as_data(x, place, check_spread=False)


def _is_tight(family: Family) -> bool:
    """Whether some location is large beside its component's spread, or a parameter is unset."""
    parameters = family.parameters()
    if any(parameter.value is None for parameter in parameters.values()):
        return True
    with jax.ensure_compile_time_eval():
        units, blur = jax.device_get(family.units()), FEWEST_STEPS * np.finfo(np.float32).eps
    locations = {path: p.value for path, p in parameters.items() if p.constraint is REAL}
    return any(np.any(blur * np.abs(value) > units[path]) for path, value in locations.items())
