"""What one cell holds: nothing, a number, a level, or a measurement that was written as text."""

import re
import unicodedata
from typing import Any

import numpy as np

_DIGITS = r"(?:\d[\d.,'\u2019_:/ ]*|[.,]\d+)(?:\s?(?:[eE]|[x\u00d7*]\s?10\^?)[-+\u2212]?\d+)?"
_CURRENCY = "usd|eur|gbp|jpy|chf|cad|aud|nzd|cny|rmb|inr|brl|rub|sek|nok|dkk|pln|kr|rs|rp|fr"
#: Signs, brackets, currencies and hedges may stand before a number. Another word makes it a name,
#: like "site 12", unless the number has decimals.
_BEFORE = rf"(?:\W|[a-z]{{1,2}}\$|{_CURRENCY}|ca|c\.|about|approx|[^\W\d]+\W+(?=\d+[.,]\d))*"
#: A unit may follow it, and then smaller units, as in "1h 30m". Ranges and dates are names.
_AFTER = r"(?:(?!\s*(?:to\b|Q))[^\d\-\u2013]+[\d.,]+)*\D*"
_MEASUREMENT = re.compile(rf"(?>{_BEFORE})(?>{_DIGITS})(?>{_AFTER})", re.IGNORECASE)
_FRACTION = re.compile(r"\d(?:\.\d|,\d\d?(?!\d)|[eE][-+]?\d)")
_FLAGS = {"true": 1.0, "false": 0.0}

#: A scale has up to this many whole steps, or this many with fractions. More are measurements.
_MOST_STEPS, _MOST_FRACTIONS = 12, 3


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
        return float(level)
    except ValueError:
        return _FLAGS.get(level.casefold())


def is_measurement(level: Any) -> bool:
    """Whether a level is an amount, however it is written: 1.3e2, $127.76, 42 kg, 42 000, 12%."""
    if not isinstance(level, str):
        return True
    return bool(_MEASUREMENT.fullmatch(unicodedata.normalize("NFKC", level)))


def refuse_measurements(place: str, levels: tuple, most: float) -> None:
    """Refuse levels that are mostly amounts, if there are more of those than `most`."""
    words = [level for level in levels if not is_measurement(level)]
    amounts = {str(level) for level in levels} - set(words)
    units = {"".join(filter(str.isalpha, amount)) for amount in amounts}
    # Numbered answers, such as "1 never" and "2 rarely", have a word each where amounts share one.
    if len(amounts) <= max(most, 2 * len(words)) or 2 * len(units) > len(amounts):
        return
    text = words or [level for level in levels if isinstance(level, str)]
    found = (
        f"numbers and the text {text[0]!r}" if words else f"numbers written as text, {text[0]!r}"
    )
    raise ValueError(
        f"{place} holds {found}: read it as numbers, with NaN where one is missing. "
        "Only if they are the steps of a scale, make the column categorical"
    )


def refuse_accidents(place: str, levels: tuple, cells: int) -> None:
    """Refuse text whose levels are measurements, or hold one level spelled twice."""
    whole = not any(_FRACTION.search(str(level)) for level in levels)
    refuse_measurements(place, levels, max(whole * min(_MOST_STEPS, cells / 2), _MOST_FRACTIONS))
    spellings: dict[str, str] = {}
    for level in (level for level in levels if isinstance(level, str)):
        if (other := spellings.setdefault(level.casefold(), level)) != level:
            raise ValueError(
                f"{place} holds {other!r} and {level!r}: choose one, "
                "or make the column categorical if both are levels"
            )
