"""Log-gamma arithmetic that stays right in float32.

At a million, `gammaln` is about 1e7 and its last bit is worth 1, so differences of it mean
nothing. Here the large terms cancel on paper, and only what is left is computed. The split into
a deviance and a Stirling error is Loader's.
"""

import math
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.special import gammaln

from jbayes.numerics.arrays import ArrayLike, float_type, leading

LOG_2PI = math.log(2 * math.pi)

#: B(2k) / (2k (2k - 1)), the coefficients of Stirling's series in 1 / z^2.
_STIRLING = (1 / 12, -1 / 360, 1 / 1260, -1 / 1680, 1 / 1188, -691 / 360360, 1 / 156)
#: By the size of a float: from where the series is accurate, and with how many terms.
_SERIES = {4: (4, 4), 8: (10, 7)}


def as_floats(*values: ArrayLike) -> list[Array]:
    """The values as arrays of one float type, and with axes that broadcast against each other."""
    arrays = [jnp.asarray(value) for value in values]
    dtype, widest = float_type(np.zeros((), jnp.result_type(*arrays))), max(arrays, key=jnp.ndim)
    return [
        leading(array.astype(dtype), widest) if array.ndim else array.astype(dtype)
        for array in arrays
    ]


def polynomial(coefficients: Sequence[float], x: Array) -> Array:
    """By Horner's rule, from the constant term up."""
    total = coefficients[-1] * x
    for coefficient in coefficients[-2:0:-1]:
        total = (total + coefficient) * x
    return total + coefficients[0]


def _stirling(z: Array, half: float) -> tuple[Array, Array]:
    """Stirling's series needs a large argument w, so a small z climbs by gamma(z + 1) = z gamma(z).

    Returns w and gammaln(z + 1) - (z log z - z + log(2 pi w) / 2) + half * log(w / z).
    """
    shift, terms = _SERIES[z.dtype.itemsize]
    small = z < shift
    low = jnp.where(small, z, 1)
    high = low + shift
    steps = math.prod(low + step for step in range(1, shift))
    climb = (low + half) * jnp.log(high / low) - shift + jnp.log(high ** (shift - 1) / steps)
    w = jnp.where(small, high, z)
    inverse = 1 / w
    return w, inverse * polynomial(_STIRLING[:terms], inverse**2) + jnp.where(small, climb, 0)


def stirling_remainder(z: Array) -> Array:
    """gammaln(z + 1) - (z log z - z + log(2 pi z) / 2), for z > 0. It tends to 1 / (12 z)."""
    return _stirling(z, 0.5)[1]


def stirling_error(n: ArrayLike) -> Array:
    """gammaln(n + 1) - (n log n - n), for n >= 0. Its value and derivative at 0 are 0."""
    (n,) = as_floats(n)
    zero = jnp.abs(n) < 1e-18
    w, remainder = _stirling(jnp.where(zero, 1, n), 0)
    return jnp.where(zero, 0, (jnp.log(w) + LOG_2PI) / 2 + remainder)


def log_rising(a: ArrayLike, n: ArrayLike) -> Array:
    """gammaln(a + n) - gammaln(a), the log of a (a + 1) ... (a + n - 1), for a, n >= 0."""
    a, n = as_floats(a, n)
    safe = jnp.where(a == 0, 1, a)
    top = safe + n
    leading = (safe - 0.5) * jnp.log1p(n / safe) + n * (jnp.log(top) - 1)
    value = leading + (stirling_remainder(top) - stirling_remainder(safe))
    return jnp.where(a == 0, jnp.where(n == 0, 0, -jnp.inf), value)


def deviance(x: ArrayLike, mean: ArrayLike, gap: Array | None = None) -> Array:
    """x log(x / mean) + mean - x, for x, mean >= 0, so that Poisson(x; mean) has the logarithm
    -deviance(x, mean) - stirling_error(x).

    It is `mean` at x = 0, and otherwise infinite at mean = 0; derivatives are finite at both.
    Pass `gap` where x - mean is known better than the subtraction would give it.
    """
    x, mean = as_floats(x, mean)
    gap = x - mean if gap is None else gap
    edge = (x == 0) | (mean == 0)
    top, bottom = jnp.where(edge, 1, x), jnp.where(edge, 1, mean)
    v = gap / (top + bottom)
    near = jnp.abs(v) < 0.25
    v = jnp.where(near, v, 0)
    series = v * (gap + top * _log_series(v))
    inside = jnp.where(near, series, top * log_ratio(top, bottom) - gap)
    return jnp.where(x == 0, mean, jnp.where(mean == 0, x + jnp.inf, inside))


def _log_series(v: Array) -> Array:
    """log((1 + v) / (1 - v)) / v - 2, for |v| < 1/4. The 2 is what would cancel."""
    odd = [2 / (2 * k + 3) for k in range(12 if v.dtype.itemsize == 8 else 5)]
    return v * v * polynomial(odd, v * v)


def excess(t: Array, log: Array | None = None) -> Array:
    """t - log(1 + t), which is about t^2 / 2. Pass that `log` if it is at hand, however rough."""
    near = (t > -0.4) & (t < 0.6)
    small = jnp.where(near, t, 0)
    v = small / (2 + small)
    return jnp.where(near, v * (small - _log_series(v)), t - (jnp.log1p(t) if log is None else log))


def _digamma_remainder(z: Array) -> tuple[Array, Array]:
    """log z - digamma(z) - 1 / (2 z), and its derivative: minus those of `stirling_remainder`.

    They are written out, since automatic ones take ten times as long to compile and run.
    """
    shift, terms = _SERIES[z.dtype.itemsize]
    first = [c * (2 * k + 1) for k, c in enumerate(_STIRLING[:terms])]
    second = [c * (2 * k + 2) for k, c in enumerate(first)]
    small = z < shift
    inverse = 1 / jnp.where(small, z + shift, z)
    square, steps = inverse**2, [z + step for step in range(1, shift)]
    climb = inverse / 2 + 0.5 / z + sum(1 / step for step in steps) + jnp.log(z * inverse)
    change = (z - 0.5) / z**2 - inverse - square / 2 - sum(1 / step**2 for step in steps)
    return (
        jnp.where(small, climb, 0) + square * polynomial(first, square),
        jnp.where(small, change, 0) - square * inverse * polynomial(second, square),
    )


def digamma_gap(z: Array) -> tuple[Array, Array]:
    """log z - digamma(z), which tends to 1 / (2 z), and its derivative in log z."""
    remainder, change = _digamma_remainder(z)
    return remainder + 0.5 / z, z * change - 0.5 / z


def digamma_gap_fall(z: Array, step: Array) -> tuple[Array, Array]:
    """digamma_gap(z) - digamma_gap(z + step), and its derivative in log z."""
    (low, of_low), (high, of_high) = _digamma_remainder(z), _digamma_remainder(z + step)
    share = step / (z + step)
    return 0.5 / z * share + (low - high), z * (of_low - of_high) - 0.5 / z * share * (2 - share)


@jax.custom_jvp
def log_ratio(top: Array, bottom: Array) -> Array:
    """log(top / bottom) for positive numbers, even where the quotient is out of range."""
    close = jnp.log(top / bottom)
    return jnp.where(jnp.isfinite(close), close, jnp.log(top) - jnp.log(bottom))


@log_ratio.defjvp
def _log_ratio_jvp(values: tuple[Array, Array], steps: tuple[Array, Array]) -> tuple[Array, Array]:
    return log_ratio(*values), steps[0] / values[0] - steps[1] / values[1]


def log_gamma_density(x: ArrayLike, shape: ArrayLike, rate: ArrayLike) -> Array:
    """The log-density of Gamma(shape, rate). At x = 0 it is the limit, with finite derivatives."""
    x, shape, rate = as_floats(x, shape, rate)
    # From shape 2 on this is a Poisson probability; below, nothing large cancels.
    small = shape < 2
    events, low = jnp.where(small, 0, shape - 1), jnp.where(small, shape, 1)
    power = (low - 1) * (jnp.log(rate) + jnp.log(jnp.where(x > 0, x, 1))) - gammaln(low)
    power = jnp.where((x == 0) & (low != 1), jnp.where(low < 1, jnp.inf, -jnp.inf), power)
    poisson = -deviance(events, rate * jnp.abs(jnp.where(small, 0, x))) - stirling_error(events)
    value = jnp.log(rate) + jnp.where(small, power - rate * x, poisson)
    return jnp.where(x < 0, -jnp.inf, value)
