"""gmmx, in float32 under `jit`."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from gmmx import EMFitter, GaussianMixtureModelJax

from benchmarks.case import Answer, Trial
from benchmarks.problems import Problem
from benchmarks.trials import best_start, named, on_device

# A GPU's default rounds products to TF32, which is not the same work.
jax.config.update("jax_default_matmul_precision", "highest")


def _trial(problem: Problem, function: Callable, answer: Callable, batching: str = "map") -> Trial:
    # Its classes check shapes when they are unflattened, so only plain arrays can be batched.
    def run(start: tuple, x: jax.Array) -> Any:
        return function(GaussianMixtureModelJax.from_squeezed(*start, problem.spec.family), x)

    start = (problem.location, problem.spread, problem.weights)
    return on_device(run, start, problem.x, answer, batching if problem.spec.batch else "jit")


def em(problem: Problem, steps: int, batching: str = "map") -> Trial:
    def run(model: Any, x: jax.Array) -> Answer:
        fitted = EMFitter(max_iter=steps, tol=0).fit(x, model).gmm
        return {"location": fitted.means, "weights": fitted.weights}

    return _trial(problem, run, dict, batching)


def log_likelihood(problem: Problem) -> Trial:
    return _trial(problem, lambda model, x: model.score(x) * len(x), named("log_likelihood"))


def posterior(problem: Problem) -> Trial:
    return _trial(problem, lambda model, x: model.predict_proba(x), named("posterior"))


def fit(problem: Problem, starts: int) -> Trial:
    spec, x = problem.spec, jnp.asarray(problem.x)

    def once(seed: int) -> tuple[float, None]:
        start = GaussianMixtureModelJax.from_k_means(
            x, spec.k, covariance_type=spec.family, random_state=seed, n_init=1
        )
        return float(EMFitter().fit(x, start).log_likelihood) * len(x), None

    return best_start(once, starts)
