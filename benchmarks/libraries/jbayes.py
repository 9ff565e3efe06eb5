"""jbayes, through its public functions."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import jax
import numpy as np

import jbayes as jb
from benchmarks import trials
from benchmarks.case import Answer, Trial
from benchmarks.problems import NORMALS, SYMBOLS, TRIALS, Problem, generate
from benchmarks.restaurants import DRAWS, Restaurant
from benchmarks.trials import inertia, named, on_device

_TEXTBOOK = {"tol": 0, "accelerate": False}

#: Each family's class, the name of its location, and its other arguments.
_FAMILIES: dict[str, tuple[str, str, dict]] = {
    "diag": ("Normal", "mean", {}),
    "full": ("MultivariateNormal", "mean", {}),
    "tied": ("TiedNormal", "mean", {}),
    "spherical": ("SphericalNormal", "mean", {}),
    "poisson": ("Poisson", "rate", {}),
    "bernoulli": ("Bernoulli", "probs", {}),
    "binomial": ("Binomial", "probs", {"trials": TRIALS}),
    "categorical": ("Categorical", "probs", {"num_symbols": SYMBOLS}),
    "multinomial": ("Multinomial", "probs", {}),
}


def _family(problem: Problem, *parameters: np.ndarray) -> Any:
    trials.use_precision(problem)
    name, _, options = _FAMILIES[problem.spec.family]
    return getattr(jb, name)(*parameters, **options)


def _model(problem: Problem) -> Any:
    return model_with(problem, problem.spread)


def model_with(problem: Problem, spread: Any) -> Any:
    """The problem's parameters, and these variances or covariances if its family has any."""
    family = _family(problem, problem.location, *[spread][: problem.spec.family in NORMALS])
    if problem.spec.chain:
        return jb.HMM(family, initial=problem.weights, transition=problem.transition)
    return jb.Mixture(family, weights=problem.weights)


def _trial(
    problem: Problem, verb: Callable, answer: Callable, interface: str, model: Any = None
) -> Trial:
    """Time `verb(model, x)`, with the packing of sequences."""
    x, pack = problem.x, lambda x: x
    if problem.spec.ragged:
        pack = partial(jb.sequences, lengths=problem.lengths)
    elif problem.spec.sequences > 1:
        x, pack = problem.padded, jb.Sequences.from_padded
    model = _model(problem) if model is None else model
    if interface != "eager" and not problem.spec.missing:
        verb = partial(verb, complete=True)  # An eager call sees this for itself.
    return on_device(lambda model, x: verb(model, pack(x)), model, x, answer, interface)


def _parameters(problem: Problem, fit: Any) -> Answer:
    family, law = ("emissions", "transition") if problem.spec.chain else ("components", "weights")
    location = getattr(getattr(fit.model, family), _FAMILIES[problem.spec.family][1])
    return {"location": location, law: getattr(fit.model, law)}


def _log_likelihood(fit: Any) -> Answer:
    return {"log_likelihood": fit.log_likelihood}


def _estimator(verb: str, problem: Problem, **options: Any) -> Trial:
    """scikit-learn's own trial, with jbayes' estimators in place of its."""
    from benchmarks.libraries import sklearn
    from jbayes import sklearn as estimators

    trials.use_precision(problem)
    estimator = estimators.KMeans if verb == "lloyd" else estimators.GaussianMixture
    return getattr(sklearn, verb)(problem, estimator=estimator, **options)


def em(problem: Problem, steps: int, interface: str = "eager") -> Trial:
    if interface == "estimator":
        return _estimator("em", problem, steps=steps)

    def answer(fit: Any) -> Answer:
        if np.any(np.asarray(fit.iterations) != steps):
            raise RuntimeError(f"it took {np.min(fit.iterations)} of {steps} steps")
        return _parameters(problem, fit)

    run = partial(jb.em, max_iter=steps, **_TEXTBOOK)
    return _trial(problem, run, answer, interface)


def em_without_gaps(problem: Problem, steps: int) -> Trial:
    """The same data before cells were removed, which has another answer."""
    return em(generate(replace(problem.spec, missing=0)), steps)._replace(answer=lambda _: {})


def log_likelihood(problem: Problem, interface: str = "eager") -> Trial:
    return _trial(problem, jb.log_likelihood, named("log_likelihood"), interface)


def posterior(problem: Problem, interface: str = "eager") -> Trial:
    return _trial(problem, jb.posterior, named("posterior"), interface)


def log_prob(problem: Problem, interface: str = "eager") -> Trial:
    return _trial(problem, jb.log_prob, named("log_prob"), interface)


def filter(problem: Problem, interface: str = "eager") -> Trial:
    return _trial(problem, jb.hmm.filter, named("filter"), interface)


def impute(problem: Problem, interface: str = "eager") -> Trial:
    return _trial(problem, jb.impute, lambda x: {"filled": getattr(x, "x", x)}, interface)


def assign(problem: Problem, interface: str = "eager") -> Trial:
    trials.use_precision(problem)
    return on_device(jb.kmeans.assign, problem.location, problem.x, named("labels"), interface)


def viterbi(problem: Problem, interface: str = "eager") -> Trial:
    return _trial(problem, jb.hmm.viterbi, lambda result: {"path": result[0]}, interface)


def em_step(problem: Problem) -> Trial:
    return _trial(problem, jb.em_step, lambda result: {"log_likelihood": result[1]}, "jit")


def gradient(problem: Problem, interface: str = "jit") -> Trial:
    def answer(result: Any) -> Answer:
        slopes = np.concatenate([np.ravel(leaf) for leaf in jax.tree.leaves(result[1])])
        return {"log_likelihood": result[0], "gradient": slopes}

    return _trial(problem, jax.value_and_grad(jb.log_likelihood), answer, interface)


def fit(problem: Problem, interface: str = "eager", seed: int = 0) -> Trial:
    """Every option at its default, and no start."""
    unset = (jb.HMM if problem.spec.chain else jb.Mixture)(_family(problem), problem.spec.k)
    return _trial(problem, partial(jb.fit, jax.random.key(seed)), _log_likelihood, interface, unset)


def converge(problem: Problem, start: Any = None) -> Trial:
    return _trial(problem, jb.em, _log_likelihood, "eager", start)


def cluster(problem: Problem, interface: str = "eager") -> Trial:
    trials.use_precision(problem)
    run, key = partial(jb.kmeans.fit, k=problem.spec.k), jax.random.key(0)
    return on_device(run, key, problem.x, lambda fit: inertia(problem, fit.centers), interface)


def refits(problem: Problem) -> Trial:
    """Fit each data set to convergence."""
    return _trial(problem, jb.em, _log_likelihood, "groups")


def bootstrap(problem: Problem) -> Trial:
    """It draws its own replicates, so only the law of their maxima can be compared."""
    counts = jax.device_put(np.reshape(jb.datasets.earthquakes(), (-1, 1)))
    fitted, key = jb.em(_model(problem), counts), jax.random.key(0)
    return Trial(
        lambda: jb.bootstrap(key, fitted, counts, problem.spec.batch),
        lambda fits: trials.quartiles(_log_likelihood(fits)),
    )


def each_length(problem: Problem) -> Trial:
    """One eager call for each sequence, from the host."""
    model, pieces = _model(problem), problem.pieces
    return Trial(lambda: [jb.log_likelihood(model, x) for x in pieces], named("log_likelihood"))


def filter_step(problem: Problem) -> Trial:
    model, rows = jax.device_put((_model(problem), list(problem.x)))
    step, first = jax.jit(jb.hmm.filter_step), jb.hmm.filter_init(model)

    def run() -> list[jax.Array]:
        belief, scores = first, []
        for row in rows:
            belief, score = step(model, belief, row)
            scores.append(score)
        return scores

    return Trial(run, named("log_predictive"))


def em_stream(problem: Problem, batches: int, steps: int) -> Trial:
    class Source:
        """Rows that are made as they are read: the problem's, with new noise in each batch."""

        def __iter__(self) -> Any:
            rng = np.random.default_rng(0)
            return (problem.x + rng.random(problem.x.shape, np.float32) for _ in range(batches))

    model = _model(problem)
    return Trial(
        lambda: jb.em_stream(model, Source(), max_iter=steps, **_TEXTBOOK), _log_likelihood
    )


def lloyd(problem: Problem, steps: int, interface: str = "eager") -> Trial:
    if interface == "estimator":
        return _estimator("lloyd", problem, steps=steps)
    trials.use_precision(problem)
    run = partial(jb.kmeans.lloyd, max_iter=steps, tol=0)
    return on_device(
        run, problem.location, problem.x, lambda fit: inertia(problem, fit.centers), interface
    )


def seat(problem: Restaurant) -> Trial:
    keys = list(jax.random.split(jax.random.key(0), DRAWS))
    options = (problem.customers, problem.concentration, problem.discount)
    return Trial(lambda: [jb.crp.sample(key, *options) for key in keys], problem.check)
