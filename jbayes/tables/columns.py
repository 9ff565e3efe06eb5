"""One column: numbers, or codes with their levels."""

from collections.abc import Iterable, Sequence
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jbayes.tables.accidents import refuse_accidents
from jbayes.tables.cells import as_level, as_number
from jbayes.tables.codes import Codes

#: "array" and "cells" hold numbers. An array's may be codes; the cells of a table never are, where
#: the levels are numbers themselves. The others hold levels, which were found in "text", declared
#: by a "categorical" type, or "encoded" before.
Origin = Literal["array", "cells", "text", "categorical", "encoded"]


class Column(NamedTuple):
    #: Numbers, or positions in `levels`. NaN marks a missing cell.
    values: Any
    levels: tuple | None
    origin: Origin

    @property
    def shows_levels(self) -> bool:
        """Whether it came as levels themselves, not as numbers or codes."""
        return self.origin in ("text", "categorical")

    def check_levels(self, place: str) -> None:
        """Refuse to take for levels what only an accident has made text."""
        if self.origin == "text" and self.levels:
            refuse_accidents(place, self.levels, np.size(self.values))

    def cells(self) -> np.ndarray:
        """The levels that concrete codes stand for, with None where they are missing."""
        if self.levels is None:
            return np.asarray(self.values, object)
        codes = np.nan_to_num(np.asarray(self.values, float), nan=len(self.levels))
        return np.array([*self.levels, None], object)[codes.astype(int), ...]


def as_column(x: Any, place: str, *, in_table: bool = False) -> Column:
    """Tell levels from numbers. `place` is what errors call the column."""
    if type(x) is np.ndarray and x.dtype.kind in "biuf":
        return Column(x, None, "array")
    if isinstance(x, Column):
        return x
    if isinstance(x, Codes) and x.levels is not None:
        return Column(np.asarray(x), x.levels, "encoded")
    if isinstance(x, jax.Array) or (isinstance(x, np.ndarray | np.generic) and not _is_text(x)):
        return Column(x, None, "cells" if x.dtype == object else "array")  # Codes are no objects.
    if hasattr(type(x), "toarray"):
        raise ValueError(f"{place} is a sparse matrix: pass its .toarray(), whose zeros are data")
    if isinstance(x, int | float):
        return Column(x, None, "cells" if in_table else "array")
    if isinstance(dtype := getattr(x, "dtype", None), np.dtype) and dtype.kind in "biuf":
        return Column(np.asarray(x), None, "cells")
    if (declared := _declared(x)) is not None:
        return declared
    if _is_text(x):
        found = from_cells(_cells(x), place)
        if type(dtype).__name__ == "Categorical":  # polars' has no order
            return found._replace(origin="categorical")
        return found
    return Column(x, None, "cells" if in_table or hasattr(x, "dtype") else "array")


def _is_text(x: Any) -> bool:
    """Whether any cell is text."""
    if isinstance(x, list | tuple):
        kinds = set(map(type, x))
        nested = any(issubclass(kind, list | tuple) for kind in kinds)
        return any(map(_is_text, x)) if nested else any(issubclass(k, str | bytes) for k in kinds)
    if not hasattr(x, "__array__") or isinstance(x, jax.Array):
        return isinstance(x, str | bytes)
    cells = np.asarray(x)
    if cells.dtype != object:
        return cells.dtype.kind in "SUT"
    return any(issubclass(kind, str | bytes) for kind in set(map(type, cells.flat)))


def _cells(x: Any) -> np.ndarray:
    if isinstance(x, np.ma.MaskedArray):
        return np.where(np.ma.getmaskarray(x), np.array(None), x.data)
    return np.asarray(x, object)


def _declared(x: Any) -> Column | None:
    """A column whose type lists its levels: a categorical, an enum or an Arrow dictionary."""
    categories: Any = getattr(getattr(x, "dtype", None), "categories", None)
    inner = getattr(x, "array", x)
    if hasattr(categories, "to_list"):
        codes = inner.codes if hasattr(inner, "codes") else x.to_physical().fill_null(-1)
        return _merged(np.asarray(codes), categories.to_list(), "categorical")
    arrow = inner.__arrow_array__() if hasattr(inner, "_pa_array") else inner
    if not hasattr(getattr(arrow, "type", None), "index_type"):
        return None
    arrow = arrow.combine_chunks() if hasattr(arrow, "chunks") else arrow
    codes = np.nan_to_num(arrow.indices.to_numpy(zero_copy_only=False), nan=-1).astype(int)
    return _merged(codes, arrow.dictionary.to_pylist(), "categorical")


def from_cells(cells: np.ndarray, place: str, order: Iterable = ()) -> Column:
    """Cells of any kind as levels: first those in `order`, then the others sorted."""
    found = {level: code for code, level in enumerate(order)}
    declared = bool(found)
    try:
        codes = np.array([found.setdefault(cell, len(found)) for cell in cells.flat], int)
    except TypeError:
        raise ValueError(
            f"{place} has cells that hold several values: give each a column"
        ) from None
    column = _merged(codes.reshape(cells.shape), list(found), "categorical" if declared else "text")
    if declared or any(isinstance(level, str) for level in column.levels or ()):
        return column
    return Column(look_up(column.levels or (), column.values), None, "cells")  # numbers and blanks


def _merged(codes: np.ndarray, cells: Sequence, origin: Origin) -> Column:
    """`cells[codes]`, where cells that differ only in how they are written become one level."""
    cleaned = [as_level(cell) for cell in cells]
    spelled = {as_number(level): level for level in cleaned if isinstance(level, str)}
    if origin == "text":
        cleaned = [spelled.get(c, c) if isinstance(c, int | float) else c for c in cleaned]
    levels = [level for level in dict.fromkeys(cleaned) if level is not None]
    if origin == "text":
        levels.sort(key=lambda level: (isinstance(level, str), level))
    position = {level: code for code, level in enumerate(levels)}
    table = np.array([*(position.get(level, np.nan) for level in cleaned), np.nan], np.float32)
    return Column(table[codes], tuple(levels), origin)


def look_up(table: Sequence, codes: Any) -> Any:
    """`table[codes]` as floats, with NaN for NaN."""
    xp: Any = jnp if isinstance(codes, jax.Array) else np
    places = xp.where(xp.isnan(codes), len(table), codes).astype(int)
    return xp.take(xp.asarray([*table, np.nan], float), places, mode="clip")


def recode(column: Column, levels: tuple, place: str) -> Any:
    """The position of each cell in `levels`. The number 2 and the text "2" are one level."""
    by_number: dict = {as_number(level): code for code, level in enumerate(levels)}
    by_number.pop(None, None)
    values, own = column.values, column.levels
    if own is None:
        codes = _find(values, by_number)
    elif own == levels[: len(own)]:
        return values
    else:
        exact = {level: code for code, level in enumerate(levels)}
        table = [exact.get(level, by_number.get(as_number(level), np.inf)) for level in own]
        codes = look_up(table, values)
    # Under a transformation an unknown level stays infinite, which no family accepts.
    if not isinstance(codes, jax.core.Tracer) and (unknown := np.isinf(codes)).any():
        row = np.unravel_index(np.argmax(unknown), np.shape(unknown))
        raise ValueError(unseen(place, np.asarray(column.cells())[row], row, levels))
    return codes


def _find(numbers: Any, codes: dict[float, int]) -> Any:
    """The code of each number: NaN if it is missing, and infinite if it has none."""
    xp: Any = jnp if isinstance(numbers, jax.Array) else np
    keys, values = zip(*sorted((codes | {np.inf: np.inf}).items()), strict=True)
    known = xp.asarray(keys, numbers.dtype if numbers.dtype.kind == "f" else float)
    places = xp.minimum(xp.searchsorted(known, numbers), len(keys) - 1)
    # Two levels that the numbers' type cannot tell apart match nothing.
    alone = xp.searchsorted(known, numbers, side="right") == places + 1
    found = xp.where(alone & (known[places] == numbers), xp.asarray(values)[places], np.inf)
    return xp.where(xp.isnan(numbers), np.nan, found)


def unseen(place: str, level: Any, row: tuple, known: Sequence) -> str:
    """The error for a level that a model or an encoding does not have."""
    level = int(level) if isinstance(level, float) and level.is_integer() else level
    where = f" in row {', '.join(map(str, row))}" if row else ""
    return (
        f"{place} has the unseen level {level!r}{where}, not one of {listed(known)}: make the cell "
        "missing, or fit again on rows that have it"
    )


def listed(levels: Sequence) -> str:
    return f"({', '.join(map(repr, levels[:12]))}{', ...' * (len(levels) > 12)})"


def concatenated(parts: Sequence[Column], place: str) -> Column:
    """The rows of host columns, one after another, under the levels of them all."""
    first = parts[0]
    if all(part.levels == first.levels for part in parts):
        return first._replace(values=np.concatenate([part.values for part in parts]))
    declared = (part.levels or () for part in parts if part.origin in ("categorical", "encoded"))
    order = dict.fromkeys(level for levels in declared for level in levels)
    joined = from_cells(np.concatenate([part.cells() for part in parts]), place, order)
    return joined._replace(origin="encoded") if first.origin == "encoded" else joined
