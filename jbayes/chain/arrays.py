"""The recursions on plain arrays, for one sequence with emissions of your own.

Every function takes `initial` `(K,)`, the law of the first step; `transition` `(K, K)` or
`(T - 1, K, K)`, with `transition[..., i, j]` = P(next = j | now = i); and `log_emissions` `(T, K)`.
"""

import jax.numpy as jnp
from jax import Array

from jbayes.chain.stationarity import stationary_law
from jbayes.fast import chains, likelihood
from jbayes.fast.devices import Device
from jbayes.fast.lanes import Chain, Emissions, Given, Steps, Stream, as_flags
from jbayes.numerics.arrays import ArrayLike, float_type
from jbayes.numerics.checks import require_each
from jbayes.numerics.constraints import SIMPLEX
from jbayes.verbs import verb


def _prepare(
    initial: Array, transition: Array, log_emissions: Array, device: Device
) -> tuple[Chain, Stream]:
    arrays = [jnp.asarray(array) for array in (initial, transition, log_emissions)]
    initial, transition, rows = (array.astype(float_type(arrays)) for array in arrays)
    if initial.ndim != 1:
        raise ValueError(f"initial has shape {initial.shape}, not (K,): map over a batch with vmap")
    k = len(initial)
    if rows.ndim != 2 or rows.shape[1] != k or not len(rows):
        raise ValueError(f"log_emissions has shape {rows.shape}, not (T, {k}) with T at least 1")
    if transition.shape not in ((k, k), (len(rows) - 1, k, k)):
        raise ValueError(
            f"transition has shape {transition.shape}, not {(k, k)} or {(len(rows) - 1, k, k)}"
        )
    SIMPLEX.check("initial", initial)
    SIMPLEX.check("transition", transition)
    rule = "it must be finite or -inf; 0 marks a gap"
    require_each(lambda rows: rows < jnp.inf, rows, "log_emissions", rule)

    time = jnp.arange(len(rows))
    steps = Steps(rows, as_flags(time == 0, time == len(rows) - 1, True))
    if transition.ndim == 3:
        steps = steps._replace(transition=jnp.pad(transition, ((0, 1), (0, 0), (0, 0))))
    chain = Chain(initial, transition if transition.ndim == 2 else Given(), Emissions())
    return chain, chains.stream_of(steps, device)


@verb()
def log_likelihood(
    initial: ArrayLike, transition: ArrayLike, log_emissions: ArrayLike, device: Device
) -> Array:
    """log P(rows), summed over all paths. Its gradient in `log_emissions` is `smooth`.

    >>> print(f"{jb.chain.log_likelihood([0.5, 0.5], np.eye(2), [[0, -120], [-150, 0]]):.3f}")
    -120.693
    """
    return likelihood.total(*_prepare(initial, transition, log_emissions, device))


@verb()
def filter(
    initial: ArrayLike, transition: ArrayLike, log_emissions: ArrayLike, device: Device
) -> Array:
    """`(T, K)` values of P(state at t | rows up to t).

    >>> print(jb.chain.filter([0.5, 0.5], np.eye(2), [[0, -120], [-150, 0]]).round(3))
    [[1. 0.]
     [0. 1.]]
    """
    return chains.beliefs(*_prepare(initial, transition, log_emissions, device))


@verb()
def smooth(
    initial: ArrayLike, transition: ArrayLike, log_emissions: ArrayLike, device: Device
) -> Array:
    """`(T, K)` values of P(state at t | all rows).

    >>> print(jb.chain.smooth([0.5, 0.5], np.eye(2), [[0, -120], [-150, 0]]).round(3))
    [[0. 1.]
     [0. 1.]]
    """
    return chains.posterior(*_prepare(initial, transition, log_emissions, device))


@verb()
def viterbi(
    initial: ArrayLike, transition: ArrayLike, log_emissions: ArrayLike, device: Device
) -> tuple[Array, Array]:
    """The most probable path `(T,)`, and log P(path, rows).

    >>> print(jb.chain.viterbi([0.5, 0.5], np.eye(2), [[0, -120], [-150, 0]])[0])
    [1 1]
    """
    return chains.best_paths(*_prepare(initial, transition, log_emissions, device), add=True)


@verb("n")
def sample_paths(
    key: Array,
    initial: ArrayLike,
    transition: ArrayLike,
    log_emissions: ArrayLike,
    n: int,
    device: Device,
) -> Array:
    """`(n, T)` draws from P(path | rows).

    >>> key = jax.random.key(0)
    >>> print(jb.chain.sample_paths(key, [0.5, 0.5], np.eye(2), [[0, -120], [-150, 0]], 1))
    [[1 1]]
    """
    return chains.draw_paths(key, *_prepare(initial, transition, log_emissions, device), n)


@verb()
def stationary(transition: ArrayLike) -> Array:
    """The one law p with p @ transition = p. A chain that has several is refused.

    >>> print(jb.chain.stationary([[0.9, 0.1], [0.3, 0.7]]).round(3))
    [0.75 0.25]
    """
    transition = jnp.asarray(transition, float_type(transition))
    if transition.ndim != 2 or transition.shape[0] != transition.shape[1]:
        raise ValueError(f"transition has shape {transition.shape}, not (K, K)")
    SIMPLEX.check("transition", transition)
    return stationary_law(transition, "transition")
