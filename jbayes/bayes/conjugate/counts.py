"""Conjugate pairs for counts: gamma and Poisson, and Dirichlet or beta and outcomes.

The evidence is the likelihood at the posterior mean times an Occam factor. Both are written as
deviances of observed from expected counts, in which nothing large cancels.
"""

from typing import Any, Self

import jax.numpy as jnp
import numpy as np
from jax import Array

from jbayes.bayes.conjugate.pair import Pair, SumRows
from jbayes.bayes.priors.proportions import sum_of_others
from jbayes.families.protocol import Family
from jbayes.numerics.arrays import leading
from jbayes.numerics.logspace import weighted
from jbayes.numerics.special import deviance, stirling_error, stirling_remainder
from jbayes.priors import Beta, Dirichlet, Gamma, Prior


def _narrowing(prior_count: Array, count: Array) -> Array:
    """The part of `log_rising` that is left once the deviances have taken the large terms."""
    prior_count = jnp.where(prior_count == 0, 1, prior_count)
    remainders = stirling_remainder(prior_count + count) - stirling_remainder(prior_count)
    return remainders - jnp.log1p(count / prior_count) / 2


class Counts(Pair):
    def _tally(self, x: Array) -> Any:
        """The summary of each row on its own."""
        raise NotImplementedError

    def _saturated(self, tally: Any) -> Array:
        """The log-probability of a row under the parameters that suit it best."""
        raise NotImplementedError

    def _misfit(self, summary: Any, at: Any) -> Array:
        """The deviance of `summary` from the posterior mean given `at`."""
        raise NotImplementedError

    def _log_occam(self, summary: Any) -> Array:
        raise NotImplementedError

    def log_marginal(self, summary: Any, reference: Any) -> Array:
        gain = self._misfit(summary, reference) - self._misfit(summary, summary)
        return self.over_columns(gain + self._log_occam(summary))

    def log_evidence(self, summary: Any, sum_rows: SumRows) -> Array:
        def log_likelihood(x: Array) -> Array:
            tally = self._tally(x)
            return self.over_columns(self._saturated(tally) - self._misfit(tally, summary))

        return sum_rows(log_likelihood) + self.over_columns(self._log_occam(summary))

    def log_predictive(self, x: Array) -> Array:
        tally = self._tally(x)
        log_likelihood = self._saturated(tally) - self._misfit(tally, tally)
        return self.over_columns(log_likelihood + self._log_occam(tally))


class GammaPoisson(Counts):
    """A summary is the number of observed cells and their total."""

    @classmethod
    def default_prior(cls, family: Any, x: Array) -> Prior:
        mean = jnp.nanmean(x, axis=0)
        return Gamma(jnp.ones_like(mean), 1 / jnp.where(mean > 0, mean, 1))

    def summarize(self, near: Any, statistics: Any) -> tuple[Array, ...]:
        return tuple(sums.reshape(near.rate.shape) for sums in statistics)

    def _tally(self, x: Array) -> tuple[Array, Array]:
        return (~jnp.isnan(x)).astype(x.dtype), jnp.nan_to_num(x)

    def _saturated(self, tally: Any) -> Array:
        return -stirling_error(tally[1])

    def _misfit(self, summary: Any, at: Any) -> Array:
        return deviance(
            summary[1], summary[0] * leading(self.posterior(at).expectation(), summary[0])
        )

    def _log_occam(self, summary: Any) -> Array:
        prior = self.prior.against(summary[0].shape)
        return _narrowing(prior.shape, summary[1]) - self._misfit(
            (prior.rate, prior.shape), summary
        )


class DirichletMultinomial(Counts):
    """A summary is the count of each outcome, along its last axis."""

    joint = True

    @classmethod
    def default_prior(cls, family: Any, x: Array) -> Prior:
        return Dirichlet(jnp.ones(family.probs.shape[-1], x.dtype))

    @classmethod
    def build(cls, prior: Any, family: Any, x: Array) -> Self:
        if not isinstance(prior, Dirichlet):
            return super().build(prior, family, x)
        symbols, given = family.probs.shape[-1], prior.concentration
        if given.ndim and given.shape[-1] != symbols:
            raise ValueError(
                f"prior.concentration has {given.shape[-1]} entries for {symbols} symbols: "
                "give one for each"
            )
        pair = super().build(Dirichlet(given * np.ones(symbols, given.dtype)), family, x)
        padding = family.own_parameters()["probs"].padding
        return pair.replace(
            prior=Dirichlet(jnp.where(np.atleast_1d(padding)[0], 0, pair.prior.concentration))
        )

    @property
    def _imagined(self) -> Array:
        """The prior, as counts of outcomes."""
        return self.prior.concentration

    def summarize(self, near: Family, statistics: Any) -> Array:
        return statistics

    def _tally(self, x: Array) -> Array:
        return jnp.nan_to_num(x)

    def _saturated(self, tally: Array) -> Array:
        return stirling_error(tally.sum(axis=-1)) - stirling_error(tally).sum(axis=-1)

    def _misfit(self, summary: Array, at: Array) -> Array:
        counts = leading(self._imagined, at) + at
        probs = leading(counts / counts.sum(axis=-1, keepdims=True), summary)
        return deviance(summary, summary.sum(axis=-1, keepdims=True) * probs).sum(axis=-1)

    def _log_occam(self, summary: Array) -> Array:
        imagined = leading(self._imagined, summary)
        whole = _narrowing(imagined.sum(axis=-1), summary.sum(axis=-1))
        return _narrowing(imagined, summary).sum(axis=-1) - whole - self._misfit(imagined, summary)


class DirichletCategorical(DirichletMultinomial):
    """Single trials have no combinatorial factor, so their rows need no second look."""

    joint = False

    def _log_probs(self, summary: Array | float) -> Array:
        counts = self._imagined + summary
        return -jnp.log1p(sum_of_others(counts) / jnp.where(counts > 0, counts, 1))

    def log_evidence(self, summary: Array, sum_rows: SumRows) -> Array:
        log_likelihood = weighted(summary, self._log_probs(summary)).sum(axis=-1)
        return self.over_columns(log_likelihood + self._log_occam(summary))

    def log_predictive(self, x: Array) -> Array:
        codes = jnp.nan_to_num(x).astype(int)[..., None]
        cells = jnp.take_along_axis(self._log_probs(0)[None], codes, axis=-1)[..., 0]
        return self.over_columns(jnp.where(jnp.isnan(x), 0, cells))


class BetaBinomial(DirichletMultinomial):
    """The two outcomes are failure and success, in that order."""

    joint = False

    @classmethod
    def default_prior(cls, family: Any, x: Array) -> Prior:
        return Beta(*jnp.ones(2, x.dtype))

    @property
    def _imagined(self) -> Array:
        return self.prior.as_dirichlet().concentration

    def summarize(self, near: Any, statistics: Any) -> Array:
        return jnp.stack([sums.reshape(near.probs.shape) for sums in statistics[::-1]], axis=-1)

    def posterior(self, summary: Array) -> Beta:
        return self.prior.updated((summary[..., 1], summary[..., 0]))

    def _tally(self, x: Array) -> Array:
        return jnp.nan_to_num(jnp.stack([leading(self.family.trials, x) - x, x], axis=-1))


class BetaBernoulli(BetaBinomial, DirichletCategorical):
    """The beta's two outcomes, in single trials."""
