"""What one cell holds: nothing, a number or a level."""

import math
import unicodedata
from typing import Any

import numpy as np

_FLAGS = {"true": 1.0, "false": 0.0}


def is_missing(cell: Any) -> bool:
    """Whether a cell is None, blank text, or NaN or pandas' NA, which do not equal themselves."""
    if isinstance(cell, str | bytes):
        return not cell.strip()
    if cell is None or getattr(cell, "ndim", 0) > 0:
        return cell is None
    same = cell == cell
    return not (isinstance(same, bool | np.bool_) and same)


def as_level(cell: Any) -> Any:
    """A plain Python value that a saved file can hold, or None if the cell is missing."""
    if is_missing(cell):
        return None
    cell = cell.item() if isinstance(cell, np.generic) else cell
    if isinstance(cell, int | float):
        return cell
    text = cell.decode() if isinstance(cell, bytes) else str(cell)
    return unicodedata.normalize("NFC", text.strip())


def as_levels(given: Any) -> tuple | None:
    """A list of levels, or a list of such lists and None, as tuples."""
    if given is None:
        return None
    if isinstance(given, str | set) or not len(given):
        raise ValueError(f"levels is {given!r}: list them in the order of their codes")
    if all(entry is None or np.ndim(entry) for entry in given):
        return tuple(map(as_levels, given))
    levels = tuple(map(as_level, given))
    if None in levels or len(set(levels)) < len(levels):
        raise ValueError(f"levels is {levels}: they must differ, and none may be blank")
    return levels


def as_number(level: Any) -> float | None:
    """The number that a reader of files would make of this level, if any."""
    try:
        return number if math.isfinite(number := float(level)) else None
    except ValueError:
        return _FLAGS.get(level.casefold())
