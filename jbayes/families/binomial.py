"""Successes in a known number of trials."""

import dataclasses
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jbayes import priors
from jbayes.families import cells
from jbayes.families.bernoulli import maximize_odds
from jbayes.families.protocol import BlockFamily, Kernel, Workload, is_count
from jbayes.families.rules import Rules
from jbayes.numerics.arrays import ArrayLike, as_float, gram
from jbayes.numerics.blocks import require_each
from jbayes.numerics.constraints import PROBABILITY
from jbayes.numerics.fusion import once
from jbayes.numerics.logspace import log
from jbayes.numerics.parameters import parameter
from jbayes.numerics.special import deviance, stirling_error
from jbayes.numerics.tails import beta_cdf
from jbayes.numerics.verbs import require


class Binomial(BlockFamily):
    """P(x) = C(trials, x) probs^x (1 - probs)^(trials - x).

    `probs` is `(K,)`, or `(K, D)` for independent columns. `trials` is one number, or one for
    each column.

    >>> print(np.exp(jb.Binomial([0.8, 0.6], trials=10).log_prob([7])).round(4))
    [[0.2013 0.215 ]]
    """

    probs: ArrayLike = parameter(PROBABILITY)
    trials: ArrayLike = dataclasses.field(kw_only=True)

    discrete = True
    conjugate = priors.Beta

    def __post_init__(self) -> None:
        super().__post_init__()
        self._settle(trials=as_float(self.trials))

    def start(self, x: Array, k: int) -> Self:
        cells.expect_rank(x, (1, 2), self)
        if self.trials.shape not in ((), x.shape[1:]):
            raise ValueError(
                f"trials has shape {self.trials.shape}: give one number, or one for each column"
            )
        return self.replace(probs=jnp.full((k, *x.shape[1:]), 0.5, x.dtype))

    def check_constants(self, name: str) -> None:
        whole = is_count(self.trials, jnp.inf) & (self.trials >= 0)
        require(whole, f"{name}.trials", "it must be a whole number from 0", self.trials)

    def check_data(self, x: Array, name: str) -> None:
        rule = "successes are whole numbers from 0 to trials, and NaN marks a missing cell"
        require_each(lambda x: is_count(x, jnp.inf) & ~(x > self.trials), x, name, rule)

    def kernel(self, workload: Workload) -> Kernel:
        probs, trials = cells.by_column(self.probs), self.trials.reshape(-1, 1)
        product = cells.log_product(log(jnp.hstack([probs, 1 - probs])))

        def outcomes(block: Array) -> tuple[Array, Array]:
            x, seen = cells.split_gaps(block, workload)
            return x, jnp.where(seen, trials - x, 0)

        def exact(yes: Array, no: Array) -> Array:
            def one(p: Array) -> Array:
                n, p = yes + no, p[:, None]
                return -(deviance(yes, n * p) + deviance(no, n * (1 - p))).sum(axis=0)

            constant = stirling_error(yes + no) - stirling_error(yes) - stirling_error(no)
            shared = once(constant.sum(axis=0))
            return cells.each_component(one, (probs,), yes.size, workload) + shared

        def expanded(yes: Array, no: Array) -> Array:
            both = jnp.concatenate([yes, no])
            return product(both) + (cells.log_factorials(yes + no) - cells.log_factorials(both))

        modest = cells.is_modest(trials.mean()) if workload.large else None
        route = cells.either(modest, expanded, exact)

        def gather(block: Array, weights: Array) -> tuple[Array, ...]:
            return tuple(gram(weights, part) for part in outcomes(block))

        return Kernel(lambda block: route(*outcomes(block)), gather)

    def maximize_under(self, statistics: Any, rules: Rules) -> Self:
        return self.replace(probs=maximize_odds(self.probs, statistics, rules))

    def sample(self, key: Array, labels: Array) -> Array:
        return jax.random.binomial(key, self.trials, self.probs[labels]).astype(int)

    def cdf(self, x: Array) -> Array:
        return self._tail(x, upper=False)

    def survival(self, x: Array) -> Array:
        return self._tail(x, upper=True)

    def _tail(self, x: Array, upper: bool) -> Array:
        count = jnp.floor(jnp.asarray(x, self.probs.dtype))[:, None]
        a, b = jnp.maximum(count + 1, 1), jnp.maximum(self.trials - count, 1)
        tail = beta_cdf(a, b, self.probs, upper=not upper)
        return jnp.select([count < 0, count >= self.trials], [float(upper), 1.0 - upper], tail)

    def expectation(self) -> Array:
        return self.trials * self.probs

    def outcomes(self) -> np.ndarray:
        return np.broadcast_to(np.asarray(self.trials) + 1, self.probs.shape[1:])
