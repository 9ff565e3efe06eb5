"""Distribution functions that stay right in float32 at any size of parameter.

Series and continued fractions need about sqrt(shape) terms and gather rounding as they go. On a
log or logit scale, though, gamma and beta densities are log-concave, so one fixed quadrature rule
integrates the smaller tail to full relative accuracy.
"""

from collections.abc import Callable

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jbayes.numerics.arrays import ArrayLike
from jbayes.numerics.special import as_floats, deviance, log_ratio, stirling_error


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
    return gamma_tail(shape, x, upper)[0]


def gamma_tail(shape: ArrayLike, x: ArrayLike, upper: ArrayLike) -> tuple[Array, Array]:
    """`gamma_cdf`, and the density of log X."""
    shape, given = jnp.broadcast_arrays(*as_floats(shape, x))
    edge = (given <= 0) | (given == jnp.inf)
    x = jnp.where(edge, 1, given)
    below = x - shape < 1
    # A shape under 1 has a long lower tail, which one integration by parts removes.
    raised = below & (shape < 1)
    a = shape + raised
    boundary = jnp.exp(-deviance(shape, x) - stirling_error(shape))
    constant = jnp.log(a) - stirling_error(a)

    def density(s: Array) -> Array:
        s = jnp.where(below, -s, s)
        return jnp.exp(constant - deviance(a, x * jnp.exp(s), (a - x) - x * jnp.expm1(s)))

    tail = jnp.where(raised, boundary, 0) + _integrate(density, 1 / (jnp.abs(a - x) + jnp.sqrt(x)))
    return _on_side(tail, below, upper, edge, given), jnp.where(edge, 0, shape * boundary)


def _on_side(tail: Array, below: Array, upper: ArrayLike, edge: Array, x: Array) -> Array:
    """The probability that was asked for, from that of the tail `below` x or above it."""
    tail, below, x, upper = jnp.broadcast_arrays(jnp.minimum(tail, 1), below, x, upper)
    return jnp.where(edge, (x > 0) != upper, jnp.where(below != upper, tail, 1 - tail))


def beta_cdf(a: ArrayLike, b: ArrayLike, x: ArrayLike, *, upper: ArrayLike = False) -> Array:
    """P(X <= x) for X ~ Beta(a, b), or P(X > x) if `upper`.

    P(Binomial(n, p) <= k) is `beta_cdf(k + 1, n - k, p, upper=True)`, for k < n.
    """
    return beta_tail(a, b, x, upper)[0]


def beta_tail(
    a: ArrayLike, b: ArrayLike, x: ArrayLike, upper: ArrayLike, rest: Array | None = None
) -> tuple[Array, Array]:
    """`beta_cdf`, and the density of logit X. `rest` is 1 - x, where that is known better."""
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

    raised, density = a < 1, jnp.exp(constant(a) + log_density(a, jnp.zeros_like(a)))
    boundary = jnp.where(raised, density / a, 0)
    a = a + raised
    offset = constant(a)
    scale = 1 / (jnp.abs(a * y - b * x) + jnp.sqrt((a + b) * x * y))
    tail = boundary + _integrate(lambda s: jnp.exp(offset + log_density(a, s)), scale)
    return _on_side(tail, below, upper, edge, given), jnp.where(edge, 0, density)


def power_near_zero(
    tail: Callable[[Array], Array], x: Array, scale: Array, power: Array, upper: bool
) -> Array:
    """`tail(x)`, where x / scale may underflow. There the mass below x is a power of it."""
    least = 1e-25 * scale
    tiny = (x > 0) & (x < least)
    found = tail(jnp.where(tiny, least, x))
    share = jnp.exp(power * log_ratio(jnp.where(tiny, x, least), least))
    return jnp.where(tiny, 1 - (1 - found) * share if upper else found * share, found)


def student_tail(df: ArrayLike, t: ArrayLike) -> tuple[Array, Array]:
    """P(|T| > t) for Student's T with `df` degrees of freedom, and the density of log |T|."""
    df, t = as_floats(df, t)
    # Before its square can overflow, t has reached where the tail is a power of it.
    near = jnp.minimum(abs(t), 1e9 * jnp.sqrt(df) * jnp.maximum(jnp.sqrt(df), 1))
    ratio, power = (near / jnp.sqrt(df)) ** 2, jnp.exp(df * log_ratio(near, abs(t)))
    tail, density = beta_tail(df / 2, 0.5, 1 / (1 + ratio), False, 1 / (1 + 1 / ratio))
    power = jnp.where(near < abs(t), power, 1)
    return tail * power, 2 * density * power
