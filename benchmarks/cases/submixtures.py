"""HMMs whose states each emit a mixture of normals, against hmmlearn's `GMMHMM`."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np

from benchmarks.case import Case, Entrant, Trial
from benchmarks.trials import best_start, named

PARTS, STEPS = 3, 10


class Problem(NamedTuple):
    x: np.ndarray
    #: hmmlearn's name for the covariances.
    kind: str
    #: `(K, PARTS, D)`, some way from the truth.
    means: np.ndarray


def generate(rows: int, k: int, d: int, kind: str) -> Problem:
    rng = np.random.default_rng(0)
    means = rng.normal(size=(k, PARTS, d)) * 12 / d
    states = np.cumsum((rng.random(rows) < 0.1) * rng.integers(1, k, rows)) % k
    x = means[states, rng.integers(PARTS, size=rows)] + rng.normal(size=(rows, d))
    return Problem(x.astype(np.float32), kind, means + rng.normal(size=means.shape) / 4)


def _unfitted(problem: Problem, **options: Any) -> Any:
    from hmmlearn.hmm import GMMHMM

    options.update(covariance_type=problem.kind, implementation="scaling")
    return GMMHMM(len(problem.means), PARTS, **options)


def _start(problem: Problem, **options: Any) -> Any:
    model, (k, _, d) = _unfitted(problem, init_params="", **options), problem.means.shape
    model.n_features, model.means_ = d, problem.means.copy()
    model.startprob_, model.transmat_ = np.full(k, 1 / k), 0.8 * np.eye(k) + 0.2 / k
    model.weights_ = np.full((k, PARTS), 1 / PARTS)
    unit = np.eye(d) if problem.kind == "full" else np.ones(d)
    model.covars_ = np.broadcast_to(unit, (k, PARTS, *unit.shape)).copy()
    model._init = lambda *data: None  # It would run k-means even though every value is given.
    return model


def hmmlearn_score(problem: Problem) -> Trial:
    return Trial(partial(_start(problem).score, problem.x.astype(float)), named("log_likelihood"))


def hmmlearn_em(problem: Problem) -> Trial:
    """Its steps centre covariances on the old means, so only where they end can be compared."""
    x = problem.x.astype(float)
    return Trial(
        lambda: _start(problem, n_iter=STEPS, tol=-np.inf).fit(x),
        lambda model: {"log_likelihood": model.score(x), "transition": model.transmat_},
    )


def hmmlearn_fit(problem: Problem) -> Trial:
    def once(seed: int) -> tuple[float, Any]:
        model = _unfitted(problem, random_state=seed).fit(problem.x.astype(float))
        return model.monitor_.history[-1], model

    return best_start(once, 1)


def jbayes(problem: Problem, verb: str) -> Trial:
    import jax

    import jbayes as jb
    from jbayes.sklearn import from_hmmlearn

    model, x = from_hmmlearn(_start(problem)), jax.device_put(problem.x)
    if verb == "log_likelihood":
        return Trial(partial(jb.log_likelihood, model, x), named("log_likelihood"))
    if verb == "em":
        return Trial(
            partial(jb.em, model, x, max_iter=STEPS, tol=0, accelerate=False),
            lambda fit: {"log_likelihood": fit.log_likelihood, "transition": fit.model.transition},
        )
    blank = jb.HMM(jb.Submixture(type(model.emissions.parts)(), PARTS), model.num_states)
    run = partial(jb.fit, jax.random.key(0), blank, x)
    return Trial(run, lambda fit: {"log_likelihood": fit.log_likelihood})


def _race(verb: str, rows: int, k: int, d: int, kind: str) -> Case:
    peer = {"log_likelihood": hmmlearn_score, "em": hmmlearn_em, "fit": hmmlearn_fit}[verb]
    group = "best/submixture" if verb == "fit" else f"submixture/{verb}"
    return Case(
        f"{group}/{kind}-1x{rows}-k{k}x{PARTS}-d{d}",
        partial(generate, rows, k, d, kind),
        [Entrant("jbayes", jbayes, {"verb": verb}), Entrant("hmmlearn", peer)],
        target=5,
        units=STEPS if verb == "em" else 1,
        searches=verb == "fit",
    )


CASES = [
    _race("log_likelihood", 200_000, 4, 2, "diag"),
    _race("em", 200_000, 4, 2, "diag"),
    _race("em", 50_000, 5, 8, "full"),
    _race("fit", 100_000, 4, 4, "diag"),
]
