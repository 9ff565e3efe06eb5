"""Squared distances between `(K, D)` centres and a block of data, by two routes."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jbayes.numerics.arrays import matmul
from jbayes.numerics.fusion import once
from jbayes.numerics.verbs import shapes


def squared_distances(centers: Array, columns: Array) -> Array:
    """`(K, N)` for columns `(D, N)`, from differences, which do not cancel."""
    return jnp.sum((centers.T[:, :, None] - columns[:, None, :]) ** 2, axis=0)


def worth_expanding(centers: int, x: Array) -> bool:
    """Whether a matrix product saves enough on the rows `x`, `(N, D)`, to pay for its checks."""
    return x.shape[1] > (16 if shapes().wide else 4) and centers * x.size > 1 << 17


def rounding(centers: Array) -> float:
    """The relative error of a sum over the columns: five standard deviations of it, or more."""
    return 2 * float(jnp.finfo(centers.dtype).eps) * (centers.shape[1] ** 0.5 + 1)


class Expansion(NamedTuple):
    """|x - c|^2 = |x|^2 + |c|^2 - 2 c.x, a matrix product, about an origin among the centres.

    Its error is within `rounding` times |x|^2 + |x - c|^2.
    """

    origin: Array
    slopes: Array
    intercepts: Array

    @classmethod
    def of(cls, centers: Array) -> "Expansion":
        spread = jnp.sum((centers - centers.mean(axis=0)) ** 2, axis=1, keepdims=True)
        typical = spread <= 2 * spread.mean()  # so that an outlier does not drag the origin away
        origin = jnp.mean(centers, axis=0, where=typical)
        moved = centers - origin
        # Centres at infinity fill the last vector, without which the product runs at half speed.
        spare = -len(centers) % 16 if len(centers) > 8 else 0
        intercepts = jnp.pad(row_dots(moved, moved), (0, spare), constant_values=jnp.inf)
        return cls(origin, jnp.pad(-2 * moved.T, ((0, 0), (0, spare))), intercepts)

    def __call__(self, x: Array) -> tuple[Array, Array]:
        """The squared distances, `(N, K)`, and |x|^2, `(N,)`, for rows `(N, D)`."""
        moved = once(x - self.origin)
        norms = once(row_dots(moved, moved))
        return matmul(moved, self.slopes) + self.intercepts + norms[:, None], norms


def row_dots(a: Array, b: Array) -> Array:
    """The product of each row of `a` with that of `b`. A CPU reduces short rows slowly."""
    if a.shape[1] > 16:
        return jnp.sum(a * b, axis=1)
    return jnp.asarray(sum(a[:, d] * b[:, d] for d in range(a.shape[1])))
