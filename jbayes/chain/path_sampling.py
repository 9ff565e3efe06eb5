"""Forward filtering, backward sampling.

A state is drawn in proportion to its belief times its chance to lead to the state after it. With
Gumbel noise on the log-beliefs, the best predecessor is such a draw. So a path is drawn by
Viterbi's walk back, which is passed in as `walk_back(scores) -> path`.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array


def sample_path(key: Array, log_beliefs: Array, walk_back: Callable[[Array], Array]) -> Array:
    """A draw from P(path | rows)."""
    noise = jax.random.gumbel(key, log_beliefs.shape, log_beliefs.dtype, mode="high")
    return walk_back(log_beliefs + noise)


def simulate(
    key: Array, log_initial: Array, first: Array, walk_back: Callable[[Array], Array]
) -> Array:
    """A path of the chain itself, with no rows to go by, by the walk of the mirrored chain.

    `log_initial` is `(1, K)`, or `(T, K)` if it depends on the step.
    """
    log_beliefs = jnp.where(first[:, None], log_initial, 0)[::-1]
    return sample_path(key, log_beliefs, walk_back)[::-1]
