"""Rows of counts over one alphabet."""

import dataclasses
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jbayes import priors
from jbayes.families.protocol import Family
from jbayes.families.rules import Rules
from jbayes.fast import counts
from jbayes.fast.route import Kernel, Route, each_component
from jbayes.numerics.arrays import ArrayLike, as_float, gram, matmul
from jbayes.numerics.checks import require
from jbayes.numerics.constraints import SIMPLEX
from jbayes.numerics.logspace import divide
from jbayes.numerics.parameters import parameter
from jbayes.numerics.special import deviance, stirling_error


class Multinomial(Family):
    """P(x) = n! prod(probs^x / x!) for a row of counts with total n; `probs` is `(K, V)`.

    The law is conditional on each row's total, so a row with missing cells is a multinomial over
    its other cells. `trials` is the total of the rows that `sample` draws, or None if they have no
    one total.

    >>> print(np.exp(jb.Multinomial([[0.5, 0.5], [0.9, 0.1]]).log_prob([[1, 1]])).round(3))
    [[0.5  0.18]]
    """

    probs: ArrayLike = parameter(SIMPLEX)
    trials: ArrayLike = dataclasses.field(default=1, kw_only=True)

    discrete = True
    conjugate = priors.Dirichlet
    ranks = (2,)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.trials is not None:
            self._settle(trials=as_float(self.trials))

    @property
    def _total(self) -> Array:
        if self.trials is None:
            raise ValueError("the rows have no one total: set it, as in family.replace(trials=20)")
        return self.trials

    def check_constants(self, name: str) -> None:
        if self.trials is None:
            return
        whole = (self.trials >= 0) & (self.trials % 1 == 0)
        require(whole, f"{name}.trials", "it must be a whole number from 0", self.trials)

    def _share_seen(self, seen: Array, route: Route) -> Array:
        """`(K, n)`: the probability of each row's observed cells."""
        if route.complete:
            return self.probs.sum(axis=1, keepdims=True)
        return matmul(self.probs, seen.astype(self.probs.dtype))

    def kernel(self, route: Route) -> Kernel:
        def exact(block: Array) -> Array:
            def one(probs: Array, share: Array) -> Array:
                expected = probs[:, None] * divide(total, share)[None]
                return orders - jnp.where(seen, deviance(x, expected), 0).sum(axis=0)

            x, seen = counts.split_gaps(block, route)
            total, shares = x.sum(axis=0), self._share_seen(seen, route)
            orders = route.device.stored(stirling_error(total) - stirling_error(x).sum(axis=0))
            return each_component(one, (self.probs, shares), x.size, route.device)

        def expanded(block: Array) -> Array:
            x, seen = counts.split_gaps(block, route)
            total, share = x.sum(axis=0, keepdims=True), self._share_seen(seen, route)
            orders = counts.log_factorials(total) - counts.log_factorials(x)
            kept = total * jnp.log(jnp.where(share > 0, share, 1))
            return counts.log_product(self.probs, x) - kept + orders

        def score(block: Array) -> Array:
            # The expansion's error grows with the total, the log-probability with the alphabet.
            size = jnp.nansum(block, axis=0).max() / len(block)
            return counts.if_modest(size, expanded, exact)(block)

        def gather(block: Array, weights: Array) -> Array:
            x, seen = counts.split_gaps(block, route)
            if route.complete:
                return gram(weights, x)
            scale = divide(weights * x.sum(axis=0, keepdims=True), self._share_seen(seen, route))
            return gram(weights, x) + self.probs * matmul(scale, (~seen).astype(x.dtype).T)

        return Kernel(score if route.expands else exact, gather)

    def maximize_under(self, statistics: Array, rules: Rules) -> Self:
        return self.replace(probs=rules.probabilities("probs", self.probs, statistics))

    def sample(self, key: Array, labels: Array) -> Array:
        return jax.random.multinomial(key, self._total, self.probs[labels]).astype(int)

    def sample_like(self, key: Array, labels: Array, x: Array) -> Array:
        probs = jnp.where(jnp.isnan(x), 0, self.probs[labels])
        probs = divide(probs, probs.sum(axis=1, keepdims=True))
        drawn = jax.random.multinomial(key, jnp.nansum(x, axis=1), probs, dtype=x.dtype)
        return jnp.where(jnp.isnan(x), x, drawn)

    def expectation(self) -> Array:
        return self._total * self.probs

    def outcomes(self) -> np.ndarray:
        return np.full(self.probs.shape[1:], np.asarray(self._total) + 1)

    def is_outcome(self, x: Array) -> Array:
        return x.sum(axis=1) == self.trials

    def predict_cells(self, x: Array, posterior: Array) -> Array:
        share = self._share_seen(~jnp.isnan(x.T), Route()).T
        usual = jnp.nan if self.trials is None else self.trials
        totals = divide(jnp.nansum(x, axis=1, keepdims=True), share, usual)
        return matmul(posterior * totals, self.probs)

    def coordinates(self, x: Array, weights: Array) -> Array:
        return jnp.sqrt(x / jnp.nansum(x, axis=1, keepdims=True))
