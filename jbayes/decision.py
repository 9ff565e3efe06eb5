"""Bayes decisions: from a posterior and a loss to the best action, and how often it is wrong."""

import itertools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jbayes.data.dataset import Dataset
from jbayes.fast.blocks import map_blocks, running, scan_sum
from jbayes.fast.devices import Device
from jbayes.latent.mixture import Mixture
from jbayes.numerics.arrays import ArrayLike, cast_floats, float_type, matmul, rows_first
from jbayes.numerics.checks import require
from jbayes.numerics.constraints import SIMPLEX
from jbayes.numerics.host import check_count
from jbayes.numerics.logspace import as_probabilities, finite, log
from jbayes.scoring import receive
from jbayes.verbs import verb

__all__ = [
    "REJECT",
    "Estimate",
    "bayes_error",
    "decide",
    "estimate_bayes_error",
    "risk",
    "sequential_posterior",
]

#: The decision to make none. -1 is taken: it marks bad input under a transformation.
REJECT = -2
_MOST_OUTCOMES = 1 << 24


def sequential_posterior(mixture: Mixture, x: Any) -> Array:
    """`(N, K)` values of P(class | rows up to n), where one hidden class is behind all rows.

    >>> coins = jb.Mixture(jb.Bernoulli([0.8, 0.6, 0.3]), weights=[0.1, 0.4, 0.5])
    >>> print(jb.decision.sequential_posterior(coins, [1, 1]).round(3))
    [[0.17  0.511 0.319]
     [0.253 0.569 0.178]]
    """
    mixture, intake = receive(mixture, x, kind=Mixture)
    if mixture.logits():
        raise ValueError("one class is behind all rows, so its weights cannot depend on each row")
    return intake.trim(_sequential_posterior(mixture, intake.data))


@verb()
def _sequential_posterior(mixture: Mixture, data: Dataset, device: Device) -> Array:
    def add(before: Array, after: Array) -> Array:
        # Only differences between classes matter, and they keep their digits once centred.
        total = before + after
        return total - finite(total.max(axis=-1, keepdims=True))

    mixture, data = mixture.checked_with(data)
    route = mixture.route(data, device)
    scores = add(
        map_blocks(mixture.family.on_blocks(route).score, data.x, route.block), jnp.zeros(())
    )
    return as_probabilities(jnp.exp(add(running(add, scores), log(mixture.weights)[None])))


@verb()
def risk(posterior: ArrayLike, loss: ArrayLike = None) -> Array:
    """The expected loss of each action, `(..., A)`, under probabilities `(..., K)`.

    `loss[k, a]` is the cost of action `a` when the class is `k`. By default the actions are the
    classes, and every error costs 1.

    >>> print(jb.decision.risk([0.75, 0.25], loss=[[0, 1], [8, 0]]))
    [2.   0.75]
    """
    return _risk(posterior, loss)


def _risk(posterior: Array, loss: Array | None) -> Array:
    posterior = jnp.asarray(posterior, float_type(posterior))
    if posterior.ndim == 0:
        raise ValueError("posterior is one number: give one probability for each class")
    SIMPLEX.check("posterior", posterior)
    k = posterior.shape[-1]
    loss = jnp.asarray(1 - np.eye(k) if loss is None else loss, posterior.dtype)
    if loss.ndim != 2 or len(loss) != k:
        raise ValueError(f"loss has shape {loss.shape}: give it one row for each of {k} classes")
    require(jnp.isfinite(loss), "loss", "it must be finite", loss)
    return matmul(posterior, loss)


@verb()
def decide(posterior: ArrayLike, loss: ArrayLike = None, reject_cost: ArrayLike = None) -> Array:
    """The action of least `risk`, or `REJECT` where even that exceeds `reject_cost`.

    >>> print(jb.decision.decide([[0.9, 0.1], [0.4, 0.6]], reject_cost=0.2))
    [ 0 -2]
    """
    risks = _risk(posterior, loss)
    if reject_cost is None:
        return risks.argmin(axis=-1)
    require(~jnp.isnan(reject_cost), "reject_cost", "it must be a number", reject_cost)
    return jnp.where(risks.min(axis=-1) > reject_cost, REJECT, risks.argmin(axis=-1))


def bayes_error(mixture: Mixture, loss: ArrayLike = None) -> Array:
    """The probability that `decide` is wrong about a row, or its expected `loss`.

    It sums over all outcomes, of which there may be 2^24. `trials` cannot be traced.

    >>> coins = jb.Mixture(jb.Binomial([0.8, 0.6, 0.3], trials=10), weights=[0.1, 0.4, 0.5])
    >>> print(jb.decision.bayes_error(coins).round(4))
    0.2226
    """
    mixture.refuse_inputs("bayes_error")
    mixture.check()
    counts = jax.tree.map(np.asarray, mixture.family.outcomes())
    leaves, structure = jax.tree.flatten(counts)
    radices = tuple(int(count) for leaf in leaves for count in leaf.ravel())
    if np.prod(radices, dtype=float) > _MOST_OUTCOMES:
        raise ValueError(f"a row has over {_MOST_OUTCOMES} outcomes: use estimate_bayes_error")
    return _bayes_error(mixture, loss, (radices, structure, tuple(leaf.shape for leaf in leaves)))


@verb("outcomes")
def _bayes_error(mixture: Mixture, loss: Any, outcomes: tuple, device: Device) -> Array:
    radices, structure, row_shapes = outcomes
    dtype = mixture.dtype
    mixture = cast_floats(mixture, dtype)
    mixture.check()
    costs = _risk(jnp.eye(mixture.size, dtype=dtype), loss)
    total = int(np.prod(radices))
    size = min(total, device.rows_per_block(mixture.size + 2 * len(radices)))
    places = np.cumprod((1, *radices[:-1])).tolist()
    cuts = list(itertools.accumulate(int(np.prod(shape)) for shape in row_shapes))[:-1]

    def term(_: None, start: Array) -> tuple[None, Array]:
        number = (start + jnp.arange(size)).astype(jnp.uint32)
        # One column at a time, the divisors are constants, which is several times faster.
        digits = [number // place % radix for place, radix in zip(places, radices, strict=True)]
        cells = jnp.split(jnp.stack(digits).astype(dtype), cuts)
        x = rows_first(
            jax.tree.unflatten(
                structure, [c.reshape(*s, size) for c, s in zip(cells, row_shapes, strict=True)]
            )
        )
        joint = mixture.weights[:, None] * jnp.exp(mixture.family.log_prob(x).T)
        counted = (number < total) & mixture.family.is_outcome(x)
        return None, jnp.where(
            counted, device.smallest(device.stored(matmul(costs.T, joint))), 0
        ).sum()

    return scan_sum(term, None, jnp.arange(0, total, size))[1]


class Estimate(NamedTuple):
    value: Array
    standard_error: Array


@verb("n")
def estimate_bayes_error(
    key: Array, mixture: Mixture, n: int, loss: ArrayLike = None, *, device: Device
) -> Estimate:
    """`bayes_error` for any family: the mean least risk of `n` drawn rows, and its standard error.

    >>> classes = jb.Mixture(jb.Normal([-1, 1], [1, 1]), weights=[0.5, 0.5])
    >>> print(jb.decision.estimate_bayes_error(jax.random.key(0), classes, 100_000).value.round(2))
    0.16
    """
    check_count(n, "n", 2)
    mixture, (label_key, row_key) = cast_floats(mixture, mixture.dtype), jax.random.split(key)
    mixture.check()
    mixture.refuse_inputs("estimate_bayes_error")
    labels = mixture.draw_labels(label_key, jnp.zeros(n, bool), None, device)
    x = mixture.family.sample(row_key, labels)
    data = Dataset(x, None, None, None, 1, padded=False, complete=True).cleaned(mixture.dtype)
    least = _risk(mixture.posterior(data, device), loss).min(axis=1)
    return Estimate(least.mean(), least.std(ddof=1) / n**0.5)
