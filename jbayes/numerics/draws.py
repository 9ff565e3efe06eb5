"""Random draws that keep their law in float32 at large parameters.

The acceptance tests of `jax.random.poisson` and `jax.random.gamma` subtract large numbers, and
from about a million they accept the wrong draws. These are the same methods without that.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jbayes.numerics.arrays import ArrayLike, einsum, trailing
from jbayes.numerics.batching import anywhere
from jbayes.numerics.special import as_floats, deviance, stirling_error


def _rejection[T](
    key: Array, attempt: Callable[[Array, Array], tuple[T, Array]], idle: Array, dtype: Any
) -> T:
    """Feed `attempt(u, v) -> (result, accepted)` uniform numbers until all entries are accepted.

    Entries that are `idle` are not waited for. The loop keeps the numbers and not the results,
    which spares the compiler from evaluating an attempt once for each of its outputs.
    """

    def again(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        trip, kept, done = state
        kept = jnp.where(
            done, kept, jax.random.uniform(jax.random.fold_in(key, trip), kept.shape, dtype)
        )
        return trip + 1, kept, done | attempt(*kept)[1]

    start = jnp.int32(0), jnp.full((2, *idle.shape), 0.5, dtype), idle
    return attempt(*lax.while_loop(lambda state: anywhere(~state[2]), again, start)[1])[0]


def categorical(key: Array, probs: Array, rows: Array) -> Array:
    """For each entry of `rows`, one draw from that row of `probs`, `(R, V)`, by bisection.

    Rare outcomes come first, where both the running sum and the uniform number are finest.
    """
    size = probs.shape[1]
    order = jnp.argsort(probs, axis=1)
    ladder = jnp.cumsum(jnp.take_along_axis(probs, order, axis=1), axis=1)
    high, low = jax.random.bits(key, (2, *rows.shape), jnp.uint32).astype(probs.dtype)
    target = (high + (low + 0.5) * 2.0**-32) * 2.0**-32 * ladder[rows, -1]

    def climb(below: Array, stride: Array) -> tuple[Array, None]:
        rung = jnp.minimum(below + stride, size - 1)
        return jnp.where(ladder[rows, rung - 1] < target, rung, below), None

    strides = 1 << jnp.arange((size - 1).bit_length(), dtype=rows.dtype)
    return order[rows, lax.scan(climb, jnp.zeros_like(rows), strides, reverse=True)[0]]


def pick(mass: Array, uniforms: Array) -> Array:
    """Invert the distribution function along the first axis of `mass`, which `uniforms` lacks.

    No rounding can choose an entry without mass.
    """
    size = len(mass)
    if size <= 64:
        before = einsum("ij,j...->i...", np.tri(size, k=-1, dtype=mass.dtype), mass)
    else:
        before = jnp.cumsum(mass, axis=0) - mass
    reached = (mass > 0) & (before <= (uniforms * (before[-1] + mass[-1]))[None])
    return jnp.where(reached, trailing(np.arange(size, dtype=np.int32), mass), 0).max(axis=0)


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

    def attempt(u: Array, v: Array) -> tuple[Array, Array]:
        margin = 0.5 - jnp.abs(u - 0.5)
        offset = jnp.floor((2 * a / margin + b) * (u - 0.5) + part + 0.43)
        count = whole + offset
        envelope = (1.1239 + 1.1328 / (b - 3.4)) / (a / margin**2 + b)
        log_mass = -deviance(count, rate, offset - part) - stirling_error(count)
        return offset, (count >= 0) & (jnp.log((1 - v) * envelope) <= log_mass)

    low_key, high_key = jax.random.split(key)
    offset = jnp.maximum(_rejection(high_key, attempt, small | ~valid, rate.dtype), -whole)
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

    def attempt(u: Array, v: Array) -> tuple[tuple[Array, Array], Array]:
        step = lax.erf_inv(2 * u - 1 + jnp.finfo(u.dtype).eps) * lax.rsqrt(4.5 * d)
        # The log of the acceptance rate is 3 d times the tail of the series of log(1 + step).
        tail = jnp.log1p(step) - step * (1 - step * (1 / 2 - step / 3))
        series = step**4 * (-1 / 4 + step * (1 / 5 - step / 6))
        tail = jnp.where(step**4 < jnp.finfo(u.dtype).eps, series, tail)
        draw = jnp.where(step < -0.25, d * (1 + step) ** 3, d + d * step * (3 + step * (3 + step)))
        # Given acceptance, the margin by which it was won is a fresh exponential variable.
        margin = 3 * d * tail - jnp.log1p(-v)
        return (draw, margin), (step > -1) & (margin > 0)

    valid = (shape >= 0) & (shape < jnp.inf)
    body, exponential = _rejection(key, attempt, ~valid, shape.dtype)
    log_factor = jnp.where(shape > 0, -exponential / shape, -jnp.inf)
    return jnp.where(valid, body, jnp.nan), jnp.where(shape < 1, log_factor, 0)


def gamma(key: Array, shape: ArrayLike) -> Array:
    """One draw of Gamma(shape, 1) for each shape."""
    body, log_factor = _factored_gamma(key, shape)
    return body * jnp.exp(log_factor)


def gamma_power(key: Array, shape: Array, power: float, factor: Array) -> Array:
    """factor G^power, for one draw G of a gamma law with mean 1. G itself may be out of range."""
    body, log_factor = _factored_gamma(key, shape)
    half = jnp.exp(power * log_factor / 2)
    return factor * (body / shape) ** power * half * half


def von_mises(key: Array, concentration: Array) -> Array:
    """One angle about 0 for each concentration, by Best and Fisher's method.

    It is written in the tangent of the half angle, whose proposals are Cauchy, since a cosine near
    1 has no digits left.
    """
    width = lax.rsqrt(1 + 4 * concentration)

    def attempt(u: Array, v: Array) -> tuple[Array, Array]:
        tangent = width * jnp.tan(jnp.pi * (u - 0.5))
        c = 0.5 + 2 * concentration * tangent**2 / (1 + tangent**2)
        return 2 * jnp.arctan(tangent), v < c * jnp.exp(1 - c)

    return _rejection(key, attempt, ~(width > 0), width.dtype)


def positive(draw: Array, most: float | None = None) -> Array:
    """The nearest float above 0, and up to `most`, that arithmetic does not flush to 0."""
    limits = jnp.finfo(draw.dtype)
    return jnp.clip(draw, limits.tiny, most or limits.max)


def log_dirichlet(key: Array, concentration: ArrayLike, axis: int = -1) -> Array:
    """The logarithm of a Dirichlet draw along `axis`. A concentration of 0 gives -inf."""
    body, log_factor = _factored_gamma(key, concentration)
    log_factor -= log_factor.max(axis, keepdims=True)
    total = jnp.sum(body * jnp.exp(log_factor), axis, keepdims=True)
    return jnp.log(body / total) + log_factor


def log_beta(key: Array, a: ArrayLike, b: ArrayLike) -> Array:
    """The logarithms of a Beta(a, b) draw and of its complement, on a first axis."""
    return log_dirichlet(key, jnp.stack(jnp.broadcast_arrays(a, b)), axis=0)
