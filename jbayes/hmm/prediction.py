"""The law of the rows to come: its means, quantiles and draws."""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jbayes.chain.forward import predict
from jbayes.families import Family
from jbayes.families.conditional import at_row, by_path
from jbayes.families.links import IDENTITY
from jbayes.families.simulation import (
    History,
    after,
    check_history,
    extended,
    lagged_parts,
    simulate,
)
from jbayes.fast import chains
from jbayes.fast.devices import Device
from jbayes.fast.lanes import Chain, Emissions
from jbayes.fast.route import Route
from jbayes.numerics import angles
from jbayes.numerics.arrays import (
    ArrayLike,
    einsum,
    repeated,
    rolled,
    rows_last,
    take,
    trailing,
)
from jbayes.numerics.checks import require
from jbayes.numerics.logspace import log
from jbayes.numerics.quantiles import first_crossing
from jbayes.numerics.struct import Struct
from jbayes.verbs import verb


def by_part(function: Callable, family: Family, *trees: Any) -> Any:
    """`function(part, its arrays...)` for each part of a product, or for the family itself."""
    if not (parts := family.by_name()):
        return function(family, *trees)
    return {k: by_part(function, part, *(x[k] for x in trees)) for k, part in parts.items()}


def mixed(probs: Array, tails: Array) -> Array:
    return einsum("nk,nk...->n...", probs, tails)


class Forecast(Struct):
    """The law of the rows to come. For `Sequences`, their axis comes before the steps'."""

    #: `(steps, K)` values of P(state | rows so far).
    probs: Array
    model: Any
    #: What the rows to come depend on, if anything: by path in the family, and for the chain. Then
    #: the last rows of the parts that have lags.
    rows: Any = None
    inputs: Any = None
    history: Any = None

    @property
    def mean(self) -> Any:
        """`(steps, ...)` expected rows. For angles it is the mean direction.

        With lags it is exact for one step, or for any number if the link is the identity.
        """
        return _mean(self)

    def quantile(self, q: ArrayLike) -> Any:
        """The least value that a cell stays within with probability `q`, whose axes come first.

        Angles are counted from opposite their mean direction, and lie within half a turn of it.
        With lags it is exact for one step only.
        """
        return _quantile(self, q)

    def sample(self, key: Array, n: int) -> Any:
        """`(n, steps, ...)` whole futures, each along a path of its own."""
        return _sample(key, self, n)


def _each_sequence(function: Callable, forecast: Forecast, *arrays: Array) -> Any:
    """`function(forecast of one sequence, *arrays)`, where the `arrays` run over sequences."""
    if forecast.probs.ndim == 2:
        return function(forecast, *take(arrays, 0))
    own = forecast.replace(model=None)
    return jax.vmap(lambda one, *rest: function(one.replace(model=forecast.model), *rest))(
        own, *arrays
    )


def _each_step(function: Callable, forecast: Forecast) -> Any:
    """`function(ordinary family, (N, K) probabilities)`, for steps whose lags are known."""
    family, history = forecast.model.family, forecast.history
    if not forecast.rows:
        return function(family, forecast.probs)
    if history and len(forecast.probs) > 1:
        raise ValueError(
            "with lags, this has no exact form beyond one step: estimate it from forecast.sample"
        )

    def one(row: dict, probs: Array) -> Any:
        return take(function(at_row(family, after(family, history, row)), probs[None]), 0)

    return jax.vmap(one)(forecast.rows, forecast.probs)


def _check(forecast: Forecast) -> None:
    check_history(forecast.model.family, forecast.history or {}, "the last rows of x")


@verb(brief=True)
def _mean(forecast: Forecast) -> Any:
    def mean(one: Forecast) -> Any:
        if one.history and all(part.scale is IDENTITY and not part.discrete for part in lagged):
            return _linear_means(one)
        return _each_step(lambda family, probs: family.mean_under(probs), one)

    _check(forecast)
    lagged = lagged_parts(forecast.model.family).values()
    return _each_sequence(mean, forecast)


def _linear_means(forecast: Forecast) -> Any:
    """Where means are linear in the lags, it is enough to carry their mean in each state."""
    family, chain, k = forecast.model.family, forecast.model.chain(Route()), forecast.model.size

    def in_state(history: History, state: Array, row: dict) -> tuple[History, Any]:
        mean = take(at_row(family, after(family, history, row)).mean_under(state[None]), 0)
        return extended(history, by_path(family, mean)), mean

    def step(histories: History, now: tuple) -> tuple[History, Any]:
        probs, row, drive = now
        states = jnp.eye(k, dtype=probs.dtype)
        histories, means = jax.vmap(in_state, (0, 0, None))(histories, states, row)
        earlier = predict(log(probs), chain.log_matrices(rows_last(take(drive, None)))[..., 0])[1]
        histories = jax.tree.map(lambda rows: einsum("ij,i...->j...", earlier, rows), histories)
        return histories, jax.tree.map(lambda rows: einsum("k,k...->...", probs, rows), means)

    drive = rolled(forecast.inputs, -1)
    return lax.scan(step, repeated(forecast.history, k), (forecast.probs, forecast.rows, drive))[1]


@verb()
def _quantile(forecast: Forecast, q: Array) -> Any:
    q = jnp.asarray(q, forecast.probs.dtype)
    require((q > 0) & (q < 1), "q", "it must lie between 0 and 1", q)
    _check(forecast)

    def at_level(q: Array) -> Any:
        def invert(family: Family, probs: Array) -> Any:
            def of_part(part: Family) -> Array:
                return (_invert_on_circle if part.circular else _invert)(part, probs, q)

            return by_part(of_part, family)

        return _each_sequence(lambda one: _each_step(invert, one), forecast)

    values = jax.vmap(at_level)(q.ravel())
    return jax.tree.map(lambda leaf: leaf.reshape(*q.shape, *leaf.shape[1:]), values)


def _invert(family: Family, probs: Array, q: Array) -> Array:
    def reached(value: Array) -> Array:
        below, above = (mixed(probs, tail(value)) for tail in (family.cdf, family.survival))
        return jnp.where(q <= 0.5, below >= q, above <= 1 - q)

    limits = jnp.finfo(probs.dtype)
    top = jnp.full_like(family.mean_under(probs), limits.max**0.5)
    negative = reached(0 * top) & (not family.discrete)
    size = first_crossing(lambda size: reached(jnp.where(negative, -size, size)) != negative, top)
    value = jnp.where(size <= limits.tiny, 0, jnp.where(negative, -size, size))
    return value + 0 * trailing(probs[:, 0], value)  # NaN after an impossible row


def _invert_on_circle(family: Family, probs: Array, q: Array) -> Array:
    def unwound(angle: Array) -> Array:
        """The distribution function, which goes on rising by 1 a turn."""
        inside = angles.wrapped(angle)
        return mixed(probs, family.cdf(inside)) + jnp.round((angle - inside) / (2 * jnp.pi))

    start = family.mean_under(probs) - jnp.pi
    target, turn = unwound(start) + q, jnp.full_like(start, 2 * jnp.pi)
    return start + first_crossing(lambda arc: unwound(start + arc) >= target, turn)


@verb("n")
def _sample(key: Array, forecast: Forecast, n: int, device: Device) -> Any:
    model, (*batch, steps, _) = forecast.model, forecast.probs.shape
    path_key, row_key = jax.random.split(key)
    rule = "the rows before it were impossible or bad"
    require(~jnp.isnan(forecast.probs[..., 0, :]), "forecast.probs", rule)
    _check(forecast)

    def paths(one: Forecast, key: Array) -> Array:
        chain = Chain(one.probs[0], model.transition, Emissions())
        drive = jax.tree.map(lambda inputs: jnp.tile(inputs, (n, 1)), one.inputs)
        first = jnp.arange(n * steps) % steps == 0
        return chains.simulate(key, chain, first, (drive, None), device).reshape(n, steps)

    def futures(one: Forecast, states: Array, key: Array) -> Any:
        def future(key: Array, states: Array) -> Any:
            return simulate(key, model.family, states, one.rows, one.history)

        return jax.vmap(future)(jax.random.split(key, n), states)

    states = _each_sequence(paths, forecast, jax.random.split(path_key, math.prod(batch)))
    if not forecast.rows:
        rows = model.family.sample(row_key, jnp.moveaxis(states, -2, 0).ravel())
        return jax.tree.map(lambda leaf: leaf.reshape(n, *batch, steps, *leaf.shape[1:]), rows)
    keys = jax.random.split(row_key, math.prod(batch))
    rows = _each_sequence(futures, forecast, states.reshape(-1, n, steps), keys)
    return jax.tree.map(lambda leaf: jnp.moveaxis(leaf, len(batch), 0), rows)
