"""The arguments that the restaurant's functions share, converted and checked."""

import jax.numpy as jnp
import numpy as np
from jax import Array

from jbayes.numerics.arrays import ArrayLike, float_type
from jbayes.numerics.checks import require


def as_parameters(concentration: ArrayLike, discount: ArrayLike) -> tuple[Array, Array]:
    """Two scalars of one float type, with 0 <= discount < 1 and concentration > -discount."""
    for name, value in (("concentration", concentration), ("discount", discount)):
        if jnp.ndim(value):
            raise ValueError(
                f"{name} has shape {jnp.shape(value)}: pass one number, and use jax.vmap for many"
            )
    dtype = float_type(concentration, discount)
    concentration, discount = jnp.asarray(concentration, dtype), jnp.asarray(discount, dtype)
    require((discount >= 0) & (discount < 1), "discount", "it must lie in [0, 1)", discount)
    require(
        (concentration > -discount) & (concentration < jnp.inf),
        "concentration",
        "it must be finite and greater than minus the discount",
        concentration,
    )
    return concentration, discount


def as_counts(counts: ArrayLike, name: str, dtype: np.dtype) -> Array:
    """Whole numbers from 0, as floats."""
    counts = jnp.asarray(counts, dtype)
    whole = (counts >= 0) & (counts < jnp.inf) & (counts == jnp.floor(counts))
    require(whole, name, "customers are counted in whole numbers from 0", counts)
    return counts


def as_sizes(sizes: ArrayLike, dtype: np.dtype) -> Array:
    """The number of customers at each table, as floats."""
    if jnp.ndim(sizes) != 1:
        raise ValueError(
            f"sizes has shape {jnp.shape(sizes)}: pass one count for each table, "
            "and use jax.vmap for many restaurants"
        )
    return as_counts(sizes, "sizes", dtype)
