"""The prior on a multivariate normal's mean and covariance."""

import math
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jbayes.bayes.priors.normal import MeanAndVariance, NormalInverseGamma, NormalPrior
from jbayes.numerics import draws
from jbayes.numerics.arrays import ArrayLike, leading, matmul
from jbayes.numerics.checks import require
from jbayes.numerics.constraints import COVARIANCE, REAL
from jbayes.numerics.covariances import cholesky, diagonal, from_diagonal, log_determinant, whitener
from jbayes.numerics.moments import Summary
from jbayes.numerics.special import LOG_2PI, log_gamma_density

#: How far a matrix may be from symmetric, as a difference in correlation.
_ASYMMETRY = 1e-4


class MeanAndCovariance(NamedTuple):
    mean: Array
    covariance: Array


class NormalInverseWishart(NormalPrior):
    """covariance ~ InverseWishart(df, scale), and then mean ~ Normal(mean, covariance / count).

    It is conjugate to the multivariate normal family. `mean` is `(..., D)` and `scale` is
    `(..., D, D)`; `df` exceeds D - 1. Its values are pairs `(mean, covariance)`.

    >>> prior = jb.priors.NormalInverseWishart([0, 0], count=1, df=5, scale=[[4, 3], [3, 9]])
    >>> prior.expectation().covariance.tolist()
    [[2.0, 1.5], [1.5, 4.5]]
    """

    df: ArrayLike
    scale: ArrayLike

    event_axes = {"mean": 1, "scale": 2}  # noqa: RUF012
    positive = ("count",)

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.mean.ndim and self.scale.ndim:
            self._settle(mean=jnp.broadcast_to(self.mean, self.scale.shape[-1:]))
        _check_shapes(self.mean, self.scale, "scale")

    @property
    def dimension(self) -> int:
        return self.scale.shape[-1]

    def check(self, name: str = "prior") -> None:
        super().check(name)
        least = self.dimension - 1
        require(self.df > least, f"{name}.df", f"it must exceed D - 1 = {least}", self.df)
        COVARIANCE.check(f"{name}.scale", self.scale, _ASYMMETRY)

    def check_value(self, value: Any) -> None:
        _check_shapes(value[0], value[1], "covariance", self.dimension)
        REAL.check("mean", value[0])
        COVARIANCE.check("covariance", value[1], _ASYMMETRY)

    def updated(self, summary: Summary) -> Self:
        (count, mean, scatter), law = self.joined_with(summary), self.against(summary.count.shape)
        return self.replace(
            mean=mean, count=count, df=law.df + summary.count, scale=law.scale + scatter
        )

    def log_density_mean(self, mean: Array, spread: Array) -> Array:
        batch = np.broadcast_shapes(mean.shape[:-1], spread.shape[:-2], self.batch_shape())
        law, white = self.broadcast(batch), whitener(spread)
        gap = (leading(mean, law.mean) - law.mean)[..., None]
        white = leading(white, gap)
        distance = jnp.square(matmul(white, gap)).sum(axis=(-2, -1))
        constant = self.dimension * (jnp.log(law.count) - LOG_2PI)
        return (constant - law.count * distance) / 2 + log_determinant(white)

    def log_density_spread(self, spread: Array) -> Array:
        """Through Bartlett's gamma and normal variables."""
        d, white = self.dimension, whitener(spread)
        white, root, df = jnp.broadcast_arrays(
            white, cholesky(self.scale), self.df[..., None, None]
        )
        bartlett = matmul(white, root)
        gammas = jnp.square(diagonal(bartlett)) / 2
        index = leading(np.arange(d), gammas)
        on = log_gamma_density(gammas, (df[..., 0] - index) / 2, 1)
        on += (index + 2) * jnp.log(gammas) / 2
        off = jnp.square(jnp.tril(bartlett, -1)).sum(axis=(-2, -1)) / 2
        constant = d * (d - 1) / 4 * math.log(math.pi)
        return on.sum(axis=-1) - off - constant + (d + 1) * log_determinant(white)

    def draw(self, key: Array) -> MeanAndCovariance:
        full, d = self.broadcast(), self.dimension
        gamma_key, normal_key = jax.random.split(key)
        gammas = draws.gamma(
            gamma_key, (full.df[..., None] - leading(np.arange(d)[::-1], full.mean)) / 2
        )
        noise = jax.random.normal(normal_key, (*full.df.shape, d + 1, d), gammas.dtype)
        bartlett = jnp.tril(noise[..., :d, :], -1) + from_diagonal(jnp.sqrt(2 * gammas))
        root = jax.lax.linalg.triangular_solve(bartlett, cholesky(full.scale), lower=True)
        shift = matmul(root, noise[..., d, :, None])[..., 0] / jnp.sqrt(full.count[..., None])
        return MeanAndCovariance(full.mean + shift, matmul(root, root.mT))

    def expectation(self) -> MeanAndCovariance:
        full = self.broadcast()
        divisor = jnp.maximum(full.df - self.dimension - 1, 0)
        return MeanAndCovariance(full.mean, full.scale / divisor[..., None, None])

    def mode(self) -> MeanAndCovariance:
        full = self.broadcast()
        divisor = full.df + self.dimension + 2
        return MeanAndCovariance(full.mean, full.scale / divisor[..., None, None])

    def marginals(self) -> NormalInverseGamma:
        """The law of each column's own mean and variance."""
        count, shape = self.count[..., None], (self.df[..., None] - self.dimension + 1) / 2
        return NormalInverseGamma(self.mean, count, shape, diagonal(self.scale) / 2)

    def interval(self, tail: Array) -> MeanAndVariance:
        return self.marginals().interval(tail)


def _check_shapes(mean: Array, matrix: Array, name: str, size: int | None = None) -> None:
    square = mean.ndim > 0 and matrix.shape[-2:] == 2 * mean.shape[-1:]
    if not square or size not in (None, mean.shape[-1]):
        d = size or "D"
        raise ValueError(
            f"mean has shape {mean.shape} and {name} {matrix.shape}: "
            f"they must end in ({d},) and ({d}, {d})"
        )
