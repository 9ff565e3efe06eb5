"""The arguments of the k-means verbs: shapes are checked on the host, and values when compiled."""

import jax.numpy as jnp
import numpy as np
from jax import Array

from jbayes.numerics.arrays import ArrayLike, is_traced
from jbayes.numerics.checks import require, require_weights
from jbayes.numerics.host import as_data

_FINITE = "k-means needs finite numbers: drop or fill the row"
OVERFLOW = "its squared distances from the centres overflow: rescale the data"


def as_points(values: ArrayLike, name: str, fewest: int = 1) -> Array:
    """An `(N, D)` or `(N,)` array."""
    points = as_data(values, name)
    if points.ndim not in (1, 2) or 0 in points.shape[1:]:
        raise ValueError(
            f"{name} has shape {points.shape}: pass (N, D) or (N,), and use jax.vmap for a batch"
        )
    if len(points) < fewest:
        raise ValueError(f"{name} has {len(points)} rows, but at least {fewest} are needed")
    return points


def as_centers(centers: ArrayLike, x: Array) -> Array:
    centers = as_points(centers, "centers")
    if centers.shape[1:] != x.shape[1:]:
        raise ValueError(
            f"centers has shape {centers.shape} and x has shape {x.shape}: "
            "they must be (K, D) and (N, D), or (K,) and (N,)"
        )
    return centers


def checked_rows(points: Array, name: str, dtype: np.dtype) -> Array:
    """Finite floats of shape `(N, D)`."""
    points = points.astype(dtype)
    if not is_traced(points):
        require(jnp.isfinite(points), name, _FINITE, points)
    # The sum fails with any of its terms, and takes a third of the time of a look at each.
    require(jnp.isfinite(points.sum()), name, OVERFLOW)
    return points if points.ndim == 2 else points[:, None]


def checked_weights(weights: Array | None, x: Array) -> Array:
    """One weight for each row of `x`: floats, or flags where each row counts once or not at all."""
    if weights is None:
        return jnp.ones_like(x[:, 0], bool)
    if weights.dtype != bool:
        weights = weights.astype(x.dtype)
        require_weights(weights)
    require(weights.any(), "sample_weight", "at least one row needs a positive weight")
    return weights
