"""Directions and times of day."""

import math
from typing import Any, Self

import jax.numpy as jnp
from jax import Array, lax

from jbayes.families.concentrated import Concentrated
from jbayes.families.rules import Rules
from jbayes.numerics import angles, draws
from jbayes.numerics.arrays import ArrayLike, by_column, einsum
from jbayes.numerics.constraints import ANGLE, NONNEGATIVE
from jbayes.numerics.moments import column_moments
from jbayes.numerics.parameters import parameter


class VonMises(Concentrated):
    """Density in proportion to exp(concentration cos(x - mean)), both `(K,)` or `(K, D)`.

    Angles are radians, in any turn. Draws and fitted means lie from -pi to pi, and `cdf` starts
    at -pi for every component.

    >>> print(jb.VonMises([3.0, 0.0], [2.0, 0.0]).log_prob([-3.0]).round(3))
    [[-0.742 -1.838]]
    """

    mean: ArrayLike = parameter(ANGLE)
    concentration: ArrayLike = parameter(NONNEGATIVE)

    circular = takes_zero = True
    takes_priors = ("concentration",)

    def log_density(self, x: Array) -> Array:
        versine = 2 * angles.half_sine(angles.difference(x, self.mean)) ** 2
        return -self.concentration * versine - angles.log_normalizer(self.concentration)

    def cell_statistics(self, x: Array) -> tuple:
        """1, and sin and 1 - cos of the way from the mean."""
        gap = angles.difference(x, self.mean)
        sine, cosine = angles.half_sine(gap), angles.half_sine(math.pi - abs(gap))
        return 1, 2 * sine * cosine, 2 * sine**2

    def maximize_under(self, statistics: Any, rules: Rules) -> Self:
        count, sines, versines = self.shaped(statistics)
        pull = (rules.pooled("mean", self.concentration * s) for s in (sines, count - versines))
        turn = rules.keep("mean", jnp.zeros_like(sines), jnp.arctan2(*pull))
        versines += 2 * (count - versines) * jnp.sin(turn / 2) ** 2 - sines * jnp.sin(turn)
        concentration = self.best_precision(
            lambda value: count * angles.circular_variance(value) - versines, count, rules
        )
        return self.replace(
            mean=rules.keep("mean", self.mean, angles.wrapped(self.mean + turn)),
            concentration=jnp.where(self.concentration == 0, 0, concentration),
        )

    def steadied(self, x: Array) -> Array:
        return angles.wrapped(x)

    def coordinates(self, x: Array, weights: Array) -> Array:
        """Points on a circle, which is as large as makes their variance 1."""
        points = jnp.stack([jnp.cos(by_column(x)), jnp.sin(by_column(x))], axis=1)
        center = column_moments(points, weights)[0]
        variance = column_moments(((points - center[None]) ** 2).sum(axis=1), weights)[0]
        return by_column((points - center[None]) * lax.rsqrt(variance + 1e-20)[None, None])

    def humps(self, x: Array, members: Array) -> list[tuple[Array, Array]]:
        return [(angles.difference(by_column(x)[:, None], by_column(self.mean)[None]), members)]

    def units(self) -> dict[str, Array]:
        root = jnp.sqrt(1 + self.concentration)
        return {"mean": 1 / root, "concentration": root}

    def sample(self, key: Array, labels: Array) -> Array:
        return angles.wrapped(self.mean[labels] + draws.von_mises(key, self.concentration[labels]))

    def tail(self, x: Array, upper: bool) -> Array:
        def from_behind(point: Array) -> Array:
            """The mass up to `point` from opposite the mean, less 1 once it is past the mean."""
            gap = angles.difference(point, mean)
            return jnp.where(gap < 0, 1, -1) * angles.mass_beyond(abs(gap), self.concentration)

        x, mean = angles.wrapped(x), angles.wrapped(self.mean)
        arc = from_behind(x) - from_behind(jnp.full_like(mean, -math.pi))
        return jnp.clip((x < mean) - arc if upper else (x >= mean) + arc, 0, 1)

    def expectation(self) -> Array:
        return self.mean

    def resultants(self) -> Array:
        """`(2, K, ...)`: the means of sin x and of cos x."""
        length = 1 - angles.circular_variance(self.concentration)
        return jnp.stack([length * jnp.sin(self.mean), length * jnp.cos(self.mean)])

    def mean_under(self, probs: Array) -> Array:
        return jnp.arctan2(*einsum("nk,ck...->cn...", probs, self.resultants()))
