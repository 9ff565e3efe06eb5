"""Normal laws with correlated columns."""

from typing import Self

import jax
import jax.numpy as jnp
from jax import Array, lax

from jbayes import priors
from jbayes.families import correlated
from jbayes.families.floors import spike_credit, variance_floor
from jbayes.families.normal import Normal
from jbayes.families.protocol import Family
from jbayes.families.rules import Rules
from jbayes.fast import quadratic
from jbayes.fast.devices import CPU
from jbayes.fast.route import Kernel, Route, each_component
from jbayes.numerics import covariances
from jbayes.numerics.arrays import ArrayLike, einsum, leading, matmul
from jbayes.numerics.constraints import COVARIANCE, POSITIVE, REAL
from jbayes.numerics.logspace import divide
from jbayes.numerics.moments import Moments, Summary, column_moments
from jbayes.numerics.parameters import parameter


class MultivariateNormal(Family):
    """N(mean, covariance), with `mean` `(K, D)` and `covariance` `(K, D, D)`.

    >>> family = jb.MultivariateNormal([[0.0, 0.0]], [[[1.0, 0.5], [0.5, 1.0]]])
    >>> print(family.log_prob([[1.0, 1.0], [1.0, np.nan]]).round(3))
    [[-2.361]
     [-1.419]]
    """

    mean: ArrayLike = parameter(REAL)
    covariance: ArrayLike = parameter(COVARIANCE)

    conjugate = priors.NormalInverseWishart
    ranks = (2,)

    @property
    def _matrices(self) -> Array:
        """`(K, D, D)`, or `(1, D, D)` if tied."""
        return self.covariance.reshape(-1, *self.covariance.shape[-2:])

    def _for_each(self, matrices: Array) -> Array:
        return jnp.broadcast_to(matrices, (*self.mean.shape, self.mean.shape[1]))

    def _pooled(self, values: Array) -> Array:
        """A value for each component -> one for each of `_matrices`."""
        return values.sum(axis=0, keepdims=True) if len(self._matrices) == 1 else values

    @property
    def _margins(self) -> Normal:
        variances = jnp.broadcast_to(covariances.diagonal(self.covariance), self.mean.shape)
        return Normal().replace(mean=self.mean, variance=variances)

    def _expands(self, route: Route) -> bool:
        """Whether enough components share the products of columns to pay for making them."""
        k, d = self.mean.shape
        return route.expands and (len(self._matrices) == 1 or d <= 8 * k)

    def kernel(self, route: Route) -> Kernel:
        whitener = self._for_each(covariances.whitener(self._matrices))
        whole = correlated.complete_rows(self.mean, whitener, route.device)
        if self._expands(route):
            whole = quadratic.full(self.mean, self._matrices, whole)
        if route.complete:
            return whole
        gappy = correlated.rows_with_gaps(self.mean, self._for_each(self._matrices), route.device)
        return correlated.either(whole, gappy)

    def width(self, route: Route) -> int:
        d = self.mean.shape[1]
        paired = self._expands(route) and len(self._matrices) > 1
        return 8 * d * d if not route.complete else d * d // 4 + d if paired else d

    def weighed_gaps(self, gaps: Array, route: Route) -> tuple[Array, Array | float]:
        """For one component about 0: a block with its gaps filled in, and each row's emphasis."""
        if route.complete:
            return gaps, 1.0
        return correlated.condition(self.mean[0], self._matrices[0], gaps).gap, 1.0

    def maximize_under(self, statistics: Moments, rules: Rules) -> Self:
        rows, matrices, d = statistics.summary(), self._matrices, self.mean.shape[1]
        degrees, scatter = self._pooled(rows.count), jnp.zeros_like(matrices)
        if prior := rules.prior.get("mean"):
            of_mean = rules.once("mean", jnp.ones_like(rows.count))
            of_spread = rules.once("covariance", jnp.ones_like(degrees))
            degrees += self._pooled(of_mean) + of_spread * (prior.df + d + 1)
            scatter = of_spread[:, None, None] * leading(prior.scale, matrices)
            rows = prior.replace(count=of_mean * prior.count).joined_with(rows, self.mean)
        mean = self.mean + self._best_shift(rows, rules)
        scatter += self._pooled(rows.scatter_about(mean - self.mean))
        scatter, degrees = (rules.pooled("covariance", sums) for sums in (scatter, degrees))
        floor = jnp.broadcast_to(rules.floor.get("covariance", jnp.finfo(mean.dtype).tiny), (d,))
        fitted = covariances.make_definite(divide(scatter, degrees[:, None, None], matrices), floor)
        fitted = fitted.reshape(self.covariance.shape)
        return self.replace(mean=mean, covariance=rules.keep("covariance", self.covariance, fitted))

    def _best_shift(self, rows: Summary, rules: Rules) -> Array:
        """Given the present covariance, free entries of a mean make up for fixed and tied ones."""
        if "mean" not in rules.fixed | rules.tied:
            return rows.mean

        def one(covariance: Array, gaps: Array) -> Array:
            return correlated.condition(jnp.zeros_like(gaps), covariance, gaps[:, None]).gap[:, 0]

        fixed, tied = rules.mask("mean", self.mean), rules.tied.get("mean", False)
        shift = self._common_shift(rows, tied & ~fixed) if "mean" in rules.tied else 0
        gaps = jnp.where(fixed | tied, rows.mean - shift, jnp.nan)
        rest = rows.mean - jax.vmap(one)(self._for_each(self._matrices), gaps)
        return jnp.where(fixed | tied, shift, rest)

    def _common_shift(self, rows: Summary, tied: Array) -> Array:
        """Generalised least squares for the `tied` entries of the means, with the others held."""
        whitener = self._for_each(covariances.whitener(self._matrices))
        design = whitener * tied[:, None]
        normal = einsum("k,kij,kil->jl", rows.count, design, design)
        pull = einsum("k,kij,kil,kl->j", rows.count, design, whitener, rows.mean)
        idle = jnp.diag(jnp.where(jnp.diagonal(normal) > 0, 0, 1).astype(normal.dtype))
        return jnp.where(tied, jax.scipy.linalg.solve(normal + idle, pull, assume_a="pos")[None], 0)

    def is_far_from(self, other: Self) -> Array:
        return self._margins.is_far_from(other._margins)

    def log_prior(self, rules: Rules) -> Array | float:
        if (prior := rules.prior.get("mean")) is None:
            return 0.0
        of_means = rules.once("mean", prior.log_density_mean(self.mean, self.covariance))
        of_spreads = rules.once("covariance", prior.log_density_spread(self.covariance))
        return of_means.sum() + of_spreads.sum()

    def scaled_to(self, x: Array, weights: Array) -> Self:
        mean, variance = column_moments(x, weights)
        covariance = self.covariance * leading(variance, self.covariance)
        return self.replace(mean=self.mean + mean[None], covariance=covariance)

    def units(self) -> dict[str, Array]:
        return super().units() | {"mean": jnp.sqrt(self._margins.variance)}

    def location_axes(self) -> dict[str, Array]:
        factors = self._for_each(covariances.cholesky(self._matrices))
        return {"mean": factors / self.units()["mean"][:, :, None]}

    def floors(self, x: Array, present: Array) -> dict[str, Array]:
        return {"covariance": variance_floor(x, present)}

    def spikes(self, counts: Array, rules: Rules) -> tuple[Array, Array]:
        floor, variances = rules.floor["covariance"], covariances.diagonal(self._matrices)
        free = ~rules.mask("covariance", self._matrices)[:, :1, 0]
        given_earlier = covariances.diagonal(covariances.cholesky(self._matrices)) ** 2
        singular = covariances.is_singular(self._matrices)[:, None]
        flat = POSITIVE.is_collapsed(variances, floor)
        collapsed = free & (flat | (singular & (given_earlier < 1e-3 * variances)))
        credit = spike_credit(given_earlier, collapsed, self._pooled(counts), floor)
        return jnp.broadcast_to((free & (flat | singular)).any(axis=1), counts.shape), credit

    def sample(self, key: Array, labels: Array) -> Array:
        def one(row: tuple[Array, Array]) -> Array:
            label, noise = row
            return self.mean[label] + matmul(factors[label % len(factors)], noise)

        factors = covariances.cholesky(self._matrices)
        noise = jax.random.normal(key, (len(labels), self.mean.shape[1]), self.mean.dtype)
        return lax.map(one, (labels, noise), batch_size=max(1, (1 << 22) // factors[0].size))

    def cdf(self, x: Array) -> Array:
        return self._margins.cdf(x)

    def survival(self, x: Array) -> Array:
        return self._margins.survival(x)

    def expectation(self) -> Array:
        return self.mean

    def predict_cells(self, x: Array, posterior: Array) -> Array:
        def one(mean: Array, covariance: Array) -> Array:
            return mean[:, None] + correlated.condition(mean, covariance, x.T).gap

        parameters = self.mean, self._for_each(self._matrices)
        guesses = each_component(one, parameters, x.shape[1] * x.size, CPU)
        return einsum("nk,kdn->nd", posterior, guesses)


class TiedNormal(MultivariateNormal):
    """N(mean, covariance), with `mean` `(K, D)` and one `covariance` `(D, D)` for all components.

    >>> print(jb.TiedNormal([[0.0], [2.0]], [[1.0]]).log_prob([[0.0]]).round(3))
    [[-0.919 -2.919]]
    """

    covariance: ArrayLike = parameter(COVARIANCE, shared=True)
