"""Counts without an upper limit."""

from typing import Any, Self

import jax.numpy as jnp
from jax import Array

from jbayes import priors
from jbayes.families import cells
from jbayes.families.protocol import BlockFamily, Kernel, Workload
from jbayes.families.rules import Rules
from jbayes.numerics import draws
from jbayes.numerics.arrays import matmul
from jbayes.numerics.constraints import NONNEGATIVE
from jbayes.numerics.logspace import divide, log
from jbayes.numerics.parameters import parameter
from jbayes.numerics.special import deviance, stirling_error
from jbayes.numerics.tails import gamma_cdf

#: Up to this rate, x log(rate) - log x! loses no more than 1e-5 to cancellation.
MODEST_COUNT = 40


class Poisson(BlockFamily):
    """P(x) = rate^x exp(-rate) / x!, with `rate` `(K,)`, or `(K, D)` for independent columns.

    >>> print(jb.Poisson([1.0, 3.0]).log_prob([2]).round(3))
    [[-1.693 -1.496]]
    """

    rate: Array = parameter(NONNEGATIVE)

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

            return cells.each_component(one, (rate,), x.size, workload)

        def expanded(x: Array, seen: Array) -> Array:
            exposure = rate.sum(axis=1, keepdims=True) if workload.complete else None
            exposure = matmul(rate, seen.astype(x.dtype)) if exposure is None else exposure
            return product(x) - exposure - cells.sum_seen(x * jnp.log(jnp.maximum(x, 1)) - x, seen)

        route = cells.either(
            rate.max() <= MODEST_COUNT if workload.large else None, expanded, exact
        )

        def score(block: Array) -> Array:
            x, seen = cells.split_gaps(block, workload)
            return route(x, seen) - cells.sum_seen(stirling_error(x), seen)

        def gather(block: Array, weights: Array) -> tuple[Array, Array]:
            return cells.gather_counts(*cells.split_gaps(block, workload), weights)

        return Kernel(score, gather)

    def maximize_under(self, statistics: Any, rules: Rules) -> Self:
        count, total = (sums.reshape(self.rate.shape) for sums in statistics)
        if prior := rules.prior.get("rate"):
            count, total = count + prior.rate, total + (prior.shape - 1)
        return self.replace(rate=rules.keep("rate", self.rate, divide(total, count, self.rate)))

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
