"""Whether float32 can hold a column: its steps must be fine beside the spread within groups."""

import functools
from typing import Any

import numpy as np

#: A group is too tight if most of its values lie within this many of float32's steps. Rounding
#: would then add a tenth of a per cent to its variance.
FEWEST_STEPS = 8
#: Values form a group if they are this share of those in a stretch so many times as wide.
_SHARE, _SURROUNDINGS = 0.75, 8
#: So many values are not that close by chance, however few of the column they are.
_MANY = 32
#: A close look takes this many rows, or one in 64 if that is more. A glance takes far fewer.
_CLOSE_LOOK, _GLANCE = 8192, (256, 2048)
_REMEDY = "centre it, or enable x64 with jax.config.update('jax_enable_x64', True)"


class LostSpread(ValueError):
    """Rounding would blur a group of values."""


def refuse_lost_spread(values: np.ndarray, name: str) -> None:
    """Glance at a few rows for close neighbours, and look well at the columns that have some."""
    columns = values.reshape(len(values), -1)
    share = len(columns) // 64
    few = np.sort(some_rows(columns, min(max(share, _GLANCE[0]), _GLANCE[1])), axis=0)
    gaps = few[1:] - few[:-1]
    close = (gaps > 0) & (gaps <= FEWEST_STEPS * np.finfo(np.float32).eps * np.abs(few[1:]))
    for column in np.flatnonzero(close.any(axis=0)):
        center = _tight_group(some_rows(columns[:, column], max(share, _CLOSE_LOOK)))
        if center is not None:
            place = f"column {column} of {name}" if columns.shape[1] > 1 else name
            raise LostSpread(
                f"{place} varies too little around {center:.10g} for float32: {_REMEDY}"
            )


def some_rows(values: Any, size: int) -> Any:
    """Always the same rows, with no pattern that the data's own could match."""
    return values if len(values) <= size else values[_places(len(values), size)]


@functools.lru_cache(maxsize=16)
def _places(rows: int, size: int) -> np.ndarray:
    return np.sort(np.random.default_rng(0).choice(rows, size, replace=False))


def _tight_group(column: np.ndarray) -> float | None:
    """A value in a group that rounding would blur, if there is one."""
    values = np.unique(column[np.isfinite(column)]).astype(float)
    # Differences at float64's own rounding level are noise, not spread.
    values = values[np.diff(values, prepend=-np.inf) > 1e-13 * np.abs(values)]
    rounded = values.astype(np.float32)
    if len(values) > 1 and rounded[0] == rounded[-1] != 0:
        return values[0]
    changed = values[(rounded != values) & (np.abs(values) > np.finfo(np.float32).tiny)]
    stride = 1 + len(values) // _GLANCE[1]
    probes, reach = values[::stride], FEWEST_STEPS * np.spacing(np.abs(rounded[::stride]))

    def within(distance: np.ndarray) -> np.ndarray:
        return changed.searchsorted(probes + distance) - changed.searchsorted(probes - distance)

    near = within(reach)
    tight = (near > 1) & (near >= _SHARE * within(_SURROUNDINGS * reach))
    # By chance alone, up to a twentieth of spread values have one such neighbour.
    common = stride * tight.sum() >= min(len(values) / 2, _MANY + len(values) / 8)
    if tight.any() and (common or near[tight].max() >= _MANY):
        return probes[np.argmax(near * tight)]
    return None
