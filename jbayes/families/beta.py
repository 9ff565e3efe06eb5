"""Proportions."""

import dataclasses
from functools import partial
from typing import Any, Self

import jax
import jax.numpy as jnp
from jax import Array, lax

from jbayes.families.concentrated import LEAST, MOST, Concentrated
from jbayes.families.reader import require_between
from jbayes.families.rules import Rules
from jbayes.numerics import draws
from jbayes.numerics.arrays import ArrayLike, by_column
from jbayes.numerics.constraints import FRACTION, POSITIVE, PROBABILITY
from jbayes.numerics.logspace import divide
from jbayes.numerics.moments import standard_scores
from jbayes.numerics.parameters import parameter
from jbayes.numerics.special import digamma_gap, excess, stirling_error
from jbayes.numerics.tails import beta_cdf, power_near_zero


class Beta(Concentrated):
    """The beta law with a = mean precision and b = (1 - mean) precision, `(K,)` or `(K, D)`.

    >>> print(np.exp(jb.Beta(mean=[0.5, 0.75], precision=[2.0, 4.0]).log_prob([0.8])).round(3))
    [[1.   1.92]]
    """

    _: dataclasses.KW_ONLY
    mean: ArrayLike = parameter(FRACTION)
    precision: ArrayLike = parameter(POSITIVE)

    takes_priors = ("precision",)

    def check_data(self, x: Array, name: str) -> None:
        require_between(self, x, name, 1)

    @property
    def _shapes(self) -> Array:
        """a, b and their sum."""
        shares = self.mean, 1 - self.mean, jnp.ones_like(self.mean)
        return jnp.stack([share * self.precision for share in shares])

    def cell_statistics(self, x: Array) -> tuple:
        """1, logit x - logit mean, and the divergence of Bernoulli(x) from Bernoulli(mean)."""
        mean, rest, gap = self.mean, 1 - self.mean, x - self.mean
        up, down = jnp.log(x) - jnp.log(mean), jnp.log1p(-x) - jnp.log1p(-mean)
        return 1, up - down, mean * excess(gap / mean, up) + rest * excess(-gap / rest, down)

    def log_density(self, x: Array) -> Array:
        of_a, of_b, of_sum = jnp.log(self._shapes) - stirling_error(self._shapes)
        value = of_a + of_b - of_sum - self.precision * self.cell_statistics(x)[2]
        return jnp.where((x <= 0) | (x >= 1), -jnp.inf, value - (jnp.log(x) + jnp.log1p(-x)))

    def maximize_under(self, statistics: Any, rules: Rules) -> Self:
        """Fisher scoring on the statistics, until a step is so short that the next is nothing."""

        def step(state: tuple[int, Self, Array]) -> tuple[int, Self, Array]:
            trips, law, _ = state
            _, shift, apart = law.cell_statistics(self.mean)
            moved = divergence + count * apart - (law.mean - self.mean) * logits
            return trips + 1, *law._scored(count, logits + count * shift, moved, rules)

        count, logits, divergence = self.shaped(statistics)
        start = 0, self, jnp.asarray(True)
        return lax.while_loop(lambda state: state[2] & (state[0] < 50), step, start)[1]

    def _scored(
        self, count: Array, logits: Array, divergence: Array, rules: Rules
    ) -> tuple[Self, Array]:
        """One step in the logit of the mean and the log of the precision, and if it was long.

        The information is [[first, both], [both, second]]. Where the precision is free to follow,
        the mean's step allows for its response.
        """
        mean, rest, (a, b, total) = self.mean, 1 - self.mean, self._shapes
        gaps, bends = (self._shapes * count[None] * part for part in digamma_gap(self._shapes))
        (gap_a, gap_b, gap_sum), (of_a, of_b, of_sum) = gaps, -bends
        of_prior = rules.prior_slope("precision", total)
        slopes = (
            rest * (a * logits + gap_a) - mean * gap_b,
            gap_a + gap_b - gap_sum - total * divergence + of_prior[0],
        )
        first = rest**2 * (count * a + of_a) + mean**2 * (count * b + of_b)
        both, second = rest * of_a - mean * of_b, of_a + of_b - of_sum - of_prior[1]
        follows = ~(rules.mask("precision", total) | rules.ties("precision", total))
        follows &= total < rules.ceiling.get("precision", MOST)
        response = jnp.where(follows, divide(both, second), 0)
        logit = rules.step("mean", slopes[0] - response * slopes[1], first - response * both)
        log = rules.step("precision", slopes[1] - both * logit, second)
        precision = jnp.clip(total * jnp.exp(log), LEAST, MOST)
        precision = rules.bounded("precision", self.parameters()["precision"], precision)
        mean = rules.keep("mean", mean, FRACTION.odds(mean * jnp.exp(logit), rest, mean))
        long = (abs(logit) * jnp.sqrt(1 + a * rest) > 0.01) | (abs(precision / total - 1) > 0.01)
        return self.replace(mean=mean, precision=precision), long.any()

    def steadied(self, x: Array) -> Array:
        return 2 * PROBABILITY.root(x)

    def coordinates(self, x: Array, weights: Array) -> Array:
        return standard_scores(jax.scipy.special.logit(by_column(x)), weights)

    def units(self) -> dict[str, Array]:
        variance = jnp.minimum(1 / (1 + self.precision), self.mean * (1 - self.mean))
        return super().units() | {"mean": jnp.sqrt(variance)}

    def sample(self, key: Array, labels: Array) -> Array:
        low, high = jnp.exp(draws.log_beta(key, *self._shapes[:2, labels]))
        return draws.positive(jnp.where(low < high, low, 1 - high), 1 - jnp.finfo(low.dtype).epsneg)

    def tail(self, x: Array, upper: bool) -> Array:
        a, b, _ = self._shapes
        return power_near_zero(partial(beta_cdf, a, b, upper=upper), x, self.mean, a, upper)

    def expectation(self) -> Array:
        return self.mean
