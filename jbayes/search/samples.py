"""Weighted samples of large data, whose log-likelihood estimates that of all the rows.

A mixture's sample is made of rows, and an HMM's of stretches. Once there is a model, half of the
draws go to the rows of its small components and to those that it serves worst.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jbayes.data.dataset import Dataset
from jbayes.fast.blocks import map_blocks
from jbayes.fast.devices import Device
from jbayes.fitting.excerpts import with_labelled_half
from jbayes.latent.model import Model, Rows, with_labels
from jbayes.numerics.arrays import is_traced, take
from jbayes.numerics.constraints import LOG_ODDS, SIMPLEX
from jbayes.numerics.logspace import divide, log, normalize
from jbayes.numerics.ranking import by_rank
from jbayes.numerics.sharding import rows_by_mass

#: The shares of the draws that go by weight, by component and by misfit.
_EVEN, _RARE, _WORST = 0.5, 0.3, 0.2
#: A sequence of up to so many rows is never cut.
SHORT_SEQUENCE = 256
_ZEROS = {SIMPLEX: 0, LOG_ODDS: -np.inf}


def can_be_sampled(model: Model, data: Dataset, fixed: Mapping[str, Any]) -> bool:
    """Not if that would cut sequences whose first state or whose order of states is prescribed."""
    if not model.sequential or (not data.is_ragged and data.period <= SHORT_SEQUENCE):
        return True
    law = (p for path, p in model.parameters().items() if model.label_axes(path))
    given = [p for p in law if p.value is not None and p.constraint in _ZEROS]
    if is_traced([p.value for p in given]) or any(path.startswith("initial") for path in fixed):
        return False
    return not any(_ZEROS[p.constraint] in np.asarray(p.value) for p in given)


class Guide(NamedTuple):
    """The model for which a sample is drawn."""

    model: Model
    #: `(K,)`: the rows of its components.
    counts: Array
    #: Whether it is more than stand-ins. If not, rows are drawn by weight alone.
    informed: Array


def draw_sample(key: Array, data: Dataset, size: int, guide: Guide, device: Device) -> Dataset:
    """About `size` rows, whose weights add up to that of the data."""
    length = _stretch_length(data, size) if guide.model.sequential else 1
    draws, weights = max(size // length, 1), data.row_weights(guide.model.dtype)
    mass = _chances(data, weights, length, draws, guide, device)
    places = (jnp.arange(draws) + jax.random.uniform(key, (draws,), mass.dtype)) / draws
    chosen = rows_by_mass(mass, places)

    rows = (length * chosen[:, None] + jnp.arange(length)[None]).ravel()
    inside, rows = rows < data.size, jnp.minimum(rows, data.size - 1)
    counted = jnp.where(inside, weights[rows], 0) / jnp.repeat(mass[chosen], length)
    counted *= data.tally(mass.dtype).weight / counted.sum()
    x, labels, inputs = take(data.flat(data.by_row), rows)
    sample = Dataset(x, labels, counted, None, length, False, data.complete, inputs)
    if not guide.model.sequential:
        return sample
    first = data.flags()[0][rows] | ~inside | (jnp.arange(len(rows)) % length == 0)
    piece = jnp.cumsum(first) - 1
    lengths = jnp.zeros_like(rows).at[piece].add(1)
    return sample.replace(lengths=lengths, weight=jnp.zeros_like(counted).at[piece].max(counted))


def _chances(
    data: Dataset, weights: Array, length: int, draws: int, guide: Guide, device: Device
) -> Array:
    """For each stretch of `length` rows."""

    def by_importance() -> Array:
        misfit, rarity = _importance(guide.model, guide.counts, data, device)
        misfit = _by_stretch(jnp.max, jnp.where(weights > 0, misfit, -jnp.inf), length, -jnp.inf)
        rarity = _by_stretch(jnp.sum, jnp.where(weights > 0, weights * rarity, 0), length)
        worst = by_rank(misfit, even > 0, _WORST * draws)
        return _EVEN * even + _RARE * divide(rarity, rarity.sum()) + _WORST * worst

    even = _by_stretch(jnp.sum, with_labelled_half(weights, data.flat(data.labels)), length)
    even /= even.sum()
    return lax.cond(guide.informed, by_importance, lambda: even)


def _stretch_length(data: Dataset, size: int) -> int:
    """About as many rows as there are stretches, in whole sequences if those are short."""
    length = min(1 << size.bit_length() // 2, SHORT_SEQUENCE)
    if data.is_ragged or data.period > SHORT_SEQUENCE:
        return length
    return data.period * max(length // data.period, 1)


def _by_stretch(reduce: Any, values: Array, length: int, padding: float = 0) -> Array:
    values = jnp.pad(values, (0, -len(values) % length), constant_values=padding)
    return reduce(values.reshape(-1, length), axis=1)


def _importance(model: Model, counts: Array, data: Dataset, device: Device) -> tuple[Array, Array]:
    """Each row's minus log-probability, and 1 / the size of its component, as in a mixture."""

    def of_block(rows: Rows) -> tuple[Array, Array]:
        posterior, log_probs = normalize(score(rows) + log(counts)[:, None], device.peak)
        return -log_probs, (posterior / jnp.maximum(counts, 1e-9 * counts.sum())[:, None]).sum(
            axis=0
        )

    route = model.route(data, device)
    score = with_labels(model.family.on_blocks(route).score)
    return map_blocks(of_block, Rows(*data.flat((data.x, data.labels))), route.block)
