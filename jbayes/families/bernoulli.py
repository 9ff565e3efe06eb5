"""One yes or no."""

from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jbayes import priors
from jbayes.families import cells
from jbayes.families.categorical import Categorical
from jbayes.families.protocol import BlockFamily, Kernel, Workload, is_count
from jbayes.families.rules import Rules
from jbayes.numerics.arrays import ArrayLike, gram
from jbayes.numerics.blocks import require_each
from jbayes.numerics.constraints import PROBABILITY
from jbayes.numerics.logspace import log
from jbayes.numerics.parameters import parameter


class Bernoulli(BlockFamily):
    """P(1) = probs, with `probs` `(K,)`, or `(K, D)` for independent columns.

    Of two `levels`, such as "no" and "yes", the second is the 1.

    >>> print(np.exp(jb.Bernoulli([0.8, 0.3]).log_prob([0])).round(3))
    [[0.2 0.7]]
    """

    probs: ArrayLike = parameter(PROBABILITY)

    discrete = True
    reads_text = True
    conjugate = priors.Beta

    @property
    def alphabet(self) -> int:
        return 2

    def start(self, x: Array, k: int) -> Self:
        cells.expect_rank(x, (1, 2), self)
        return self.replace(probs=jnp.full((k, *x.shape[1:]), 0.5, x.dtype))

    def check_data(self, x: Array, name: str) -> None:
        require_each(lambda x: is_count(x, 2), x, name, "cells are 0, 1, or NaN if missing")

    def kernel(self, workload: Workload) -> Kernel:
        probs = cells.by_column(self.probs)
        product = cells.log_product(log(jnp.hstack([probs, 1 - probs])))

        def outcomes(block: Array) -> Array:
            x = block.reshape(-1, block.shape[-1])
            return jnp.stack([x == 1, x == 0]).reshape(-1, x.shape[1]).astype(x.dtype)

        def gather(block: Array, weights: Array) -> tuple[Array, ...]:
            return tuple(jnp.split(gram(weights, outcomes(block)), 2, axis=1))

        return Kernel(lambda block: product(outcomes(block)), gather)

    def maximize_under(self, statistics: Any, rules: Rules) -> Self:
        return self.replace(probs=maximize_odds(self.probs, statistics, rules))

    def sample(self, key: Array, labels: Array) -> Array:
        return jax.random.bernoulli(key, self.probs[labels], mode="high").astype(int)

    def cdf(self, x: Array) -> Array:
        return self._codes().cdf(x)

    def survival(self, x: Array) -> Array:
        return self._codes().survival(x)

    def _codes(self) -> Categorical:
        return Categorical(jnp.stack([1 - self.probs, self.probs], axis=-1))

    def expectation(self) -> Array:
        return self.probs

    def outcomes(self) -> np.ndarray:
        return np.full(self.probs.shape[1:], 2)

    def predict_cells(self, x: Array, posterior: Array) -> Array:
        return self._codes().predict_cells(x, posterior)


def maximize_odds(probs: Array, counts: tuple[Array, Array], rules: Rules) -> Array:
    """The M-step from weighted successes and failures, under an optional Beta prior."""
    yes, no = (part.reshape(probs.shape) for part in counts)
    if prior := rules.prior.get("probs"):
        yes, no = yes + (prior.a - 1), no + (prior.b - 1)
    return rules.keep("probs", probs, PROBABILITY.odds(yes, no, probs))
