"""A Metropolis-Hastings move that splits one cluster or merges two, after Jain and Neal.

Two random rows seed a few rounds of two-component clustering of the rows concerned. That launch
sees only their union, so it is the same from either side of the move, and its last round gives
the probability of proposing any particular division.
"""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jbayes.bayes.conjugate.pair import Pair
from jbayes.bayes.dp.model import Clusters
from jbayes.bayes.dp.rows import SAMPLE_ROWS, Rows, tally
from jbayes.numerics.arrays import repeated, select, take
from jbayes.numerics.draws import pick
from jbayes.numerics.special import log_rising

_LAUNCH_ROUNDS = 3
#: The launch looks at one in this many rows, if that is more than `SAMPLE_ROWS`.
_LAUNCH_THINNING = 16


class _Division(NamedTuple):
    #: The labels, with M added for the rows that went to the second half.
    marked: Array
    sizes: Array
    summary: Any
    #: Of proposing the halves, in either order: these for a split, the present ones for a merge.
    log_proposal: Array


def _first_choices(sizes: Array, dtype: Any) -> Array:
    """The probability that a move starts from each cluster: half by size, half evenly."""
    used = (sizes > 0).astype(dtype)
    return (sizes.astype(dtype) / sizes.sum() + used / used.sum()) / 2


def _partners(pair: Pair, clusters: Clusters, first: Array) -> tuple[Array, Array]:
    """Each cluster's chance to be merged with `first`, and the log-evidence that would cost."""
    others = clusters.summary
    one = repeated(take(others, first), len(clusters.sizes))
    both = pair.merge(one, others)
    groups = jax.tree.map(lambda *leaves: jnp.stack(leaves), one, others, both)
    own, theirs, merged = pair.log_marginal(groups, repeated(both, 3))
    cost = own + theirs - merged
    allowed = (clusters.sizes > 0) & (jnp.arange(len(cost)) != first)
    informed = jax.nn.softmax(-cost, where=allowed)
    return (informed + allowed.astype(cost.dtype) / jnp.maximum(allowed.sum(), 1)) / 2, cost


def _divide(
    keys: Array, rows: Rows, labels: Array, seen: Array | int, move: "_Move", whole: Any
) -> _Division:
    pair, route = rows.pair, rows.route._replace(expands=False)

    def inside(labels: Array) -> Array:
        return (labels >= 0) & (labels[None] % move.slots == move.places[:, None]).any(axis=0)

    def one_round(index: Array, last: _Division) -> _Division:
        halves = pair.typical(last.summary)
        score = pair.scorer(halves, route)
        prior_odds = jnp.diff(jnp.log1p(last.sizes.astype(rows.discount.dtype)))

        def visit(key: Array, block: Array, marked: Array) -> tuple[Array, Any]:
            old, concerned = marked % move.slots, inside(marked)
            odds = jnp.nan_to_num(jnp.diff(score(block), axis=0)[0] + prior_odds)
            odds = jnp.where(move.flip, -odds, odds)
            drawn = jax.random.uniform(key, odds.shape, odds.dtype) < jax.nn.sigmoid(odds)
            towards = jnp.where(jnp.where(move.splits, drawn, old == move.places[1]), odds, -odds)
            logs = (
                jnp.minimum(jnp.stack([towards, -towards]), 0)
                - jnp.log1p(jnp.exp(-abs(odds)))[None]
            )
            sides = jnp.where(concerned, drawn ^ move.flip, -1)
            statistics = pair.gather(halves, block, sides, 1, route)
            sums = (
                jnp.stack([jnp.sum(sides == side, dtype=jnp.int32) for side in (0, 1)]),
                statistics,
                jnp.where(concerned, logs, 0).sum(axis=1),
            )
            return old + move.slots * (concerned & drawn), sums

        few = jnp.minimum(seen, jnp.maximum(SAMPLE_ROWS, seen // _LAUNCH_THINNING))
        count = jnp.where(index < _LAUNCH_ROUNDS, few, seen)
        marked, (sizes, statistics, logs) = rows.sweep(keys[index], visit, last.marked, count)
        summary = pair.summarize(halves, statistics)
        return _Division(marked, sizes, summary, jnp.logaddexp(*logs) - math.log(2))

    block, first = rows.blocks[0, ..., :SAMPLE_ROWS], labels[0, :SAMPLE_ROWS]
    priority = jnp.where(inside(first), move.priorities, -1)
    best = priority == priority.max()
    second = priority == jnp.where(best, -1, priority).max()
    seeds = jnp.where(priority >= 0, jnp.where(best, 0, jnp.where(second, 1, -1)), -1)
    near = pair.typical(jax.tree.map(lambda leaf: jnp.stack([leaf, leaf]), whole))
    summary = pair.summarize(near, pair.gather(near, block, seeds, 1, route))
    start = _Division(labels, tally(seeds, 2), summary, jnp.zeros_like(rows.discount))
    end = lax.fori_loop(0, _LAUNCH_ROUNDS + 1, one_round, start)
    sizes, summary = take((end.sizes, end.summary), jnp.arange(2) ^ move.flip)
    return end._replace(sizes=sizes, summary=summary)


class _Move(NamedTuple):
    splits: Array
    #: The two slots. For a split the second is free.
    places: Array
    #: Whether the launch's halves trade places, which makes their order irrelevant.
    flip: Array
    #: A uniform number for each row that may seed a half.
    priorities: Array
    slots: int


def _log_seating_ratio(sizes: Array, tables: Array, concentration: Array, discount: Array) -> Array:
    """How much likelier two tables of these sizes are than one, among `tables` with that one."""
    small, large = (size.astype(discount.dtype) for size in (sizes.min(), sizes.max()))
    runs = log_rising(jnp.stack([1, large]) - discount, jnp.stack([small - 1, small]))
    return jnp.log(concentration + tables * discount) + runs[0] - runs[1]


def split_or_merge(
    key: Array,
    rows: Rows,
    clusters: Clusters,
    labels: Array,
    seen: Array | int,
    splits: Array,
    reluctance: Array | float = 0,
) -> tuple[Clusters, Array]:
    """Try one move. `splits` must be a fair coin; if chains share it, they skip some work.

    `reluctance` is a log-penalty on each cluster, for warming up only.
    """
    pair, dtype, slots = rows.pair, rows.discount.dtype, len(clusters.sizes)
    keys, seeds = jax.random.split(key, _LAUNCH_ROUNDS + 2), min(labels.shape[1], SAMPLE_ROWS)
    uniforms = jax.random.uniform(keys[-1], (4 + seeds,), dtype)
    flip, which, whom, verdict = uniforms[:4]
    first = pick(_first_choices(clusters.sizes, dtype), which)
    blank = jnp.zeros(slots, dtype)
    partners = lax.cond(splits, lambda: (blank, blank), lambda: _partners(pair, clusters, first))
    partner = pick(partners[0], whom)
    places = jnp.stack([first, jnp.where(splits, jnp.argmin(clusters.sizes), partner)])

    def with_pair(sizes: Array, summary: Any) -> Clusters:
        old, new = (clusters.sizes, clusters.summary), (sizes, summary)
        sizes, summary = jax.tree.map(lambda a, b: a.at[places].set(b), old, new)
        return clusters.replace(sizes=sizes, summary=summary)

    sizes, summary = take((clusters.sizes, clusters.summary), places)
    whole = pair.merge(take(summary, 0), take(summary, 1))
    division = _divide(
        keys, rows, labels, seen, _Move(splits, places, flip < 0.5, uniforms[4:], slots), whole
    )
    apart = select(splits, with_pair(division.sizes, division.summary), clusters)
    together = with_pair(*jax.tree.map(_then_empty, (sizes.sum(dtype=sizes.dtype), whole)))

    partners = lax.cond(splits, lambda: _partners(pair, apart, first), lambda: partners)
    chance, cost = take(partners, places[1])
    tables = jnp.sum(together.sizes > 0)
    seating = _log_seating_ratio(apart.sizes[places], tables, clusters.concentration, rows.discount)
    starts = (
        _first_choices(apart.sizes, dtype)[first] / _first_choices(together.sizes, dtype)[first]
    )
    for_apart = cost + seating - reluctance + jnp.log(starts * chance) - division.log_proposal
    possible = (jnp.sum(apart.sizes > 0) == tables + 1) & ((sizes[1] == 0) == splits)
    possible &= places[0] != places[1]
    accept = possible & (jnp.log1p(-verdict) < jnp.where(splits, for_apart, -for_apart))

    def settle(key: Array, block: Array, marked: Array) -> tuple[Array, None]:
        old = marked % slots
        moves = accept & jnp.where(splits, marked >= slots, old == places[1])
        return jnp.where(moves, places[splits.astype(int)], old), None

    labels, _ = rows.sweep(key, settle, division.marked, seen)
    return select(accept, select(splits, apart, together), clusters), labels


def _then_empty(leaf: Array) -> Array:
    return jnp.stack([leaf, jnp.zeros_like(leaf)])
