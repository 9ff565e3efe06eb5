"""Counts without an upper limit."""

from typing import Any, Self

import jax.numpy as jnp
from jax import Array

from jbayes import priors
from jbayes.families.elementwise import Elementwise
from jbayes.families.links import below_least_log
from jbayes.families.rules import Rules
from jbayes.fast import counts
from jbayes.fast.route import Kernel, Route
from jbayes.numerics import draws
from jbayes.numerics.arrays import ArrayLike, by_column
from jbayes.numerics.constraints import NONNEGATIVE
from jbayes.numerics.logspace import divide
from jbayes.numerics.parameters import parameter
from jbayes.numerics.special import deviance, stirling_error
from jbayes.numerics.tails import gamma_cdf


class Poisson(Elementwise):
    """P(x) = rate^x exp(-rate) / x!, with `rate` `(K,)`, or `(K, D)` for independent columns.

    >>> print(jb.Poisson([1.0, 3.0]).log_prob([2]).round(3))
    [[-1.693 -1.496]]
    """

    rate: ArrayLike = parameter(NONNEGATIVE)

    discrete = takes_zero = is_short = True
    conjugate = priors.Gamma

    def log_density(self, x: Array) -> Array:
        return -deviance(x, self.rate) - stirling_error(x)

    def cell_statistics(self, x: Array) -> tuple:
        return 1, x

    def log_density_at(self, x: Array, eta: Array) -> Array:
        return self.log_density(x) + x * below_least_log(eta)

    def link_slopes(self, x: Array, eta: Array) -> tuple[Array, Array]:
        return x - self.rate, self.rate

    def maximize_under(self, statistics: Any, rules: Rules) -> Self:
        count, total = rules.with_prior("rate", self.shaped(statistics))
        rate = divide(total, count, self.rate)
        return self.replace(rate=rules.bounded("rate", self.parameters()["rate"], rate))

    def kernel(self, route: Route) -> Kernel:
        plain = super().kernel(route)
        return counts.poisson(by_column(self.rate), plain, route) if route.expands else plain

    def sample(self, key: Array, labels: Array) -> Array:
        return draws.poisson(key, self.rate[labels])

    def tail(self, x: Array, upper: bool) -> Array:
        tail = gamma_cdf(jnp.maximum(jnp.floor(x), 0) + 1, self.rate, upper=not upper)
        return jnp.where(x < 0, float(upper), tail)

    def expectation(self) -> Array:
        return self.rate
