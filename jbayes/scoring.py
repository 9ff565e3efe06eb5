"""Verbs for a mixture or an HMM whose parameters are all set."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jbayes.data.dataset import Dataset
from jbayes.data.intake import Intake
from jbayes.data.new_rows import check_new_rows, new_rows, read_history
from jbayes.data.packing import Sequences
from jbayes.data.writing import as_columns, shows_levels, with_levels
from jbayes.families.conditional import by_row, responses, scored, with_responses
from jbayes.families.simulation import History, check_history, simulate
from jbayes.fast.blocks import map_blocks
from jbayes.fast.devices import Device
from jbayes.fast.route import Route
from jbayes.latent.model import Model
from jbayes.numerics.arrays import (
    ArrayLike,
    cast_floats,
    is_traced,
    rows_first,
    rows_last,
)
from jbayes.numerics.host import check_count
from jbayes.tables.frames import columns_of, from_records, is_table
from jbayes.verbs import verb


def receive(
    model: Any, x: Any, *others: Any, kind: type = Model, **options: Any
) -> tuple[Any, Intake]:
    """The host's part of every verb on a model and data."""
    _check_kind(model, kind)
    return model.take_in(x, *others, **options)


def _check_kind(model: Any, kind: type) -> None:
    if not isinstance(model, kind):
        wanted = "jb.Mixture or jb.HMM" if kind is Model else f"jb.{kind.__name__}"
        hint = ": pass its .model" if hasattr(model, "model") else ""
        raise TypeError(f"model must be a {wanted}, not a {type(model).__name__}{hint}")


def log_likelihood(
    model: Model,
    x: Any,
    *,
    sample_weight: ArrayLike = None,
    labels: ArrayLike = None,
    complete: bool = False,
) -> Array:
    """The total log P(x), with all constants; log P(x, labels) where labels are known.

    `grad`, `jvp` and `hessian` follow Fisher's identity, and are 0 at a zero probability.

    >>> model = jb.Mixture(jb.Poisson([0, 3]), weights=[0.5, 0.5])
    >>> print(jb.log_likelihood(model, [0, 2]).round(3))
    -2.834
    """
    model, intake = receive(model, x, sample_weight=sample_weight, labels=labels, complete=complete)
    return _log_likelihood(model, intake.data)


@verb()
def _log_likelihood(model: Model, data: Dataset, device: Device) -> Array:
    model, data = model.checked_with(data)
    return model.total(data, device)


def log_prob(model: Model, x: Any, *, labels: ArrayLike = None, complete: bool = False) -> Array:
    """The log-likelihood of each row of a mixture, or of each sequence of an HMM: `(1,)` for one.

    >>> model = jb.Mixture(jb.Poisson([0, 3]), weights=[0.5, 0.5])
    >>> print(jb.log_prob(model, [0, 2]).round(3))
    [-0.645 -2.189]
    """
    model, intake = receive(model, x, labels=labels, complete=complete)
    return intake.trim(unit_log_probs(model, intake.data), intake.units)


@verb()
def unit_log_probs(model: Model, data: Dataset, device: Device) -> Array:
    model, data = model.checked_with(data)
    return model.unit_log_probs(data, device)


def posterior(model: Model, x: Any, *, labels: ArrayLike = None, complete: bool = False) -> Array:
    """`(N, K)` values of P(component or state | x). They are NaN where x is impossible.

    >>> model = jb.Mixture(jb.Poisson([0, 3]), weights=[0.5, 0.5])
    >>> print(jb.posterior(model, [0, 2]).round(3))
    [[0.953 0.047]
     [0.    1.   ]]
    """
    model, intake = receive(model, x, labels=labels, complete=complete)
    return intake.trim(_posterior(model, intake.data))


@verb()
def _posterior(model: Model, data: Dataset, device: Device) -> Array:
    model, data = model.checked_with(data)
    return data.unflat(model.posterior(data, device))


def impute(model: Model, x: Any, *, labels: ArrayLike = None) -> Any:
    """`x` with each missing cell filled in, given all the others: by the mode of a code, or else
    by the mean. A table comes back as a dict of the model's columns. Levels come back as levels,
    except in `Sequences` and under a transformation, where they are codes. A cell stays missing if
    its inputs or its lags are.

    >>> model = jb.Mixture(jb.MultivariateNormal([[0, 0]], [[[1, 0.5], [0.5, 1]]]), weights=[1])
    >>> print(jb.impute(model, [[2, np.nan]]))
    [[2. 1.]]
    """
    model, intake = receive(model, x, labels=labels)
    filled = intake.trim(_impute(model, intake.data))
    rows, axis = x.x if isinstance(x, Sequences) else x, len(intake.data.shape)
    rows = from_records(rows) if intake.model.columns_read else rows
    if not is_traced(filled) and shows_levels(rows):
        filled = with_levels(intake.family, filled, axis)
    if is_table(rows):
        filled = as_columns(intake.family, filled, axis)
    inputs = [name for name in intake.model.columns_read if name not in filled]
    if isinstance(x, Sequences):
        return x.with_rows(filled, inputs)
    if inputs:
        filled.update({name: columns_of(rows)[name] for name in inputs})
    return filled


@verb()
def _impute(model: Model, data: Dataset, device: Device) -> Any:
    def fill(block: Any) -> Any:
        x, laws = rows_first(block)
        guesses = by_row(lambda family, *rows: family.predict_cells(*rows), model.family, x, laws)
        pairs = responses(x), scored(with_responses(x, guesses))
        return rows_last(jax.tree.map(lambda x, guess: jnp.where(jnp.isnan(x), guess, x), *pairs))

    model, data = model.checked_with(data)
    size = device.rows_per_block(model.size * model.family.width(Route(device)))
    return data.unflat(map_blocks(fill, (data.flat(data.x), model.posterior(data, device)), size))


def sample(
    key: Array, model: Model, n: int, *, inputs: Any = None, history: Any = None
) -> tuple[Array, Any]:
    """`(labels, x)`: `n` independent rows of a mixture, or one sequence of `n` steps of an HMM.

    Args:
        inputs: A table with the inputs of the `n` rows, if the model has any. `x` leaves them out.
        history: The rows before the first, if the model has lags. By default the lags start at 0.

    >>> labels, x = jb.sample(jax.random.key(0), jb.Mixture(jb.Bernoulli([1.0]), weights=[1]), 3)
    >>> print(labels, x)
    [0 0 0] [1 1 1]
    """
    check_count(n, "n")
    _check_kind(model, Model)
    if not model.is_conditional and inputs is None and history is None:
        return _sample(key, model, n, {}, {}, {})
    model.refuse_unset()
    rows, drives = new_rows(model, inputs, (n,), continues=False)
    return _sample(key, model.anonymous(), n, rows, drives, read_history(model, history))


@verb("n")
def _sample(
    key: Array, model: Model, n: int, rows: dict, drives: dict, history: History, device: Device
) -> tuple[Array, Any]:
    model = cast_floats(model, model.dtype)
    model.check()
    check_new_rows(rows, drives)
    check_history(model.family, history, "history")
    label_key, row_key = jax.random.split(key)
    labels = model.draw_labels(label_key, jnp.arange(n) == 0, drives, device)
    return labels, simulate(row_key, model.family, labels, rows, cast_floats(history, model.dtype))
