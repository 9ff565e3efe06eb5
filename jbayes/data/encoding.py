"""Codes for text and categorical columns."""

import unicodedata
from typing import Any

import numpy as np

from jbayes.data.tables import columns_of, is_table, pick
from jbayes.numerics.host import as_data, is_categorical, is_missing
from jbayes.numerics.struct import Struct, static


class Encoding(Struct):
    """What `jb.encode` did. Call it on a new table to do the same again."""

    #: Each column's name and its levels in code order, or None if it holds numbers.
    columns: tuple[tuple[str, tuple | None], ...] = static()

    @property
    def levels(self) -> dict[str, tuple]:
        """The levels of each encoded column. A level's position is its code."""
        return {name: levels for name, levels in self.columns if levels is not None}

    @property
    def num_symbols(self) -> dict[str, int]:
        return {name: len(levels) for name, levels in self.levels.items()}

    def __call__(self, frame: Any) -> dict[str, np.ndarray]:
        given, x = _columns(frame), {}
        for name, levels in self.columns:
            column = pick(given, name, "the encoding")
            codes = column if levels is None else _codes(name, _cells(column), levels)
            x[name] = as_data(codes, f"x[{name!r}]")
        return x


def encode(frame: Any) -> tuple[dict[str, np.ndarray], Encoding]:
    """Turn text and categorical columns into codes from 0, and leave numbers as they are.

    A categorical column keeps its levels and their order; text levels are sorted. Spaces around
    text are dropped. Empty cells, None and NA become NaN.

    >>> x, encoding = jb.encode({"answer": ["yes", "no", None], "age": [31, 45, 27]})
    >>> print(x["answer"], encoding.levels, encoding({"answer": ["no"], "age": [50]})["answer"])
    [ 1.  0. nan] {'answer': ('no', 'yes')} [0.]
    """
    encoding = Encoding(tuple((name, _levels(name, c)) for name, c in _columns(frame).items()))
    return encoding(frame), encoding


def _columns(frame: Any) -> dict[str, Any]:
    if not is_table(frame):
        raise ValueError("jb.encode takes a data frame or a dict of columns")
    return columns_of(frame)


def _clean(cell: Any) -> Any:
    """A plain Python value that a saved file can hold, or None if the cell is missing."""
    if isinstance(cell, str):
        return unicodedata.normalize("NFC", str(cell).strip()) or None
    if is_missing(cell):
        return None
    cell = cell.item() if isinstance(cell, np.generic) else cell
    return cell if isinstance(cell, int | float) else str(cell)


def _cells(column: Any) -> list:
    return [_clean(cell) for cell in (column.to_list() if hasattr(column, "to_list") else column)]


def _levels(name: str, column: Any) -> tuple | None:
    declared = getattr(getattr(column, "dtype", None), "categories", None)
    if hasattr(declared, "to_list"):
        return tuple(dict.fromkeys(level for level in _cells(declared) if level is not None))
    raw = np.asarray(column, dtype=None if hasattr(column, "dtype") else object)
    if raw.dtype.kind not in "OUT" or not any(isinstance(c, str) and c.strip() for c in raw.flat):
        return None
    cells = [cell for cell in _cells(column) if cell is not None]
    levels = tuple(sorted(set(cells), key=lambda level: (isinstance(level, str), level)))
    if not is_categorical(column):
        _refuse_accidents(name, levels, len(cells))
    return levels


def _refuse_accidents(name: str, levels: tuple, cells: int) -> None:
    """Refuse measurements that stray text has turned into levels, and one level spelled twice."""
    remedy = "or make the column categorical if these are all levels"
    text = [level for level in levels if isinstance(level, str) and not _is_number(level)]
    if len(levels) - len(text) > max(min(20, cells / 2), 3, 2 * len(text)):
        found = f"numbers and the text {text[0]!r}" if text else "numbers written as text"
        raise ValueError(f"column {name!r} holds {found}: read it as numbers, {remedy}")
    spellings: dict[str, str] = {}
    for level in text:
        if (other := spellings.setdefault(level.casefold(), level)) != level:
            raise ValueError(f"column {name!r} holds {other!r} and {level!r}: choose one, {remedy}")


def _is_number(text: str) -> bool:
    return text.lstrip("+-").replace(".", "").replace(",", "").isdigit()


def _codes(name: str, cells: list, levels: tuple) -> np.ndarray:
    codes = {None: np.nan} | {level: code for code, level in enumerate(levels)}
    for row, cell in enumerate(cells):
        if cell not in codes:
            raise ValueError(
                f"column {name!r} has the unseen level {cell!r} in row {row}, not in {levels}"
            )
    return np.array([codes[cell] for cell in cells], float)
