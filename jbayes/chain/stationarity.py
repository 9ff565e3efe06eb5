"""The stationary law of a transition matrix."""

import jax.numpy as jnp
from jax import Array, lax

from jbayes.numerics.arrays import matmul
from jbayes.numerics.batching import anywhere
from jbayes.numerics.checks import require
from jbayes.numerics.logspace import divide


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


def by_reduction(matrices: Array) -> Array:
    """The stationary laws `(K, n)` of many matrices `(K, K, n)`, without a loop to wait for.

    Grassmann, Taksar and Heyman's way: take the last state out of the chain, solve what is left,
    and balance the flows into that state and out of it. Nothing is subtracted.
    """
    if len(matrices) == 1:
        return jnp.ones_like(matrices[0])
    entering, leaving = matrices[:-1, -1], matrices[-1, :-1]
    outflow = leaving.sum(axis=0, keepdims=True)
    others = by_reduction(matrices[:-1, :-1] + entering[:, None] * divide(leaving, outflow)[None])
    inflow = (others * entering).sum(axis=0, keepdims=True)
    law = jnp.concatenate([others * outflow, inflow])
    return divide(law, inflow + outflow, jnp.concatenate([others, 0 * inflow]))
