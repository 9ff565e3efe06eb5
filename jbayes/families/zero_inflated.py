"""More zeros than a family allows."""

import dataclasses
from typing import Any, Self

import jax
import jax.numpy as jnp
from jax import Array

from jbayes.families.bernoulli import maximize_odds
from jbayes.families.conditional import responses, scored, with_responses
from jbayes.families.elementwise import Elementwise
from jbayes.families.links import IDENTITY
from jbayes.families.rules import Rules
from jbayes.families.wrapper import Wrapper
from jbayes.fast.route import Kernel, Route
from jbayes.numerics.arrays import ArrayLike, add_up, by_column, gram
from jbayes.numerics.constraints import PROBABILITY
from jbayes.numerics.logspace import log, normalize
from jbayes.numerics.moments import column_moments
from jbayes.numerics.parameters import parameter


class ZeroInflated(Wrapper):
    """0 with probability `probs`, `(K,)` or `(K, D)`, and otherwise a draw from `family`.

    A family of counts draws zeros of its own too. For a continuous one, a zero scores log `probs`.

    >>> family = jb.ZeroInflated(jb.Poisson([2.0]), probs=[0.25])
    >>> print(np.exp(family.log_prob([0, 1])).round(3))
    [[0.352]
     [0.203]]
    """

    family: Any
    _: dataclasses.KW_ONLY
    probs: ArrayLike = parameter(PROBABILITY)

    inner_field = "family"
    takes_priors = ("probs",)

    def __post_init__(self) -> None:
        super().__post_init__()
        inner = self.family
        if inner.by_name() or inner.circular or inner.reads_text or 1 not in inner.ranks:
            raise TypeError(
                f"ZeroInflated takes a family of single counts or amounts, not {inner}: "
                "for several kinds of column, put one for each in a jb.Product"
            )
        if getattr(inner, "lags", 0) and not inner.discrete and inner.scale is not IDENTITY:
            raise ValueError(
                "lags enter on the link's scale, where a zero is infinite: give the Regression a "
                "column of the earlier values, on a scale of your choice, as an input"
            )

    def inner_rows(self, x: Any) -> Any:
        y = responses(x)
        return with_responses(x, jnp.where(y == 0, jnp.nan, y))

    @property
    def _zeros_differ(self) -> bool:
        """Whether the family draws zeros of its own, with a chance that depends on the row."""
        return self.discrete and self.is_conditional

    def _zeros(self) -> Array:
        """A block with one row for each column, which is 0 there and missing elsewhere."""
        block = jnp.where(jnp.eye(self.probs[0].size, dtype=bool), 0, jnp.nan)
        return block.reshape(*self.probs.shape[1:], -1).astype(self.probs.dtype)

    def _at_zero(self) -> tuple[Array, Array]:
        """`(2, K, D)` shares of a zero that are extra and the family's own, and log P(0)."""
        probs, own = by_column(self.probs), -jnp.inf
        if self.discrete:
            own = self.family.on_blocks(Route()).score(self._zeros())
        return normalize(jnp.stack([log(probs), log(1 - probs) + own]))

    def kernel_judged_by(self, original: Self, route: Route) -> Kernel:
        if self._zeros_differ:
            return self._kernel_by_row(original, route)

        def score(block: Array) -> Array:
            zero, other = (kind[:, None] for kind in _kinds(block))
            choice = jnp.where(zero, log_zero.T[..., None], jnp.where(other, log_rest, 0))
            return inner.score(self.inner_rows(block)) + add_up(choice)

        def gather(block: Array, weights: Array) -> tuple:
            zeros, others = (gram(weights, kind.astype(weights.dtype)) for kind in _kinds(block))
            return *(zeros[None] * shares), others, inner.gather(self.inner_rows(block), weights)

        inner = self.family.judged_by(original.family).on_blocks(route._replace(complete=False))
        shares, log_zero = original._at_zero()[0], self._at_zero()[1]
        log_rest = log(1 - by_column(self.probs)).T[..., None]
        return Kernel(score, gather)

    def _kernel_by_row(self, original: Self, route: Route) -> Kernel:
        def choice(family: Self, block: Any) -> tuple[Array, Array]:
            """`(2, K, n)` shares of a row that are an extra zero or the family's, and its score."""
            (zero, other), probs = _kinds(block), by_column(family.probs)
            own = log(1 - probs) + family.family.on_blocks(route).score(block)
            shares, scores = normalize(jnp.stack([jnp.where(zero, log(probs), -jnp.inf), own]))
            return jnp.where((zero | other)[None], shares, 0), jnp.where(zero | other, scores, 0)

        def gather(block: Any, weights: Array) -> tuple:
            extra, own = choice(original, block)[0] * weights[None]
            sums = (part.sum(axis=1, keepdims=True) for part in (extra, own))
            return *sums, 0.0, self.family.on_blocks(route).gather(block, own)

        return Kernel(lambda block: choice(self, block)[1], gather)

    def width(self, route: Route) -> int:
        return self.family.width(route._replace(complete=False))

    def after_choice(self, statistics: tuple, rules: Rules) -> tuple[Self, Any]:
        extra, own, others, inner = statistics
        if self.discrete and not self._zeros_differ:
            of_zeros = self.family.on_blocks(Route()).gather(self._zeros(), own)
            inner = jax.tree.map(jnp.add, inner, of_zeros)
        return self.replace(probs=maximize_odds(self.probs, (extra, own + others), rules)), inner

    def start(self, x: Any, k: int) -> Self:
        self.check_rank(y := responses(x))
        if y[0].size > 1 and (self.is_conditional or not isinstance(self.family, Elementwise)):
            raise ValueError(
                "ZeroInflated takes several columns only of a jb.Elementwise family without "
                "inputs, where they are independent: use jb.Product"
            )
        probs = jnp.full((k, *y.shape[1:]), 0.1, y.dtype)
        return self.replace(family=self.family.start(x, k), probs=probs)

    def scaled_to(self, x: Array, weights: Array) -> Self:
        return self.with_inner(self.family.scaled_to(self.inner_rows(x), weights))

    def coordinates(self, x: Array, weights: Array) -> Array:
        """A zero says nothing of the family's parameters, so it lies at their centre."""
        points = self.family.coordinates(self.inner_rows(x), weights)
        points = jnp.where(jnp.isnan(points), column_moments(points, weights)[0][None], points)
        y = responses(x)
        return jnp.hstack([points, by_column(jnp.where(y == 0, 0.5, 0 * y))])

    def humps(self, x: Array, members: Array) -> list[tuple[Array, Array]]:
        return self.family.humps(self.inner_rows(x), members)

    def spikes(self, counts: Array, rules: Rules) -> tuple[Array, Array]:
        drawn = counts * (1 - by_column(self.probs).mean(axis=1))
        return self.family.spikes(drawn, self.inner_rules(rules))

    def sample(self, key: Array, labels: Array) -> Array:
        zero_key, inner_key = jax.random.split(key)
        zero = jax.random.bernoulli(zero_key, self.probs[labels], mode="high")
        return jnp.where(zero, 0, self.family.sample(inner_key, labels))

    def cdf(self, x: Array) -> Array:
        return self._with_zero(jnp.asarray(x) >= 0, self.family.cdf(x))

    def survival(self, x: Array) -> Array:
        return self._with_zero(jnp.asarray(x) < 0, self.family.survival(x))

    def _with_zero(self, holds_zero: Array, tail: Array) -> Array:
        return jnp.where(holds_zero[:, None], self.probs[None], 0) + (1 - self.probs[None]) * tail

    def just_below(self, x: Array) -> Array:
        return x - 1 if self.discrete else jnp.where(x == 0, -jnp.finfo(x.dtype).tiny, x)

    def expectation(self) -> Array:
        return (1 - self.probs) * self.family.expectation()


def _kinds(block: Any) -> tuple[Array, Array]:
    """`(D, n)`: the cells that are 0, and the others that are scored."""
    x = scored(block)
    x = x.reshape(-1, x.shape[-1])
    return x == 0, abs(x) > 0
