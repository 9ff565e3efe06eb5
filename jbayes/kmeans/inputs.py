"""The arguments of the k-means verbs: shapes are checked on the host, and values when compiled."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jbayes.numerics.arrays import ArrayLike, is_traced
from jbayes.numerics.blocks import require_weights
from jbayes.numerics.host import as_data, extended, padded_size
from jbayes.numerics.verbs import require

#: Host data of up to this many rows is padded, to spare compilations.
_MOST_PADDED = 8192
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


def padded(x: Array, sample_weight: ArrayLike | None, k: int, others: Any) -> tuple[Any, Any]:
    """The rows and their weights. Padding has weight 0, or False if no weights were given."""
    weights = (
        None
        if sample_weight is None
        else as_data(sample_weight, "sample_weight", check_spread=False)
    )
    if weights is not None and weights.shape != x.shape[:1]:
        raise ValueError(f"sample_weight has shape {weights.shape}, but x has {len(x)} rows")
    if isinstance(x, jax.Array) or len(x) > _MOST_PADDED or is_traced((weights, others)):
        return x, weights
    size = padded_size(len(x), k + x[0].size)
    weights = np.ones(len(x), bool) if weights is None else weights
    return extended(x, size), extended(weights, size, 0)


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
