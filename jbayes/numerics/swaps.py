"""Which components to split and which to remove, given what each would gain or lose.

A plan has an entry for each component: the one whose second half takes its place, or -1 if it
stays. A removed component leaves its rows to its heir.
"""

import jax.numpy as jnp
from jax import Array, lax

#: Gains are lower bounds and losses upper bounds, for the other components will adapt as well.
_OPTIMISM = 2
#: Losses are known better than gains, so the swaps that are tried share so few removals.
_REMOVALS = 3


def plan_swaps(
    gains: Array, losses: Array, heirs: Array, slack: Array | float, most: int
) -> tuple[Array, Array]:
    """`(most, K)` plans, of which so many first ones promise to lose less than `slack`.

    The first makes all the swaps that pay, if there are several. The others make one each.
    """
    index = jnp.arange(len(gains))
    beaten = jnp.where(heirs < index, losses[heirs] <= losses, losses[heirs] < losses)
    twice = (heirs[heirs] == index) & beaten
    losses = jnp.where(twice, jnp.inf, losses)  # Two heirs of each other offer the same merger.
    split, removed, promise = _best_pairs(_OPTIMISM * gains, losses, most)
    plans = jnp.where(index[None] == removed[:, None], split[:, None], -1)
    count = (promise > -slack).sum(dtype=jnp.int32)
    if len(gains) < 6:
        return plans, count
    bundle = bundle_swaps(gains, losses, heirs)
    several = (bundle >= 0).sum() > 1
    plans = jnp.where(several, jnp.concatenate([bundle[None], plans[:-1]]), plans)
    return plans, jnp.minimum(count + several, most)


def _best_pairs(gains: Array, losses: Array, count: int) -> tuple[Array, Array, Array]:
    """The components to split and to remove in the `count` best swaps, and their profits."""
    size = min(_REMOVALS, len(gains))
    gain, split = lax.top_k(gains, min(count + 1, len(gains)))
    saving, removed = lax.top_k(-losses, size)
    profits = jnp.where(split[:, None] == removed[None], -jnp.inf, gain[:, None] + saving[None])
    profit, place = lax.top_k(profits.ravel(), count)
    return split[place // size], removed[place % size], profit


def bundle_swaps(gains: Array, losses: Array, heirs: Array, fewest: Array | int = 0) -> Array:
    """A plan of swaps that share no component: greedily, all that pay, and at least `fewest`."""
    index = jnp.arange(len(gains), dtype=jnp.int32)

    def add_swap(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        plan, taken, _ = state
        left = jnp.where(taken | taken[heirs], jnp.inf, losses)
        removed = left.argmin()
        taken |= (index == removed) | (index == heirs[removed])
        offers = jnp.where(taken, -jnp.inf, gains)
        split, profit = offers.argmax().astype(plan.dtype), offers.max() - left.min()
        pays = profit > jnp.where((plan >= 0).sum() < fewest, -jnp.inf, 0)
        return jnp.where(pays & (index == removed), split, plan), taken | (index == split), pays

    start = jnp.full_like(index, -1), jnp.zeros(len(index), bool), jnp.asarray(True)
    return lax.while_loop(lambda state: state[2], add_swap, start)[0]
