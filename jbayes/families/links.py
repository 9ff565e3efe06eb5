"""The scales on which a location, or a lagged value, is linear."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jbayes.numerics import constraints

#: A logarithm is cut off here, so that sums of its exponentials stay finite.
_MOST_LOG = 60.0


class Link(NamedTuple):
    #: `(xp, values)`, where `xp` is NumPy or JAX's.
    forward: Callable[[Any, Array], Array]
    inverse: Callable[[Array], Array]


IDENTITY = Link(lambda xp, x: x, lambda eta: eta)
LOG = Link(lambda xp, x: xp.log(x), lambda eta: jnp.exp(jnp.clip(eta, -_MOST_LOG, _MOST_LOG)))
LOG_1P = Link(lambda xp, x: xp.log1p(x), jnp.expm1)
LOGIT = Link(
    lambda xp, x: xp.log(x) - xp.log1p(-x),
    lambda eta: jnp.minimum(jax.nn.sigmoid(jnp.maximum(eta, -_MOST_LOG)), _below_one(eta)),
)

#: The link of a leading parameter, by its constraint.
LINKS = {
    constraints.REAL: IDENTITY,
    constraints.POSITIVE: LOG,
    constraints.NONNEGATIVE: LOG,
    constraints.MAGNITUDE: LOG,
    constraints.PROBABILITY: LOGIT,
    constraints.FRACTION: LOGIT,
}


def below_least_log(eta: Array) -> Array:
    """The part of a very negative predictor that an inverse link cuts off."""
    return jnp.minimum(eta + _MOST_LOG, 0)


def _below_one(like: Array) -> Any:
    return 1 - jnp.finfo(like.dtype).epsneg
