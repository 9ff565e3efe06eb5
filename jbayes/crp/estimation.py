"""Maximum-likelihood concentration and discount."""

from collections.abc import Callable

import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.special import digamma

from jbayes.crp.harmonic import harmonic
from jbayes.crp.parameters import as_parameters, as_sizes
from jbayes.crp.partitions import log_prob
from jbayes.numerics.arrays import ArrayLike, float_type
from jbayes.numerics.checks import require
from jbayes.numerics.status import Result, Status
from jbayes.verbs import verb


class Estimate(Result):
    """The parameters under which a partition is most probable, and its log-probability there."""

    concentration: Array
    discount: Array
    log_likelihood: Array
    #: `DEGENERATE` where the maximum is only approached: at one table, or with everyone alone.
    status: Array


@verb()
def estimate(sizes: ArrayLike, *, discount: ArrayLike | None = None) -> Estimate:
    """Maximise `log_prob(sizes, concentration, discount)`, holding `discount` if it is given.

    `sizes` is a vector, in which zeros are ignored. A single table gives the limit
    concentration = -discount, and tables of one customer each give an infinite concentration;
    both are `DEGENERATE`.

    >>> fit = jb.crp.estimate([2, 1], discount=0.0)
    >>> round(float(fit.concentration), 3)  # the square root of 2
    1.414
    """
    dtype = float_type(sizes, discount)
    sizes = as_sizes(sizes, dtype)
    customers, tables = sizes.sum(), jnp.sum(sizes > 0, dtype=dtype)
    require(customers > 0, "sizes", "an estimate needs at least one customer")

    def best_concentration(discount: Array) -> Array:
        step = jnp.maximum(discount, 1e-15)

        def slope(log_weight: Array) -> Array:
            weight = jnp.exp(log_weight)  # concentration + discount, which is positive
            opened = harmonic(weight / step, tables - 1) / step
            return opened - harmonic(weight + (1 - discount), customers - 1)

        return jnp.exp(_summit(slope, jnp.asarray(-20, dtype), 45)) - discount

    def profile_slope(discount: Array) -> Array:
        k = jnp.arange(len(sizes), dtype=dtype)
        opened = jnp.where(
            (k > 0) & (k < tables), k / (best_concentration(discount) + k * discount), 0
        )
        joined = jnp.where(sizes > 1, digamma(sizes - discount) - digamma(1 - discount), 0)
        return opened.sum() - joined.sum()

    together, apart = tables == 1, tables == customers
    on_edge = together | apart
    if discount is None:
        discount = jnp.where(on_edge, 0, _summit(profile_slope, jnp.zeros((), dtype), 1))
    else:
        _, discount = as_parameters(1.0, jnp.asarray(discount, dtype))
    concentration = jnp.where(on_edge, 1, best_concentration(discount))
    return Estimate(
        concentration=jnp.select([together, apart], [0 - discount, jnp.inf], concentration),
        discount=discount,
        log_likelihood=jnp.where(on_edge, 0, log_prob(sizes, concentration, discount)),
        status=jnp.where(on_edge, Status.DEGENERATE, Status.CONVERGED),
    )


def _summit(slope: Callable[[Array], Array], low: Array, high: float) -> Array:
    """Bisect [low, high) for where `slope` turns negative: exactly `low` if it is so throughout."""

    def halve(_: Array, bracket: tuple[Array, Array]) -> tuple[Array, Array]:
        left, width = bracket
        middle = left + width / 2
        return jnp.where((slope(middle) > 0) & (middle < high), middle, left), width / 2

    return lax.fori_loop(0, jnp.finfo(low.dtype).nmant + 6, halve, (low, high - low))[0]
