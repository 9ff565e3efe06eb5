"""Parts that families of independent columns share. Blocks are `(D, n)`, parameters `(K, D)`."""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jbayes.families.protocol import Workload
from jbayes.numerics.arrays import gram, matmul
from jbayes.numerics.batching import fast_or_exact
from jbayes.numerics.fusion import add_up

#: Stands in for log 0 in a matrix product, where -inf times 0 would be NaN.
_IMPOSSIBLE = -1e30
_LOG_FACTORIALS = np.array([math.lgamma(n + 1) for n in range(256)])
_ENTRIES_AT_ONCE = {False: 1 << 17, True: 1 << 27}


def by_column(parameter: Array) -> Array:
    return parameter.reshape(len(parameter), -1)


def split_gaps(block: Array, workload: Workload) -> tuple[Array, Array]:
    """The block as `(D, n)` with 0 in its missing cells, and a mask of the others."""
    block = block.reshape(-1, block.shape[-1])
    if workload.complete:
        return block, jnp.ones((1, block.shape[1]), bool)
    seen = ~jnp.isnan(block)
    return jnp.where(seen, block, 0), seen


def sum_seen(terms: Array, seen: Array) -> Array:
    return add_up(jnp.where(seen, terms, 0))


def each_component(function: Callable, parameters: Any, entries: int, workload: Workload) -> Any:
    """Map over components in groups, given the `entries` that one of them holds at a time."""
    k = len(jax.tree.leaves(parameters)[0])
    most = max(1, _ENTRIES_AT_ONCE[workload.wide] // entries)
    if k <= most:
        return jax.vmap(function)(*parameters)
    group = max(size for size in range(1, most + 1) if k % size == 0)
    one = jax.checkpoint(lambda values: function(*values), prevent_cse=False)
    return lax.map(one, parameters, batch_size=group if group > 1 else None)


def either(accurate: Array | None, fast: Callable, exact: Callable) -> Callable:
    """Take the `fast` route where it is `accurate`. None leaves it out of the program."""
    return exact if accurate is None else lambda *args: fast_or_exact(accurate, fast, exact, *args)


def log_product(log_probs: Array) -> Callable[[Array], Array]:
    """counts `(F, n)` -> sum of count times log-probability `(K, F)`, where 0 log 0 is 0."""
    table = jnp.maximum(log_probs, _IMPOSSIBLE)

    def product(counts: Array) -> Array:
        total = matmul(table, counts)
        return jnp.where(total <= _IMPOSSIBLE / 2, -jnp.inf, total)

    return product


def is_modest(counts: Array) -> Array:
    """Whether x log(mean) - log x! loses only about 1e-5 to cancellation, for x of this size."""
    return counts <= (50 if counts.dtype.itemsize == 4 else 1e6)


def log_factorials(x: Array) -> Array:
    """The sum of log x! over the first axis. Looking it up is several times faster."""

    def looked_up() -> Array:
        table = jnp.asarray(_LOG_FACTORIALS, x.dtype)
        places = x.astype(jnp.int32)
        return table.at[places].get(mode="clip", wrap_negative_indices=False).sum(axis=0)

    x = lax.stop_gradient(x)
    small = x.max() < len(_LOG_FACTORIALS)
    return fast_or_exact(small, looked_up, lambda: lax.lgamma(x + 1).sum(axis=0))


def gather_counts(x: Array, seen: Array, weights: Array) -> tuple[Array, Array]:
    """The weighted number of observed cells and their weighted total, each `(K, D)`."""
    sums = gram(weights, jnp.concatenate([x, seen.astype(x.dtype)]))
    total = sums[:, : len(x)]
    return jnp.broadcast_to(sums[:, len(x) :], total.shape), total


def expect_rank(x: Array, ranks: tuple[int, ...], family: Any) -> None:
    if x.ndim not in ranks:
        shapes = " or ".join(("(N,)", "(N, D)")[rank - 1] for rank in ranks)
        hint = (
            "x[:, None] is one column" if x.ndim == 1 else "jb.Sequences.from_padded takes a batch"
        )
        raise ValueError(
            f"{type(family).__name__} takes data of shape {shapes}, but the rows of x have shape "
            f"{x.shape[1:]} ({hint})"
        )
