"""Conjugate pairs for normal data, with independent or with correlated columns."""

import math
from typing import Any, Self

import jax.numpy as jnp
import numpy as np
from jax import Array

from jbayes.bayes.conjugate.pair import Pair, SumRows
from jbayes.bayes.conjugate.widths import cluster_widths
from jbayes.families.protocol import Family
from jbayes.fast.counts import split_gaps
from jbayes.fast.route import Route
from jbayes.numerics.arrays import gram, matmul, trailing
from jbayes.numerics.covariances import (
    cholesky,
    diagonal,
    identity_like,
    jitter,
    log_determinant,
    packing,
    symmetric,
    whitener,
)
from jbayes.numerics.moments import Moments, Summary
from jbayes.numerics.special import LOG_2PI, log_rising
from jbayes.priors import NormalInverseGamma, NormalInverseWishart, Prior


def _weak_count(share: Array, columns: int) -> Array:
    """The prior count of a mean, given the share of the variance that lies within clusters.

    It is less than that share, most of all in few columns. A needless cluster would otherwise cost
    so little there that the tails of one blob were taken for clusters of their own.
    """
    return jnp.minimum(share, 1 / 4) * 1e-3 ** (1 / columns)


class Normals(Pair):
    centered = True

    def _statistics(
        self, near: Any, block: Array, labels: Array, members: Array, route: Route
    ) -> Moments:
        """The family's moments. A row is in one group, so one product gives those of all groups."""
        residuals = block - jnp.take(near.mean.T, labels, axis=-1, mode="clip")
        x, seen = split_gaps(jnp.where(labels < 0, 0, residuals), route)
        d, (i, j, place) = len(x), packing(len(x))
        if self.joint and d > len(members):
            return near.on_blocks(route).gather(block, members)
        squares = x[i] * x[j] if self.joint else x * x
        sums = gram(members, jnp.concatenate([x, squares, seen.astype(x.dtype)]))
        first, second, count = jnp.split(sums, [d, d + len(squares)], axis=1)
        if not self.joint:
            return Moments(jnp.broadcast_to(count, first.shape), first, second)
        return Moments(count[:, 0], first, second[:, place])

    def summarize(self, near: Any, statistics: Any) -> Summary:
        if not self.joint:
            statistics = Moments(*(sums.reshape(near.mean.shape) for sums in statistics))
        count, shift, scatter = statistics.summary()
        scatter = symmetric(scatter) if self.joint else jnp.maximum(scatter, 0)
        return Summary(count, jnp.where(trailing(count, shift) > 0, near.mean + shift, 0), scatter)

    def merge(self, one: Summary, other: Summary) -> Summary:
        return one.merge(other)


class NormalGamma(Normals):
    @classmethod
    def default_prior(cls, family: Any, x: Array) -> Prior:
        widths = cluster_widths(x.reshape(len(x), -1))
        mean, total, within = (column.reshape(x.shape[1:]) for column in widths[:3])
        count = _weak_count(within / total, mean.size)
        return NormalInverseGamma(mean, count, x.dtype.type(3), (3 + 2 / mean.size) * within)

    def typical(self, summary: Summary) -> Family:
        law = self.posterior(summary)
        return self.components((law.mean, law.scale / law.shape * (1 + 1 / law.count)))

    def log_marginal(self, summary: Summary, reference: Summary) -> Array:
        prior, half = self.prior.against(summary.count.shape), summary.count / 2
        growth = jnp.log1p(self.prior.joined_with(summary).scatter / (2 * prior.scale))
        fit = log_rising(prior.shape, half) - half * (LOG_2PI + jnp.log(prior.scale) + growth)
        occam = prior.shape * growth + jnp.log1p(summary.count / prior.count) / 2
        return self.over_columns(fit - occam)

    def log_evidence(self, summary: Summary, sum_rows: SumRows) -> Array:
        return self.log_marginal(summary, summary)

    def log_predictive(self, x: Array) -> Array:
        """Student's t with 2 shape degrees of freedom."""
        prior, seen = self.prior.against(x.shape), ~jnp.isnan(x)
        width = 2 * prior.scale * (1 + 1 / prior.count)
        peak = log_rising(prior.shape, 0.5) - jnp.log(math.pi * width) / 2
        distance = jnp.square(jnp.where(seen, x, prior.mean) - prior.mean) / width
        cells = peak - (prior.shape + 0.5) * jnp.log1p(distance)
        return self.over_columns(jnp.where(seen, cells, 0))


class NormalWishart(Normals):
    joint = True

    @classmethod
    def default_prior(cls, family: Any, x: Array) -> Prior:
        """A full covariance needs more imagined rows than it has columns, or few clusters win."""
        mean, total, within, correlation = cluster_widths(x)
        count, d = _weak_count(1 / (total / within).mean(), len(mean)), len(mean)
        scale = (2 * d + 8) * correlation * jnp.outer(jnp.sqrt(within), jnp.sqrt(within))
        return NormalInverseWishart(mean, count, x.dtype.type(2 * d + 4), symmetric(scale))

    @classmethod
    def build(cls, prior: Any, family: Any, x: Array) -> Self:
        if x.shape[1] != prior.dimension:
            raise ValueError(f"x has {x.shape[1]} columns, but the prior is for {prior.dimension}")
        return super().build(prior, family, x)

    def typical(self, summary: Summary) -> Family:
        law = self.given(summary).prior
        factor = (1 + 1 / law.count) / (law.df - law.dimension + 1)
        return self.components((law.mean, law.scale * factor[:, None, None]))

    def given(self, summary: Summary) -> Self:
        return super().given(self._steadied(summary))

    def components(self, value: Any) -> Family:
        return super().components((value[0], value[1] + jitter(value[1])))

    def _steadied(self, summary: Summary) -> Summary:
        """With jitter, for a cluster that holds a far outlier is singular but for rounding."""
        return summary._replace(
            scatter=summary.scatter + jitter(self.prior.joined_with(summary).scatter)
        )

    def _log_constant(self, count: Array, white: Array) -> Array:
        """The log-evidence of `count` rows that all lie on the prior's mean."""
        prior, d = self.prior, self.prior.dimension
        gammas = log_rising((prior.df - np.arange(d)) / 2, count[..., None] / 2).sum(axis=-1)
        volume = count * (log_determinant(white) - d / 2 * math.log(math.pi))
        return gammas + volume - d / 2 * jnp.log1p(count / prior.count)

    def log_marginal(self, summary: Summary, reference: Summary) -> Array:
        return self._log_evidence(self._steadied(summary))

    def log_evidence(self, summary: Summary, sum_rows: SumRows) -> Array:
        return self._log_evidence(summary)

    def _log_evidence(self, summary: Summary) -> Array:
        white = whitener(self.prior.scale)
        growth = _log1p_determinant(
            matmul(matmul(white, self.prior.joined_with(summary).scatter), white.T)
        )
        return (
            self._log_constant(summary.count, white) - (self.prior.df + summary.count) / 2 * growth
        )

    def log_predictive(self, x: Array) -> Array:
        """The multivariate t with df - D + 1 degrees of freedom."""
        prior, white = self.prior, whitener(self.prior.scale)
        gap = jnp.where(jnp.isnan(x), prior.mean, x) - prior.mean[None]
        distance = jnp.square(matmul(white, gap.T)).sum(axis=0) / (1 + 1 / prior.count)
        peak = self._log_constant(jnp.ones_like(prior.count), white)
        return jnp.where(jnp.isnan(x[:, 0]), 0, peak - (prior.df + 1) / 2 * jnp.log1p(distance))


def _log1p_determinant(matrices: Array) -> Array:
    """log det(I + matrices), accurate for small ones too: each pivot's excess over 1 is known."""
    factor = cholesky(matrices + identity_like(matrices))
    excess = diagonal(matrices) - jnp.square(jnp.tril(factor, -1)).sum(axis=-1)
    return jnp.log1p(excess).sum(axis=-1)
