"""Distribution functions and quantiles that stay right in float32 at any size of parameter.

Series and continued fractions need about sqrt(shape) terms and gather rounding as they go. On a
log or logit scale, though, gamma and beta densities are log-concave, so one fixed quadrature rule
integrates the smaller tail to full relative accuracy.
"""

import functools
from collections.abc import Callable

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jbayes.numerics.arrays import ArrayLike
from jbayes.numerics.special import as_floats, deviance, stirling_error


def _integrate(function: Callable[[Array], Array], scale: Array) -> Array:
    """The integral over s > 0 of a function that falls off on this scale, exponentially or faster.

    This is the trapezoid rule in t, where s = scale exp(t - exp(-t)).
    """
    first, last, step = (-3.7, 5, 0.07) if scale.dtype.itemsize == 8 else (-3, 4.3, 0.18)
    t = np.arange(first, last, step)
    nodes = np.exp(t - np.exp(-t))
    rule = np.stack([nodes, step * nodes * (1 + np.exp(-t))], axis=1).astype(scale.dtype)
    scale = lax.stop_gradient(scale)

    def add(total: Array, point: ArrayLike) -> tuple[Array, None]:
        return total + point[1] * function(point[0] * scale), None

    return scale * lax.scan(add, jnp.zeros_like(scale), rule)[0]


def gamma_cdf(shape: ArrayLike, x: ArrayLike, *, upper: ArrayLike = False) -> Array:
    """P(X <= x) for X ~ Gamma(shape, 1), or P(X > x) if `upper`.

    P(Poisson(rate) <= k) is `gamma_cdf(k + 1, rate, upper=True)`.
    """
    shape, given = jnp.broadcast_arrays(*as_floats(shape, x))
    edge = (given <= 0) | (given == jnp.inf)
    x = jnp.where(edge, 1, given)
    below = x - shape < 1
    # A shape under 1 has a long lower tail, which one integration by parts removes.
    raised = below & (shape < 1)
    a = shape + raised
    boundary = jnp.where(raised, jnp.exp(-deviance(shape, x) - stirling_error(shape)), 0)
    constant = jnp.log(a) - stirling_error(a)

    def density(s: Array) -> Array:
        s = jnp.where(below, -s, s)
        return jnp.exp(constant - deviance(a, x * jnp.exp(s), (a - x) - x * jnp.expm1(s)))

    tail = boundary + _integrate(density, 1 / (jnp.abs(a - x) + jnp.sqrt(x)))
    tail = jnp.minimum(tail, 1)
    return jnp.where(edge, (given > 0) != upper, jnp.where(below != upper, tail, 1 - tail))


def beta_cdf(
    a: ArrayLike, b: ArrayLike, x: ArrayLike, *, upper: ArrayLike = False, rest: Array | None = None
) -> Array:
    """P(X <= x) for X ~ Beta(a, b), or P(X > x) if `upper`.

    P(Binomial(n, p) <= k) is `beta_cdf(k + 1, n - k, p, upper=True)`, for k < n. Pass `rest`
    where 1 - x is known better than the subtraction would give it.
    """
    a, b, given = jnp.broadcast_arrays(*as_floats(a, b, x))
    rest = 1 - given if rest is None else rest
    edge = (given <= 0) | (rest <= 0)
    x, y = jnp.where(edge, 0.5, given), jnp.where(edge, 0.5, rest)
    # The upper tail is the lower tail of the mirror image.
    below = x * (b + 1) < y * (a + 1)
    a, b, x, y = (jnp.where(below, *pair) for pair in [(a, b), (b, a), (x, y), (y, x)])

    def log_density(a: Array, s: Array) -> Array:
        """Of logit X, at a distance s below logit x."""
        n, shrunk = a + b, x * jnp.exp(-s)
        whole = y + shrunk
        gap = (a * y - b * x) - n * x * y * jnp.expm1(-s) / whole
        return -deviance(a, n * shrunk / whole, gap) - deviance(b, n * y / whole, -gap)

    def constant(a: Array) -> Array:
        errors = stirling_error(jnp.stack([a + b, a, b]))
        return jnp.log(a / (a + b) * b) + errors[0] - errors[1] - errors[2]

    raised = a < 1
    boundary = jnp.where(raised, jnp.exp(constant(a) + log_density(a, jnp.zeros_like(a))) / a, 0)
    a = a + raised
    offset = constant(a)
    scale = 1 / (jnp.abs(a * y - b * x) + jnp.sqrt((a + b) * x * y))
    tail = boundary + _integrate(lambda s: jnp.exp(offset + log_density(a, s)), scale)
    tail = jnp.minimum(tail, 1)
    return jnp.where(edge, (given > 0) != upper, jnp.where(below != upper, tail, 1 - tail))


def student_tail(df: ArrayLike, t: ArrayLike) -> Array:
    """P(|T| > t) for Student's T with `df` degrees of freedom."""
    df, t = as_floats(df, t)
    ratio = t * t / df
    return beta_cdf(df / 2, 0.5, 1 / (1 + ratio), rest=1 / (1 + 1 / ratio))


def first_crossing(reached: Callable[[Array], Array], high: Array) -> Array:
    """The least float in [0, high] at which a monotone condition holds; `high` if there is none.

    Non-negative floats are ordered as their bits are, so bisection on those ends on the last bit.
    """
    bits = 8 * high.dtype.itemsize

    def halve(_: int, bounds: tuple[Array, Array]) -> tuple[Array, Array]:
        low, top = bounds
        middle = low + (top - low) // 2
        there = reached(lax.bitcast_convert_type(middle, high.dtype))
        return jnp.where(there, low, middle), jnp.where(there, middle, top)

    top = lax.bitcast_convert_type(high, jnp.dtype(f"int{bits}"))
    _, top = lax.fori_loop(0, bits, halve, (jnp.zeros_like(top), top))
    return lax.bitcast_convert_type(top, high.dtype)


def _both_tails(cdf: Callable[..., Array], tail: Array, high: Array) -> Array:
    """The points in [0, high] with probability `tail` below and above them, on a first axis."""
    upper = np.array([False, True]).reshape(2, *[1] * high.ndim)

    def reached(x: Array) -> Array:
        probability = cdf(x, upper=upper)
        return jnp.where(upper, probability <= tail, probability >= tail)

    return first_crossing(reached, jnp.stack([high, high]))


def gamma_interval(shape: Array, tail: Array) -> Array:
    """The two points that each cut `tail` off Gamma(shape, 1), on a first axis."""
    shape, tail = jnp.broadcast_arrays(*as_floats(shape, tail))
    return _both_tails(functools.partial(gamma_cdf, shape), tail, 2 * shape + 2000)


def beta_interval(a: Array, b: Array, tail: Array) -> Array:
    """The two points that each cut `tail` off Beta(a, b), on a first axis."""
    a, b, tail = jnp.broadcast_arrays(*as_floats(a, b, tail))
    return _both_tails(functools.partial(beta_cdf, a, b), tail, jnp.ones_like(a))


def student_interval(df: Array, tail: Array) -> Array:
    """The two points that each cut `tail` off Student's t, on a first axis."""
    df, tail = jnp.broadcast_arrays(*as_floats(df, tail))
    t = first_crossing(lambda t: student_tail(df, t) <= 2 * tail, jnp.full_like(df, jnp.inf))
    return jnp.stack([-t, t])
