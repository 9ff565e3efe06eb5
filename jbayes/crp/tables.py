"""The law of the number of tables."""

import jax.numpy as jnp
from jax import Array, lax

from jbayes.crp.harmonic import expm1_over, harmonic
from jbayes.crp.parameters import as_counts, as_parameters
from jbayes.numerics.arrays import ArrayLike
from jbayes.numerics.host import check_count
from jbayes.verbs import verb


@verb()
def expected_tables(n: ArrayLike, concentration: ArrayLike, discount: ArrayLike = 0.0) -> Array:
    """The mean number of tables after `n` customers. `n` may be an array, or traced.

    With concentration c, discount d and rising factorials (a)_n it is
    (c / d) ((c + d)_n / (c)_n - 1), which at d = 0 is the sum of c / (c + i) over i < n.

    >>> round(float(jb.crp.expected_tables(1000, concentration=2.0)), 3)
    12.973
    """
    concentration, discount = as_parameters(concentration, discount)
    n = as_counts(n, "n", discount.dtype)
    growth = harmonic(concentration + 1, n - 1, discount)
    later = (concentration + discount) * growth * expm1_over(discount * growth)
    return jnp.where(n > 0, 1 + later, 0)


@verb("n", "max_tables")
def num_tables_pmf(
    n: int, concentration: ArrayLike, discount: ArrayLike = 0.0, *, max_tables: int | None = None
) -> Array:
    """The exact probabilities that `n` customers occupy 0, 1, ..., `max_tables` tables.

    Customer i + 1 turns k tables into k + 1 with probability
    (concentration + k discount) / (concentration + i). The work is n times `max_tables`, which is
    n by default. A smaller one returns the same leading entries.

    >>> print(jb.crp.num_tables_pmf(3, concentration=1.0, discount=0.5))
    [0.    0.125 0.375 0.5  ]
    """
    max_tables = n if max_tables is None else max_tables
    check_count(n, "n", 0)
    check_count(max_tables, "max_tables", 0)
    concentration, discount = as_parameters(concentration, discount)
    tables = jnp.arange(max_tables + 2, dtype=discount.dtype)
    beyond = tables > max_tables

    def arrive(seated: Array, pmf: Array) -> Array:
        total = concentration + seated
        stay = jnp.where(beyond, 1, (seated - discount * tables) / total)
        grow = (concentration + discount * tables) / total
        return pmf * stay + jnp.pad(pmf * grow, (1, 0))[:-1]

    pmf = lax.fori_loop(1, n, arrive, (tables == min(n, 1)).astype(tables.dtype))
    return pmf[:-1] / pmf.sum()
