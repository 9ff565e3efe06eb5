"""Student's t: a normal law whose rows each have their variance divided by a gamma variable."""

from typing import Any, Self

import jax
import jax.numpy as jnp
from jax import Array

from jbayes.families import heavy_tails
from jbayes.families.elementwise import Elementwise
from jbayes.families.floors import median_and_spread, variance_floor
from jbayes.families.normal import Normal
from jbayes.families.radius import FAR, Radius, inflation, next_df
from jbayes.families.rules import Rules
from jbayes.numerics import draws
from jbayes.numerics.arrays import ArrayLike, by_column
from jbayes.numerics.constraints import POSITIVE, REAL, TAIL
from jbayes.numerics.moments import Moments
from jbayes.numerics.parameters import parameter
from jbayes.numerics.special import LOG_2PI
from jbayes.numerics.tails import student_tail


class StudentT(Elementwise):
    """location + scale T, where T has `df` degrees of freedom. All are `(K,)`, or all `(K, D)`.

    A fitted `df` in the millions says that the tails are no heavier than a normal's. Forecasts and
    `jb.impute` take the location for the mean, which does not exist unless `df` is over 1.

    >>> print(jb.StudentT([0.0, 0.0], [1.0, 2.0], [1.0, 5.0]).log_prob([1.0]).round(3))
    [[-1.838 -1.808]]
    """

    location: ArrayLike = parameter(REAL)
    scale: ArrayLike = parameter(POSITIVE)
    df: ArrayLike = parameter(TAIL)

    takes_zero = True
    takes_priors = ("df",)
    start_steps = heavy_tails.START_STEPS

    @property
    def _normal(self) -> Normal:
        return Normal().replace(mean=self.location, variance=self.scale**2)

    def _for_normal(self, rules: Rules) -> Rules:
        squared = {"scale": rules.floor["scale"] ** 2} if "scale" in rules.floor else {}
        return rules.replace(floor=squared).renamed(location="mean", scale="variance")

    def _radius(self, x: Array) -> tuple[Array, Radius]:
        """Also x - location, cut off where it is `FAR`."""
        gap, width = x - self.location, self.scale * jnp.sqrt(self.df)
        near = jnp.clip(gap, -FAR * width, FAR * width)
        # Where the square might overflow, the same logarithm is taken of a part of its root.
        far, part = abs(gap) > FAR**2 * width, jnp.finfo(gap.dtype).eps ** -1 / FAR**2
        square = (jnp.where(far, 0, gap) / width) ** 2
        log = jnp.log1p(jnp.where(far, abs(gap) * (part / width), square))
        log = jnp.where(far, 2 * (log - jnp.log(part)), log)
        return near, Radius(self.df, 1.0, (near / self.scale) ** 2, log)

    def log_density(self, x: Array) -> Array:
        return self._radius(x)[1].log_density() - (LOG_2PI / 2 + jnp.log(self.scale))

    def cell_statistics(self, x: Array) -> tuple:
        gap, radius = self._radius(x)
        mass = radius.emphasis()
        return Moments(mass, mass * gap, mass * gap * gap), (1, *radius.slopes())

    def link_slopes(self, x: Array, eta: Array) -> tuple[Array, Array]:
        moments, _ = self.cell_statistics(x)
        return moments.first, moments.mass

    def maximize_under(self, statistics: Any, rules: Rules) -> Self:
        moments, sums = self.shaped(statistics)
        normal = self._normal.maximize_under(moments, self._for_normal(rules))
        scale = jnp.sqrt(normal.variance * inflation(self.df, sums[0], moments.mass, rules))
        scale = rules.bounded("scale", self.parameters()["scale"], scale)
        growth, jump = jnp.log(scale / self.scale), abs(normal.mean - self.location) / scale
        df = next_df(self, sums, 1, growth, jump, rules)
        return self.replace(location=normal.mean, scale=scale, df=df)

    def is_far_from(self, other: Self) -> Array:
        return self._normal.is_far_from(other._normal)

    def scaled_to(self, x: Array, weights: Array) -> Self:
        found = median_and_spread(by_column(x), weights > 0)
        location, scale = self.shaped([jnp.tile(part, len(self.df)) for part in found])
        return self.replace(location=location, scale=scale)

    def coordinates(self, x: Array, weights: Array) -> Array:
        """Outliers are drawn in, so that none gets a cluster to itself."""
        median, spread = median_and_spread(by_column(x), weights > 0)
        scores = (by_column(x) - median[None]) / (2 * spread)[None]
        return jnp.arcsinh(jnp.clip(scores, -1e6, 1e6)) * 2

    def humps(self, x: Array, members: Array) -> list[tuple[Array, Array]]:
        """Wallace's transformation of a t to a normal."""
        family, x = self.against(x)
        gap, radius = family._radius(x)
        return [((jnp.sign(gap) * jnp.sqrt(radius.log)).reshape(*gap.shape[:2], -1), members)]

    def units(self) -> dict[str, Array]:
        return super().units() | {"location": self.scale}

    def floors(self, x: Array, present: Array) -> dict[str, Array]:
        floor = variance_floor(by_column(x), present, quantile=0.1)  # The tails have wide gaps.
        return {"scale": jnp.sqrt(floor).reshape(x.shape[1:])}

    def spikes(self, counts: Array, rules: Rules) -> tuple[Array, Array]:
        return self._normal.spikes(counts, self._for_normal(rules))

    def sample(self, key: Array, labels: Array) -> Array:
        noise_key, gamma_key = jax.random.split(key)
        noise = jax.random.normal(noise_key, self.df[labels].shape, self.df.dtype)
        gap = draws.gamma_power(gamma_key, self.df[labels] / 2, -0.5, noise * self.scale[labels])
        return jnp.nan_to_num(self.location[labels] + gap)

    def tail(self, x: Array, upper: bool) -> Array:
        gap = (self.location - x if upper else x - self.location) / self.scale
        outer = student_tail(self.df, gap)[0] / 2
        return jnp.where(gap < 0, outer, 1 - outer)

    def expectation(self) -> Array:
        return self.location
