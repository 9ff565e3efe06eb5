"""Control flow that stays cheap under `vmap`."""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax

R = TypeVar("R")


@jax.custom_batching.custom_vmap
def anywhere(flag: Array) -> Array:
    """Whether any entry is set, in any member of any enclosing `vmap`."""
    return jnp.any(flag)


@anywhere.def_vmap
def _anywhere_in_batch(size: int, batched: list, flag: Array) -> tuple[Array, bool]:
    return anywhere(jnp.any(flag)), False


def fast_or_exact(safe: Array, fast: Callable[..., R], exact: Callable[..., R], *args: Any) -> R:
    """Run one of two equivalent routes. A batch takes the exact one if any member needs it.

    `lax.cond` alone would run both under `vmap`.
    """
    return lax.cond(anywhere(~safe), exact, fast, *args)
