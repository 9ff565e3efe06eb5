"""What rows that come one at a time, or are yet to be drawn, depend on."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jbayes.data.bases import zeroed
from jbayes.data.designs import Plan, assembled
from jbayes.data.inputs import as_table, read_conditions, read_responses, with_lag_terms
from jbayes.families import Family
from jbayes.families.conditional import by_path
from jbayes.families.linear import Linear
from jbayes.families.simulation import History, lagged_parts
from jbayes.numerics.checks import require
from jbayes.numerics.host import as_data, is_for_the_host
from jbayes.tables.frames import columns_of, is_table


def new_rows(model: Any, inputs: Any, shape: tuple[int, ...], continues: bool) -> tuple[dict, dict]:
    """`Explained` rows by path in the family, with lags of 0, and the inputs of the labels' law.

    The last axis of `shape` is time. If the rows `continue` a sequence, none is its first.
    """
    if inputs is not None and not model.columns_read:
        raise ValueError("the model has no inputs, so leave inputs= out")
    found, is_later = {}, np.arange(shape[-1]) >= (not continues)
    for path, part in model.predictors().items():
        first, later = model.rows_driven(path)
        if continues and not later:
            continue
        table = as_table(part, inputs, "inputs=")
        part, raw = conditions_of(part, table, "inputs", shape)
        xp: Any = np if is_for_the_host(raw) else jnp
        y = np.zeros((*shape, *_cells(part)), np.float32) if isinstance(part, Family) else None
        plan, raw = Plan.of(part, "inputs"), jax.tree.map(xp.asarray, raw)._replace(y=y)
        needed = np.broadcast_to(np.where(is_later, later, first), shape)
        rows = zeroed(xp, *assembled(xp, plan, raw, [y] * plan.lags, needed))
        found[path] = jax.tree.map(lambda leaf: leaf.astype(model.dtype), rows)
    return model.split_conditions(found)


def conditions_of(part: Any, table: dict, name: str, shape: tuple[int, ...]) -> tuple[Any, Any]:
    """`read_conditions`, for a part whose parameters are set."""
    part, raw = read_conditions(part, table, name, shape)
    return with_lag_terms(part, _cells(part), None) if isinstance(part, Linear) else part, raw


def _cells(part: Any) -> tuple[int, ...]:
    """The shape of one response."""
    return np.shape(next(iter(part.values().values())))[1:] if isinstance(part, Family) else ()


def check_new_rows(rows: dict, drives: dict) -> None:
    """Traced inputs could not be checked when they were read."""
    known = [own.known > 0 for own in rows.values()]
    for ok in (*known, *map(jnp.isfinite, drives.values())):
        require(ok, "inputs", "they must be finite")


def read_history(model: Any, x: Any) -> History:
    """The last rows of `x` for each part that has lags, or else rows that give lags of 0."""
    parts = lagged_parts(model.family)
    if x is None:
        zeros = {path: jnp.zeros((part.lags, *_cells(part))) for path, part in parts.items()}
        return {path: parts[path].scale.inverse(rows) for path, rows in zeros.items()}
    if not parts:
        raise ValueError("the model has no lags, so leave history= out")
    if is_table(x) and (named := model.family.by_name()):  # The others' columns need not be there.
        x, others = columns_of(x), [name for name in named if not lagged_parts(named[name])]
        blank = np.full(len(next(iter(x.values()))), np.nan)
        x = {key: blank for name in others for key in named[name].columns or [name]} | x
    found = by_path(model.family, read_responses(model, x, "history", 1, fitting=False)[1])
    for path, part in parts.items():
        rows, wanted = as_data(found[path], "history"), (part.lags, *_cells(part))
        if not rows.ndim or rows[-part.lags :].shape != wanted:
            raise ValueError(f"history has shape {rows.shape}, but the lags need at least {wanted}")
        found[path] = rows[-part.lags :]
    return {path: found[path] for path in parts}
