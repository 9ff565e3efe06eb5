"""Codes for text and categorical columns."""

from typing import Any

import numpy as np

from jbayes.numerics.host import as_data, as_numbers
from jbayes.numerics.struct import Struct, static
from jbayes.tables.codes import Codes
from jbayes.tables.columns import Column, as_column, recode
from jbayes.tables.encoded import EncodedTable
from jbayes.tables.frames import columns_of, is_table, pick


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
        given = _columns(frame)
        x = {
            name: _encoded(pick(given, name, "the encoding"), levels, name)
            for name, levels in self.columns
        }
        return EncodedTable(x) if self.levels else x


def encode(frame: Any) -> tuple[dict[str, np.ndarray], Encoding]:
    """Turn text and categorical columns into codes from 0, and leave numbers as they are.

    Verbs read frames themselves, so this is for data that have to be traced, or used elsewhere.
    A categorical column keeps its levels and their order; text levels are sorted. Spaces around
    text are dropped. Empty cells, None and NA become NaN. The codes carry their levels to a model,
    but not into arrays built from them: encode later tables by calling the `Encoding`.

    >>> x, encoding = jb.encode({"answer": ["yes", "no", None], "age": [31, 45, 27]})
    >>> print(x["answer"], encoding.levels, encoding({"answer": ["no"], "age": [50]})["answer"])
    [ 1.  0. nan] {'answer': ('no', 'yes')} [0.]
    """
    columns = {name: _read(column, name) for name, column in _columns(frame).items()}
    for name, column in columns.items():
        column.check_levels(f"column {name!r}")
    encoding = Encoding(tuple((name, column.levels) for name, column in columns.items()))
    return encoding(columns), encoding


def _columns(frame: Any) -> dict[str, Any]:
    if not is_table(frame):
        raise ValueError("jb.encode takes a data frame or a dict of columns")
    return columns_of(frame)


def _read(column: Any, name: str) -> Column:
    return as_column(column, f"column {name!r}", in_table=True)


def _encoded(given: Any, levels: tuple | None, name: str) -> np.ndarray:
    column, place = _read(given, name), f"x[{name!r}]"
    if levels is None:
        return as_data(column, place)
    if column.levels is None:
        column = column._replace(values=as_numbers(column.values, place))
    return Codes.of(as_data(recode(column, levels, f"column {name!r}")), levels)
