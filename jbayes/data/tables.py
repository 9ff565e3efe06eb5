"""Data frames and dicts, read by name without importing pandas or polars."""

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jbayes.families import Family, Product
from jbayes.numerics.host import as_data


def is_table(x: Any) -> bool:
    return isinstance(x, Mapping) or (hasattr(x, "columns") and not hasattr(x, "dtype"))


def columns_of(table: Any) -> dict[str, Any]:
    """The columns by name, not yet converted."""
    names = list(table if isinstance(table, Mapping) else table.columns)
    texts = [str(name) for name in names]
    if len(set(texts)) < len(texts):
        twice = next(text for text in texts if texts.count(text) > 1)
        raise ValueError(f"two columns are named {twice!r}: rename one")
    if not names:
        raise ValueError("the table has no columns")
    return {text: table[name] for text, name in zip(texts, names, strict=True)}


def pick(columns: dict[str, Any], name: str, reader: str) -> Any:
    if name not in columns:
        raise ValueError(f"{reader} needs the column {name!r}, but the data have {list(columns)}")
    return columns[name]


def read(family: Family, x: Any, name: str = "x", *, axis: int = 1) -> tuple[Family, Any]:
    """The numbers in `x` that `family` scores, and the family with the column names it used.

    `axis` is the number of axes that run over rows.
    """
    if isinstance(family, Product):
        if not is_table(x):
            raise ValueError(
                f"Product reads {list(family.parts)} by name: pass a dict or data frame"
            )
        columns, parts, numbers = columns_of(x), {}, {}
        for key, part in family.parts.items():
            if part.columns is not None and key not in columns:
                parts[key], numbers[key] = read(part, x, name, axis=axis)
            else:
                column = pick(columns, key, "Product")
                parts[key], numbers[key] = read(part, column, f"{name}[{key!r}]", axis=axis)
        _check_lengths(numbers, name, axis)
        return family.with_children(parts), numbers
    if not is_table(x):
        return family, as_data(x, name)

    columns, reader = columns_of(x), type(family).__name__
    names = family.columns or tuple(columns)
    has_order = any(np.ndim(leaf) > 0 for leaf in jax.tree.leaves(family)) or isinstance(
        getattr(family, "num_symbols", None), tuple
    )
    if family.columns is None and len(names) > 1 and has_order:
        raise ValueError(
            f"{reader} has values by position but does not know its columns' names, so their order "
            f"would decide the answer: give it columns={list(names)}, or pass an array"
        )
    numbers = {key: as_data(pick(columns, key, reader), f"{name}[{key!r}]") for key in names}
    _check_lengths(numbers, name, axis)
    arrays = list(numbers.values())
    stack: Any = np.stack if all(isinstance(array, np.ndarray) for array in arrays) else jnp.stack
    if any(array.ndim != axis for array in arrays):
        raise ValueError(f"{reader} takes one number a row from each column of {name}: use Product")
    return family.replace(columns=names), stack(arrays, axis=axis)


def _check_lengths(numbers: dict[str, Any], name: str, axis: int) -> None:
    sizes = {key: jax.tree.leaves(column)[0].shape[:axis] for key, column in numbers.items()}
    if len(set(sizes.values())) > 1:
        raise ValueError(f"the columns of {name} differ in length: {sizes}")


def as_columns(family: Family, numbers: Any, *, axis: int = 1) -> Any:
    """Undo `read`: a dict of columns wherever the family knows their names."""
    if not isinstance(family, Product):
        if family.columns is None:
            return numbers
        return dict(zip(family.columns, jnp.unstack(numbers, axis=axis), strict=True))
    return {key: as_columns(part, numbers[key], axis=axis) for key, part in family.parts.items()}
