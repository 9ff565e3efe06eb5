"""dynamax, with each whole call under `jit` and its priors made flat."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
from dynamax import hidden_markov_model as hmm
from dynamax.hidden_markov_model import parallel_inference

from benchmarks import trials
from benchmarks.case import Answer, Trial
from benchmarks.problems import NORMALS, Problem
from benchmarks.trials import best_start, named, on_device

#: The mode of a Dirichlet or Beta law is NaN unless every concentration is above 1.
_FLAT = 1 + 1e-4


def _model(problem: Problem) -> tuple[Any, Any, Any]:
    """The model, the start and the parameters' properties.

    The M-step is a posterior mode. These priors, some improper, put it at the likelihood's maximum.
    """
    trials.use_precision(problem)
    spec, location = problem.spec, problem.location
    flat = {"initial_probs_concentration": _FLAT, "transition_matrix_concentration": _FLAT}
    if spec.family == "diag":
        prior = {"emission_prior_concentration": -1.5, "emission_prior_scale": 1e-6}
        model = hmm.DiagonalGaussianHMM(spec.k, spec.d, **flat, **prior)
        start = {"emission_means": location, "emission_scale_diags": problem.spread**0.5}
    elif spec.family == "full":
        model = hmm.GaussianHMM(spec.k, spec.d, **flat, emission_prior_extra_df=-2 * spec.d - 2)
        start = {"emission_means": location, "emission_covariances": problem.spread}
    elif spec.family == "poisson":
        prior = {"emission_prior_concentration": _FLAT, "emission_prior_rate": 1e-4}
        model = hmm.PoissonHMM(spec.k, spec.d, **flat, **prior)
        start = {"emission_rates": location}
    else:
        prior = {"emission_prior_concentration0": _FLAT, "emission_prior_concentration1": _FLAT}
        model = hmm.BernoulliHMM(spec.k, spec.d, **flat, **prior)
        start = {"emission_probs": location}
    chain = {"initial_probs": problem.weights, "transition_matrix": problem.transition}
    # Uncompiled, the normal models spend seconds on draws from the prior that they then discard.
    initialize = jax.jit(model.initialize) if spec.family in NORMALS else model.initialize
    return model, *initialize(jax.random.key(0), **chain, **start)


def _trial(problem: Problem, function: Callable, params: Any, answer: Callable) -> Trial:
    interface = "vmap" if problem.spec.batch else "jit"
    return on_device(function, params, problem.padded, answer, interface)


def _each_sequence(function: Callable, params: Any, x: jax.Array) -> Any:
    return function(params, x[0]) if len(x) == 1 else jax.vmap(partial(function, params))(x)


def _scanned(model: Any, scan: Callable) -> Callable:
    """A parallel scan, which takes arrays, as a method of the model."""
    return lambda params, x: scan(*model._inference_args(params, x, None))


def em(problem: Problem, steps: int) -> Trial:
    model, params, properties = _model(problem)

    def run(params: Any, x: jax.Array) -> Any:
        # Dropping the trace of log-likelihoods makes one long sequence 7x faster on a CPU.
        return model.fit_em(params, properties, x, num_iters=steps, verbose=False)[0]

    def answer(fitted: Any) -> Answer:
        return {"location": fitted.emissions[0], "transition": fitted.transitions.transition_matrix}

    return _trial(problem, run, params, answer)


def log_likelihood(problem: Problem, parallel: bool = False) -> Trial:
    model, params, _ = _model(problem)
    forward = _scanned(model, parallel_inference.hmm_filter) if parallel else model.filter

    def run(params: Any, x: jax.Array) -> jax.Array:
        return _each_sequence(forward, params, x).marginal_loglik.sum()

    return _trial(problem, run, params, named("log_likelihood"))


def posterior(problem: Problem, parallel: bool = False) -> Trial:
    model, params, _ = _model(problem)
    smoother = _scanned(model, parallel_inference.hmm_smoother) if parallel else model.smoother

    def run(params: Any, x: jax.Array) -> jax.Array:
        return _each_sequence(smoother, params, x).smoothed_probs

    return _trial(problem, run, params, named("posterior"))


def viterbi(problem: Problem) -> Trial:
    model, params, _ = _model(problem)
    return _trial(problem, partial(_each_sequence, model.most_likely_states), params, named("path"))


def fit(problem: Problem, starts: int) -> Trial:
    model, given, properties = _model(problem)
    x = jax.device_put(problem.padded)

    def start(key: jax.Array, x: jax.Array) -> Any:
        if problem.spec.family in NORMALS:
            return model.initialize(key, method="kmeans", emissions=x)[0]
        # For counts it has no start from the data, so it gets rows as rates.
        rows = jax.random.choice(key, x.reshape(-1, problem.spec.d), (problem.spec.k,))
        return given._replace(emissions=given.emissions._replace(rates=rows + 0.5))

    @jax.jit
    def run(key: jax.Array, x: jax.Array) -> jax.Array:
        params, _ = model.fit_em(start(key, x), properties, x, verbose=False)
        return _each_sequence(model.marginal_log_prob, params, x).sum()

    return best_start(lambda seed: (float(run(jax.random.key(seed), x)), None), starts)
