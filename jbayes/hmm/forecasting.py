"""`jb.hmm.forecast`: from the last filtered state to those of the rows to come."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jbayes.data.dataset import Dataset
from jbayes.data.new_rows import check_new_rows, new_rows
from jbayes.data.packing import Sequences
from jbayes.families import Family
from jbayes.families.conditional import by_path
from jbayes.families.simulation import History, lagged_parts
from jbayes.fast import chains
from jbayes.fast.devices import Device
from jbayes.hmm.prediction import Forecast
from jbayes.latent.markov import HMM
from jbayes.numerics.arrays import cast_floats, einsum, is_traced, matmul, take, where_rows
from jbayes.numerics.host import check_count
from jbayes.numerics.logspace import as_probabilities
from jbayes.scoring import receive
from jbayes.verbs import verb


def forecast(model: HMM, x: Any, steps: int, *, inputs: Any = None) -> Forecast:
    """The next `steps` rows after `x`, from its last filtered state.

    `inputs` is a table with the inputs of those rows, if the model has any. After `Sequences`, it
    holds for them all, unless it is `Sequences` itself.

    >>> model = jb.HMM(jb.Poisson([0, 10]), initial=[0.5, 0.5], transition=[[1, 0], [0.5, 0.5]])
    >>> ahead = jb.hmm.forecast(model, [12], 2)
    >>> print(ahead.mean.round(3), ahead.quantile(0.9))
    [5.  2.5] [13. 11.]
    """
    check_count(steps, "steps")
    padding = {"pad": False} if isinstance(inputs, Sequences) else {}
    inner, intake = receive(model, x, kind=HMM, **padding)
    named, many = model.restored(intake.model), isinstance(x, Sequences)
    named.refuse_unset()
    given = _to_come(named, inputs, intake.units, steps)
    result = _forecast(inner, named.anonymous(), intake.data, *given, steps, many)
    result, model = result.replace(model=None), result.model.restored(named)
    return (intake.trim(result, intake.units) if many else result).replace(model=model)


def _to_come(model: HMM, inputs: Any, sequences: int, steps: int) -> tuple[dict, dict]:
    """`new_rows`, with leaves `(1, steps, ...)`, or one entry for each sequence."""
    if not isinstance(inputs, Sequences):
        return take(new_rows(model, inputs, (steps,), continues=True), None)
    if inputs.padded:
        return new_rows(model, inputs.rows(), (sequences, steps), continues=True)
    if not is_traced(inputs.lengths) and np.ravel(inputs.lengths).tolist() != [steps] * sequences:
        raise ValueError(f"inputs must hold {sequences} sequences of {steps} rows")
    rows = new_rows(model, inputs.rows(), (sequences * steps,), continues=True)
    return jax.tree.map(lambda leaf: leaf.reshape(sequences, steps, *leaf.shape[1:]), rows)


@verb("steps", "many", brief=True)
def _forecast(
    model: HMM,
    raw: HMM,
    data: Dataset,
    rows: dict,
    inputs: dict,
    steps: int,
    many: bool,
    device: Device,
) -> Forecast:
    """`model` is in the bases of the data's inputs, and `raw` in the units of those to come."""

    def step(probs: Array, drive: Any) -> tuple[Array, Array]:
        if drive is None:
            return (as_probabilities(matmul(probs, raw.transition)),) * 2
        matrices = raw.transition.at(drive.T)[0]
        return (as_probabilities(einsum("bi,ijb->bj", probs, matrices)),) * 2

    model, data = model.checked_with(data)
    chain, stream = model.chain_and_stream(data, device)
    (ends, lengths), (raw, given) = data.ends(), cast_floats((raw, (rows, inputs)), model.dtype)
    check_new_rows(*given)
    rows, inputs = jax.tree.map(lambda a: jnp.broadcast_to(a, (len(ends), *a.shape[1:])), given)
    drive = inputs.get("transition")
    first = step(chains.beliefs(chain, stream)[ends - 1], take(drive, np.s_[:, 0]))[0]
    first = jnp.where(lengths[:, None] > 0, first, jnp.nan if chain.opening else chain.initial)
    later = None if drive is None else drive[:, 1:].swapaxes(0, 1)
    probs = jnp.concatenate([first[None], lax.scan(step, first, later, steps - 1)[1]])
    history = _last_rows(model.family, stream.steps.rows.x, ends, lengths)
    found = Forecast(probs.swapaxes(0, 1), None, rows or None, drive, history if rows else None)
    return (found if many else take(found, 0)).replace(model=raw)


def _last_rows(family: Family, x: Any, ends: Array, lengths: Array) -> History:
    """Of each sequence, with NaN before its first."""
    history, parts = {}, lagged_parts(family)
    for path, part in parts.items():
        back = jnp.arange(part.lags, 0, -1)[None]
        rows = by_path(family, x)[path].y[ends[:, None] - back]
        history[path] = where_rows(back <= lengths[:, None], rows, jnp.nan)
    return history
