"""How well each row was foreseen."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jbayes.data.dataset import Dataset
from jbayes.families import Family
from jbayes.families.conditional import by_row, responses
from jbayes.fast import chains
from jbayes.fast.blocks import map_blocks
from jbayes.fast.devices import Device
from jbayes.hmm.prediction import by_part, mixed
from jbayes.latent.markov import HMM
from jbayes.numerics.arrays import rolled, rows_first, rows_last
from jbayes.numerics.logspace import log
from jbayes.scoring import receive
from jbayes.verbs import verb


def residuals(model: HMM, x: Any) -> Any:
    """Pseudo-residuals, shaped like `x`: the normal quantile of P(cell <= x | earlier rows).

    For continuous data they are standard normal if the model is true. Discrete data take the
    mid-point of the jump, which leaves less spread: see `randomized_residuals`. Each column is
    taken by itself, and a cell that is missing or not scored gives NaN.

    >>> model = jb.HMM(jb.Normal([1.0], [4.0]), initial=[1.0], transition=[[1.0]])
    >>> print(jb.hmm.residuals(model, [3.0, -5.0]).round(3))
    [ 1. -3.]
    """
    model, intake = receive(model, x, kind=HMM)
    return intake.trim(_residuals(None, model, intake.data))


def randomized_residuals(key: Array, model: HMM, x: Any) -> Any:
    """`residuals` from a random point of each jump, so standard normal for discrete data too.

    >>> coin = jb.HMM(jb.Bernoulli([0.5]), initial=[1.0], transition=[[1.0]])
    >>> tosses = np.arange(10_000) % 2
    >>> print(jb.hmm.randomized_residuals(jax.random.key(0), coin, tosses).std().round(1))
    1.0
    """
    model, intake = receive(model, x, key, kind=HMM)
    return intake.trim(_residuals(key, model, intake.data))


@verb(brief=True)
def _residuals(key: Array | None, model: HMM, data: Dataset, device: Device) -> Any:
    def for_rows(family: Family, x: Any, places: Any, probs: Array) -> Any:
        return by_part(lambda *part: _quantiles(probs, *part), family, x, places)

    def for_block(block: Any) -> Any:
        return rows_last(by_row(for_rows, model.family, *rows_first(block)))

    model, data = model.checked_with(data)
    chain, stream = model.chain_and_stream(data, device)
    steps, beliefs = stream.steps, log(chains.beliefs(chain, stream))
    later = rolled(chains.predictions(chain, beliefs, steps.transition, device), 1)
    first = chains.log_starts(chain, steps.opening, device)
    probs, x = jnp.exp(jnp.where(steps.first[:, None], first, later)), steps.rows.x
    size = device.rows_per_block(32 * model.size * model.family.width(stream.route))
    return data.unflat(map_blocks(for_block, (x, _places(key, responses(x)), probs), size))


def _places(key: Array | None, x: Any) -> Any:
    """For each cell, how far up its jump it is taken to lie."""
    if key is None:
        return jax.tree.map(lambda leaf: jnp.full_like(leaf, 0.5), x)
    leaves, structure = jax.tree.flatten(x)
    keys = jax.tree.unflatten(structure, list(jax.random.split(key, len(leaves))))

    def uniform(key: Array, leaf: Array) -> Array:
        return jax.random.uniform(key, leaf.shape, leaf.dtype) + jnp.finfo(leaf.dtype).eps / 2

    return jax.tree.map(uniform, keys, x)


def _quantiles(probs: Array, family: Family, x: Array, place: Array) -> Array:
    """The normal quantiles of cells whose states have these `probs`, from their smaller tail."""

    def tail(function: Any) -> Array:
        here, before = mixed(probs, function(x)), family.just_below(x)
        if before is None:
            return here
        return place * here + (1 - place) * mixed(probs, function(before))

    below, above = tail(family.cdf), tail(family.survival)
    smaller = jnp.maximum(jnp.minimum(below, above), jnp.finfo(x.dtype).tiny)
    size = jax.scipy.special.ndtri(smaller)
    return jnp.where(jnp.isnan(x), x, jnp.where(below < above, size, -size))
