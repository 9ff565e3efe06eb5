"""Chances that favour the largest of many values, whatever their scale."""

import math

import jax.numpy as jnp
from jax import Array, lax

#: Values share a rank if they agree in all but so many last bits of a float32.
_IGNORED_BITS = 18


def by_rank(values: Array, present: Array, draws: float) -> Array:
    """Chances in proportion to 1 / rank, under which the first few get two of the `draws`.

    With one draw in each stratum, that makes sure of them. Ranks are counted in bins, which
    needs no sort.
    """
    excess = jnp.where(present, values - jnp.where(present, values, jnp.inf).min(), 0)
    bins = lax.bitcast_convert_type(jnp.abs(excess).astype(jnp.float32), jnp.int32) >> _IGNORED_BITS
    counts = jnp.zeros(1 << 31 - _IGNORED_BITS, jnp.int32).at[bins].add(1)
    ranks = lax.cumsum(counts, reverse=True).astype(values.dtype)
    sure = draws / 2 / (1 + math.log(max(len(values) / draws, 1)))
    chances = jnp.where(present, (1 / jnp.maximum(ranks, sure))[bins], 0)
    return chances / chances.sum()
