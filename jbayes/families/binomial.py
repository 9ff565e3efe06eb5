"""Successes in a known number of trials."""

import dataclasses
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jbayes import priors
from jbayes.families.bernoulli import maximize_odds, odds_slopes
from jbayes.families.conditional import Explained, responses
from jbayes.families.elementwise import Elementwise
from jbayes.families.links import LOGIT, below_least_log
from jbayes.families.reader import is_count
from jbayes.families.rules import Rules
from jbayes.fast import counts
from jbayes.fast.route import Kernel, Route
from jbayes.numerics.arrays import ArrayLike, as_float, by_column, leading
from jbayes.numerics.checks import require, require_each
from jbayes.numerics.constraints import PROBABILITY
from jbayes.numerics.parameters import parameter
from jbayes.numerics.special import deviance, stirling_error
from jbayes.numerics.struct import static
from jbayes.numerics.tails import beta_cdf

_TRIALS = "it must be a whole number from 0"


class Binomial(Elementwise):
    """P(x) = C(trials, x) probs^x (1 - probs)^(trials - x).

    `probs` is `(K,)`, or `(K, D)` for independent columns. `trials` is one number, one for each
    column, or the name of the data's column that holds each row's.

    >>> print(np.exp(jb.Binomial([0.8, 0.6], trials=10).log_prob([7])).round(4))
    [[0.2013 0.215 ]]
    """

    probs: ArrayLike = parameter(PROBABILITY)
    trials: ArrayLike = dataclasses.field(kw_only=True)
    #: Where `trials` was a name, it stands here, and `trials` is None.
    trials_column: str | None = static(default=None, kw_only=True)

    discrete = takes_zero = is_short = True
    conjugate = priors.Beta

    def __post_init__(self) -> None:
        super().__post_init__()
        if isinstance(self.trials, str):
            self._settle(trials=None, trials_column=self.trials)
        elif not self.is_conditional:
            self._settle(trials=as_float(self.trials))

    def start(self, x: Any, k: int) -> Self:
        y, shape = responses(x), x.trials.shape[1:] if self.is_conditional else self.trials.shape
        if shape not in ((), (1,) * self.is_conditional, y.shape[1:]):
            raise ValueError(f"trials has shape {shape}: give one number, or one for each column")
        return super().start(y, k)

    def check_constants(self, name: str) -> None:
        if not self.is_conditional:
            require(_are_trials(self.trials), f"{name}.trials", _TRIALS, self.trials)

    def check_data(self, x: Any, name: str) -> None:
        rule = "successes are whole numbers from 0 to trials, and NaN marks a missing cell"
        if not self.is_conditional:
            require_each(lambda x: _are_successes(x, leading(self.trials, x)), x, name, rule)
        else:
            require_each(_are_trials, x.trials, f"x[{self.trials_column!r}]", _TRIALS)
            require(_are_successes(x.y, x.trials), name, rule, x.y)

    def log_density(self, x: Array) -> Array:
        return _log_density(x, self.trials, self.probs, 1 - self.probs)

    def cell_statistics(self, x: Array) -> tuple:
        return x, self.trials - x

    def log_density_at(self, x: Array, eta: Array) -> Array:
        beyond = x * below_least_log(eta) + (self.trials - x) * below_least_log(-eta)
        return _log_density(x, self.trials, self.probs, LOGIT.inverse(-eta)) + beyond

    def link_slopes(self, x: Array, eta: Array) -> tuple[Array, Array]:
        return odds_slopes(x, self.trials - x, eta)

    def kernel(self, route: Route) -> Kernel:
        plain, probs = super().kernel(route), by_column(self.probs)
        if self.is_conditional or not route.expands:
            return plain
        return counts.binomial(probs, self.trials, plain, route)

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

    # Trials that differ from row to row.

    @property
    def is_conditional(self) -> bool:
        return self.trials_column is not None

    @property
    def columns_read(self) -> tuple[str, ...]:
        return (self.trials_column,) if self.trials_column else ()

    def at_row(self, row: Explained) -> Self:
        if not self.is_conditional:
            return self
        return self.replace(trials=jnp.broadcast_to(row.trials, row.y.shape), trials_column=None)

    def at_cells(self, block: Explained) -> Self:
        if not self.is_conditional:
            return self
        return self.replace(trials=block.trials.reshape(-1, block.trials.shape[-1]))

    def coordinates(self, x: Any, weights: Array) -> Array:
        if not self.is_conditional:
            return super().coordinates(x, weights)
        return by_column(PROBABILITY.root((x.y + 0.25) / (x.trials + 0.5)))


def _log_density(x: Array, n: Array, yes: Array, no: Array) -> Array:
    orders = stirling_error(n) - stirling_error(x) - stirling_error(n - x)
    return orders - (deviance(x, n * yes) + deviance(n - x, n * no))


def _are_trials(trials: Array) -> Array:
    return is_count(trials, jnp.inf) & (trials >= 0)


def _are_successes(x: Array, trials: Array) -> Array:
    return is_count(x, jnp.inf) & ~(x > trials)
