"""The law of the number of clusters, before and after the data."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jbayes import crp
from jbayes.bayes.dp.model import Posterior
from jbayes.numerics.arrays import matmul
from jbayes.priors import Gamma
from jbayes.verbs import verb

_NODES = 96


class ClusterCounts(NamedTuple):
    """Probabilities of 0, 1, ..., `max_clusters` clusters."""

    posterior: Array
    prior: Array


@verb()
def num_clusters_pmf(posterior: Posterior) -> ClusterCounts:
    """P(K = k | x) from the draws, beside the model's own P(K = k) for as many rows.

    The prior's entries sum to less than 1 if it allows more than `max_clusters`.

    >>> x = [-5.1, -4.9, -5.0, -5.2, 5.0, 5.1, 4.8, 5.2]
    >>> posterior = jb.dp.sample_posterior(jax.random.key(0), jb.DPMixture(), x)
    >>> law = jb.dp.num_clusters_pmf(posterior)
    >>> int(law.posterior.argmax()), round(float(law.prior[1]), 4)
    (2, 0.125)
    """
    posterior.require_sound()
    model, most = posterior.model, posterior.max_clusters

    def given(concentration: Array) -> Array:
        return crp.num_tables_pmf(
            posterior.num_rows, concentration, model.discount, max_tables=most
        )

    if isinstance(model.concentration, Gamma):
        nodes, weights = _quadrature(model.concentration)
        prior = matmul(weights, jax.vmap(given)(nodes))
    else:
        prior = given(model.concentration)
    times = jnp.bincount(posterior.num_clusters.ravel(), length=most + 1).astype(prior.dtype)
    return ClusterCounts(times / times.sum(), prior)


def _quadrature(prior: Gamma) -> tuple[Array, Array]:
    """The trapezoid rule in log c. The first node also stands for all the smaller values."""
    low, high = prior.interval(jnp.asarray(1e-7, prior.shape.dtype))
    high = jnp.maximum(high, 1e-7)
    logs, step = jnp.linspace(jnp.log(jnp.maximum(low, 1e-8)), jnp.log(high), _NODES, retstep=True)
    weights = step * jnp.exp(prior.log_density(jnp.exp(logs)) + logs)
    return jnp.exp(logs), weights.at[0].set(jnp.maximum(1 - weights[1:].sum(), 0))
