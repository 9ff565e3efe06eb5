"""Draws from a family whose law depends on each row's inputs, and on the rows before it."""

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jbayes.families.conditional import Explained, at_row, by_path, responses, with_paths
from jbayes.families.protocol import Family
from jbayes.families.regression import Regression
from jbayes.numerics.arrays import take
from jbayes.numerics.checks import require

#: For each part that has lags, its last rows, oldest first. NaN stands for those not yet seen.
type History = dict[str, Array]


def lagged_parts(family: Family) -> dict[str, Regression]:
    ends = family.ends().items()
    return {path: part for path, part in ends if isinstance(part, Regression) and part.lags}


def no_history(family: Family) -> History:
    return {
        path: jnp.full((part.lags, *part.intercept.shape[1:]), jnp.nan, part.intercept.dtype)
        for path, part in lagged_parts(family).items()
    }


def extended(history: History, newest: Mapping[str, Array]) -> History:
    """One row later."""
    return {
        path: jnp.concatenate([rows[1:], newest[path][None].astype(rows.dtype)])
        for path, rows in history.items()
    }


def after(family: Family, history: History, row: Mapping[str, Explained]) -> dict[str, Explained]:
    """One row, by path, with the lags that `history` gives it."""
    parts = lagged_parts(family).items()
    return dict(row) | {path: part.after(history[path], row[path]) for path, part in parts}


def simulate(
    key: Array, family: Family, labels: Array, rows: Mapping[str, Explained], history: History
) -> Any:
    """New responses for `rows`, which are given by path."""

    def step(history: History, now: tuple) -> tuple[History, Any]:
        key, label, row = now
        drawn = take(at_row(family, after(family, history, row)).sample(key, label[None]), 0)
        return extended(history, by_path(family, drawn)), drawn

    if not family.is_conditional:
        return family.sample(key, labels)
    return _in_turn(step, history, (jax.random.split(key, len(labels)), labels, rows))


def simulate_like(key: Array, family: Family, labels: Array, x: Any) -> Any:
    """`x` with new responses. Missing cells stay so, and rows that are not scored as they are."""

    def step(history: History, now: tuple) -> tuple[History, Any]:
        key, label, old = now
        row = after(family, history, by_path(family, old))
        like = take(responses(old), None)
        drawn = take(at_row(family, row).sample_like(key, label[None], like), 0)
        for path, y in by_path(family, drawn).items():
            row[path] = row[path]._replace(y=jnp.where(row[path].known > 0, y, row[path].y))
        return extended(history, responses(row)), with_paths(family, drawn, row)

    if not family.is_conditional:
        return family.sample_like(key, labels, x)
    return _in_turn(step, no_history(family), (jax.random.split(key, len(labels)), labels, x))


def _in_turn(step: Any, history: History, inputs: tuple) -> Any:
    """Without lags, all rows are drawn at once."""
    return (lax.scan(step, history, inputs) if history else jax.vmap(step)(history, inputs))[1]


def check_history(family: Family, history: History, name: str) -> None:
    for path, part in lagged_parts(family).items():
        rule = f"the lags need the last {part.lags} rows, so none may be missing or out of range"
        require(jnp.isfinite(part.scale.forward(jnp, history[path])), name, rule, history[path])
