"""One seating: its table sizes, its growth and its probability."""

import jax.numpy as jnp
from jax import Array

from jbayes.crp.parameters import as_parameters, as_sizes
from jbayes.numerics.arrays import ArrayLike
from jbayes.numerics.checks import require
from jbayes.numerics.host import check_count
from jbayes.numerics.special import log_rising
from jbayes.verbs import verb


@verb()
def log_prob(sizes: ArrayLike, concentration: ArrayLike, discount: ArrayLike = 0.0) -> Array:
    """The log-probability of one partition of n labelled customers into tables of these sizes.

    With concentration c, discount d, K occupied tables and rising factorials (a)_m, it is
    prod_{k=1}^{K-1} (c + k d) * prod_k (1 - d)_{size_k - 1} / (c + 1)_{n - 1}.
    `sizes` is a vector in any order. Zeros in it are ignored.

    >>> round(float(jnp.exp(jb.crp.log_prob([2, 1], concentration=1.0, discount=0.5))), 5)
    0.125
    """
    concentration, discount = as_parameters(concentration, discount)
    sizes = as_sizes(sizes, discount.dtype)
    # Filling the tables one after another makes every term a log-probability, so none cancel.
    occupied = sizes > 0
    tables, seated = _total_before(occupied.astype(sizes.dtype)), _total_before(sizes)
    weight_of_new = concentration + discount * jnp.maximum(tables, 1)
    opening = -jnp.log1p((seated - discount * tables) / weight_of_new)
    filling = _log_run(1 - discount, concentration + discount + seated, jnp.maximum(sizes - 1, 0))
    return jnp.sum(jnp.where(occupied, opening + filling, 0))


def _total_before(values: Array) -> Array:
    return jnp.cumsum(jnp.pad(values, (1, 0))[:-1])


def _log_run(own: Array, others: Array, length: Array) -> Array:
    """log (own)_length / (own + others)_length: a run of one colour from Polya's urn."""
    # It is symmetric in `others` and `length`, and cancels least with the smaller as the step.
    swap = others < length
    step, shift = jnp.where(swap, others, length), jnp.where(swap, length, others)
    return log_rising(own, step) - log_rising(own + shift, step)


@verb()
def seating_probabilities(
    sizes: ArrayLike, concentration: ArrayLike, discount: ArrayLike = 0.0
) -> Array:
    """Where the next customer sits, `(len(sizes) + 1,)`: each table, and last a new one.

    The weights are size - discount at each of the K occupied tables, 0 at an empty one, and
    concentration + K discount for a new one.

    >>> print(jb.crp.seating_probabilities([3, 0, 1, 0], concentration=1.0, discount=0.5))
    [0.5 0.  0.1 0.  0.4]
    """
    concentration, discount = as_parameters(concentration, discount)
    sizes = as_sizes(sizes, discount.dtype)
    tables = jnp.sum(sizes > 0)
    new = jnp.where(tables > 0, concentration + discount * tables, 1)
    weights = jnp.append(jnp.where(sizes > 0, sizes - discount, 0), new)
    return weights / weights.sum()


@verb("max_tables")
def table_sizes(labels: ArrayLike, max_tables: int | None = None) -> Array:
    """The number of customers at tables 0, 1, ..., given the table of each, `(n,)`.

    The result is padded with zeros to `max_tables`, by default n, which holds any seating.

    >>> print(jb.crp.table_sizes([0, 1, 0, 0, 2]))
    [3 1 1 0 0]
    """
    labels, max_tables = _as_labels(labels, max_tables)
    return jnp.zeros(max_tables, jnp.int32).at[labels].add(1)


@verb("max_tables")
def table_growth(labels: ArrayLike, max_tables: int | None = None) -> Array:
    """The number of occupied tables after each arrival, `(n,)`, given the table of each, `(n,)`.

    Tables may be numbered in any order, below `max_tables`, which is n by default.

    >>> print(jb.crp.table_growth([0, 1, 0, 0, 2]))
    [1 2 2 2 3]
    """
    labels, max_tables = _as_labels(labels, max_tables)
    customer = jnp.arange(len(labels), dtype=jnp.int32)
    opener = jnp.full(max_tables, len(labels), jnp.int32).at[labels].min(customer)
    return jnp.cumsum(opener[labels] == customer, dtype=jnp.int32)


def _as_labels(labels: ArrayLike, max_tables: int | None) -> tuple[Array, int]:
    labels = jnp.asarray(labels)
    if labels.ndim != 1:
        raise ValueError(
            f"labels has shape {labels.shape}: pass one table for each customer, "
            "and use jax.vmap for many restaurants"
        )
    max_tables = len(labels) if max_tables is None else max_tables
    check_count(max_tables, "max_tables", 0)
    whole = labels.astype(jnp.int32)
    require((whole == labels) & (whole >= 0), "labels", "tables are whole numbers from 0", labels)
    require(whole < max_tables, "labels", f"raise max_tables, which is {max_tables}", labels)
    return whole, max_tables
