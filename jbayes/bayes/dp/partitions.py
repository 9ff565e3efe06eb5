"""Summaries of many partitions of the same rows."""

from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from jbayes.bayes.dp.model import Posterior
from jbayes.fast.blocks import map_blocks
from jbayes.fast.devices import Device
from jbayes.numerics.arrays import ceiling, select
from jbayes.verbs import verb

#: By default a summary compares as many draws as hold this many labels, but from 8 to 512.
_COMPARED = 1 << 21
_CANDIDATES = 16
_MOST_ROUNDS = 100


def by_first_appearance(labels: Array, slots: int) -> tuple[Array, Array]:
    """The labels renumbered in order of appearance, and the old number of each new one."""
    n, slot = len(labels), jnp.arange(slots, dtype=labels.dtype)
    first = (n + slot).at[labels].min(jnp.arange(n, dtype=labels.dtype))
    rank = jnp.sum(first[None] < first[:, None], axis=1, dtype=labels.dtype)
    return rank[labels], slot.at[rank].set(slot)


def overlaps(partition: Array, draws: Array, slots: int) -> Array:
    """`(S, M, M)`: the rows that cluster j of each draw shares with cluster k of `partition`."""

    def count(draw: Array) -> Array:
        return jnp.zeros((slots, slots), jnp.int32).at[draw, partition].add(1)

    return lax.map(count, draws, batch_size=max(1, (1 << 20) // len(partition)))


@verb("draws")
def similarity(posterior: Posterior, *, draws: int = 1_000_000) -> Array:
    """P(rows i and j share a cluster | x), `(N, N)`, from up to `draws` stored draws.

    >>> x = [-5.1, -4.9, -5.0, -5.2, 5.0, 5.1, 4.8, 5.2]
    >>> together = jb.dp.similarity(jb.dp.sample_posterior(jax.random.key(0), jb.DPMixture(), x))
    >>> bool(together[0, 1] > 0.8), bool(together[0, 7] < 0.1)
    (True, True)
    """
    n, (_, labels) = posterior.num_rows, posterior.spaced(draws, labels=True)
    if n > 1 << 15:
        raise ValueError(f"a matrix for {n} rows is too large: use jb.dp.summary_partition")

    def add(total: Array, draw: Array) -> tuple[Array, None]:
        return total + (draw[None] == draw[:, None]), None

    total = lax.scan(add, jnp.zeros((n, n), jnp.int32), labels, unroll=8)[0]
    return total.astype(posterior.concentration.dtype) / len(labels)


def _times_log(counts: Array) -> Array:
    return counts * jnp.log(jnp.maximum(counts, 1))


def _gain_of_one(counts: Array) -> Array:
    """What c log c gains from one more, without cancellation."""
    counts = jnp.maximum(counts, 0)
    return jnp.log1p(counts) + counts * jnp.log1p(1 / jnp.maximum(counts, 1))


def _excess(tables: Array, others: Array) -> Array:
    """N times the mean variation of information of `tables`, less that of `others`."""
    sizes = _times_log(tables[0].sum(axis=0)) - _times_log(others[0].sum(axis=0))
    return sizes.sum() - 2 * (_times_log(tables) - _times_log(others)).sum() / len(tables)


def _best_moves(
    partition: Array, draws: Array, tables: Array, device: Device
) -> tuple[Array, Array]:
    """For each row alone, the cluster that lowers the loss most, and by how much."""
    slots, sizes = tables.shape[-1], tables[0].sum(axis=0)
    joining = _gain_of_one(sizes)[None, None] - 2 * _gain_of_one(tables)
    staying = _gain_of_one(sizes - 1)[None, None] - 2 * _gain_of_one(tables - 1)

    def best(block: tuple[Array, Array]) -> tuple[Array, Array]:
        own, labels = block
        each = jnp.arange(len(tables))[:, None]
        stay, join = staying[each, labels, own].mean(axis=0), joining[each, labels].mean(axis=0)
        saving = jnp.where(own[:, None] == jnp.arange(slots)[None], 0, stay[:, None] - join)
        return saving.argmax(axis=1).astype(own.dtype), saving.max(axis=1)

    return map_blocks(best, (partition, draws.T), device.rows_per_block(len(tables) * slots))


@verb("draws")
def summary_partition(posterior: Posterior, *, draws: int | None = None, device: Device) -> Array:
    """Labels `(N,)`, by first appearance, of least expected variation of information.

    VI(a, b) = 2 H(a, b) - H(a) - H(b), averaged over `draws` evenly spaced stored draws. The search
    starts from the best of 16 of them and moves rows while that lowers the average, so the minimum
    is local. It holds no `(N, N)` array.

    >>> x = [-5.1, 5.0, -4.9, 5.1, -5.0, 4.8, -5.2, 5.2]
    >>> print(jb.dp.summary_partition(jb.dp.sample_posterior(jax.random.key(0), jb.DPMixture(), x)))
    [0 1 0 1 0 1 0 1]
    """
    n, slots = posterior.num_rows, posterior.max_clusters
    most = max(8, min(_COMPARED // n, _COMPARED // slots**2, 512)) if draws is None else draws
    _, labels = posterior.spaced(most, labels=True)

    def tables(partition: Array) -> Array:
        return overlaps(partition, labels, slots).astype(posterior.concentration.dtype)

    def improve(state: tuple[Any, ...]) -> tuple[Any, ...]:
        """Move all the rows that gain at once. If they get in each other's way, try fewer."""
        rounds, share, partition, present = state
        targets, savings = _best_moves(partition, labels, present, device)
        keen = savings > 1e-4
        limit = jnp.floor(share * keen.sum())
        moved = jnp.where(keen & (jnp.cumsum(keen) <= jnp.maximum(limit, 1)), targets, partition)
        after = tables(moved)
        better = _excess(after, present) < 0
        share = jnp.where(better, jnp.minimum(2 * share, 1), jnp.where(limit > 1, share / 4, 0))
        return rounds + 1, share, *select(better, (moved, after), (partition, present))

    candidates = labels[:: ceiling(len(labels), _CANDIDATES)]
    base = tables(candidates[0])
    start = candidates[lax.map(lambda labels: _excess(tables(labels), base), candidates).argmin()]
    state = 0, jnp.ones((), base.dtype), start, tables(start)
    state = lax.while_loop(lambda s: (s[0] < _MOST_ROUNDS) & (s[1] > 0), improve, state)
    return by_first_appearance(state[2], slots)[0]
