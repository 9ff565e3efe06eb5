"""Plain NumPy in float64, for independent columns and multinomials where no peer does the work.

Missing cells are left out of the sums. An HMM's sequences advance side by side.
"""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from benchmarks.case import Answer, Trial
from benchmarks.problems import SYMBOLS, TRIALS, Problem
from benchmarks.trials import named, on_host

_TINY = 1e-300


class _Model(NamedTuple):
    weights: np.ndarray
    transition: Any
    location: np.ndarray
    variance: np.ndarray


class _Data:
    """Rows prepared once, so that scores and statistics are matrix products."""

    def __init__(self, problem: Problem, x: np.ndarray) -> None:
        self.family, self.lengths = problem.spec.family, problem.lengths
        self.trials = TRIALS if self.family == "binomial" else 1
        if self.family == "categorical":
            seen = np.repeat(~np.isnan(x), SYMBOLS, axis=1)
            x = (x[..., None] == np.arange(SYMBOLS)).reshape(len(x), -1)
        else:
            seen = ~np.isnan(x)
        self.seen, self.x = seen.astype(float), np.where(seen, x, 0).astype(float)
        self.constant = np.zeros((len(x), 1))
        if self.family in ("poisson", "binomial", "multinomial"):
            counts = self.x.astype(int)
            factorials = np.array(
                [math.lgamma(n + 1) for n in range(max(counts.max(), TRIALS) + 1)]
            )
            cells = -factorials[counts]
            if self.family == "binomial":
                cells += factorials[TRIALS] - factorials[TRIALS - counts]
            shared = factorials[TRIALS] if self.family == "multinomial" else 0
            self.constant += cells.sum(1, keepdims=True) + shared

    def log_prob(self, model: _Model) -> np.ndarray:
        p = model.location.T
        if self.family in ("diag", "spherical"):
            v = model.variance.T
            each = np.log(2 * np.pi * v) + p**2 / v
            return self.x @ (p / v) - (self.x**2 @ (1 / v) + self.seen @ each) / 2
        scores = self.constant + self.x @ np.log(p + _TINY)
        if self.family == "poisson":
            scores -= self.seen @ p
        elif self.family in ("bernoulli", "binomial"):
            scores += (self.trials * self.seen - self.x) @ np.log(np.maximum(1 - p, _TINY))
        return scores

    def maximize(self, model: _Model, posterior: np.ndarray) -> _Model:
        count = posterior.T @ self.seen + _TINY
        mean = posterior.T @ self.x / count
        if self.family in ("diag", "spherical"):
            scatter = posterior.T @ self.x**2 - count * mean**2
            pooled = scatter.sum(1, keepdims=True) / count.sum(1, keepdims=True) + 0 * mean
            variance = scatter / count if self.family == "diag" else pooled
            return model._replace(location=mean, variance=variance)
        return model._replace(
            location=mean / (TRIALS if self.family == "multinomial" else self.trials)
        )

    def steps(self, backward: bool = False) -> Iterator[np.ndarray]:
        """The rows at each time after the first, one from each sequence that lasts so long."""
        order = np.argsort(-self.lengths)
        firsts, times = self.firsts[order], np.arange(1, self.lengths.max())
        alive = np.searchsorted(-self.lengths[order], -times)
        for t in times[::-1] if backward else times:
            yield firsts[: alive[t - 1]] + t

    @property
    def firsts(self) -> np.ndarray:
        return np.cumsum(self.lengths) - self.lengths


def _start(problem: Problem) -> _Model:
    location = problem.location.reshape(problem.spec.k, -1).astype(float)
    return _Model(problem.weights, problem.transition, location, np.ones_like(location))


def _condition(prior: np.ndarray, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    joint = np.log(prior) + scores
    peak = joint.max(-1, keepdims=True)
    joint = np.exp(joint - peak)
    total = joint.sum(-1, keepdims=True)
    return joint / total, (peak + np.log(total))[..., 0]


def _filter(model: _Model, data: _Data) -> tuple[np.ndarray, np.ndarray]:
    """Each row's state probabilities given the past, and its log predictive density."""
    scores = data.log_prob(model)
    if model.transition is None:
        return _condition(model.weights, scores)
    probs, logs = np.empty_like(scores), np.empty(len(scores))
    probs[data.firsts], logs[data.firsts] = _condition(model.weights, scores[data.firsts])
    for rows in data.steps():
        probs[rows], logs[rows] = _condition(probs[rows - 1] @ model.transition, scores[rows])
    return probs, logs


def _smooth(model: _Model, data: _Data) -> tuple[np.ndarray, _Model]:
    """The posterior, and the model with the weights and transitions that it implies."""
    probs, _ = _filter(model, data)
    if model.transition is None:
        return probs, model._replace(weights=probs.mean(0))
    pairs = np.zeros(model.transition.shape)
    for rows in data.steps(backward=True):
        before = probs[rows - 1]
        gain = probs[rows] / (before @ model.transition + _TINY)
        pairs += before.T @ gain
        probs[rows - 1] = before * (gain @ model.transition.T)
    pairs *= model.transition
    transition = pairs / pairs.sum(1, keepdims=True)
    return probs, model._replace(weights=probs[data.firsts].mean(0), transition=transition)


def em(problem: Problem, steps: int) -> Trial:
    def run(x: np.ndarray) -> Answer:
        model, data = _start(problem), _Data(problem, x)
        for _ in range(steps):
            probs, model = _smooth(model, data)
            model = data.maximize(model, probs)
        law = "transition" if problem.spec.chain else "weights"
        return {"location": model.location, law: getattr(model, law)}

    return on_host(problem, run, dict)


def log_likelihood(problem: Problem) -> Trial:
    model = _start(problem)
    return on_host(
        problem, lambda x: _filter(model, _Data(problem, x))[1].sum(), named("log_likelihood")
    )


def posterior(problem: Problem) -> Trial:
    model = _start(problem)
    return on_host(problem, lambda x: _smooth(model, _Data(problem, x))[0], named("posterior"))


def log_prob(problem: Problem) -> Trial:
    model = _start(problem)

    def run(x: np.ndarray) -> np.ndarray:
        data = _Data(problem, x)
        logs = _filter(model, data)[1]
        return np.add.reduceat(logs, data.firsts) if problem.spec.chain else logs

    return on_host(problem, run, named("log_prob"))


def filter(problem: Problem) -> Trial:
    model = _start(problem)
    return on_host(problem, lambda x: _filter(model, _Data(problem, x))[0], named("filter"))


def impute(problem: Problem) -> Trial:
    """By the mean, for a family whose location is that."""
    model = _start(problem)

    def run(x: np.ndarray) -> np.ndarray:
        return np.where(np.isnan(x), _smooth(model, _Data(problem, x))[0] @ model.location, x)

    return on_host(problem, run, named("filled"))


def viterbi(problem: Problem) -> Trial:
    model = _start(problem)

    def run(x: np.ndarray) -> np.ndarray:
        data, moves = _Data(problem, x), np.log(model.transition, dtype=float)
        best = data.log_prob(model)
        best[data.firsts] += np.log(model.weights)
        for rows in data.steps():
            best[rows] += (best[rows - 1, :, None] + moves).max(1)
        path = best.argmax(1)
        for rows in data.steps(backward=True):
            path[rows - 1] = (best[rows - 1] + moves.T[path[rows]]).argmax(1)
        return path

    return on_host(problem, run, named("path"))


def filter_step(problem: Problem) -> Trial:
    """Live rows from a normal family, one at a time."""
    model = _start(problem)
    constant = np.log(2 * np.pi * model.variance).sum(1)

    def run() -> list[float]:
        predicted, logs = model.weights, []
        for row in problem.x:
            distance = ((row - model.location) ** 2 / model.variance).sum(1)
            joint = predicted * np.exp(-(distance + constant) / 2)
            total = joint.sum()
            predicted = joint / total @ model.transition
            logs.append(math.log(total))
        return logs

    return Trial(run, named("log_predictive"))
