"""Whether chains agree, and how much they know."""

import jax.numpy as jnp
from jax import Array, lax

from jbayes.numerics.arrays import ArrayLike, as_float
from jbayes.verbs import verb


def _halves(trace: Array) -> tuple[Array, Array, Array]:
    """The centred half-chains, the variance within them, and that with their disagreement added."""
    if trace.ndim != 2:
        raise ValueError(f"trace has shape {trace.shape}: pass (chains, draws)")
    trace, half = as_float(trace), trace.shape[1] // 2
    if half < 2:
        trace, half = jnp.full((1, 4), jnp.nan, trace.dtype), 2
    halves = jnp.concatenate([trace[:, :half], trace[:, -half:]]) - trace[0, 0]
    means = halves.mean(axis=1, keepdims=True)
    within = halves.var(axis=1, ddof=1).mean()
    return halves - means, within, within * (half - 1) / half + means.var(ddof=1)


@verb()
def rhat(trace: ArrayLike) -> Array:
    """Split R-hat of `(chains, draws)`: sqrt(pooled variance / variance within half-chains).

    It is near 1 if the chains agree, exactly 1 if nothing varies, and NaN under four draws.

    >>> float(jb.dp.rhat([[1, 2, 1, 2], [8, 9, 8, 9]])) > 5
    True
    """
    _, within, pooled = _halves(trace)
    return jnp.where(pooled == 0, 1, jnp.sqrt(pooled / within))


@verb()
def effective_sample_size(trace: ArrayLike) -> Array:
    """The number of independent draws that would give the mean of `(chains, draws)` as well.

    It is their number over 1 + 2 sum of autocorrelations, summed by Geyer's monotone rule, and at
    most their number.

    >>> float(jb.dp.effective_sample_size(np.arange(200).reshape(2, 100) // 50)) < 10
    True
    """
    halves, within, pooled = _halves(trace)
    length = halves.shape[1]
    power = jnp.square(jnp.abs(jnp.fft.rfft(halves, 2 * length))).mean(axis=0)
    covariance = jnp.fft.irfft(power)[: length - length % 2] / length
    correlation = (1 - (within - covariance) / pooled).at[0].set(1)
    pairs = lax.cummin(correlation.reshape(-1, 2).sum(axis=1))
    time = jnp.maximum(2 * jnp.maximum(pairs, 0).sum() - 1, 1)
    return halves.size / jnp.where(pooled == 0, 1, time)
