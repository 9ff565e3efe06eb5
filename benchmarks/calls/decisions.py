"""Decisions and draws from a mixture, beside NumPy."""

from dataclasses import replace

import numpy as np
from scipy.special import softmax

import jbayes as jb
from benchmarks.calls.call import Call, key
from benchmarks.problems import Spec, generate

_RANDOM = np.random.default_rng(0)


def beliefs(spec: Spec) -> tuple:
    rng = np.random.default_rng(spec.seed)
    return softmax(3 * rng.normal(size=(spec.rows, spec.k)), 1), rng.random((spec.k, spec.k))


def mixture_and_rows(spec: Spec) -> tuple[jb.Mixture, np.ndarray]:
    problem = generate(spec)
    family = jb.Normal(problem.location, problem.spread)
    return jb.Mixture(family, weights=problem.weights), problem.x


def coins(spec: Spec) -> tuple:
    """Classes of so many coins that there are about as many outcomes as rows."""
    problem = generate(replace(spec, family="bernoulli", rows=2, d=spec.rows.bit_length() - 1))
    return (jb.Mixture(jb.Bernoulli(problem.location), weights=problem.weights),)


def _scores(model: jb.Mixture, x: np.ndarray) -> np.ndarray:
    mean, variance = model.components.mean.T, model.components.variance.T
    level = (np.log(variance) + mean**2 / variance).sum(0)
    return x @ (mean / variance) - (x**2 @ (1 / variance) + level) / 2


def _sequential_posterior(model: jb.Mixture, x: np.ndarray) -> np.ndarray:
    return softmax(np.log(model.weights) + _scores(model, x).cumsum(0, float), 1)


def _sample(model: jb.Mixture, x: np.ndarray) -> tuple:
    labels, family = _RANDOM.choice(model.size, len(x), p=model.weights), model.components
    noise = _RANDOM.standard_normal(x.shape, x.dtype)
    return labels, family.mean[labels] + np.sqrt(family.variance)[labels] * noise


def _estimate_bayes_error(model: jb.Mixture, x: np.ndarray) -> tuple:
    risks = 1 - softmax(np.log(model.weights) + _scores(model, _sample(model, x)[1]), 1).max(1)
    return risks.mean(), risks.std() / len(x) ** 0.5


def _bayes_error(model: jb.Mixture) -> float:
    joint = model.weights[:, None]
    for heads in model.components.probs.T[..., None]:
        joint = np.hstack([joint * heads, joint * (1 - heads)])
    return 1 - joint.max(0).sum(dtype=float)


def _scoring(n: int, k: int, d: int) -> float:
    return 40 * n * (k + d)


CALLS = {
    "decision.risk": Call(beliefs, jb.decision.risk, np.matmul, lambda n, k, d: 50 * n * k),
    "decision.decide": Call(
        beliefs,
        jb.decision.decide,
        lambda p, loss: (p @ loss).argmin(1),
        lambda n, k, d: 50 * n * k,
    ),
    "decision.sequential_posterior": Call(
        mixture_and_rows, jb.decision.sequential_posterior, _sequential_posterior, _scoring
    ),
    "decision.bayes_error": Call(
        coins, jb.decision.bayes_error, _bayes_error, lambda n, k, d: 40 * n * k
    ),
    "decision.estimate_bayes_error": Call(
        mixture_and_rows,
        lambda model, x: jb.decision.estimate_bayes_error(key(), model, len(x)),
        _estimate_bayes_error,
        _scoring,
        random=True,
    ),
    "mixture.sample": Call(
        mixture_and_rows,
        lambda model, x: jb.sample(key(), model, len(x)),
        _sample,
        _scoring,
        random=True,
    ),
}
