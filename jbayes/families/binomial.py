"""Successes in a known number of trials."""

import dataclasses
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jbayes import priors
from jbayes.families.bernoulli import maximize_odds
from jbayes.families.elementwise import Elementwise
from jbayes.families.reader import is_count
from jbayes.families.rules import Rules
from jbayes.fast import counts
from jbayes.fast.route import Kernel, Route
from jbayes.numerics.arrays import ArrayLike, as_float, by_column, leading
from jbayes.numerics.checks import require, require_each
from jbayes.numerics.constraints import PROBABILITY
from jbayes.numerics.parameters import parameter
from jbayes.numerics.special import deviance, stirling_error
from jbayes.numerics.tails import beta_cdf


class Binomial(Elementwise):
    """P(x) = C(trials, x) probs^x (1 - probs)^(trials - x).

    `probs` is `(K,)`, or `(K, D)` for independent columns. `trials` is one number, or one for
    each column.

    >>> print(np.exp(jb.Binomial([0.8, 0.6], trials=10).log_prob([7])).round(4))
    [[0.2013 0.215 ]]
    """

    probs: ArrayLike = parameter(PROBABILITY)
    trials: ArrayLike = dataclasses.field(kw_only=True)

    discrete = takes_zero = is_short = True
    conjugate = priors.Beta

    def __post_init__(self) -> None:
        super().__post_init__()
        self._settle(trials=as_float(self.trials))

    def start(self, x: Array, k: int) -> Self:
        if self.trials.shape not in ((), x.shape[1:]):
            raise ValueError(
                f"trials has shape {self.trials.shape}: give one number, or one for each column"
            )
        return super().start(x, k)

    def check_constants(self, name: str) -> None:
        whole = is_count(self.trials, jnp.inf) & (self.trials >= 0)
        require(whole, f"{name}.trials", "it must be a whole number from 0", self.trials)

    def check_data(self, x: Array, name: str) -> None:
        rule = "successes are whole numbers from 0 to trials, and NaN marks a missing cell"
        require_each(lambda x: is_count(x, jnp.inf) & ~(x > leading(self.trials, x)), x, name, rule)

    def log_density(self, x: Array) -> Array:
        n, p = self.trials, self.probs
        orders = stirling_error(n) - stirling_error(x) - stirling_error(n - x)
        return orders - (deviance(x, n * p) + deviance(n - x, n * (1 - p)))

    def cell_statistics(self, x: Array) -> tuple:
        return x, self.trials - x

    def kernel(self, route: Route) -> Kernel:
        plain, probs = super().kernel(route), by_column(self.probs)
        return counts.binomial(probs, self.trials, plain, route) if route.expands else plain

    def maximize_under(self, statistics: Any, rules: Rules) -> Self:
        return self.replace(probs=maximize_odds(self.probs, statistics, rules))

    def sample(self, key: Array, labels: Array) -> Array:
        probs = self.probs[labels]
        trials = jnp.broadcast_to(self.trials, probs.shape)
        return jax.random.binomial(key, trials, probs).astype(int)

    def tail(self, x: Array, upper: bool) -> Array:
        count, trials = jnp.floor(x), self.trials
        a, b = jnp.maximum(count + 1, 1), jnp.maximum(trials - count, 1)
        tail = beta_cdf(a, b, self.probs, upper=not upper)
        return jnp.where(count < 0, float(upper), jnp.where(count >= trials, 1.0 - upper, tail))

    def expectation(self) -> Array:
        return leading(self.trials, self.probs) * self.probs

    def outcomes(self) -> np.ndarray:
        return np.broadcast_to(np.asarray(self.trials) + 1, self.probs.shape[1:])
