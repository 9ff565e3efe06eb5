"""One yes or no."""

from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jbayes import priors
from jbayes.families.categorical import Categorical
from jbayes.families.elementwise import Elementwise
from jbayes.families.links import IDENTITY
from jbayes.families.reader import is_count
from jbayes.families.rules import Rules
from jbayes.fast import counts
from jbayes.fast.route import Kernel, Route
from jbayes.numerics.arrays import ArrayLike, by_column
from jbayes.numerics.checks import require_each
from jbayes.numerics.constraints import PROBABILITY
from jbayes.numerics.logspace import log
from jbayes.numerics.parameters import parameter


class Bernoulli(Elementwise):
    """P(1) = probs, with `probs` `(K,)`, or `(K, D)` for independent columns.

    Of two `levels`, such as "no" and "yes", the second is the 1.

    >>> print(np.exp(jb.Bernoulli([0.8, 0.3]).log_prob([0])).round(3))
    [[0.2 0.7]]
    """

    probs: ArrayLike = parameter(PROBABILITY)

    discrete = reads_text = takes_zero = is_short = True
    conjugate = priors.Beta
    lag_scale = IDENTITY

    @property
    def alphabet(self) -> int:
        return 2

    def check_data(self, x: Array, name: str) -> None:
        require_each(lambda x: is_count(x, 2), x, name, "cells are 0, 1, or NaN if missing")

    def log_density(self, x: Array) -> Array:
        return jnp.where(x == 1, log(self.probs), log(1 - self.probs))

    def cell_statistics(self, x: Array) -> tuple:
        return x, 1 - x

    def log_density_at(self, x: Array, eta: Array) -> Array:
        return jax.nn.log_sigmoid(jnp.where(x == 1, eta, -eta))

    def link_slopes(self, x: Array, eta: Array) -> tuple[Array, Array]:
        return odds_slopes(x, 1 - x, eta)

    def kernel(self, route: Route) -> Kernel:
        plain = super().kernel(route)
        return (
            counts.binomial(by_column(self.probs), None, plain, route) if route.expands else plain
        )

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


def odds_slopes(successes: Array, failures: Array, eta: Array) -> tuple[Array, Array]:
    """`link_slopes` in the log-odds."""
    yes, no = jax.nn.sigmoid(eta), jax.nn.sigmoid(-eta)
    return successes * no - failures * yes, (successes + failures) * yes * no


def maximize_odds(probs: Array, outcomes: tuple[Array, Array], rules: Rules) -> Array:
    """The M-step from weighted successes and failures, under an optional Beta prior."""
    yes, no = rules.with_prior("probs", tuple(part.reshape(probs.shape) for part in outcomes))
    return rules.keep("probs", probs, PROBABILITY.odds(yes, no, probs))
