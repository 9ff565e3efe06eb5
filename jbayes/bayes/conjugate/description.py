"""What a prior or a posterior looks like. Each function also takes an array of laws."""

from typing import Any

import jax.numpy as jnp
from jax import Array

from jbayes.bayes.conjugate.pairing import require_prior
from jbayes.numerics.arrays import ArrayLike, as_float, take
from jbayes.numerics.checks import require
from jbayes.numerics.host import check_count
from jbayes.priors import MeanAndVariance, NormalInverseGamma, NormalInverseWishart, Prior
from jbayes.verbs import verb


def _checked(prior: Prior) -> Prior:
    require_prior(prior)
    prior.check("prior")
    return prior.broadcast()


def log_density(prior: Prior, value: Any) -> Array:
    """log p(value), broadcast against the prior's leading axes; -inf outside its support.

    A value is a probability, a probability vector or a rate. For the normal priors it is a pair,
    `(mean, variance)` or `(mean, covariance)`.

    >>> round(float(jnp.exp(jb.conjugate.log_density(jb.priors.Beta(3, 9), 0.25))), 4)
    3.0972
    """
    if not isinstance(prior, NormalInverseGamma | NormalInverseWishart):
        return _log_density(prior, as_float(value))
    if not isinstance(value, tuple | list) or len(value) != 2:
        raise ValueError("value must be a pair, (mean, variance) or (mean, covariance)")
    return _log_density(prior, MeanAndVariance(*map(as_float, value)))


@verb()
def _log_density(prior: Prior, value: Any) -> Array:
    _checked(prior).check_value(value)
    return prior.log_density(value)


@verb("n")
def sample(key: Array, prior: Prior, n: int | None = None) -> Any:
    """One value from each law, or `n` of them along a new first axis.

    >>> mean, variance = jb.conjugate.sample(
    ...     jax.random.key(0), jb.priors.NormalInverseGamma(0, 1, 2, 2), 5
    ... )
    >>> variance.shape
    (5,)
    """
    check_count(0 if n is None else n, "n", 0)
    batch = _checked(prior).batch_shape()
    return prior.broadcast(batch if n is None else (n, *batch)).draw(key)


@verb()
def mean(prior: Prior) -> Any:
    """The expected value. A variance whose law has too heavy a tail gets inf.

    >>> float(jb.conjugate.mean(jb.priors.Beta(3, 9)))
    0.25
    """
    return _checked(prior).expectation()


@verb()
def mode(prior: Prior) -> Any:
    """The value of highest density, which is the MAP estimate. NaN if there is no single one.

    >>> round(float(jb.conjugate.mode(jb.priors.Beta(3, 9))), 3)
    0.2
    """
    return _checked(prior).mode()


@verb()
def interval(prior: Prior, mass: ArrayLike = 0.95) -> tuple[Any, Any]:
    """`(low, high)`, shaped like values, that leave (1 - mass) / 2 of each marginal on each side.

    For both normal priors each end is a pair `(mean, variance)`, with one entry for each column.

    >>> print(np.round(jb.conjugate.interval(jb.priors.Beta(89, 13), 0.95), 4))
    [0.8017 0.9296]
    """
    require_mass(mass)
    ends = _checked(prior).interval((1 - mass) / 2)
    return take(ends, 0), take(ends, 1)


def require_mass(mass: Array) -> None:
    if jnp.ndim(mass):
        raise ValueError(f"mass has shape {jnp.shape(mass)}: pass one number; jax.vmap takes many")
    require((mass > 0) & (mass < 1), "mass", "it must lie between 0 and 1", mass)
