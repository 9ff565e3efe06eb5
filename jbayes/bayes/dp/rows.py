"""The data as the sampler holds them: in blocks, ordered so that any prefix is a fair sample."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jbayes.bayes.conjugate.pair import Pair
from jbayes.fast.route import Route
from jbayes.numerics.arrays import ceiling
from jbayes.numerics.struct import Struct, static

#: The rows in the shortest prefix that the sampler works on.
SAMPLE_ROWS = 1024


class Rows(Struct):
    """What stays fixed while sampling."""

    pair: Pair
    discount: Array
    #: `(blocks, ..., size)`.
    blocks: Array
    route: Route = static()

    def sweep(
        self, key: Array, visit: Callable[..., tuple[Array, Any]], labels: Array, seen: Array | int
    ) -> tuple[Array, Any]:
        """Relabel the first `seen` rows, and add up sums over them.

        `visit(key, block, labels)` returns new labels and the sums for one block. Its labels are
        -1 for rows that it must ignore.
        """
        size = labels.shape[1]

        def one(index: Array | int, key: Array, labels: Array) -> tuple[Array, Any]:
            old = labels[index]
            visible = (index * size + jnp.arange(size) < seen) & (old >= 0)
            new, sums = visit(key, self.blocks[index], jnp.where(visible, old, -1))
            return labels.at[index].set(jnp.where(visible, new, old).astype(old.dtype)), sums

        def add(index: Array, carry: tuple[Array, Any]) -> tuple[Array, Any]:
            labels, sums = one(index, jax.random.fold_in(key, index), carry[0])
            return labels, jax.tree.map(jnp.add, carry[1], sums)

        if len(labels) == 1:
            return one(0, key, labels)
        zero = jax.tree.map(jnp.zeros_like, jax.eval_shape(one, 0, key, labels)[1])
        return lax.fori_loop(0, ceiling(seen, size), add, (labels, zero))


def deal(key: Array, x: Array, most: int) -> tuple[Array, Array, Array]:
    """Deal the rows into blocks of at most `most`.

    Each run of neighbouring rows gives one to every sample of `SAMPLE_ROWS`, starting at a random
    one. That is as fair as a shuffle, even for sorted data, and needs no sort.

    Returns the blocks, a mask of the places in them that hold a row, and each row's place.
    """
    n = len(x)
    samples = ceiling(n, SAMPLE_ROWS)
    runs = ceiling(n, samples)
    blocks = ceiling(samples * runs, most)
    size = ceiling(samples * runs, blocks)
    start = jax.random.randint(key, (runs,), 0, samples) if samples > 1 else jnp.zeros(runs, int)
    run, step = jnp.divmod(jnp.arange(n), samples)
    places = (start[run] + step) % samples * runs + run
    source = jnp.full(blocks * size, -1).at[places].set(jnp.arange(n), unique_indices=True)
    source = source.reshape(blocks, size)
    return jnp.moveaxis(x[source], 1, -1), source >= 0, places


def tally(labels: Array, slots: int) -> Array:
    """The number of rows with each label."""
    return jnp.zeros(slots, jnp.int32).at[labels].add(1, mode="drop", wrap_negative_indices=False)
