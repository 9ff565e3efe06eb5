"""The log-likelihood, and its derivative by Fisher's identity:

    d log P(rows) = E[d log P(rows, states) | rows]

so a gradient costs a smoothing pass and no record of the recursion.
"""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jbayes.chain import marginals
from jbayes.chain.arithmetic import LOG
from jbayes.chain.forward import matrix_of, shared_matrix
from jbayes.chain.stream import Chain, Steps, Stream
from jbayes.numerics.blocks import map_blocks
from jbayes.numerics.derivatives import push_forward
from jbayes.numerics.logspace import log, weighted


@jax.custom_jvp
def increments(chain: Chain, stream: Stream) -> Array:
    """`(N,)` weighted terms that add up, within each sequence, to its log-likelihood.

    Only such sums may be differentiated.
    """
    terms, track = marginals.run_filter(
        chain, stream, lambda _, s, now: s.counted(now.increment), False
    )
    return track.layout.join(terms)


def recursion_total(chain: Chain, stream: Stream, plain: bool) -> Array:
    """The weighted log-likelihood, without the rule for its derivative."""
    totals, _ = marginals.run_filter(
        chain, stream, lambda _, s, now: s.counted(now.increment).sum(), plain
    )
    return totals.sum()


_total = jax.custom_jvp(marginals.in_groups(functools.partial(recursion_total, plain=False)))


def total(chain: Chain, stream: Stream) -> Array:
    """The weighted log-likelihood of all sequences."""
    return increments(chain, stream).sum() if chain.transition is None else _total(chain, stream)


def _expected_log_joint(chain: Chain, stream: Stream, laws: Array, before: Array | None) -> Array:
    """Each step's part, with the expectations held. Moves count only given the beliefs `before`."""
    score, matrix = chain.emissions.scorer(), shared_matrix(LOG, chain)
    states, steps = len(chain.initial), stream.steps

    def terms(block: tuple[Steps, Array, Any]) -> Array:
        steps, laws, before = block
        moves = matrix_of(LOG, matrix, steps.transition)
        arrival = 0 if before is None else LOG.predict(before, moves)
        joint = score(steps.rows) + jnp.where(steps.first, log(chain.initial)[:, None], arrival)
        return steps.counted(weighted(laws, joint).sum(axis=0))

    if steps.transition is not None:
        steps = steps._replace(transition=jnp.roll(steps.transition, 1, axis=0))
    width = max(stream.width, states if before is None else states**2)
    return map_blocks(terms, (steps, laws, before), stream.shapes.rows_per_block(width))


def _total_jvp(primals: tuple, tangents: tuple) -> tuple[Array, Array]:
    value, laws, moves = marginals.expectations(*primals)

    def expected(chain: Chain, stream: Stream) -> Array:
        of_moves = weighted(moves, log(chain.transition)).sum()
        return of_moves + _expected_log_joint(chain, stream, laws, None).sum()

    return value, push_forward(expected, primals, tangents)[1]


def _increments_jvp(primals: tuple, tangents: tuple) -> tuple[Array, Array]:
    laws, before = (
        jnp.nan_to_num(marginals.posterior(*primals)),
        jnp.roll(marginals.log_beliefs(*primals), 1, axis=0),
    )

    def expected(chain: Chain, stream: Stream) -> Array:
        return _expected_log_joint(chain, stream, laws, before)

    return increments(*primals), push_forward(expected, primals, tangents)[1]


marginals.set_derivative(_total, _total_jvp)
marginals.set_derivative(increments, _increments_jvp)
