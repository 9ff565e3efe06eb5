"""Student's t with correlated columns."""

from typing import Any, Self

import jax
import jax.numpy as jnp
from jax import Array, lax

from jbayes.families import correlated, heavy_tails
from jbayes.families.multivariate import MultivariateNormal
from jbayes.families.protocol import Family
from jbayes.families.radius import FAR, Radius, inflation, next_df
from jbayes.families.rules import Rules
from jbayes.families.student import StudentT
from jbayes.fast.route import Kernel, Route, each_component
from jbayes.numerics import covariances, draws
from jbayes.numerics.arrays import ArrayLike
from jbayes.numerics.constraints import COVARIANCE, REAL, TAIL
from jbayes.numerics.parameters import parameter

_NAMES = {"location": "mean", "scale": "covariance"}


class MultivariateStudentT(Family):
    """The t law with `location` `(K, D)`, `scale` `(K, D, D)` and `df` `(K,)`.

    Its covariance is scale df / (df - 2).

    >>> family = jb.MultivariateStudentT([[0.0, 0.0]], [[[1.0, 0.5], [0.5, 1.0]]], [3.0])
    >>> print(family.log_prob([[1.0, 1.0], [1.0, np.nan]]).round(3))
    [[-2.613]
     [-1.576]]
    """

    location: ArrayLike = parameter(REAL)
    scale: ArrayLike = parameter(COVARIANCE)
    df: ArrayLike = parameter(TAIL)

    ranks = (2,)
    takes_priors = ("df",)
    start_steps = heavy_tails.START_STEPS

    @property
    def _normal(self) -> MultivariateNormal:
        return MultivariateNormal().replace(mean=self.location, covariance=self.scale)

    @property
    def _margins(self) -> StudentT:
        scale = jnp.sqrt(covariances.diagonal(self.scale))
        df = jnp.broadcast_to(self.df[:, None], scale.shape)
        return StudentT().replace(location=self.location, scale=scale, df=df)

    def _drawn_in(self, x: Array) -> tuple[Array, Array]:
        """Rows no more than `FAR`, and what that took from the log of their squared distance."""
        location, scale = lax.stop_gradient((self.location, self._margins.scale))
        center, reach = location[0, :, None], FAR * (scale.max(axis=0) + jnp.ptp(location, axis=0))
        size = jnp.fmax(abs(x - center) / reach[:, None], 1).max(axis=0, keepdims=True)
        return jnp.where(size > 1, center + (x - center) / size, x), 2 * jnp.log(size[0])

    def kernel(self, route: Route) -> Kernel:
        whole = self._complete_rows(route._replace(complete=True))
        return whole if route.complete else correlated.either(whole, self._rows_with_gaps(route))

    def _complete_rows(self, route: Route) -> Kernel:
        def radius(x: Array) -> tuple[Array, Radius]:
            x, beyond = self._drawn_in(x)
            squared = jnp.maximum(2 * (level - normal.score(x)), 0)
            return x, Radius(df, len(x), squared, jnp.log1p(squared / df) + beyond[None])

        def gather(x: Array, weights: Array) -> tuple:
            x, found = radius(x)
            return normal.gather(x, weights * found.emphasis()), _sums(found, weights)

        normal, df = self._normal.kernel(route), self.df[:, None]
        level = correlated.level(covariances.whitener(self.scale))[:, None]
        return Kernel(lambda x: level + radius(x)[1].log_density(), gather)

    def _rows_with_gaps(self, route: Route) -> Kernel:
        def for_each(function: Any, x: Array, *weights: Array) -> Any:
            def one(location: Array, scale: Array, df: Array, *weights: Array) -> Any:
                law = correlated.condition(location, scale, near)
                log = jnp.log1p(law.distance / df) + beyond
                return function(law, Radius(df, cells, law.distance, log), *weights)

            (near, beyond), cells = self._drawn_in(x), (~jnp.isnan(x)).sum(axis=0).astype(x.dtype)
            own = self.location, self.scale, self.df, *weights
            return each_component(one, own, len(x) * x.size, route.device)

        def score(law: correlated.Conditional, radius: Radius) -> Array:
            return jnp.where(radius.cells > 0, law.level + radius.log_density(), 0)

        def gather(law: correlated.Conditional, radius: Radius, weights: Array) -> tuple:
            weights = jnp.where(radius.cells > 0, weights, 0)
            return law.moments(weights, radius.emphasis()), _sums(radius, weights)

        return Kernel(lambda x: for_each(score, x), lambda x, w: for_each(gather, x, w))

    def weighed_gaps(self, gaps: Array, route: Route) -> tuple[Array, Array]:
        law = correlated.condition(self.location[0], self.scale[0], self._drawn_in(gaps)[0])
        cells = (~jnp.isnan(gaps)).sum(axis=0).astype(gaps.dtype)
        return law.gap, ((self.df[0] + cells) / (self.df[0] + law.distance))[None]

    def width(self, route: Route) -> int:
        return self._normal.width(route)

    def maximize_under(self, statistics: Any, rules: Rules) -> Self:
        (moments, sums), old = statistics, self._margins
        normal = self._normal.maximize_under(moments, rules.renamed(**_NAMES))
        scale = normal.covariance
        if "scale" in rules.tied:
            scale *= inflation(self.df, sums[0], moments.mass, rules)[:, None, None]
        volumes = covariances.log_determinant(covariances.cholesky(jnp.stack([self.scale, scale])))
        jump = (abs(normal.mean - self.location) / old.scale).max(axis=1)
        df = next_df(self, sums, scale.shape[-1], volumes[1] - volumes[0], jump, rules)
        return self.replace(location=normal.mean, scale=scale, df=df)

    def is_far_from(self, other: Self) -> Array:
        return self._normal.is_far_from(other._normal)

    def start(self, x: Array, k: int) -> Self:
        family = super().start(x, k)
        return family.replace(df=family.df[:, 0])

    def scaled_to(self, x: Array, weights: Array) -> Self:
        margins = self._margins.scaled_to(x, weights)
        return self.replace(
            location=margins.location, scale=self.scale * margins.scale[:, None] ** 2
        )

    def coordinates(self, x: Array, weights: Array) -> Array:
        return self._margins.coordinates(x, weights)

    def humps(self, x: Array, members: Array) -> list[tuple[Array, Array]]:
        return self._margins.humps(x, members)

    def units(self) -> dict[str, Array]:
        return super().units() | {"location": self._margins.scale}

    def location_axes(self) -> dict[str, Array]:
        return {"location": self._normal.location_axes()["mean"]}

    def floors(self, x: Array, present: Array) -> dict[str, Array]:
        return {"scale": self._margins.floors(x, present)["scale"] ** 2}

    def spikes(self, counts: Array, rules: Rules) -> tuple[Array, Array]:
        return self._normal.spikes(counts, rules.renamed(**_NAMES))

    def sample(self, key: Array, labels: Array) -> Array:
        noise_key, gamma_key = jax.random.split(key)
        noise = self._normal.replace(mean=0 * self.location).sample(noise_key, labels)
        gap = draws.gamma_power(gamma_key, self.df[labels, None] / 2, -0.5, noise)
        return jnp.nan_to_num(self.location[labels] + gap)

    def cdf(self, x: Array) -> Array:
        return self._margins.cdf(x)

    def survival(self, x: Array) -> Array:
        return self._margins.survival(x)

    def expectation(self) -> Array:
        return self.location

    def predict_cells(self, x: Array, posterior: Array) -> Array:
        return self._normal.predict_cells(x, posterior)


def _sums(radius: Radius, weights: Array) -> tuple:
    return tuple((weights * term).sum(axis=-1) for term in (1, *radius.slopes()))
