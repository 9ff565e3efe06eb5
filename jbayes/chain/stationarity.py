"""The stationary law of a transition matrix."""

import jax.numpy as jnp
from jax import Array, lax

from jbayes.numerics.arrays import matmul
from jbayes.numerics.verbs import require


def long_run(transition: Array) -> Array:
    """Where the chain ends up from each state, `(K, K)`, after 2^64 lazy steps.

    Squaring subtracts nothing, so it keeps the tiny probabilities that a linear solve loses
    against a diagonal near 1. Laziness removes periods.
    """

    def square(power: Array, _: None) -> tuple[Array, None]:
        power = matmul(power, power)
        return power / power.sum(axis=1, keepdims=True), None

    lazy = jnp.where(transition == 0, 0, transition) + jnp.eye(
        len(transition), dtype=transition.dtype
    )
    return lax.scan(square, lazy / 2, length=64)[0]


def stationary_law(transition: Array, name: str | None = None) -> Array:
    """The law that `transition` preserves. Given a `name` for errors, it must be the only one."""
    ends = long_run(transition)
    if name is not None:
        rule = "its stationary law is not unique, because some states can never reach each other"
        require(jnp.ptp(ends, axis=0).max() < 1e-3, name, rule)
    return ends.mean(axis=0)
