"""Independent normal columns, and as many beta laws as there are rows, beside NumPy and SciPy."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import special

import jbayes as jb
from benchmarks.calls.call import Call, key
from benchmarks.problems import Spec, generate

PRIOR = MEAN, COUNT, SHAPE, SCALE = 0.0, 1.0, 2.0, 2.0


def rows(spec: Spec) -> tuple:
    return jb.priors.NormalInverseGamma(*PRIOR), generate(spec).x


def laws(spec: Spec) -> tuple:
    return (jb.priors.Beta(*np.random.default_rng(spec.seed).uniform(2, 50, (2, spec.rows))),)


def _posterior(n: Any, total: np.ndarray, squares: np.ndarray) -> tuple:
    mean = (COUNT * MEAN + total) / (COUNT + n)
    return mean, SCALE + (squares + COUNT * MEAN**2 - (COUNT + n) * mean**2) / 2


def _update(_: Any, x: np.ndarray) -> tuple:
    return _posterior(len(x), x.sum(0, float), np.square(x).sum(0, float))


def _update_sequentially(_: Any, x: np.ndarray) -> tuple:
    n = np.arange(1, len(x) + 1)[:, None]
    return _posterior(n, x.cumsum(0, float), np.square(x).cumsum(0, float))


def _log_evidence(_: Any, x: np.ndarray) -> float:
    n, shape = len(x), SHAPE + len(x) / 2
    level = special.gammaln(shape) - special.gammaln(SHAPE) + SHAPE * np.log(SCALE)
    level += np.log(COUNT / (COUNT + n)) / 2 - n * np.log(2 * np.pi) / 2
    return (level - shape * np.log(_update(_, x)[1])).sum()


def _log_predictive(_: Any, x: np.ndarray) -> np.ndarray:
    width = 2 * SCALE * (1 + 1 / COUNT)
    peak = special.gammaln(SHAPE + 0.5) - special.gammaln(SHAPE) - np.log(np.pi * width) / 2
    return x.shape[1] * peak - (SHAPE + 0.5) * np.log1p((x - MEAN) ** 2 / width).sum(1)


def _moved(update: Callable) -> Callable:
    return lambda *arguments: ((law := update(*arguments)).mean, law.scale)


def _on_rows(ours: Callable, theirs: Callable) -> Call:
    return Call(rows, ours, theirs, lambda n, k, d: 40 * n * d)


def _on_laws(ours: Callable, theirs: Callable, cost: float = 100, **options: Any) -> Call:
    return Call(laws, ours, lambda law: theirs(law.a, law.b), lambda n, k, d: cost * n, **options)


CALLS = {
    "conjugate.update": _on_rows(_moved(jb.conjugate.update), _update),
    "conjugate.update_sequentially": _on_rows(
        _moved(jb.conjugate.update_sequentially), _update_sequentially
    ),
    "conjugate.log_evidence": _on_rows(jb.conjugate.log_evidence, _log_evidence),
    "conjugate.log_predictive": _on_rows(jb.conjugate.log_predictive, _log_predictive),
    "conjugate.mean": _on_laws(jb.conjugate.mean, lambda a, b: a / (a + b)),
    "conjugate.mode": _on_laws(jb.conjugate.mode, lambda a, b: (a - 1) / (a + b - 2)),
    "conjugate.log_density": _on_laws(
        lambda law: jb.conjugate.log_density(law, 0.25),
        lambda a, b: (a - 1) * np.log(0.25) + (b - 1) * np.log(0.75) - special.betaln(a, b),
    ),
    "conjugate.interval": _on_laws(
        jb.conjugate.interval,
        lambda a, b: tuple(special.betaincinv(a, b, level) for level in (0.025, 0.975)),
        cost=20_000,
    ),
    "conjugate.sample": _on_laws(
        lambda law: jb.conjugate.sample(key(), law),
        np.random.default_rng(0).beta,
        cost=200,
        random=True,
    ),
}
