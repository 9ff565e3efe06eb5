"""Ways to look at rows. All take coordinates `(F, n)`, with a weight for each row."""

import jax.numpy as jnp
from jax import Array, lax

from jbayes.numerics.arrays import matmul
from jbayes.numerics.draws import pick
from jbayes.numerics.logspace import divide
from jbayes.numerics.moments import column_moments

_PIVOTS = 32
#: Beyond so many coordinates, a component has too few rows to show its narrow directions.
MOST_SPHERED = 32


def windows(rows: int) -> tuple[int, ...]:
    """How many neighbours in time may be taken to share a slow state."""
    return (16, 64) if rows >= 1024 else (16,)


def standardized(columns: Array, weights: Array) -> Array:
    """With mean 0 and variance 1, and 0 in missing cells and in rows without weight."""
    mean, variance = column_moments(columns.T, weights)
    scores = (columns - mean[:, None]) * lax.rsqrt(variance)[:, None]
    return jnp.where(jnp.isnan(scores) | (weights == 0)[None], 0, scores)


def shape_of(scores: Array, weights: Array) -> tuple[Array, Array]:
    """The skewness of standardised columns, and how far each is from being two points.

    That is Pearson's kurtosis - skewness^2 - 1: it is 2 for a normal law, and falls to 0 as two
    groups part. A column of only two values shows no groups, so it gets 2.
    """
    shares = divide(weights, weights.sum())[None]
    skewness, kurtosis = ((shares * scores**power).sum(axis=1) for power in (3, 4))
    absent = (weights == 0)[None]
    low = jnp.where(absent, jnp.inf, scores).min(axis=1, keepdims=True)
    high = jnp.where(absent, -jnp.inf, scores).max(axis=1, keepdims=True)
    varied = ((scores > low) & (scores < high) & (scores != 0)).any(axis=1)
    return skewness, jnp.where(varied, kurtosis - skewness**2 - 1, 2)


def by_clusteredness(columns: Array, weights: Array) -> Array:
    """Columns that fall into groups are stretched, so that those of noise do not drown them."""
    scores = standardized(columns, weights)
    return scores / (shape_of(scores, weights)[1][:, None] + 0.1) ** 2


def ranks(columns: Array, weights: Array) -> Array:
    """Rough ranks, in which neither outliers nor wide groups count for more than their rows."""
    places = (jnp.arange(_PIVOTS, dtype=columns.dtype) + 0.5) / _PIVOTS
    pivots = columns[:, pick(weights[:, None], places)]
    below = (pivots[:, :, None] < columns[:, None]).astype(columns.dtype).sum(axis=1)
    return below + columns / 8


def smoothed(columns: Array, weights: Array, window: int = 16) -> Array:
    """Each row's average over its window, in which a slow state stands out from the noise."""
    n = len(weights)
    columns = jnp.pad(columns, ((0, 0), (0, -n % window))).reshape(len(columns), -1, window)
    weights = jnp.pad(weights, (0, -n % window)).reshape(1, -1, window)
    means = divide((weights * columns).sum(axis=2), weights.sum(axis=2))
    return jnp.repeat(means, window, axis=1)[:, :n]


def along_widest(scores: Array, weights: Array, guess: Array) -> Array:
    """`(n,)`: centred rows, projected on about their direction of most variance."""

    def power_step(_: Array, direction: Array) -> Array:
        direction = matmul(scores, weights * matmul(direction, scores))
        return divide(direction, jnp.abs(direction).max())

    return matmul(lax.fori_loop(0, 8, power_step, guess), scores)


def sphered(scores: Array, weights: Array) -> Array:
    """Standardised columns, made uncorrelated."""
    shares, eye = divide(weights, weights.sum())[None], jnp.eye(len(scores), dtype=scores.dtype)
    root = jnp.linalg.cholesky(matmul(scores * shares, scores.T) + 1e-5 * eye)
    return jnp.nan_to_num(lax.linalg.triangular_solve(root, scores, left_side=True, lower=True))


def along_least_normal(scores: Array, weights: Array) -> Array:
    """`(F, n)`: standardised rows, projected on directions of extreme kurtosis.

    Groups may lie side by side along one of these, though it is neither a column nor wide. They
    come from Hyvarinen's fixed-point rule, started at each whitened axis.
    """
    shares, white = divide(weights, weights.sum())[None], sphered(scores, weights)

    def fixed_point_step(_: Array, directions: Array) -> Array:
        directions = matmul(matmul(directions, white) ** 3 * shares, white.T) - 3 * directions
        return divide(directions, jnp.linalg.norm(directions, axis=1, keepdims=True))

    return matmul(
        lax.fori_loop(0, 6, fixed_point_step, jnp.eye(len(white), dtype=white.dtype)), white
    )
