"""The stationary law of a transition matrix."""

import jax.numpy as jnp
from jax import Array, lax

from jbayes.numerics.arrays import matmul
from jbayes.numerics.batching import anywhere
from jbayes.numerics.checks import require


def long_run(transition: Array) -> Array:
    """Where the chain ends up from each state, `(K, K)`, after up to 2^64 lazy steps.

    Squaring subtracts nothing, so it keeps the tiny probabilities that a linear solve loses
    against a diagonal near 1. Laziness removes periods.
    """

    def square(power: Array) -> tuple[Array, Array]:
        """Squaring also squares the rows' differences, so they tell whether more is needed."""
        apart = jnp.ptp(power, axis=0) > jnp.finfo(power.dtype).eps ** 0.6 * power.min(axis=0)
        power = matmul(power, power)
        return power / power.sum(axis=1, keepdims=True), anywhere(apart)

    def unless_settled(state: tuple[Array, Array], _: None) -> tuple[tuple[Array, Array], None]:
        return lax.cond(state[1], square, lambda power: (power, jnp.asarray(False)), state[0]), None

    lazy = jnp.where(transition == 0, 0, transition) + jnp.eye(
        len(transition), dtype=transition.dtype
    )
    return lax.scan(unless_settled, (lazy / 2, jnp.asarray(True)), length=64)[0][0]


def stationary_law(transition: Array, name: str | None = None) -> Array:
    """The law that `transition` preserves. Given a `name` for errors, it must be the only one."""
    ends = long_run(transition)
    if name is not None:
        rule = "its stationary law is not unique, because some states can never reach each other"
        require(jnp.ptp(ends, axis=0).max() < 1e-3, name, rule)
    return ends.mean(axis=0)
