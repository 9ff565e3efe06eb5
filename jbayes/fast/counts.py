"""Kernels for counts, in which all components share matrix products. Blocks are `(D, n)`."""

import math
from collections.abc import Callable

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jbayes.fast.route import Kernel, Route
from jbayes.numerics.arrays import gram, matmul
from jbayes.numerics.batching import fast_or_exact
from jbayes.numerics.logspace import log

#: Stands in for log 0 in a matrix product, where -inf times 0 would be NaN.
_IMPOSSIBLE = -1e30
_LOG_FACTORIALS = np.array([math.lgamma(n + 1) for n in range(256)])


def split_gaps(block: Array, route: Route) -> tuple[Array, Array]:
    """The block as `(D, n)` with 0 in its missing cells, and a mask of the others."""
    block = block.reshape(-1, block.shape[-1])
    if route.complete:
        return block, jnp.ones((1, block.shape[1]), bool)
    seen = ~jnp.isnan(block)
    return jnp.where(seen, block, 0), seen


def log_product(probs: Array, counts: Array) -> Array:
    """The sum of `counts` `(F, n)` times the logs of `probs` `(K, F)`, where 0 log 0 is 0."""
    total = matmul(jnp.maximum(log(probs), _IMPOSSIBLE), counts)
    return jnp.where(total <= _IMPOSSIBLE / 2, -jnp.inf, total)


def log_factorials(x: Array) -> Array:
    """The sum of log x! over the first axis, `(1, n)`. Looking it up is several times faster."""

    def looked_up() -> Array:
        table = jnp.asarray(_LOG_FACTORIALS, x.dtype)
        places = x.astype(jnp.int32)
        return table.at[places].get(mode="clip", wrap_negative_indices=False).sum(axis=0)

    x = lax.stop_gradient(x)
    small = x.max() < len(_LOG_FACTORIALS)
    return fast_or_exact(small, looked_up, lambda: lax.lgamma(x + 1).sum(axis=0))[None]


def if_modest(count: Array, expanded: Callable, exact: Callable) -> Callable:
    """Expand while x log(mean) - log x! loses only about 1e-5 at this size of `count`."""
    modest = count <= (50 if count.dtype.itemsize == 4 else 1e6)
    return lambda block: fast_or_exact(modest, expanded, exact, block)


def poisson(rate: Array, exact: Kernel, route: Route) -> Kernel:
    def score(block: Array) -> Array:
        x, seen = split_gaps(block, route)
        exposure = rate.sum(axis=1, keepdims=True) if route.complete else matmul(rate, 1.0 * seen)
        return log_product(rate, x) - exposure - log_factorials(x)

    def gather(block: Array, weights: Array) -> tuple[Array, Array]:
        x, seen = split_gaps(block, route)
        sums = gram(weights, jnp.concatenate([x, seen.astype(x.dtype)]))
        total, count = jnp.split(sums, [len(x)], axis=1)
        return jnp.broadcast_to(count, total.shape), total

    return Kernel(if_modest(rate.mean(axis=1).max(), score, exact.score), gather)


def binomial(probs: Array, trials: Array | None, exact: Kernel, route: Route) -> Kernel:
    """With `trials` of None, there is one."""

    def outcomes(block: Array) -> Array:
        x = block.reshape(-1, block.shape[-1])
        both = jnp.stack([x == 1, x == 0] if trials is None else [x, trials.reshape(-1, 1) - x])
        return jnp.nan_to_num(both).reshape(-1, x.shape[1]).astype(x.dtype)

    def score(block: Array) -> Array:
        counts = outcomes(block)
        total = log_product(jnp.hstack([probs, 1 - probs]), counts)
        if trials is None:
            return total
        return total + (log_factorials(jnp.add(*jnp.split(counts, 2))) - log_factorials(counts))

    def gather(block: Array, weights: Array) -> tuple[Array, ...]:
        return tuple(jnp.split(gram(weights, outcomes(block)), 2, axis=1))

    return Kernel(score if trials is None else if_modest(trials.mean(), score, exact.score), gather)
