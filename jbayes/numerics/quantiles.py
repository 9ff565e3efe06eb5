"""Inverses of distribution functions.

Non-negative floats are ordered as their bits are, so bisection on those ends on the last bit.
"""

from collections.abc import Callable, Sequence
from functools import partial

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.scipy.special import ndtri

from jbayes.numerics.arrays import ArrayLike
from jbayes.numerics.special import as_floats
from jbayes.numerics.tails import beta_tail, gamma_tail, student_tail

#: Newton's method takes about four steps. Where it has had this many, bisection takes over.
_NEWTON_STEPS = 12


def _bits(x: Array) -> Array:
    return x.view(f"int{8 * x.dtype.itemsize}")


def first_crossing(reached: Callable[[Array], Array], high: Array) -> Array:
    """The least float in [0, high] at which a monotone condition holds; `high` if there is none."""

    def halve(_: int, bounds: tuple[Array, Array]) -> tuple[Array, Array]:
        low, top = bounds
        middle = low + (top - low) // 2
        there = reached(middle.view(high.dtype))
        return jnp.where(there, low, middle), jnp.where(there, middle, top)

    bounds = jnp.zeros_like(_bits(high)), _bits(high)
    return lax.fori_loop(0, 8 * high.dtype.itemsize, halve, bounds)[1].view(high.dtype)


def _invert(
    law: Callable[[Array], tuple[Array, Array]],
    tail: Array,
    upper: ArrayLike,
    guess: Array,
    high: Array,
    stretch: Callable[[Array, Array], Array] = lambda x, step: x * jnp.exp(step),
) -> Array:
    """The point in [0, high] with probability `tail` below it, or above it if `upper`.

    `law` gives that probability, and the density on the scale along which `stretch` moves. There
    the probability's logarithm is concave, which suits Newton's method.
    """

    def improve(state: tuple) -> tuple:
        steps, x, low, top, done = state
        probability, density = law(x)
        beyond = jnp.where(upper, probability <= tail, probability >= tail)
        low, top = jnp.where(beyond, low, _bits(x)), jnp.where(beyond, _bits(x), top)
        excess = jnp.log(probability / tail)
        moved = stretch(x, jnp.where(upper, 1, -1) * excess * probability / density)
        inside = (_bits(moved) >= low) & (_bits(moved) <= top) & (moved > 0) & (moved < high)
        close = inside & ((jnp.abs(excess) < jnp.finfo(x.dtype).eps ** 0.65) | (moved == x))
        halved = (top - (top - low) // 2).view(x.dtype)
        moved = jnp.where(close | (inside & (steps < _NEWTON_STEPS)), moved, halved)
        return steps + 1, jnp.where(done, x, moved), low, top, done | close | (top - low <= 1)

    guess, high = jnp.broadcast_arrays(guess, high)
    guess = jnp.where((guess > 0) & (guess < high), guess, jnp.minimum(high / 2, 1))
    start = 0, guess, jnp.zeros_like(_bits(high)), _bits(high), ~(high > 0)
    return lax.while_loop(lambda state: ~state[-1].all(), improve, start)[1]


def _sides(tail: Array) -> tuple[np.ndarray, Array]:
    """On a first axis: whether an end is the upper one, and its normal quantile."""
    upper = np.array([False, True]).reshape(2, *[1] * (tail.ndim - 1))
    return upper, jnp.where(upper, -1, 1) * ndtri(tail)


def _constants(*values: Array) -> Sequence[Array]:
    """Of one shape, with a first axis for the two ends."""
    return [lax.stop_gradient(array[None]) for array in jnp.broadcast_arrays(*as_floats(*values))]


def gamma_interval(shape: Array, tail: Array) -> Array:
    """The two points that each cut `tail` off Gamma(shape, 1), on a first axis."""
    shape, tail = _constants(shape, tail)
    upper, z = _sides(tail)
    guess = shape * (1 - 1 / (9 * shape) + z / (3 * jnp.sqrt(shape))) ** 3
    return _invert(partial(gamma_tail, shape, upper=upper), tail, upper, guess, 2 * shape + 2000)


def beta_interval(a: Array, b: Array, tail: Array) -> Array:
    """The two points that each cut `tail` off Beta(a, b), on a first axis."""

    def stretch(x: Array, step: Array) -> Array:
        return x / (x + (1 - x) * jnp.exp(-step))

    a, b, tail = _constants(a, b, tail)
    upper, z = _sides(tail)
    skew = (1 / b - 1 / a) * (z * z + 2) / 6
    guess = stretch(a / (a + b), z * jnp.sqrt(1 / (a - 0.3) + 1 / (b - 0.3)) + skew)
    law = partial(beta_tail, a, b, upper=upper)
    return _invert(law, tail, upper, guess, jnp.ones_like(a), stretch)


def student_interval(df: Array, tail: Array) -> Array:
    """The two points that each cut `tail` off Student's t, on a first axis."""
    df, tail = _constants(df, tail)
    guess = -ndtri(tail) * (1 + (1 + ndtri(tail) ** 2) / (4 * df))
    t = _invert(partial(student_tail, df), 2 * tail, True, guess, jnp.full_like(df, jnp.inf))
    return jnp.concatenate([-t, t])
