"""Random seatings and random table weights."""

import jax
import jax.numpy as jnp
from jax import Array, lax

from jbayes.crp.parameters import as_parameters
from jbayes.numerics.arrays import ArrayLike
from jbayes.numerics.draws import log_beta
from jbayes.numerics.host import check_count
from jbayes.verbs import verb


@verb("n")
def sample(key: Array, n: int, concentration: ArrayLike, discount: ArrayLike = 0.0) -> Array:
    """Seat `n` customers. Returns their tables, `(n,)`, numbered from 0 by first arrival.

    The seating rule is equivalent to one that never looks at a table. Customer i sits alone with
    weight `concentration`, and approaches each earlier customer with weight 1. If that one opened
    a table, i does the same with probability `discount`; otherwise i joins them. All customers
    choose at once, and there is no limit on the number of tables.

    >>> tables = jb.crp.sample(jax.random.key(0), 1000, concentration=2.0)
    >>> tables.shape, int(tables[0])
    ((1000,), 0)
    """
    check_count(n, "n", 0)
    concentration, discount = as_parameters(concentration, discount)
    # A key is a hash of 64 bits or more, of which `jax.random.bits` would keep only 32.
    words = jax.random.key_data(jax.random.split(key, n))
    choice_bits, parent_bits = words[:, 0], words[:, 1]
    customer = jnp.arange(n, dtype=jnp.int32)
    others = jnp.maximum(customer - 1, 0)
    # A float32 uniform has 23 bits, too few for the chance that customer 10**7 opens a table.
    uniform = (choice_bits.astype(discount.dtype) + 0.5) * 2.0**-32
    choice = uniform * (concentration + customer)
    # Sitting alone absorbs imitating customer 0, so that a negative concentration has a weight.
    alone = (choice < concentration + discount) | (customer == 0)
    joins_first = choice < concentration + 1
    imitates = ~joins_first & (choice < concentration + 1 + discount * others)
    parent = jnp.where(joins_first, 0, 1 + _below(others, parent_bits))

    opens = _follow(alone, _roots(jnp.where(imitates, parent, customer)))
    opener = _roots(jnp.where(opens, customer, parent))
    return _follow(jnp.cumsum(opens, dtype=jnp.int32) - 1, opener)


def _below(limit: Array, bits: Array) -> Array:
    """A uniform integer below `limit`: the upper half of its 64-bit product with 32 random bits."""
    (a, b), (c, d) = ((word >> 16, word & 0xFFFF) for word in (limit.astype(jnp.uint32), bits))
    middle = a * d + (b * d >> 16)
    return (a * c + (middle >> 16) + ((middle & 0xFFFF) + b * c >> 16)).astype(jnp.int32)


def _follow(values: Array, pointers: Array) -> Array:
    return values.at[pointers].get(mode="promise_in_bounds", wrap_negative_indices=False)


def _roots(parent: Array) -> Array:
    """The root above each node of a forest, by pointer jumping. A root is its own parent."""

    def jump_twice(state: tuple[Array, Array]) -> tuple[Array, Array]:
        halfway = _follow(state[0], state[0])
        pointers = _follow(halfway, halfway)
        return pointers, jnp.any(pointers != halfway)

    has_edges = jnp.any(parent != jnp.arange(len(parent)))
    return lax.while_loop(lambda state: state[1], jump_twice, (parent, has_edges))[0]


@verb("n")
def stick_breaking(
    key: Array, n: int, concentration: ArrayLike, discount: ArrayLike = 0.0
) -> Array:
    """The shares of the first `n` tables after endlessly many customers, `(n,)`.

    Table k = 1, 2, ... takes a fraction Beta(1 - discount, concentration + k discount) of what
    the earlier ones left. One minus the sum of the shares belongs to later tables.

    >>> shares = jb.crp.stick_breaking(jax.random.key(0), 100, concentration=2.0)
    >>> round(float(shares.sum()), 3)
    1.0
    """
    check_count(n, "n", 0)
    concentration, discount = as_parameters(concentration, discount)
    later = concentration + discount * jnp.arange(1, n + 1)
    log_taken, log_left = log_beta(key, 1 - discount, later)
    return jnp.exp(log_taken + jnp.cumsum(jnp.pad(log_left, (1, 0))[:-1]))
