"""Gibbs steps: every label at once given a drawn mixture, and the concentration given the labels.

The mixture has endlessly many components, and M slots hold the occupied ones and some others.
Letting rows choose among exactly those would be biased, since which they are depends on the
labels. So let every component arrive at an exponential time whose rate is its weight, fill the
free slots with the first unoccupied arrivals, and stop the clock at the next one. Rows move among
the components that have arrived by then, and the rows of a later one stay. Every labelling within
reach gives the same slots and the same stop, so this is an exact block Gibbs step on the
posterior over partitions into at most M clusters.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jbayes.bayes.conjugate.pair import Pair
from jbayes.bayes.dp.model import Clusters
from jbayes.bayes.dp.rows import Rows, tally
from jbayes.families.protocol import Family
from jbayes.numerics import draws
from jbayes.priors import Gamma


class DrawnMixture(NamedTuple):
    components: Family
    log_weights: Array
    #: The weight that was left before each slot took its share, and last, after all have.
    log_left: Array


def draw_mixture(keys: Array, pair: Pair, clusters: Clusters, discount: Array) -> DrawnMixture:
    """Break one stick: first for the clusters, then for free slots in size-biased order.

    It takes two keys.
    """
    stick_key, component_key = keys
    sizes, used = clusters.sizes.astype(discount.dtype), clusters.sizes > 0
    slot = jnp.arange(len(used))
    turn = jnp.append(jnp.where(used, slot, len(used) + slot), 2 * len(used))
    earlier = turn[None, :-1] < turn[:, None]
    rank, later_rows = earlier[:-1].sum(axis=1) + 1, jnp.where(earlier[:-1].T, sizes, 0).sum(axis=1)
    later = clusters.concentration + (rank * discount + later_rows)
    log_taken, log_spared = draws.log_beta(stick_key, jnp.maximum(sizes, 1) - discount, later)
    log_left = jnp.where(earlier, log_spared, 0).sum(axis=1)
    components = pair.components(pair.given(clusters.summary).prior.draw(component_key))
    return DrawnMixture(components, log_left[:-1] + log_taken, log_left)


def _late(key: Array, mixture: DrawnMixture, used: Array) -> Array:
    """Which clusters arrive after the first component that has no slot."""
    clocks = jax.random.exponential(key, mixture.log_left.shape, mixture.log_left.dtype)
    waits = jnp.where(jnp.append(used, False), 0, clocks * jnp.exp(-mixture.log_left))
    return used & (clocks[:-1] * jnp.exp(-mixture.log_weights) > waits.sum())


def _choose(key: Array, logits: Array, otherwise: Array) -> Array:
    """One draw from each column of `(M, n)` logits, with one random number each."""
    shares = jnp.exp(logits - logits.max(axis=0, keepdims=True))
    choice = draws.pick(shares, jax.random.uniform(key, otherwise.shape, shares.dtype))
    return jnp.where(jnp.isnan(shares[0]), otherwise, choice)


def resample_labels(
    key: Array, rows: Rows, clusters: Clusters, labels: Array, seen: Array | int
) -> tuple[Clusters, Array, Array]:
    """New clusters and labels, and the log-likelihood of the old labels at the drawn mixture."""
    pair, slots = rows.pair, len(clusters.sizes)
    keys = jax.random.split(key, 4)
    clock_key, row_key = keys[2:]
    mixture = draw_mixture(keys[:2], pair, clusters, rows.discount)
    late = _late(clock_key, mixture, clusters.sizes > 0)
    log_weights = jnp.where(late, -jnp.inf, mixture.log_weights)[:, None]
    score = pair.scorer(mixture.components, rows.route)

    def visit(key: Array, block: Array, old: Array) -> tuple[Array, Any]:
        scores = score(block)
        # A very vague prior can draw a component that overflows. No row would have joined it.
        new = _choose(key, jnp.where(scores < jnp.inf, scores + log_weights, -jnp.inf), old)
        new = jnp.where((old < 0) | late[old], old, new)
        own = jnp.where(old < 0, 0, jnp.take_along_axis(scores, old[None], axis=0)[0])
        statistics = pair.gather(mixture.components, block, new, 1, rows.route)
        return new, (tally(new, slots), statistics, own.sum())

    labels, (sizes, statistics, log_likelihood) = rows.sweep(row_key, visit, labels, seen)
    summary = pair.summarize(mixture.components, statistics)
    return clusters.replace(sizes=sizes, summary=summary), labels, log_likelihood


def resample_concentration(
    key: Array, prior: Gamma, clusters: Clusters, discount: Array
) -> Clusters:
    """Given K clusters of n rows, c has the likelihood B(c + 1, n - 1) prod_{k < K} (c + k d).

    A beta variable and a coin for each factor make that conjugate to the gamma prior.
    """
    beta_key, coin_key, gamma_key = jax.random.split(key, 3)
    c, k = clusters.concentration, jnp.arange(1, len(clusters.sizes))
    log_beta = draws.log_beta(beta_key, c + 1, clusters.sizes.sum() - 1)[0]
    coins = jax.random.uniform(coin_key, k.shape, c.dtype) * (c + k * discount) <= c
    heads = jnp.sum(coins & (k < jnp.sum(clusters.sizes > 0)))
    drawn = draws.gamma(gamma_key, prior.shape + heads) / (prior.rate - log_beta)
    return clusters.replace(concentration=jnp.maximum(drawn, jnp.finfo(c.dtype).tiny))
