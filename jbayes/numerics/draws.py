"""Random draws that keep their law in float32 at large parameters.

The acceptance tests of `jax.random.poisson` and `jax.random.gamma` subtract large numbers, and
from about a million they accept the wrong draws. These are the same methods on `deviance`.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jbayes.numerics.arrays import ArrayLike
from jbayes.numerics.special import as_floats, deviance, stirling_error


def _until_accepted(
    key: Array, attempt: Callable[[Array, Array], tuple[Array, Array]], start: Array, done: Array
) -> Array:
    """Repeat `attempt(key, value) -> (value, accepted)` for the entries that are not done."""

    def again(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        trip, value, done = state
        proposed, accepted = attempt(jax.random.fold_in(key, trip), value)
        return trip + 1, jnp.where(done, value, proposed), done | accepted

    return lax.while_loop(lambda state: ~state[2].all(), again, (jnp.int32(0), start, done))[1]


def poisson(key: Array, rate: ArrayLike, dtype: Any = int) -> Array:
    """One count for each rate, or -1 where it is negative, NaN or too large for `dtype`.

    Rates under 10 invert the distribution function. The others use Hormann's transformed
    rejection, as an offset from the whole part of the rate, so that odd counts stay possible.
    """
    (rate,) = as_floats(lax.stop_gradient(jnp.asarray(rate)))
    dtype = jax.dtypes.canonicalize_dtype(dtype)
    most = (jnp.iinfo if jnp.issubdtype(dtype, jnp.integer) else jnp.finfo)(dtype).max
    valid = (rate >= 0) & (rate < 0.999 * float(most))
    small = rate < 10
    whole, part = jnp.floor(rate), rate - jnp.floor(rate)
    b = 0.931 + 2.53 * jnp.sqrt(rate)
    a = 0.02483 * b - 0.059

    def attempt(key: Array, _: Array) -> tuple[Array, Array]:
        u, v = jax.random.uniform(key, (2, *rate.shape), rate.dtype)
        margin = 0.5 - jnp.abs(u - 0.5)
        offset = jnp.floor((2 * a / margin + b) * (u - 0.5) + part + 0.43)
        count = whole + offset
        envelope = (1.1239 + 1.1328 / (b - 3.4)) / (a / margin**2 + b)
        log_mass = -deviance(count, rate, offset - part) - stirling_error(count)
        return offset, (count >= 0) & (jnp.log((1 - v) * envelope) <= log_mass)

    low_key, high_key = jax.random.split(key)
    offset = _until_accepted(high_key, attempt, jnp.zeros_like(rate), small | ~valid)
    low = _invert_poisson(low_key, jnp.where(small, rate, 0)).astype(dtype)
    return jnp.where(valid, jnp.where(small, low, whole.astype(dtype) + offset.astype(dtype)), -1)


def _invert_poisson(key: Array, rate: Array) -> Array:
    def step(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        count, mass, left = state
        more = left >= mass
        left, mass = left - more * mass, mass * jnp.where(more, rate / (count + 1), 1)
        # Rounded masses can sum to less than the uniform draw: stop where they stop counting.
        return count + more, mass, jnp.where(mass < jnp.finfo(rate.dtype).eps / 4, -1, left)

    uniform = jax.random.uniform(key, rate.shape, rate.dtype)
    start = jnp.zeros_like(rate), jnp.exp(-rate), uniform
    return lax.while_loop(lambda state: jnp.any(state[2] >= state[1]), step, start)[0]


def _factored_gamma(key: Array, shape: ArrayLike) -> tuple[Array, Array]:
    """One draw of Gamma(shape, 1) for each shape, as `(body, log_factor)`.

    The draw is body * exp(log_factor). The factor is 1 from shape 1 on, and below it keeps the
    draws that would underflow. The body comes from Marsaglia and Tsang's rejection method.
    """
    (shape,) = as_floats(lax.stop_gradient(jnp.asarray(shape)))
    d = shape + (shape < 1) - 1 / 3

    def attempt(key: Array, _: Array) -> tuple[Array, Array]:
        u, v = jax.random.uniform(key, (2, *shape.shape), shape.dtype)
        normal = jax.scipy.special.ndtri(u)
        step = normal / jnp.sqrt(9 * d)
        excess = d * step * (3 + step * (3 + step))
        draw = jnp.where(step < -0.25, d * (1 + step) ** 3, d + excess)
        return draw, (draw > 0) & (jnp.log1p(-v) < normal**2 / 2 - deviance(d, draw, -excess))

    body_key, factor_key = jax.random.split(key)
    hopeless = ~((shape >= 0) & (shape < jnp.inf))
    body = _until_accepted(body_key, attempt, jnp.full_like(d, jnp.nan), hopeless)
    exponential = jax.random.exponential(factor_key, shape.shape, shape.dtype)
    return body, jnp.where(shape < 1, jnp.where(shape > 0, -exponential / shape, -jnp.inf), 0)


def gamma(key: Array, shape: ArrayLike) -> Array:
    """One draw of Gamma(shape, 1) for each shape."""
    body, log_factor = _factored_gamma(key, shape)
    return body * jnp.exp(log_factor)


def log_dirichlet(key: Array, concentration: ArrayLike) -> Array:
    """The logarithm of a Dirichlet draw along the last axis. A concentration of 0 gives -inf."""
    body, log_factor = _factored_gamma(key, concentration)
    log_factor -= log_factor.max(axis=-1, keepdims=True)
    total = jnp.sum(body * jnp.exp(log_factor), axis=-1, keepdims=True)
    return jnp.log(body / total) + log_factor
