"""Counts that vary more than Poisson's law allows."""

from typing import Any, Self

import jax
import jax.numpy as jnp
from jax import Array

from jbayes.families import heavy_tails
from jbayes.families.elementwise import Elementwise
from jbayes.families.links import below_least_log
from jbayes.families.rules import Rules
from jbayes.numerics import draws
from jbayes.numerics.arrays import ArrayLike, by_column
from jbayes.numerics.constraints import NONNEGATIVE, TAIL
from jbayes.numerics.logspace import divide, log
from jbayes.numerics.moments import column_moments, standard_scores
from jbayes.numerics.parameters import parameter
from jbayes.numerics.special import excess, stirling_error, stirling_remainder
from jbayes.numerics.tails import beta_tail


class NegativeBinomial(Elementwise):
    """Counts with variance mean + mean^2 / size; both are `(K,)`, or `(K, D)` for D columns.

    A fitted `size` in the millions times the mean says that the counts are Poisson.

    >>> print(np.exp(jb.NegativeBinomial([1.0, 3.0], [1.0, 2.0]).log_prob([2])).round(4))
    [[0.125  0.1728]]
    """

    mean: ArrayLike = parameter(NONNEGATIVE)
    size: ArrayLike = parameter(TAIL)

    discrete = takes_zero = True
    takes_priors = ("size",)
    start_steps = heavy_tails.START_STEPS

    def _surplus(self, x: Array) -> tuple[Array, Array]:
        """t = (x + size) / (mean + size) - 1, and log(1 + t)."""
        scale = 1 / (self.mean + self.size)
        return (x - self.mean) * scale, jnp.log((x + self.size) * scale)

    def log_density(self, x: Array) -> Array:
        """Loader's form: two deviances from the counts that are expected given x + size trials."""
        mean, size, (surplus, gain) = self.mean, self.size, self._surplus(x)
        some, share = jnp.maximum(x, 1), 1 / (1 + mean / size)
        of_count = some * excess((mean - x) * share / some, log(mean) - jnp.log(some) + gain)
        deviance = size * excess(surplus, gain) + jnp.where(x == 0, mean * share, of_count)
        remainder = stirling_remainder(x + size) - stirling_remainder(size)
        return remainder - (gain + jnp.log1p(mean / size)) / 2 - deviance - stirling_error(x)

    def cell_statistics(self, x: Array) -> tuple:
        return 1, x, *heavy_tails.slopes(self.size, x, *self._surplus(x))

    def log_density_at(self, x: Array, eta: Array) -> Array:
        return self.log_density(x) + x * below_least_log(eta)

    def link_slopes(self, x: Array, eta: Array) -> tuple[Array, Array]:
        share, rest = (part / (self.mean + self.size) for part in (self.size, self.mean))
        return (x - self.mean) * share, (x + self.size) * share * rest

    def maximize_under(self, statistics: Any, rules: Rules) -> Self:
        count, total, slope, bend = self.shaped(statistics)
        size = heavy_tails.next_shape(self, "size", slope, bend, rules)
        mean = rules.average(
            "mean", divide(total, count, self.mean), count / (1 + self.mean / size)
        )
        return self.replace(mean=rules.bounded("mean", self.parameters()["mean"], mean), size=size)

    def scaled_to(self, x: Array, weights: Array) -> Self:
        return self.replace(mean=jnp.broadcast_to(column_moments(x, weights)[0], self.mean.shape))

    def coordinates(self, x: Array, weights: Array) -> Array:
        return standard_scores(jnp.log1p(by_column(x)), weights)

    def units(self) -> dict[str, Array]:
        of_mean = jnp.sqrt(1 + self.mean / (1 + self.size))
        return {"mean": of_mean, "size": jnp.sqrt(1 / (self.mean + 1e-3) + 1 / self.size)}

    def sample(self, key: Array, labels: Array) -> Array:
        rate_key, count_key = jax.random.split(key)
        rate = draws.gamma_power(rate_key, self.size[labels], 1, self.mean[labels])
        most = jnp.iinfo(jax.dtypes.canonicalize_dtype(int)).max
        return draws.poisson(count_key, jnp.minimum(rate, 0.998 * most))

    def tail(self, x: Array, upper: bool) -> Array:
        share, rest = (part / (self.mean + self.size) for part in (self.size, self.mean))
        tail = beta_tail(self.size, jnp.maximum(jnp.floor(x), 0) + 1, share, upper, rest)[0]
        return jnp.where(x < 0, float(upper), tail)

    def expectation(self) -> Array:
        return self.mean
