"""scikit-learn, in the data's own precision. `estimator` is its class, or one like it."""

from typing import Any

import numpy as np
from sklearn.cluster import KMeans
from sklearn.metrics import pairwise_distances_argmin
from sklearn.mixture import GaussianMixture

from benchmarks.case import Answer, Trial
from benchmarks.problems import Problem
from benchmarks.trials import inertia, named, on_host


def _model(problem: Problem, steps: int, estimator: type) -> Any:
    return estimator(
        problem.spec.k,
        covariance_type=problem.spec.family,
        max_iter=steps,
        tol=0,
        weights_init=problem.weights,
        means_init=problem.location,
        precisions_init=problem.spread,  # Which is its own inverse.
    )


def _start(problem: Problem) -> GaussianMixture:
    model = GaussianMixture(problem.spec.k, covariance_type=problem.spec.family)
    model.weights_, model.means_ = problem.weights, problem.location
    model.precisions_cholesky_ = problem.spread
    return model


def em(problem: Problem, steps: int, estimator: type = GaussianMixture) -> Trial:
    def answer(model: Any) -> Answer:
        return {"location": model.means_, "weights": model.weights_}

    return on_host(problem, lambda x: _model(problem, steps, estimator).fit(x), answer)


def log_likelihood(problem: Problem) -> Trial:
    model = _start(problem)
    return on_host(problem, lambda x: model.score(x) * len(x), named("log_likelihood"))


def posterior(problem: Problem) -> Trial:
    return on_host(problem, _start(problem).predict_proba, named("posterior"))


def fit(problem: Problem, starts: int) -> Trial:
    spec = problem.spec

    def run(x: np.ndarray) -> GaussianMixture:
        options = {"covariance_type": spec.family, "n_init": starts, "random_state": 0}
        return GaussianMixture(spec.k, **options).fit(x)

    def answer(model: GaussianMixture) -> Answer:
        return {"log_likelihood": model.score_samples(problem.x).sum(dtype=float)}

    return on_host(problem, run, answer)


def cluster(problem: Problem, starts: int, estimator: type = KMeans) -> Trial:
    model = estimator(n_clusters=problem.spec.k, n_init=starts, random_state=0)
    return on_host(problem, model.fit, lambda model: inertia(problem, model.cluster_centers_))


def lloyd(problem: Problem, steps: int, estimator: type = KMeans) -> Trial:
    def run(x: np.ndarray) -> Any:
        start = {"init": problem.location, "n_init": 1}
        model = estimator(problem.spec.k, **start, max_iter=steps, tol=0)
        return model.fit(x).cluster_centers_

    return Trial(on_host(problem, run, dict).run, lambda centers: inertia(problem, centers))


def assign(problem: Problem) -> Trial:
    centers = problem.location
    return on_host(problem, lambda x: pairwise_distances_argmin(x, centers), named("labels"))
