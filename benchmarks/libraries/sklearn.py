"""scikit-learn, in the data's own precision. `estimator` is its class, or one like it."""

from typing import Any

import numpy as np
from sklearn.cluster import KMeans
from sklearn.metrics import pairwise_distances_argmin
from sklearn.mixture import GaussianMixture

from benchmarks.case import Answer, Trial
from benchmarks.problems import Problem
from benchmarks.trials import inertia, named, on_host, to_goal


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


def fit(problem: Problem, goal: Answer) -> Trial:
    spec, x = problem.spec, problem.x

    def once(seed: int, tolerance: float) -> float:
        model = GaussianMixture(
            spec.k, covariance_type=spec.family, max_iter=1000, tol=tolerance, random_state=seed
        )
        return float(model.fit(x).lower_bound_) * len(x)

    return to_goal(once, goal)


def lloyd(problem: Problem, steps: int, estimator: type = KMeans) -> Trial:
    def run(x: np.ndarray) -> Any:
        start = {"init": problem.location, "n_init": 1}
        model = estimator(problem.spec.k, **start, max_iter=steps, tol=0)
        return model.fit(x).cluster_centers_

    return Trial(on_host(problem, run, dict).run, lambda centers: inertia(problem, centers))


def assign(problem: Problem) -> Trial:
    centers = problem.location
    return on_host(problem, lambda x: pairwise_distances_argmin(x, centers), named("labels"))
