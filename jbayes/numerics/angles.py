"""Arithmetic on a circle, in radians, and von Mises' law on it."""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jbayes.numerics.arrays import ArrayLike
from jbayes.numerics.special import LOG_2PI, polynomial

#: A turn in so few bits that its multiples are exact, and what that leaves out.
_TURN, _REST = 6.28125, 0.0019353071795864769253
#: The asymptotic series of log I0(x) - x + log(2 pi x) / 2, in 1 / x.
_BESSEL = (0, 1 / 8, 1 / 16, 25 / 384, 13 / 128, 1073 / 5120)


def difference(to: Array, start: Array) -> Array:
    """`to - start` the short way round. It keeps its digits across the seam."""
    turns = jnp.round((to - start) * (0.5 / math.pi))
    whole = turns * _TURN
    return jnp.where(abs(to) > abs(start), to - whole - start, to - (start + whole)) - turns * _REST


def wrapped(angle: Array) -> Array:
    """The same direction from -pi to pi."""
    return jnp.where(abs(angle) <= math.pi, angle, difference(angle, jnp.zeros_like(angle)))


def half_sine(angle: Array) -> Array:
    """sin(angle / 2) from -pi to pi, by its series, which a CPU runs on whole vectors."""
    terms = range(11 if angle.dtype.itemsize == 8 else 7)
    series = [(-1) ** k / math.factorial(2 * k + 1) for k in terms]
    return angle / 2 * polynomial(series, (angle / 2) ** 2)


def log_normalizer(concentration: Array) -> Array:
    """log(2 pi I0(concentration)) - concentration, with derivatives that keep their digits."""
    large = concentration > (300 if concentration.dtype.itemsize == 8 else 16)
    high, low = jnp.where(large, concentration, 1), jnp.where(large, 1, concentration)
    series = polynomial(_BESSEL, 1 / high) + (LOG_2PI - jnp.log(high)) / 2
    return jnp.where(large, series, LOG_2PI + jnp.log(jax.scipy.special.i0e(low)))


def circular_variance(concentration: Array) -> Array:
    """The mean of 1 - cos(x - mean), which is 1 - I1 / I0."""
    return -jax.jvp(log_normalizer, (concentration,), (jnp.ones_like(concentration),))[1]


def mass_beyond(angle: Array, concentration: Array) -> Array:
    """P(angle < X < pi) for X about 0, and `angle` from 0, by Gauss and Legendre's rule."""
    nodes, fall = (48, 40) if angle.dtype.itemsize == 8 else (20, 18)
    rule = np.stack(np.polynomial.legendre.leggauss(nodes), axis=1).astype(angle.dtype)
    # The rule ends where the log-density has fallen so far that nothing is left.
    end = 2 * jnp.arcsin(jnp.sqrt(jnp.minimum(half_sine(angle) ** 2 + fall / 2 / concentration, 1)))
    radius, level = jnp.maximum(end - angle, 0) / 2, log_normalizer(concentration)

    def add(total: Array, point: ArrayLike) -> tuple[Array, None]:
        drop = 2 * concentration * half_sine(angle + radius * (1 + point[0])) ** 2
        return total + point[1] * jnp.exp(-drop - level), None

    return radius * lax.scan(add, jnp.zeros_like(radius), rule)[0]
