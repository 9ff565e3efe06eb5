"""The arguments of the k-means verbs, converted and checked."""

from collections.abc import Mapping

import jax.numpy as jnp
import numpy as np
from jax import Array

from jbayes.numerics.arrays import ArrayLike, float_type
from jbayes.numerics.blocks import require_each
from jbayes.numerics.host import as_data
from jbayes.numerics.verbs import require


def as_array(values: ArrayLike, name: str) -> ArrayLike:
    """Convert on the host. Centres have no names, so named columns could be matched wrongly."""
    names = list(values) if isinstance(values, Mapping) else list(getattr(values, "columns", ()))
    if len(names) > 1:
        raise ValueError(
            f"{name} has named columns, but k-means goes by position: fix their order by passing "
            f"an array, such as np.column_stack([{name}[column] for column in columns])"
        )
    return as_data(values[names[0]] if isinstance(values, Mapping) and names else values, name)


def check_count(value: int, name: str, least: int) -> None:
    if not isinstance(value, int | np.integer) or value < least:
        raise ValueError(f"{name} is {value!r}: pass a Python integer from {least}")


def as_rows(x: Array, name: str, dtype: np.dtype) -> Array:
    """Finite floats of shape `(N, D)`."""
    if x.ndim not in (1, 2):
        raise ValueError(
            f"{name} has shape {x.shape}: pass one row for each point, and use jax.vmap for a batch"
        )
    if not x.size:
        raise ValueError(f"{name} has shape {x.shape}: it needs at least one row and one column")
    x = x.astype(dtype)
    require_each(jnp.isfinite, x, name, "k-means needs finite numbers, so drop or fill in the row")
    return x.reshape(len(x), -1)


def as_centers_and_rows(centers: Array, x: Array) -> tuple[Array, Array]:
    dtype = float_type(centers, x)
    matrices = as_rows(centers, "centers", dtype), as_rows(x, "x", dtype)
    if centers.shape[1:] != x.shape[1:]:
        raise ValueError(
            f"centers has shape {centers.shape} and x has shape {x.shape}: "
            "they must be (K, D) and (N, D), or (K,) and (N,)"
        )
    return matrices


def as_weights(sample_weight: Array | None, x: Array) -> Array:
    """One weight for each row of `x`."""
    if sample_weight is None:
        return jnp.ones_like(x[:, 0])
    if sample_weight.shape != x.shape[:1]:
        raise ValueError(
            f"sample_weight has shape {sample_weight.shape}: pass one for each of {len(x)} rows"
        )
    weights = sample_weight.astype(x.dtype)
    valid = (weights >= 0) & (weights < jnp.inf)
    require(valid, "sample_weight", "weights must be finite and not negative", weights)
    require(jnp.any(weights > 0), "sample_weight", "at least one row needs a positive weight")
    return weights
