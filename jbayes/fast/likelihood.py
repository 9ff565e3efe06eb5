"""A chain's log-likelihood, and its derivative by Fisher's identity:

    d log P(rows) = E[d log P(rows, states) | rows]

so a gradient costs a smoothing pass and no record of the recursion.
"""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jbayes.chain.forward import predict
from jbayes.fast import chains
from jbayes.fast.blocks import map_blocks
from jbayes.fast.lanes import Chain, Steps, Stream, Track
from jbayes.numerics.arrays import rolled
from jbayes.numerics.logspace import log, weighted


@jax.custom_jvp
def increments(chain: Chain, stream: Stream) -> Array:
    """`(N,)` weighted terms that add up, within each sequence, to its log-likelihood.

    Only such sums may be differentiated.
    """
    return chains.in_groups(_terms)(chain, stream)


def _terms(chain: Chain, track: Track) -> Array:
    return track.join(chains.run_filter(chain, track, lambda _, s, now: s.counted(now.increment)))


def recursion_total(chain: Chain, track: Track) -> Array:
    """The weighted log-likelihood, without the rule for its derivative."""
    return chains.run_filter(chain, track, lambda _, s, now: track.total(s, now.increment)).sum()


_total = jax.custom_jvp(chains.in_groups(recursion_total))


def total(chain: Chain, stream: Stream) -> Array:
    """The weighted log-likelihood of all sequences."""
    return increments(chain, stream).sum() if chain.varies else _total(chain, stream)


def _expected_log_joint(chain: Chain, stream: Stream, laws: Array, before: Array | None) -> Array:
    """Each step's part, with the expectations held. Moves count only given the beliefs `before`."""
    score, steps, route = chain.scorer(), stream.steps, stream.route

    def terms(block: tuple[Steps, Array, Any]) -> Array:
        steps, laws, before = block
        arrival = 0 if before is None else predict(before, chain.log_matrices(steps.transition))[0]
        joint = score(steps) + jnp.where(steps.first, log(chain.initial)[:, None], arrival)
        return steps.counted(weighted(laws, joint).sum(axis=0))

    steps = steps._replace(transition=rolled(steps.transition, 1))
    moves = 1 if before is None else len(chain.initial) ** 2
    size = min(route.block, route.device.rows_per_block(moves))
    return map_blocks(terms, (steps, laws, before), size)


def _total_jvp(primals: tuple, tangents: tuple) -> tuple[Array, Array]:
    value, laws, moves = chains.expectations(*primals)

    def expected(chain: Chain, stream: Stream) -> Array:
        of_moves = weighted(moves, log(chain.transition)).sum()
        return of_moves + _expected_log_joint(chain, stream, laws, None).sum()

    return value, chains.push_forward(expected, primals, tangents)[1]


def _increments_jvp(primals: tuple, tangents: tuple) -> tuple[Array, Array]:
    laws = jnp.nan_to_num(chains.posterior(*primals))
    before = jnp.roll(chains.log_beliefs(*primals), 1, axis=0)

    def expected(chain: Chain, stream: Stream) -> Array:
        return _expected_log_joint(chain, stream, laws, before)

    return increments(*primals), chains.push_forward(expected, primals, tangents)[1]


_total.defjvp(_total_jvp, symbolic_zeros=True)
increments.defjvp(_increments_jvp, symbolic_zeros=True)
