"""What the posterior says of new rows."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jbayes.bayes.conjugate.description import require_mass
from jbayes.bayes.conjugate.pairing import check_rows
from jbayes.bayes.dp.gibbs import draw_mixture
from jbayes.bayes.dp.model import Clusters, Posterior
from jbayes.bayes.dp.partitions import overlaps, summary_partition
from jbayes.fast.blocks import map_blocks
from jbayes.fast.devices import Device
from jbayes.fast.route import Route
from jbayes.numerics.arrays import ArrayLike, matmul, rows_first
from jbayes.numerics.checks import require
from jbayes.numerics.logspace import divide, log, logsumexp, normalize
from jbayes.verbs import verb

#: What `assign` gives a row that most likely starts a cluster of its own.
NEW = -2


def _for_rows(
    posterior: Posterior, x: Array, function: Callable[[Array], Any], device: Device
) -> Any:
    """Check new rows, and apply a function to blocks of them."""
    pair, x = posterior.pair, x.astype(posterior.concentration.dtype)
    if not x.ndim or x.shape[1:] != pair.row_shape():
        shape = ", ".join(map(str, ("n", *pair.row_shape())))
        raise ValueError(f"x has shape {x.shape}, but the posterior is for rows ({shape})")
    check_rows(type(pair), pair.family, x)
    return map_blocks(function, x, pair.route(device, posterior.max_clusters).block)


def _log_joint(posterior: Posterior, clusters: Clusters, block: Array) -> Array:
    """`(M + 1, n)`: log P(the next row joins each cluster, or last a new one, and is this one)."""
    pair, discount, x = posterior.pair, posterior.model.discount, rows_first(block)
    sizes = clusters.sizes.astype(discount.dtype)
    new = clusters.concentration + discount * jnp.sum(sizes > 0)
    weights = jnp.append(jnp.maximum(sizes - discount, 0), new)
    summary = jax.tree.map(lambda leaf: jnp.concatenate([leaf, 0 * leaf[:1]]), clusters.summary)
    scores = jax.vmap(lambda summary: pair.given(summary).log_predictive(x))(summary)
    return scores + log(weights / weights.sum())[:, None]


def log_density(posterior: Posterior, x: ArrayLike, *, draws: int = 1000) -> Array:
    """The logarithm of `density`, which stays finite far from the data.

    >>> x = [-5.1, -4.9, -5.0, -5.2, 5.0, 5.1, 4.8, 5.2]
    >>> posterior = jb.dp.sample_posterior(jax.random.key(0), jb.DPMixture(), x)
    >>> bool(jnp.isfinite(jb.dp.log_density(posterior, [1e15])[0]))
    True
    """
    return _log_density(posterior, posterior.read(x), draws)


@verb("draws")
def _log_density(posterior: Posterior, x: Array, draws: int, device: Device) -> Array:
    stored, _ = posterior.spaced(draws)

    def mean_over_draws(block: Array) -> Array:
        each = lax.map(lambda clusters: logsumexp(_log_joint(posterior, clusters, block)), stored)
        return logsumexp(each) - jnp.log(len(each))

    return _for_rows(posterior, x, mean_over_draws, device)


def density(posterior: Posterior, x: ArrayLike, *, draws: int = 1000) -> Array:
    """p(new row | data) for each row of `x`, `(n,)`, averaged over up to `draws` stored draws.

    One draw gives sum_k (n_k - d) p(row | cluster k) + (c + K d) p(row), over c + N.

    >>> x = [-5.1, -4.9, -5.0, -5.2, 5.0, 5.1, 4.8, 5.2]
    >>> posterior = jb.dp.sample_posterior(jax.random.key(0), jb.DPMixture(), x)
    >>> grid = np.sinh(np.linspace(-10, 10, 2001))  # A new cluster may lie far away.
    >>> round(float(np.trapezoid(jb.dp.density(posterior, grid), grid)), 3)
    1.0
    """
    return jnp.exp(log_density(posterior, x, draws=draws))


def density_band(
    key: Array, posterior: Posterior, x: ArrayLike, mass: ArrayLike = 0.95, *, draws: int = 1000
) -> tuple[Array, Array]:
    """`(low, high)`, each `(n,)`: a pointwise credible band for the density of the population.

    Each of up to `draws` stored draws gives one whole mixture, with drawn weights and parameters.
    The weight that lies beyond the `max_clusters` slots gets the prior predictive.

    >>> x = [-5.1, -4.9, -5.0, -5.2, 5.0, 5.1, 4.8, 5.2]
    >>> posterior = jb.dp.sample_posterior(jax.random.key(0), jb.DPMixture(), x)
    >>> low, high = jb.dp.density_band(jax.random.key(1), posterior, [5.0])
    >>> bool(high[0] > 3 * low[0])
    True
    """
    return _density_band(key, posterior, posterior.read(x), mass, draws)


@verb("draws")
def _density_band(
    key: Array, posterior: Posterior, x: Array, mass: Array, draws: int, device: Device
) -> Any:
    require_mass(mass)
    pair, (stored, _) = posterior.pair, posterior.spaced(draws)
    keys = jax.random.split(key, (len(stored.sizes), 2))
    mixtures = jax.vmap(draw_mixture, (0, None, 0, None))(
        keys, pair, stored, posterior.model.discount
    )

    def quantiles(block: Array) -> tuple[Array, ...]:
        unseen = pair.log_predictive(rows_first(block))

        def one(mixture: Any) -> Array:
            terms = (
                pair.scorer(mixture.components, Route(device))(block) + mixture.log_weights[:, None]
            )
            return jnp.nansum(jnp.exp(terms), axis=0) + jnp.exp(mixture.log_left[-1] + unseen)

        levels = jnp.asarray([1 - mass, 1 + mass], block.dtype) / 2
        return tuple(jnp.quantile(lax.map(one, mixtures), levels, axis=0))

    return _for_rows(posterior, x, quantiles, device)


def assign(
    posterior: Posterior, x: ArrayLike, partition: ArrayLike = None, *, draws: int = 64
) -> Array:
    """For each new row, `(n,)`, the cluster of `partition` that it most likely joins, or `NEW`.

    `partition` labels the rows of the posterior, and is `summary_partition` by default. In each of
    `draws` stored draws a new row joins one of those rows, or none, and so takes its label.

    >>> x = [-5.1, -4.9, -5.0, -5.2, 5.0, 5.1, 4.8, 5.2]
    >>> posterior = jb.dp.sample_posterior(jax.random.key(0), jb.DPMixture(), x)
    >>> print(jb.dp.assign(posterior, [4.0, -6.0, 40.0]))
    [ 1  0 -2]
    """
    partition = summary_partition(posterior) if partition is None else partition
    return _assign(posterior, posterior.read(x), partition, draws)


@verb("draws")
def _assign(posterior: Posterior, x: Array, partition: Array, draws: int, device: Device) -> Array:
    (stored, labels), slots = posterior.spaced(draws, labels=True), posterior.max_clusters
    if partition.shape != (posterior.num_rows,):
        raise ValueError(
            f"partition has shape {partition.shape}: label all {posterior.num_rows} rows"
        )
    valid = (partition >= 0) & (partition < slots) & (partition % 1 == 0)
    require(valid, "partition", f"labels are whole numbers from 0 and below {slots}", partition)
    shared = overlaps(partition.astype(int), labels, slots).astype(posterior.concentration.dtype)
    shares = divide(shared, shared.sum(axis=2, keepdims=True))

    def likeliest(block: Array) -> Array:
        def add(total: Array, draw: tuple[Clusters, Array]) -> tuple[Array, None]:
            joins, log_total = normalize(_log_joint(posterior, draw[0], block))
            joins = jnp.concatenate([matmul(draw[1].T, joins[:-1]), joins[-1:]])
            return jnp.logaddexp(total, log(joins) + log_total[None]), None

        nothing = jnp.full((slots + 1, block.shape[-1]), -jnp.inf, block.dtype)
        best = lax.scan(add, nothing, (stored, shares))[0].argmax(axis=0)
        return jnp.where(best == slots, NEW, best).astype(jnp.int32)

    return _for_rows(posterior, x, likeliest, device)
