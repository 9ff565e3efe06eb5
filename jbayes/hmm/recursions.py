"""The chain's recursions on a model and its data.

`x` is one sequence or `jb.Sequences`. Results keep its layout: concatenated, or `(B, T, ...)`
with 0 in the padding, and -1 in the padding of a path.
"""

from collections.abc import Callable
from typing import Any

import jax
from jax import Array

from jbayes.data.dataset import Dataset
from jbayes.data.packing import Sequences
from jbayes.fast import chains
from jbayes.fast.devices import Device
from jbayes.latent.markov import HMM
from jbayes.numerics.arrays import ArrayLike
from jbayes.scoring import receive
from jbayes.verbs import verb


def _for_each_step(recursion: Callable, model: HMM, x: Any, **options: Any) -> Array:
    model, intake = receive(model, x, kind=HMM, **options)
    return intake.trim(_run(recursion, model, intake.data))


@verb("recursion")
def _run(recursion: Callable, model: HMM, data: Dataset, device: Device) -> Array:
    model, data = model.checked_with(data)
    return data.unflat(model.run(recursion, data, device))


def forward(model: HMM, x: Any, *, complete: bool = False) -> Array:
    """`(T, K)` values of log alpha = log P(rows up to t, state at t).

    >>> model = jb.HMM(jb.Bernoulli([0.9, 0.2]), initial=[0.5, 0.5], transition=np.eye(2))
    >>> print(np.exp(jb.hmm.forward(model, [1, 1])).round(3))
    [[0.45  0.1  ]
     [0.405 0.02 ]]
    """
    return _for_each_step(chains.log_alpha, model, x, complete=complete)


def backward(model: HMM, x: Any, *, complete: bool = False) -> Array:
    """`(T, K)` values of log beta = log P(rows after t | state at t).

    >>> model = jb.HMM(jb.Bernoulli([0.9, 0.2]), initial=[0.5, 0.5], transition=np.eye(2))
    >>> print(np.exp(jb.hmm.backward(model, [1, 1])).round(3))
    [[0.9 0.2]
     [1.  1. ]]
    """
    return _for_each_step(chains.log_beta, model, x, complete=complete)


def filter(model: HMM, x: Any, *, labels: ArrayLike = None, complete: bool = False) -> Array:
    """`(T, K)` values of P(state at t | rows up to t).

    >>> model = jb.HMM(jb.Bernoulli([0.9, 0.2]), initial=[0.5, 0.5], transition=np.eye(2))
    >>> print(jb.hmm.filter(model, [1, 1]).round(3))
    [[0.818 0.182]
     [0.953 0.047]]
    """
    return _for_each_step(chains.beliefs, model, x, labels=labels, complete=complete)


def viterbi(
    model: HMM, x: Any, *, labels: ArrayLike = None, complete: bool = False
) -> tuple[Array, Array]:
    """The most probable path, and log P(path, rows): one value, or one for each of `Sequences`.

    An impossible sequence gets a path of -1 and -inf.

    >>> model = jb.HMM(jb.Bernoulli([0.9, 0.2]), initial=[0.5, 0.5], transition=np.eye(2))
    >>> path, log_probability = jb.hmm.viterbi(model, [1, 1])
    >>> print(path, np.exp(log_probability).round(3))
    [0 0] 0.405
    """
    model, intake = receive(model, x, kind=HMM, labels=labels, complete=complete)
    many = isinstance(x, Sequences)
    path, log_probs = _viterbi(model, intake.data, many)
    return intake.trim(path), intake.trim(log_probs, intake.units) if many else log_probs


@verb("many")
def _viterbi(model: HMM, data: Dataset, many: bool, device: Device) -> tuple[Array, Array]:
    model, data = model.checked_with(data)
    if not many:
        return chains.best_paths(*model.chain_and_stream(data, device), add=True)
    path, increments = model.run(chains.best_paths, data, device)
    return data.unflat(path, -1), data.sum_units(increments)


def sample_paths(
    key: Array, model: HMM, x: Any, n: int, *, labels: ArrayLike = None, complete: bool = False
) -> Array:
    """`(n, T)` draws from P(path | rows).

    >>> model = jb.HMM(jb.Bernoulli([0.9, 0.0]), initial=[0.5, 0.5], transition=np.eye(2))
    >>> print(jb.hmm.sample_paths(jax.random.key(0), model, [0, 0, 1], 1))
    [[0 0 0]]
    """
    model, intake = receive(model, x, kind=HMM, labels=labels, complete=complete, pad=False)
    return _sample_paths(key, model, intake.data, n)


@verb("n")
def _sample_paths(key: Array, model: HMM, data: Dataset, n: int, device: Device) -> Array:
    model, data = model.checked_with(data)
    paths = chains.draw_paths(key, *model.chain_and_stream(data, device), n)
    return jax.vmap(lambda path: data.unflat(path, -1))(paths)
