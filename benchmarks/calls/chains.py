"""One sequence of a hidden Markov model, beside dynamax's and hmmlearn's recursions."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import ndtr, ndtri

import jbayes as jb
from benchmarks.calls.call import Call, key
from benchmarks.problems import Spec, generate

AHEAD, PATHS = 20, 4


def model_and_rows(spec: Spec) -> tuple[jb.HMM, np.ndarray]:
    problem = generate(replace(spec, chain="dense"))
    family = jb.Normal(problem.location, problem.spread)
    return jb.HMM(family, initial=problem.weights, transition=problem.transition), problem.x


def _scored(model: jb.HMM, x: Any, xp: Any = jnp) -> tuple:
    """The arguments of a recursion on arrays."""
    mean, variance = model.emissions.mean.T, model.emissions.variance.T
    level = (xp.log(2 * np.pi * variance) + mean**2 / variance).sum(0)
    scores = x @ (mean / variance) - (x**2 @ (1 / variance) + level) / 2
    return model.initial, model.transition, scores


def arrays(spec: Spec) -> tuple:
    return _scored(*jax.device_get(model_and_rows(replace(spec, d=2))), np)


def _dynamax() -> Any:
    from dynamax import hidden_markov_model

    return hidden_markov_model


def _paths(*arrays: Any) -> Any:
    keys = jax.random.split(key(), PATHS)
    return jax.vmap(lambda key: _dynamax().hmm_posterior_sample(key, *arrays)[1])(keys)


def _forecast(model: jb.HMM, x: Any) -> Any:
    last = _dynamax().hmm_filter(*_scored(model, x)).filtered_probs[-1]
    return jax.lax.scan(lambda now, _: (now @ model.transition,) * 2, last, length=AHEAD)[1]


def _residuals(model: jb.HMM, x: Any) -> Any:
    predicted = _dynamax().hmm_filter(*_scored(model, x)).predicted_probs
    z = (x[:, None] - model.emissions.mean) / model.emissions.variance**0.5
    below, above = (jnp.einsum("nk,nkd->nd", predicted, ndtr(side)) for side in (z, -z))
    return jnp.sign(above - below) * ndtri(jnp.minimum(below, above))


def _sample(model: jb.HMM, x: Any) -> Any:
    theirs = _dynamax().DiagonalGaussianHMM(*model.emissions.mean.shape)
    parameters, _ = theirs.initialize(
        key(),
        initial_probs=model.initial,
        transition_matrix=model.transition,
        emission_means=model.emissions.mean,
        emission_scale_diags=model.emissions.variance**0.5,
    )
    return theirs.sample(parameters, key(), len(x))


def _lattice(name: str) -> Callable:
    def run(model: jb.HMM, x: np.ndarray) -> np.ndarray:
        from hmmlearn import _hmmc

        found = getattr(_hmmc, f"{name}_log")(*(a.astype(float) for a in _scored(model, x, np)))
        return found[1] if name == "forward" else found

    return run


def _stationary(transition: np.ndarray) -> np.ndarray:
    k = len(transition)
    return np.linalg.solve((np.eye(k) - transition + 1).T, np.ones(k))


def _on_arrays(ours: Callable, theirs: Callable, **options: Any) -> Call:
    return Call(arrays, ours, theirs, lambda n, k, d: n * (100 + 3 * k * k), "dynamax", **options)


def _on_model(ours: Callable, theirs: Callable, peer: str = "dynamax", **options: Any) -> Call:
    def cost(n: int, k: int, d: int) -> float:
        return n * (2000 + 20 * k * (k + d))

    return Call(model_and_rows, ours, theirs, cost, peer, **options)


CALLS = {
    "chain.log_likelihood": _on_arrays(
        jb.chain.log_likelihood, lambda *a: _dynamax().hmm_filter(*a).marginal_loglik
    ),
    "chain.filter": _on_arrays(
        jb.chain.filter, lambda *a: _dynamax().hmm_filter(*a).filtered_probs
    ),
    "chain.smooth": _on_arrays(
        jb.chain.smooth, lambda *a: _dynamax().hmm_smoother(*a).smoothed_probs
    ),
    "chain.viterbi": _on_arrays(
        lambda *a: jb.chain.viterbi(*a)[0], lambda *a: _dynamax().hmm_posterior_mode(*a)
    ),
    "chain.sample_paths": _on_arrays(
        lambda *a: jb.chain.sample_paths(key(), *a, PATHS), _paths, random=True
    ),
    "chain.stationary": Call(
        lambda spec: (np.random.default_rng(spec.seed).dirichlet(np.ones(spec.k), spec.k),),
        jb.chain.stationary,
        _stationary,
        lambda n, k, d: k**3,
    ),
    "hmm.forward": _on_model(jb.hmm.forward, _lattice("forward"), "hmmlearn"),
    "hmm.backward": _on_model(jb.hmm.backward, _lattice("backward"), "hmmlearn"),
    "hmm.forecast": _on_model(lambda *a: jb.hmm.forecast(*a, AHEAD).probs, _forecast),
    "hmm.residuals": _on_model(jb.hmm.residuals, _residuals),
    "hmm.sample_paths": _on_model(
        lambda *a: jb.hmm.sample_paths(key(), *a, PATHS),
        lambda *a: _paths(*_scored(*a)),
        random=True,
    ),
    "hmm.sample": _on_model(lambda model, x: jb.sample(key(), model, len(x)), _sample, random=True),
}
