"""Filtering one row at a time."""

from typing import Any

import jax.numpy as jnp
from jax import Array

from jbayes.chain.forward import predict, update
from jbayes.data.dataset import Dataset
from jbayes.data.reading import read
from jbayes.fast.route import Route
from jbayes.latent.markov import HMM
from jbayes.numerics.arrays import is_traced, rows_last, take
from jbayes.numerics.logspace import log
from jbayes.numerics.struct import Struct
from jbayes.tables.frames import as_record
from jbayes.verbs import verb


class Belief(Struct):
    """What the rows so far say. It is kept in logs, so no state is ever lost to underflow."""

    #: `(K,)` logs of P(state now | rows so far); `initial` before the first row.
    log_probs: Array
    #: `(K,)` logs of P(next state | rows so far).
    log_prediction: Array

    @property
    def probs(self) -> Array:
        return jnp.exp(self.log_probs)


@verb()
def filter_init(model: HMM) -> Belief:
    """The belief before any row. See `filter_step`."""
    model.check()
    start = log(model.with_values({}).initial)
    return Belief(start, start)


def filter_step(model: HMM, belief: Belief, row: Any) -> tuple[Belief, Array]:
    """Take in one row: the new belief, and log P(row | earlier rows).

    `row` is a number, a level or an array, or else has names: a dict, a pandas row or a named
    tuple. One that is impossible scores -inf and leaves a belief of NaN, so keep the old belief if
    you mean to skip it.

    >>> model = jb.HMM(jb.Bernoulli([0.9, 0.2]), initial=[0.5, 0.5], transition=np.eye(2))
    >>> belief, log_predictive = jb.hmm.filter_step(model, jb.hmm.filter_init(model), 1)
    >>> print(belief.probs.round(3), np.exp(log_predictive).round(3))
    [0.818 0.182] 0.55
    """
    family = model.family
    if family.reads_names or not isinstance(row, tuple):
        row = as_record(row)
    family, row = read(family, row, "row", axis=0, fitting=False)
    if family.knows_codes and not is_traced(row):
        family.refuse_unseen(take(row, None), True, "row")
    return _step(model.with_family(family.named_like(None)), belief, row)


@verb()
def _step(model: HMM, belief: Belief, row: Any) -> tuple[Belief, Array]:
    x = take(row, None)
    dtype = belief.log_probs.dtype
    model, data = model.checked_with(Dataset(x, None, None, None, 1, padded=False, complete=False))
    if belief.log_probs.shape != (model.size,):
        raise ValueError(f"belief has shape {belief.log_probs.shape}, not ({model.size},)")
    scores = model.family.score_block(rows_last(data.x), Route())[:, 0].astype(dtype)
    log_probs, log_predictive = update(belief.log_prediction, scores)
    log_probs = jnp.where(log_predictive == -jnp.inf, jnp.nan, log_probs)
    return Belief(
        log_probs, predict(log_probs, log(model.transition).astype(dtype))[0]
    ), log_predictive
