"""The kinds of table, each as a dict of columns."""

from collections.abc import Mapping
from typing import Any

import numpy as np


def is_table(x: Any) -> bool:
    """Whether `x` has named columns. It asks the type, since a frame offers its columns too."""
    if isinstance(x, np.ndarray | np.void):
        return x.dtype.names is not None
    kind = type(x)
    if hasattr(kind, "collect"):
        raise ValueError(f"a {kind.__name__} holds no rows yet: pass its .collect()")
    return isinstance(x, Mapping) or (not hasattr(kind, "dtype") and hasattr(x, "columns"))


def columns_of(table: Any) -> dict[str, Any]:
    """The columns by name, not yet converted."""
    names = _names(table)
    texts = [str(name) for name in names]
    if len(set(texts)) < len(texts):
        twice = next(text for text in texts if texts.count(text) > 1)
        raise ValueError(f"two columns are named {twice!r}: rename one")
    if not names:
        raise ValueError("the table has no columns")
    get = table.column if hasattr(type(table), "column") else table.__getitem__
    return {text: get(name) for text, name in zip(texts, names, strict=True)}


def _names(table: Any) -> list:
    if isinstance(table, Mapping):
        return list(table)
    if isinstance(table, np.ndarray | np.void):
        return list(table.dtype.names or ())
    return list(table.column_names if hasattr(type(table), "column_names") else table.columns)


def pick(columns: Mapping[str, Any], name: str, reader: str) -> Any:
    if name not in columns:
        raise ValueError(f"{reader} needs the column {name!r}, but the data have {list(columns)}")
    return columns[name]


def as_record(row: Any) -> Any:
    """A named tuple or a pandas row as a dict. Anything else stays as it is."""
    if hasattr(type(row), "_asdict"):
        return row._asdict()
    return row.to_dict() if hasattr(type(row), "to_dict") else row


def from_records(rows: Any, *, series: bool = False) -> Any:
    """A list of rows with named cells as a table. Anything else stays as it is.

    A pandas Series counts as such a row only if `series`, since its index may be anything.
    """
    if type(rows) not in (list, tuple) or not rows or (hasattr(rows[0], "dtype") and not series):
        return rows
    first = as_record(rows[0])
    if not isinstance(first, dict) or any(np.ndim(cell) for cell in first.values()):
        return rows
    records = [as_record(row) for row in rows]
    names = dict.fromkeys(name for record in records for name in record)
    return {name: [record.get(name) for record in records] for name in names}


def groups_of(grouped: Any) -> list:
    """The groups of a pandas or polars group-by, without the columns that only tell them apart."""
    keys = grouped.exclusions if hasattr(type(grouped), "transform") else grouped.by
    names = {str(key) for entry in keys for key in (entry if type(entry) is list else [entry])}

    def without_keys(group: Any) -> Any:
        if not is_table(group):
            return group
        return {name: column for name, column in columns_of(group).items() if name not in names}

    return [without_keys(group) for _, group in grouped]
