"""Normal laws with correlated columns."""

from typing import Self

import jax
import jax.numpy as jnp
from jax import Array, lax

from jbayes import priors
from jbayes.families import cells, moments, quadratic
from jbayes.families.moments import Moments
from jbayes.families.normal import Normal
from jbayes.families.protocol import BlockFamily, Kernel, Workload
from jbayes.families.rules import Rules
from jbayes.numerics import covariances
from jbayes.numerics.arrays import ArrayLike, einsum, matmul
from jbayes.numerics.batching import fast_or_exact
from jbayes.numerics.constraints import COVARIANCE, POSITIVE, REAL
from jbayes.numerics.logspace import divide
from jbayes.numerics.parameters import parameter


class MultivariateNormal(BlockFamily):
    """N(mean, covariance), with `mean` `(K, D)` and `covariance` `(K, D, D)`.

    >>> family = jb.MultivariateNormal([[0.0, 0.0]], [[[1.0, 0.5], [0.5, 1.0]]])
    >>> print(family.log_prob([[1.0, 1.0], [1.0, np.nan]]).round(3))
    [[-2.361]
     [-1.419]]
    """

    mean: ArrayLike = parameter(REAL)
    covariance: ArrayLike = parameter(COVARIANCE)

    conjugate = priors.NormalInverseWishart

    @property
    def _matrices(self) -> Array:
        """`(K, D, D)`, or `(1, D, D)` if tied."""
        return self.covariance.reshape(-1, *self.covariance.shape[-2:])

    @property
    def _variances(self) -> Array:
        return jnp.broadcast_to(covariances.diagonal(self.covariance), self.mean.shape)

    def start(self, x: Array, k: int) -> Self:
        cells.expect_rank(x, (2,), self)
        eye = jnp.eye(x.shape[1], dtype=x.dtype)
        covariance = eye if self.own_parameters()["covariance"].shared else jnp.stack([eye] * k)
        return self.replace(mean=jnp.zeros((k, len(eye)), x.dtype), covariance=covariance)

    def scaled_to(self, x: Array, weights: Array) -> Self:
        mean, variance = moments.column_moments(x, weights)
        return self.replace(mean=self.mean + mean, covariance=self.covariance * variance)

    def _expands(self, workload: Workload) -> bool:
        """Whether enough components share the products of columns to pay for making them."""
        k, d = self.mean.shape
        return workload.large and (len(self._matrices) == 1 or d <= 8 * k)

    def kernel(self, workload: Workload) -> Kernel:
        whitener = covariances.whitener(self._matrices)
        whole = quadratic.centered(self.mean, whitener, workload)
        if self._expands(workload):
            whole = quadratic.expanded(self.mean, self._matrices, whitener, whole).kernel()
        if workload.complete:
            return whole
        gappy = quadratic.marginal(self.mean, self._matrices, workload)
        return Kernel(
            lambda x: fast_or_exact(~jnp.isnan(x).any(), whole.score, gappy.score, x),
            lambda x, w: fast_or_exact(~jnp.isnan(x).any(), whole.gather, gappy.gather, x, w),
        )

    def width(self, workload: Workload) -> int:
        d = self.mean.shape[1]
        paired = self._expands(workload) and len(self._matrices) > 1
        return 8 * d * d if not workload.complete else d * d // 4 + d if paired else d

    def maximize_under(self, statistics: Moments, rules: Rules) -> Self:
        count, first, second = statistics
        matrices, d = self._matrices, self.mean.shape[1]
        degrees = quadratic.pooled_like(matrices, count)
        if prior := rules.prior.get("mean"):
            gap, strength = prior.mean - self.mean, jnp.broadcast_to(prior.count, count.shape)
            pull = strength[:, None] * gap
            degrees = quadratic.pooled_like(matrices, count + 1) + prior.df + d + 1
            count, first = count + strength, first + pull
            second += prior.scale + quadratic.pooled_like(matrices, _outer(pull, gap))
        mean = self.mean + self._best_shift(divide(first, count[:, None]), rules)
        shift = mean - self.mean
        explained = _outer(shift, 2 * first - count[:, None] * shift)
        scatter = second - quadratic.pooled_like(matrices, explained)
        floor = jnp.broadcast_to(rules.floor.get("covariance", jnp.finfo(mean.dtype).tiny), (d,))
        fitted = covariances.make_definite(divide(scatter, degrees[:, None, None], matrices), floor)
        covariance = rules.keep(
            "covariance", self.covariance, fitted.reshape(self.covariance.shape)
        )
        return self.replace(mean=mean, covariance=covariance)

    def _best_shift(self, shift: Array, rules: Rules) -> Array:
        """Given the present covariance, free entries of a mean make up for the fixed ones."""
        if "mean" not in rules.fixed:
            return shift

        def one(covariance: Array, shift: Array, fixed: Array) -> Array:
            held = jnp.where(fixed, shift, jnp.nan)[:, None]
            return shift - quadratic.condition(0 * shift, covariance, held)[1][:, 0]

        matrices = jnp.broadcast_to(self._matrices, (*shift.shape, shift.shape[1]))
        return jax.vmap(one)(matrices, shift, rules.mask("mean", self.mean))

    def log_prior(self, rules: Rules) -> Array | float:
        if (prior := rules.prior.get("mean")) is None:
            return 0.0
        of_means = prior.log_density_mean(self.mean, self.covariance)
        return of_means.sum() + prior.log_density_spread(self.covariance).sum()

    def units(self) -> dict[str, Array]:
        return super().units() | {"mean": jnp.sqrt(self._variances)}

    def floors(self, x: Array, present: Array, rough: bool) -> dict[str, Array]:
        return {"covariance": moments.variance_floor(x, present, rough)}

    def spikes(self, counts: Array, rules: Rules) -> tuple[Array, Array]:
        floor, variances = rules.floor["covariance"], covariances.diagonal(self._matrices)
        free = ~rules.mask("covariance", self._matrices)[:, :1, 0]
        given_earlier = covariances.diagonal(covariances.cholesky(self._matrices)) ** 2
        singular = covariances.is_singular(self._matrices)[:, None]
        flat = POSITIVE.is_collapsed(variances, floor)
        collapsed = free & (flat | (singular & (given_earlier < 1e-3 * variances)))
        counts = quadratic.pooled_like(self._matrices, counts)
        credit = moments.spike_credit(given_earlier, collapsed, counts, floor)
        return (free & (flat | singular)).any(), credit

    def is_far_from(self, other: Self) -> Array:
        return moments.has_moved_far(self.mean, self._variances, other.mean, other._variances)

    def sample(self, key: Array, labels: Array) -> Array:
        def one(row: tuple[Array, Array]) -> Array:
            label, noise = row
            return self.mean[label] + matmul(factors[label % len(factors)], noise)

        factors = covariances.cholesky(self._matrices)
        noise = jax.random.normal(key, (len(labels), self.mean.shape[1]), self.mean.dtype)
        return lax.map(one, (labels, noise), batch_size=max(1, (1 << 22) // factors[0].size))

    def cdf(self, x: Array) -> Array:
        return Normal(self.mean, self._variances).cdf(x)

    def survival(self, x: Array) -> Array:
        return Normal(self.mean, self._variances).survival(x)

    def expectation(self) -> Array:
        return self.mean

    def predict_cells(self, x: Array, posterior: Array) -> Array:
        def one(mean: Array, covariance: Array) -> Array:
            return mean[:, None] + quadratic.condition(mean, covariance, x.T)[1]

        matrices = jnp.broadcast_to(self._matrices, (*self.mean.shape, x.shape[1]))
        guesses = cells.each_component(one, (self.mean, matrices), x.shape[1] * x.size, Workload())
        return einsum("nk,kdn->nd", posterior, guesses)


class TiedNormal(MultivariateNormal):
    """N(mean, covariance), with `mean` `(K, D)` and one `covariance` `(D, D)` for all components.

    >>> print(jb.TiedNormal([[0.0], [2.0]], [[1.0]]).log_prob([[0.0]]).round(3))
    [[-0.919 -2.919]]
    """

    covariance: ArrayLike = parameter(COVARIANCE, shared=True)


def _outer(left: Array, right: Array) -> Array:
    return left[:, :, None] * right[:, None]
