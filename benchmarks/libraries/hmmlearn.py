"""hmmlearn, with scaled probabilities wherever they are safe."""

from typing import Any

import numpy as np
from hmmlearn import hmm

from benchmarks.case import Answer, Trial
from benchmarks.problems import NORMALS, SYMBOLS, TRIALS, Problem
from benchmarks.trials import best_start, named, on_host, quartiles

_LOCATIONS = {"poisson": "lambdas_"} | dict.fromkeys(NORMALS, "means_")


def _location(problem: Problem) -> str:
    return _LOCATIONS.get(problem.spec.family, "emissionprob_")


def _unfitted(problem: Problem, **options: Any) -> Any:
    spec = problem.spec
    # Scaling underflows on a chain with zeros, and on densities below float64's range.
    safe = problem.transition.all() and spec.d <= 128
    options.update(n_components=spec.k, implementation="scaling" if safe else "log")
    if spec.family in NORMALS:
        return hmm.GaussianHMM(covariance_type=spec.family, covars_prior=0, **options)
    if spec.family == "poisson":
        return hmm.PoissonHMM(**options)
    if spec.family == "multinomial":
        return hmm.MultinomialHMM(n_trials=TRIALS, **options)
    return hmm.CategoricalHMM(n_features=SYMBOLS, **options)


def _model(problem: Problem, **options: Any) -> Any:
    def simplex(p: np.ndarray) -> np.ndarray:
        return p / p.sum(-1, keepdims=True, dtype=float)

    model = _unfitted(problem, init_params="", **options)
    model.startprob_, model.transmat_ = simplex(problem.weights), simplex(problem.transition)
    location = problem.location.reshape(problem.spec.k, -1).astype(float)
    if problem.spec.family in NORMALS:
        model.n_features, model.covars_ = problem.spec.d, problem.spread.astype(float)
    elif problem.spec.family != "poisson":
        location = simplex(location)
    setattr(model, _location(problem), location)
    return model


def _typed(problem: Problem) -> Problem:
    return problem._replace(x=problem.x.astype(float if problem.spec.family in NORMALS else int))


def em(problem: Problem, steps: int) -> Trial:
    def run(x: np.ndarray) -> Any:
        return _model(problem, n_iter=steps, tol=-np.inf).fit(x, problem.lengths)

    def answer(model: Any) -> Answer:
        return {"location": getattr(model, _location(problem)), "transition": model.transmat_}

    return on_host(_typed(problem), run, answer)


def log_likelihood(problem: Problem) -> Trial:
    score = _model(problem).score
    return on_host(_typed(problem), lambda x: score(x, problem.lengths), named("log_likelihood"))


def posterior(problem: Problem) -> Trial:
    smooth = _model(problem).predict_proba
    return on_host(_typed(problem), lambda x: smooth(x, problem.lengths), named("posterior"))


def viterbi(problem: Problem) -> Trial:
    decode = _model(problem).predict
    return on_host(_typed(problem), lambda x: decode(x, problem.lengths), named("path"))


def fit(problem: Problem, starts: int) -> Trial:
    x = _typed(problem).x

    def once(seed: int) -> tuple[float, Any]:
        try:
            model = _unfitted(problem, random_state=seed).fit(x, problem.lengths)
        except ValueError:  # A start that loses a state.
            return -np.inf, None
        return model.monitor_.history[-1], model

    return best_start(once, starts)


def each_length(problem: Problem) -> Trial:
    model, pieces = _model(problem), _typed(problem).pieces
    return Trial(lambda: [model.score(x) for x in pieces], named("log_likelihood"))


def refits(problem: Problem) -> Trial:
    """Fit each data set to convergence, at a tolerance just tight enough for the same maxima."""

    def run(x: np.ndarray) -> Any:
        return _model(problem, n_iter=1000, tol=1e-3).fit(x)

    def answer(model: Any) -> Answer:
        return {"log_likelihood": model.monitor_.history[-1]}

    return on_host(_typed(problem), run, answer)


def bootstrap(problem: Problem) -> Trial:
    """The refits alone: drawing the replicates is not charged to it."""
    run, answer = refits(problem)
    return Trial(run, lambda models: quartiles(answer(models)))
