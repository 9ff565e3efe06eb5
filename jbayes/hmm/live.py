"""Filtering one row at a time."""

from typing import Any

import jax.numpy as jnp
from jax import Array

from jbayes.chain.forward import predict, update
from jbayes.data.bases import zeroed
from jbayes.data.dataset import Dataset
from jbayes.data.designs import Plan, assembled
from jbayes.data.inputs import as_table, read_responses
from jbayes.data.new_rows import conditions_of
from jbayes.families.conditional import by_path, with_paths
from jbayes.families.simulation import extended, no_history
from jbayes.fast.lanes import Chain
from jbayes.fast.route import Route
from jbayes.latent.markov import HMM
from jbayes.numerics.arrays import is_traced, rows_last, take
from jbayes.numerics.logspace import log
from jbayes.numerics.struct import Struct
from jbayes.tables.frames import as_record
from jbayes.verbs import verb


class Belief(Struct):
    """What the rows so far say. It is kept in logs, so no state is ever lost to underflow."""

    #: `(K,)` logs of P(state now | rows so far). Before the first row it is `initial`, or even if
    #: that depends on the row.
    log_probs: Array
    #: `(K,)` logs of P(next state | rows so far), or None if that depends on the next row.
    log_prediction: Any
    #: For a model with inputs or lags: the last rows of each part that has lags, by path, and
    #: whether there has been a row.
    history: Any = None
    begun: Any = None

    @property
    def probs(self) -> Array:
        return jnp.exp(self.log_probs)


@verb()
def filter_init(model: HMM) -> Belief:
    """The belief before any row. See `filter_step`."""
    model.check()
    chain = model.chain(Route())
    start = log(chain.initial / (model.size if chain.opening else 1))
    if not model.is_conditional:
        return Belief(start, start)
    history = no_history(model.family)
    return Belief(start, None if chain.varies else start, history, jnp.asarray(False))


def filter_step(model: HMM, belief: Belief, row: Any) -> tuple[Belief, Array]:
    """Take in one row: the new belief, and log P(row | earlier rows).

    `row` is a number, a level or an array, or else has names: a dict, a pandas row or a named
    tuple. One that is impossible scores -inf and leaves a belief of NaN, so keep the old belief if
    you mean to skip it. A row brings its own inputs, and the belief its lags.

    >>> model = jb.HMM(jb.Bernoulli([0.9, 0.2]), initial=[0.5, 0.5], transition=np.eye(2))
    >>> belief, log_predictive = jb.hmm.filter_step(model, jb.hmm.filter_init(model), 1)
    >>> print(belief.probs.round(3), np.exp(log_predictive).round(3))
    [0.818 0.182] 0.55
    """
    if model.family.reads_names or model.columns_read or not isinstance(row, tuple):
        row = as_record(row)
    model, y = read_responses(model, row, "row", 0, fitting=False)
    if model.family.knows_codes and not is_traced(y):
        model.family.refuse_unseen(take(y, None), True, "row")
    table, raw, plans = as_table(model, row, "row"), {}, []
    for path, part in model.predictors().items():
        raw[path] = conditions_of(part, table, "row", ())[1]
        plans.append((path, Plan.of(part, "row")))
    return _step(model.anonymous(), belief, y, raw, tuple(plans))


@verb("plans")
def _step(model: HMM, belief: Belief, y: Any, raw: dict, plans: tuple) -> tuple[Belief, Array]:
    if belief.log_probs.shape != (model.size,):
        raise ValueError(f"belief has shape {belief.log_probs.shape}, not ({model.size},)")
    if model.is_conditional != (belief.begun is not None):
        raise ValueError("belief is of another model: start from filter_init(model)")
    x, inputs = take(_explained(model, belief, y, raw, dict(plans)) if plans else (y, None), None)
    model, data = model.checked_with(Dataset(x, None, None, None, 1, False, False, inputs))
    chain, dtype = model.chain(Route()), belief.log_probs.dtype
    scores = model.family.score_block(rows_last(data.x), Route())[:, 0].astype(dtype)
    prediction = _prediction(chain, belief, *rows_last(model.drives(data.inputs)))
    log_probs, log_predictive = update(prediction.astype(dtype), scores)
    log_probs = jnp.where(log_predictive == -jnp.inf, jnp.nan, log_probs)
    following = None if chain.varies else predict(log_probs, log(chain.transition).astype(dtype))[0]
    if not plans:
        return Belief(log_probs, following), log_predictive
    history = extended(belief.history, by_path(model.family, y))
    return Belief(log_probs, following, history, jnp.asarray(True)), log_predictive


def _explained(model: HMM, belief: Belief, y: Any, raw: dict, plans: dict) -> tuple[Any, dict]:
    """The row with its inputs and lags, and the inputs of the chain."""
    field, found = model.family_field, {}
    responses, parts = by_path(model.family, y, field), model.predictors()
    for path, plan in plans.items():
        history = belief.history.get(path.removeprefix(field).lstrip("."))
        past = [] if history is None else [parts[path].as_lags(jnp, history)]
        needed = jnp.where(belief.begun, *model.rows_driven(path)[::-1])
        own = raw[path]._replace(y=responses.get(path))
        found[path] = zeroed(jnp, *assembled(jnp, plan, own, past, needed))
    return with_paths(model.family, y, found, field), model.split_conditions(found)[1]


def _prediction(chain: Chain, belief: Belief, into: Any, opening: Any) -> Array:
    """log P(state of this row | earlier rows), given the inputs of this row."""
    later, first = belief.log_prediction, belief.log_probs
    if chain.varies:
        later = predict(belief.log_probs, chain.log_matrices(into)[..., 0])[0]
    if chain.opening:
        first = chain.opening.at(opening)[1][:, 0]
    return later if belief.begun is None else jnp.where(belief.begun, later, first)
