"""What data do to a prior, and what a prior says of data."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jbayes.bayes.conjugate.pair import Pair
from jbayes.bayes.conjugate.pairing import family_for, pair_up
from jbayes.data.reading import read
from jbayes.families.protocol import Family
from jbayes.fast.blocks import map_blocks, running, sum_blocks
from jbayes.fast.devices import Device
from jbayes.numerics.arrays import ArrayLike, float_type, rows_first
from jbayes.numerics.checks import require_weights
from jbayes.numerics.host import first_rows, padded_rows
from jbayes.numerics.logspace import weighted
from jbayes.priors import Prior
from jbayes.tables.frames import columns_of, is_table
from jbayes.verbs import verb


def update[P: Prior](
    prior: P, x: ArrayLike, *, family: Family | None = None, sample_weight: ArrayLike = None
) -> P:
    """The posterior, p(theta | x), proportional to p(theta) prod_i p(x_i | theta)^weight_i.

    Args:
        prior: One law, or one for each independent column.
        x: `(N,)` or `(N, D)`, with NaN in missing cells. A frame or text needs a `family` that
            has its `columns` or `levels`.
        family: The law of a row, such as `jb.Binomial(trials=10)`. By default, a single trial.
        sample_weight: `(N,)`, how many times each row counts.

    >>> posterior = jb.conjugate.update(jb.priors.Beta(1, 1), [1, 1, 0])
    >>> float(posterior.a), float(posterior.b)
    (3.0, 2.0)
    """
    return _call(_update, prior, x, family, sample_weight)


def update_sequentially[P: Prior](
    prior: P, x: ArrayLike, *, family: Family | None = None, sample_weight: ArrayLike = None
) -> P:
    """Every p(theta | x_0, ..., x_i), as one prior whose first axis is i. Takes what `update` does.

    >>> print(jb.conjugate.update_sequentially(jb.priors.Beta(1, 1), [1, 1, 0]).a)
    [2. 3. 3.]
    """
    return _call(_update_sequentially, prior, x, family, sample_weight, each_row=True)


def log_evidence(
    prior: Prior, x: ArrayLike, *, family: Family | None = None, sample_weight: ArrayLike = None
) -> Array:
    """log p(x) of the rows in their order, with theta integrated out. Takes what `update` does.

    >>> round(float(jnp.exp(-jb.conjugate.log_evidence(jb.priors.Beta(1, 1), [1, 1, 0]))), 3)
    12.0
    """
    return _call(_log_evidence, prior, x, family, sample_weight)


def log_predictive(
    prior: Prior, x: ArrayLike, *, family: Family | None = None, sample_weight: ArrayLike = None
) -> Array:
    """log p(x_i) for each row on its own, `(N,)`, times its weight. Takes what `update` does.

    >>> print(np.exp(jb.conjugate.log_predictive(jb.priors.Beta(3, 1), [0, 1])).round(3))
    [0.25 0.75]
    """
    values = _call(_log_predictive, prior, x, family, sample_weight, each_row=True)
    return values if is_table(x) or isinstance(x, list | tuple) or np.ndim(x) else values[0]


def _read(family: Family, x: Any) -> Any:
    """A posterior remembers no names or levels, so the family has to bring them."""
    if is_table(x) and family.columns is None and len(names := list(columns_of(x))) > 1:
        raise ValueError(
            "x has named columns, but a prior's go by position: pass an array, or fix their order "
            f"with family=jb.{type(family).__name__}(columns={names})"
        )
    return read(family, x, fitting=False)[1]


def _call(
    function: Callable, prior: Prior, x: Any, family: Any, weights: Any, each_row: bool = False
) -> Any:
    family = family_for(prior, family)
    x = _read(family, x)
    x = x if x.ndim else x[None]
    result = function(prior, family.named_like(None), *padded_rows(x, weights, 0, (prior, family)))
    return jax.tree.map(lambda leaf: first_rows(leaf, len(x)), result) if each_row else result


def _enter(prior: Prior, family: Family, x: Array, weights: Array) -> tuple[Pair, Array, Array]:
    dtype = float_type(prior, x)
    x = x.astype(dtype)
    weights = jnp.ones(len(x), dtype) if weights is None else weights.astype(dtype)
    pair = pair_up(prior, family, x)
    require_weights(weights)
    return pair, x, weights


def _refuse_padding(family: Family) -> None:
    if np.ptp(getattr(family, "num_symbols", 0)):
        raise ValueError(
            "one Dirichlet cannot hold alphabets of different sizes: update each column"
        )


@verb()
def _update(prior: Prior, family: Family, x: Array, weights: Array, device: Device) -> Prior:
    pair, x, weights = _enter(prior, family, x, weights)
    _refuse_padding(family)
    return pair.posterior(pair.summary_of(x, weights, device))


@verb()
def _update_sequentially(
    prior: Prior, family: Family, x: Array, weights: Array, device: Device
) -> Prior:
    pair, x, weights = _enter(prior, family, x, weights)
    _refuse_padding(family)
    singles = jax.vmap(lambda x, weight: pair.summary_of(x, weight, device))(
        x[:, None], weights[:, None]
    )
    return pair.posterior(running(pair.merge, singles))


@verb()
def _log_evidence(prior: Prior, family: Family, x: Array, weights: Array, device: Device) -> Array:
    pair, x, weights = _enter(prior, family, x, weights)

    def sum_rows(function: Callable[[Array], Array]) -> Array:
        def total(rows: tuple[Array, Array], fresh: Array) -> Array:
            return weighted(rows[1] * fresh, function(rows_first(rows[0]))).sum()

        return sum_blocks(total, (x, weights), pair.route(device))

    return pair.log_evidence(pair.summary_of(x, weights, device), sum_rows)


@verb()
def _log_predictive(
    prior: Prior, family: Family, x: Array, weights: Array, device: Device
) -> Array:
    pair, x, weights = _enter(prior, family, x, weights)
    values = map_blocks(
        lambda block: pair.log_predictive(rows_first(block)), x, pair.route(device).block
    )
    return weighted(weights, values)
