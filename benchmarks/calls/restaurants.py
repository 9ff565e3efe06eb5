"""Seatings of as many customers as there are rows, beside NumPy and SciPy."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from scipy import optimize
from scipy.special import gammaln

import jbayes as jb
from benchmarks.calls.call import Call, key
from benchmarks.problems import Spec

PARAMETERS = CONCENTRATION, DISCOUNT = 2.0, 0.4
MOST_TABLES = 256


def labels(spec: Spec) -> tuple:
    return (np.asarray(jb.crp.sample(jax.random.key(spec.seed), spec.rows, *PARAMETERS)),)


def sizes(spec: Spec) -> tuple:
    """Those of the first tables, as many as a batch can be sure to fill."""
    tables = round(spec.rows**DISCOUNT)
    return (np.bincount(labels(spec)[0], minlength=tables)[:tables].astype(float),)


def _log_prob(sizes: np.ndarray, c: float = CONCENTRATION, d: float = DISCOUNT) -> float:
    sizes = sizes[sizes > 0].astype(float)
    opened = np.log(c + d * np.arange(1, len(sizes))).sum()
    joined = (gammaln(sizes - d) - gammaln(1 - d)).sum()
    return opened + joined - gammaln(c + sizes.sum()) + gammaln(c + 1)


def _estimate(sizes: np.ndarray) -> float:
    def loss(p: np.ndarray) -> float:
        return -_log_prob(sizes, p[0] - p[1], p[1])

    return -optimize.minimize(loss, [1, 0.5], bounds=[(1e-6, None), (0, 0.999)]).fun


def _seating_probabilities(sizes: np.ndarray) -> np.ndarray:
    new = CONCENTRATION + DISCOUNT * np.count_nonzero(sizes)
    return np.append(np.maximum(sizes - DISCOUNT, 0), new) / (CONCENTRATION + sizes.sum())


def _expected_tables(n: np.ndarray) -> np.ndarray:
    c, d, n = *PARAMETERS, n.astype(float)
    return c / d * np.expm1(gammaln(c + d + n) - gammaln(c + n) + gammaln(c) - gammaln(c + d))


def tables_pmf(n: int, concentration: float, discount: float, most: int) -> np.ndarray:
    pmf, opening = np.eye(most + 1)[1], concentration + discount * np.arange(most + 1)
    for seated in range(1, n):
        moved = pmf * opening / (concentration + seated)
        pmf = pmf - moved
        pmf[1:] += moved[:-1]
    return pmf


def _stick_breaking(labels: np.ndarray) -> np.ndarray:
    later = CONCENTRATION + DISCOUNT * np.arange(1, len(labels) + 1)
    taken = np.random.default_rng(0).beta(1 - DISCOUNT, later)
    return taken * np.append(1, np.cumprod(1 - taken[:-1]))


def _table_growth(labels: np.ndarray) -> np.ndarray:
    customer, opener = np.arange(len(labels)), np.zeros(len(labels), int)
    opener[labels[::-1]] = customer[::-1]
    return np.cumsum(opener[labels] == customer)


def _call(inputs: Callable, ours: Callable, theirs: Callable, cost: int = 100, **more: Any) -> Call:
    return Call(inputs, ours, theirs, lambda n, k, d: cost * n, **more)


CALLS = {
    "crp.log_prob": _call(sizes, lambda sizes: jb.crp.log_prob(sizes, *PARAMETERS), _log_prob),
    "crp.estimate": _call(sizes, lambda sizes: jb.crp.estimate(sizes).log_likelihood, _estimate),
    "crp.seating_probabilities": _call(
        sizes, lambda s: jb.crp.seating_probabilities(s, *PARAMETERS), _seating_probabilities
    ),
    "crp.expected_tables": _call(
        lambda spec: (np.arange(spec.rows),),
        lambda n: jb.crp.expected_tables(n, *PARAMETERS),
        _expected_tables,
    ),
    "crp.num_tables_pmf": _call(
        labels,
        lambda z: jb.crp.num_tables_pmf(len(z), *PARAMETERS, max_tables=MOST_TABLES),
        lambda z: tables_pmf(len(z), *PARAMETERS, MOST_TABLES),
        cost=10_000,
        interfaces=("eager", "jit"),
    ),
    "crp.stick_breaking": _call(
        labels,
        lambda z: jb.crp.stick_breaking(key(), len(z), *PARAMETERS),
        _stick_breaking,
        cost=200,
        random=True,
        interfaces=("eager", "jit"),
    ),
    "crp.table_sizes": _call(
        labels, jb.crp.table_sizes, lambda z: np.bincount(z, minlength=len(z))
    ),
    "crp.table_growth": _call(labels, jb.crp.table_growth, _table_growth),
}
