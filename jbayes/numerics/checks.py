"""Conditions on input, each written once.

Compiled, the conditions that a verb states with `require` reduce to one verdict that poisons its
result. Uncompiled, `require` sees values, and raises with the first bad position.
"""

import contextlib
import contextvars
import functools
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jbayes.numerics.arrays import is_traced, slice_rows
from jbayes.numerics.sharding import on_each_device

_CHECKED_AT_ONCE = 1 << 18
_verdicts: contextvars.ContextVar[list | None] = contextvars.ContextVar("verdicts", default=None)


def require(ok: Any, name: str, rule: str, values: Any = None) -> None:
    """State that `ok` holds everywhere, or else "`name`[position] is `value`: `rule`".

    Call it in a verb's own trace, not inside a loop, branch or `vmap` of that verb.
    """
    if (verdicts := _verdicts.get()) is not None:
        verdicts.append(jnp.all(ok))
    elif not is_traced(ok) and not np.all(ok):
        position = np.unravel_index(np.argmin(ok), np.shape(ok))
        place = f"{name}[{', '.join(map(str, position))}]" if position else name
        if values is not None:
            place += f" is {np.broadcast_to(values, np.shape(ok))[position]:.8g}"
        raise ValueError(f"{place}: {rule}")


def require_each(test: Callable[[Array], Array], x: Array, name: str, rule: str) -> None:
    """`require(test(x))` for an elementwise test, without a mask as large as the data."""
    size = max(1, _CHECKED_AT_ONCE * len(x) // max(x.size, 1))
    if len(x) <= size or not is_traced(x):
        return require(test(x), name, rule, x)

    def in_blocks(x: Array) -> Array:
        def step(ok: Array, start: Array) -> tuple[Array, None]:
            return ok & test(slice_rows(x, start, min(size, len(x)))).ravel().all(), None

        return lax.scan(step, jnp.asarray(True), jnp.arange(0, len(x), size))[0]

    ok = lax.platform_dependent(  # Only a CPU would store the mask.
        cpu=lambda: on_each_device(in_blocks, x, jnp.all), default=lambda: test(x).all()
    )
    return require(ok, name, rule)


def require_weights(weights: Any) -> None:
    rule = "it must be finite and at least 0"
    require_each(lambda w: (w >= 0) & (w < jnp.inf), weights, "sample_weight", rule)


@contextlib.contextmanager
def collecting() -> Iterator[list]:
    """Keep the verdicts of `require` instead of raising."""
    verdicts: list = []
    token = _verdicts.set(verdicts)
    try:
        yield verdicts
    finally:
        _verdicts.reset(token)


def all_well() -> Array:
    """Whether every `require` so far holds, so that a long loop can be skipped on bad input."""
    return functools.reduce(jnp.logical_and, _verdicts.get() or [], jnp.asarray(True))


def poison[R](tree: R, ok: Array) -> R:
    """Unless `ok`, turn floats and their derivatives to NaN, integers to -1 and flags to False."""

    def spoil(leaf: Any) -> Array:
        leaf = jnp.asarray(leaf)
        if jnp.issubdtype(leaf.dtype, jnp.floating):
            return leaf * jnp.where(ok, 1, jnp.nan).astype(leaf.dtype)
        return leaf & ok if leaf.dtype == bool else jnp.where(ok, leaf, -1)

    return jax.tree.map(spoil, tree)
