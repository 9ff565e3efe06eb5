"""Counts without an upper limit."""

from typing import Any, Self

import jax.numpy as jnp
from jax import Array

from jbayes import priors
from jbayes.families import cells
from jbayes.families.protocol import BlockFamily, Kernel, Workload
from jbayes.families.rules import Rules
from jbayes.numerics import draws
from jbayes.numerics.arrays import ArrayLike, matmul
from jbayes.numerics.constraints import NONNEGATIVE
from jbayes.numerics.fusion import once
from jbayes.numerics.logspace import divide, log
from jbayes.numerics.parameters import parameter
from jbayes.numerics.special import deviance, stirling_error
from jbayes.numerics.tails import gamma_cdf


class Poisson(BlockFamily):
    """P(x) = rate^x exp(-rate) / x!, with `rate` `(K,)`, or `(K, D)` for independent columns.

    >>> print(jb.Poisson([1.0, 3.0]).log_prob([2]).round(3))
    [[-1.693 -1.496]]
    """

    rate: ArrayLike = parameter(NONNEGATIVE)

    discrete = True
    conjugate = priors.Gamma

    def start(self, x: Array, k: int) -> Self:
        cells.expect_rank(x, (1, 2), self)
        return self.replace(rate=jnp.ones((k, *x.shape[1:]), x.dtype))

    def kernel(self, workload: Workload) -> Kernel:
        rate = cells.by_column(self.rate)
        product = cells.log_product(log(rate))

        def exact(x: Array, seen: Array) -> Array:
            def one(rate: Array) -> Array:
                return -cells.sum_seen(deviance(x, rate[:, None]), seen)

            shared = once(stirling_error(x).sum(axis=0))
            return cells.each_component(one, (rate,), x.size, workload) - shared

        def expanded(x: Array, seen: Array) -> Array:
            exposure = rate.sum(axis=1, keepdims=True) if workload.complete else None
            exposure = matmul(rate, seen.astype(x.dtype)) if exposure is None else exposure
            return product(x) - exposure - cells.log_factorials(x)

        modest = cells.is_modest(rate.mean(axis=1).max()) if workload.large else None
        route = cells.either(modest, expanded, exact)

        def gather(block: Array, weights: Array) -> tuple[Array, Array]:
            return cells.gather_counts(*cells.split_gaps(block, workload), weights)

        return Kernel(lambda block: route(*cells.split_gaps(block, workload)), gather)

    def maximize_under(self, statistics: Any, rules: Rules) -> Self:
        count, total = (sums.reshape(self.rate.shape) for sums in statistics)
        if prior := rules.prior.get("rate"):
            count, total = count + prior.rate, total + (prior.shape - 1)
        rate = jnp.maximum(divide(total, count, self.rate), rules.floor.get("rate", 0))
        return self.replace(rate=rules.keep("rate", self.rate, rate))

    def sample(self, key: Array, labels: Array) -> Array:
        return draws.poisson(key, self.rate[labels])

    def cdf(self, x: Array) -> Array:
        return self._tail(x, upper=False)

    def survival(self, x: Array) -> Array:
        return self._tail(x, upper=True)

    def _tail(self, x: Array, upper: bool) -> Array:
        count = jnp.floor(jnp.asarray(x, self.rate.dtype))[:, None]
        tail = gamma_cdf(jnp.maximum(count, 0) + 1, self.rate, upper=not upper)
        return jnp.where(count < 0, float(upper), tail)

    def expectation(self) -> Array:
        return self.rate
