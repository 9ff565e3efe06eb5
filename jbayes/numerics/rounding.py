"""Whether float32 can hold a column: its steps must be fine beside the spread within groups."""

import numpy as np

#: A group is too tight if most of its values lie within this many of float32's steps. Rounding
#: would then add a tenth of a per cent to its variance.
FEWEST_STEPS = 8
#: Values form a group if they are this share of those in a stretch so many times as wide.
_SHARE, _SURROUNDINGS = 0.75, 8
#: So many values are not that close by chance, however few of the column they are.
_MANY = 32
_GLANCE, _CLOSE_LOOK = 256, 1 << 18
REMEDY = "centre it, or enable x64 with jax.config.update('jax_enable_x64', True)"


class LostSpread(ValueError):
    """Rounding would blur a group of values."""


def refuse_lost_spread(values: np.ndarray, name: str) -> None:
    """Glance at a few rows for close neighbours, and look well at the columns that have some."""
    columns = values.reshape(len(values), -1)
    few = np.sort(_some_rows(columns, max(_GLANCE, len(columns) // 64)), axis=0)
    gaps = few[1:] - few[:-1]
    close = (gaps > 0) & (gaps <= FEWEST_STEPS * np.finfo(np.float32).eps * np.abs(few[1:]))
    for column in np.flatnonzero(close.any(axis=0)):
        center = _tight_group(_some_rows(columns[:, column], _CLOSE_LOOK))
        if center is not None:
            place = f"column {column} of {name}" if columns.shape[1] > 1 else name
            raise LostSpread(
                f"{place} varies too little around {center:.10g} for float32: {REMEDY}"
            )


def _some_rows(values: np.ndarray, size: int) -> np.ndarray:
    """Always the same rows, with no pattern that the data's own could match."""
    if len(values) <= size:
        return values
    return values[np.arange(size) ** 2 * 2654435761 % 4294967291 % len(values)]


def _tight_group(column: np.ndarray) -> float | None:
    """A value in a group that rounding would blur, if there is one."""
    values = np.unique(column[np.isfinite(column)]).astype(float)
    # Differences at float64's own rounding level are noise, not spread.
    values = values[np.diff(values, prepend=-np.inf) > 1e-13 * np.abs(values)]
    rounded = values.astype(np.float32)
    if len(values) > 1 and rounded[0] == rounded[-1] != 0:
        return values[0]
    reach = FEWEST_STEPS * np.spacing(np.abs(rounded)).astype(float)

    def within(distance: np.ndarray, among: np.ndarray) -> np.ndarray:
        return among.searchsorted(values + distance, "right") - among.searchsorted(
            values - distance
        )

    changed = values[(rounded != values) & (np.abs(values) > np.finfo(np.float32).tiny)]
    near = within(reach, changed)
    tight = (near > 1) & (near >= _SHARE * within(_SURROUNDINGS * reach, changed))
    # By chance alone, up to a twentieth of spread values have one such neighbour.
    common = tight.sum() >= min(len(values) / 2, _MANY + len(values) / 8)
    if tight.any() and (common or near[tight].max() >= _MANY):
        return values[np.argmax(near * tight)]
    return None
