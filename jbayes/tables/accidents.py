"""Text that only looks like levels: measurements, and one level spelled twice."""

import re
import unicodedata
from typing import Any

from jbayes.tables.cells import as_number

_DIGITS = r"(?:\d[\d.,'\u2019_:/ ]*|[.,]\d+)(?:\s?(?:e|[x\u00d7*]\s?10\^?)[-+\u2212]?\d+)?"
_CURRENCY = "usd|eur|gbp|jpy|chf|cad|aud|nzd|cny|rmb|inr|brl|rub|sek|nok|dkk|pln|kr|rs|rp|fr"
#: Signs, brackets, currencies and hedges may stand before a number. Another word makes it a name,
#: like "site 12", unless the number has decimals.
_BEFORE = rf"(?:\W|[a-z]{{1,2}}\$|{_CURRENCY}|ca|about|approx|[^\W\d]+\W+(?=\d+[.,]\d))*"
#: A unit may follow it, and then smaller units, as in "1h 30m". A range is a name.
_AFTER = r"(?:(?!\s*to\b)[^\d\-\u2013]+[\d.,]+)*\D*"
_AMOUNT = re.compile(rf"(?>{_BEFORE})(?>{_DIGITS})(?>{_AFTER})", re.IGNORECASE)
_MONTH = "(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_DATE = re.compile(
    rf"(?:\d\d?|\d{{4}})([./])\d\d?\1\d|\d+\W*{_MONTH}\W+\d|\d{{4}}\W?q\d", re.IGNORECASE
)
_FRACTION = re.compile(r"\d(?:\.\d|,\d\d?(?!\d)|[eE][-+]?\d)")
#: What people and spreadsheets write for a number that they do not have.
_NO_NUMBER = re.compile(r"\W+|#.+|n\W?a\W?|nan|null", re.IGNORECASE)

#: A scale has up to this many whole steps, or this many with fractions. More are measurements.
_MOST_STEPS, _MOST_FRACTIONS = 12, 3


def is_amount(level: Any) -> bool:
    """Whether a level is an amount, however it is written: 1.3e2, $127.76, 42 kg, 42 000, 12%."""
    if not isinstance(level, str):
        return True
    text = unicodedata.normalize("NFKC", level)
    return bool(_AMOUNT.fullmatch(text)) and not _DATE.match(text)


def refuse_accidents(place: str, levels: tuple, cells: int) -> None:
    """Refuse text whose levels are measurements, or hold one level spelled twice."""
    whole = not any(_FRACTION.search(str(level)) for level in levels)
    _refuse_amounts(place, levels, max(whole * min(_MOST_STEPS, cells / 2), _MOST_FRACTIONS))
    spellings: dict[str, str] = {}
    for level in (level for level in levels if isinstance(level, str)):
        if (other := spellings.setdefault(level.casefold(), level)) != level:
            raise ValueError(
                f"{place} holds {other!r} and {level!r}: choose one, "
                "or make the column categorical if both are levels"
            )


def refuse_codes_as_amounts(place: str, levels: tuple) -> None:
    """Codes may stand in for a short scale, such as 0, 1, 2+, but not for amounts in text."""
    if any(isinstance(level, str) and not re.fullmatch(r"\d\+?", level) for level in levels):
        _refuse_amounts(place, levels, 1)


def _refuse_amounts(place: str, levels: tuple, most: float) -> None:
    """Refuse more than `most` amounts among few words, and any among marks for a missing one."""
    words = [level for level in levels if not is_amount(level)]
    amounts = {str(level) for level in levels} - set(words)
    units = {"".join(filter(str.isalpha, amount)) for amount in amounts}
    only_gaps = bool(words) and all(map(_NO_NUMBER.fullmatch, words))
    many = len(amounts) > (1 if only_gaps else max(most, 2 * len(words)))
    # Numbered answers, such as "1 never" and "2 rarely", have a word each where amounts share one.
    if many and 2 * len(units) <= len(amounts):
        text = words or [level for level in levels if as_number(level) is None] or levels
        found = "numbers and the text" if words else "numbers written as text, such as"
        raise ValueError(
            f"{place} holds {found} {text[0]!r}: read it as numbers, with NaN where one is "
            "missing. Only if they are the steps of a scale, make the column categorical"
        )
