"""What comes next."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jbayes.data.dataset import Dataset
from jbayes.data.packing import Sequences
from jbayes.families import Family
from jbayes.fast import chains
from jbayes.fast.devices import Device
from jbayes.latent.markov import HMM
from jbayes.numerics import angles
from jbayes.numerics.arrays import ArrayLike, einsum, matmul, trailing
from jbayes.numerics.checks import require
from jbayes.numerics.host import check_count
from jbayes.numerics.logspace import as_probabilities
from jbayes.numerics.quantiles import first_crossing
from jbayes.numerics.struct import Struct
from jbayes.scoring import receive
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
    model: HMM

    @property
    def mean(self) -> Any:
        """`(steps, ...)` expected rows. For angles it is the mean direction."""
        rows = self.model.family.mean_under(self.probs.reshape(-1, self.model.size))
        return jax.tree.map(
            lambda rows: rows.reshape(*self.probs.shape[:-1], *rows.shape[1:]), rows
        )

    def quantile(self, q: ArrayLike) -> Any:
        """The least value that a cell stays within with probability `q`, whose axes come first.

        Angles are counted from opposite their mean direction, and lie within half a turn of it.
        """
        return _quantile(self, q)

    def sample(self, key: Array, n: int) -> Any:
        """`(n, steps, ...)` whole futures, each along a path of its own."""
        return _sample(key, self, n)


@verb()
def _quantile(forecast: Forecast, q: Array) -> Any:
    probs = forecast.probs.reshape(-1, forecast.model.size)
    q = jnp.asarray(q, probs.dtype)
    require((q > 0) & (q < 1), "q", "it must lie between 0 and 1", q)

    def for_part(family: Family) -> Array:
        invert = _invert_on_circle if family.circular else _invert
        values = jax.vmap(lambda q: invert(family, probs, q))(q.ravel())
        return values.reshape(*q.shape, *forecast.probs.shape[:-1], *values.shape[2:])

    return by_part(for_part, forecast.model.family)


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
    model, (*batch, steps, k) = forecast.model, forecast.probs.shape
    path_key, row_key = jax.random.split(key)
    starts, first = forecast.probs[..., 0, :].reshape(-1, k), jnp.arange(n * steps) % steps == 0
    require(~jnp.isnan(starts), "forecast.probs", "the rows before it were impossible or bad")

    def paths(key: Array, start: Array) -> Array:
        return chains.simulate(key, start, model.transition, first, device).reshape(n, steps)

    states = jax.vmap(paths, out_axes=1)(jax.random.split(path_key, len(starts)), starts)
    rows = model.family.sample(row_key, states.ravel())
    return jax.tree.map(lambda leaf: leaf.reshape(n, *batch, steps, *leaf.shape[1:]), rows)


def forecast(model: HMM, x: Any, steps: int) -> Forecast:
    """The next `steps` rows after `x`, from its last filtered state.

    >>> model = jb.HMM(jb.Poisson([0, 10]), initial=[0.5, 0.5], transition=[[1, 0], [0.5, 0.5]])
    >>> ahead = jb.hmm.forecast(model, [12], 2)
    >>> print(ahead.mean.round(3), ahead.quantile(0.9))
    [5.  2.5] [13. 11.]
    """
    check_count(steps, "steps")
    model, intake = receive(model, x, kind=HMM)
    many = isinstance(x, Sequences)
    result = _forecast(model, intake.data, steps, many)
    probs = intake.trim(result.probs, intake.units) if many else result.probs
    return Forecast(probs, result.model.named_like(intake.family))


@verb("steps", "many", brief=True)
def _forecast(model: HMM, data: Dataset, steps: int, many: bool, device: Device) -> Forecast:
    def step(probs: Array, _: None) -> tuple[Array, Array]:
        return as_probabilities(matmul(probs, model.transition)), probs

    model, data = model.checked_with(data)
    chain, stream = model.chain_and_stream(data, device)
    ends, lengths = data.ends()
    last = chains.beliefs(chain, stream)[ends - 1]
    following = jnp.where(lengths[:, None] > 0, step(last, None)[0], chain.initial)
    probs = lax.scan(step, following, length=steps)[1].swapaxes(0, 1)
    return Forecast(probs if many else probs[0], model)
