"""Seeded problems with traps for EM, and the parameters that made them."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from benchmarks.problems import NORMALS, SYMBOLS, TRIALS, Problem, Spec

#: Family, whether it is a chain, and the ranges of K and D. Each gives one shape of problem.
_SHAPES = [
    ("diag", False, (2, 5), (1, 1)),
    ("diag", False, (6, 20), (2, 8)),
    ("diag", False, (30, 60), (2, 10)),
    ("diag", False, (3, 8), (100, 200)),
    ("diag", False, (4, 12), (10, 40)),
    ("full", False, (2, 5), (2, 4)),
    ("full", False, (6, 20), (3, 10)),
    ("full", False, (70, 100), (2, 3)),
    ("full", False, (3, 6), (12, 24)),
    ("tied", False, (4, 16), (2, 12)),
    ("spherical", False, (10, 40), (2, 30)),
    ("poisson", False, (3, 6), (1, 2)),
    ("poisson", False, (6, 20), (5, 60)),
    ("bernoulli", False, (4, 16), (30, 200)),
    ("binomial", False, (3, 10), (4, 20)),
    ("categorical", False, (3, 10), (10, 40)),
    ("multinomial", False, (4, 16), (10, 60)),
    ("diag", True, (2, 4), (1, 1)),
    ("diag", True, (3, 6), (10, 40)),
    ("diag", True, (8, 20), (2, 6)),
    ("full", True, (3, 8), (2, 6)),
    ("tied", True, (3, 8), (2, 6)),
    ("poisson", True, (3, 6), (1, 4)),
    ("categorical", True, (2, 4), (1, 1)),
    ("multinomial", True, (3, 8), (5, 20)),
]
#: Problems of one shape share their compiled programs.
_OF_EACH_SHAPE = 8


class Puzzle(NamedTuple):
    #: Its weights, transitions and locations are the true ones.
    problem: Problem
    #: The true variances or covariances of a normal family, or None.
    spread: Any
    traps: tuple[str, ...]

    def __str__(self) -> str:
        return f"{self.problem.spec} ({', '.join(self.traps) or 'plain'})"


def puzzles(seed: int) -> Iterator[Puzzle]:
    for number, shape in enumerate(_SHAPES):
        spec = _draw_spec(np.random.default_rng([seed, number]), *shape)
        for member in range(_OF_EACH_SHAPE):
            rng = np.random.default_rng([seed, number, member, 1])
            yield make_puzzle(rng, spec, _draw_traps(rng, spec))


def _draw_spec(rng: np.random.Generator, family: str, chain: bool, ks: Any, ds: Any) -> Spec:
    k, d = (int(rng.integers(low, high + 1)) for low, high in (ks, ds))
    fewest = k * (100 + 20 * d * (family == "full") + 200 * chain)
    rows = int(np.exp(rng.uniform(np.log(fewest), np.log(max(20_000, 2 * fewest)))))
    sequences = int(rng.choice([1, 1, 10])) if chain else 1
    return Spec(family, rows // sequences, k, d, "dense" if chain else None, sequences)


def _draw_traps(rng: np.random.Generator, spec: Spec) -> tuple[str, ...]:
    own_spread = spec.family in ("diag", "full", "spherical")
    chances = {
        "unequal weights": 0.5,
        "unequal widths": 0.5 * own_spread,
        "outliers": 0.25 * (own_spread and spec.k > 2),
        "noise columns": 0.4 * (spec.d > 3 and spec.family != "multinomial"),
        "units": 0.5 * (spec.family in ("diag", "full", "tied")),
        "slow": 0.5 * bool(spec.chain),
    }
    return tuple(trap for trap, chance in chances.items() if rng.random() < chance)


def make_puzzle(rng: np.random.Generator, spec: Spec, traps: tuple[str, ...]) -> Puzzle:
    n, k = spec.rows * spec.sequences, spec.k
    weights = 1 / np.arange(1, k + 1) if "unequal weights" in traps else np.ones(k)
    if "outliers" in traps:
        weights[-1] = min(weights[-1], weights.sum() * max(0.02, 5 * spec.d / n))
    weights /= weights.sum()
    z, transition = _labels(rng, spec, weights, "slow" in traps)
    position = _positions(rng, spec, traps)
    if spec.family in NORMALS:
        x, location, spread = _normal_rows(rng, spec, position, z, traps)
    else:
        (x, location), spread = _counts(rng, spec, position, z), None
    lengths = np.full(spec.sequences, spec.rows)
    return Puzzle(
        Problem(spec, x.astype("f4"), lengths, weights, transition, location), spread, traps
    )


def _labels(rng: np.random.Generator, spec: Spec, weights: np.ndarray, slow: bool) -> tuple:
    """A chain draws its state afresh after stays of random length, and visits every state."""
    n, k = spec.rows * spec.sequences, spec.k
    stay = max(n / (8 / weights.min()), 30) if slow else rng.uniform(3, 20) if spec.chain else 1
    visit = np.cumsum(rng.random(n) < 1 / stay)
    places = (rng.permutation(visit[-1] + 1) + 0.5) / (visit[-1] + 1)
    z = np.searchsorted(np.cumsum(weights), places)[visit]
    return z, (1 - 1 / stay) * np.eye(k) + weights[None] / stay if spec.chain else None


def _positions(rng: np.random.Generator, spec: Spec, traps: tuple[str, ...]) -> np.ndarray:
    """Centres, in standard deviations. The typical one is 3 to 8 from its nearest neighbour."""
    k, d = spec.k, spec.d * (SYMBOLS if spec.family == "categorical" else 1)
    informative = d
    if "noise columns" in traps:
        informative = int(rng.integers(1, 4)) if spec.family in NORMALS else d // 3 + 1
    position = np.zeros((k, d))
    position[:, :informative] = rng.uniform(-1, 1, (k, informative))
    gaps = np.linalg.norm(position[:, None] - position[None], axis=-1) + 1e9 * np.eye(k)
    apart = rng.uniform(0.4, 1) if "slow" in traps else rng.uniform(3, 8)
    return position * apart / np.median(gaps.min(axis=1))


def _normal_rows(
    rng: np.random.Generator, spec: Spec, mean: np.ndarray, z: np.ndarray, traps: tuple[str, ...]
) -> tuple:
    k, d = spec.k, spec.d
    width = np.exp(rng.uniform(-2, 0.5, k) * (0.2 if "slow" in traps else 1))
    width = width if "unequal widths" in traps else np.ones(k)
    if "outliers" in traps:
        width[-1] = (1 + np.abs(mean).max()) * 10 ** rng.uniform(0.5, 2.5)
    roots = np.tile(np.eye(d), (k, 1, 1))
    if spec.family in ("full", "tied"):
        roots += rng.normal(size=(k if spec.family == "full" else 1, d, d)) * 0.5 / np.sqrt(d)
    units = 10 ** rng.uniform(-3, 3, d) if "units" in traps else np.ones(d)
    roots, mean = (
        units[:, None] * roots * width[:, None, None],
        units * (mean + rng.normal(0, 5, d)),
    )
    x = mean[z]
    for label, root in enumerate(roots):
        x[z == label] += rng.normal(size=((z == label).sum(), d)) @ root.T
    full = roots @ roots.transpose(0, 2, 1)
    spreads = {"full": full, "tied": full[0], "diag": np.einsum("kii->ki", full)}
    return x, mean, spreads.get(spec.family, full[:, 0, 0])


def _counts(rng: np.random.Generator, spec: Spec, position: np.ndarray, z: np.ndarray) -> tuple:
    if spec.family == "poisson":
        rate = ((position - position.min(axis=0)) / 2 + rng.uniform(0.5, 3, spec.d)) ** 2
        return rng.poisson(rate[z]), rate
    if spec.family in ("bernoulli", "binomial"):
        trials = TRIALS if spec.family == "binomial" else 1
        probs = 1 / (1 + np.exp(-4 * np.tanh(position / 2 / np.sqrt(trials))))
        return rng.binomial(trials, probs[z]), probs
    if spec.family == "multinomial":
        odds = np.exp(3 * np.tanh(position * np.sqrt(spec.d / TRIALS) / 3))
        probs = odds / odds.sum(axis=1, keepdims=True)
        return rng.multinomial(TRIALS, probs[z]), probs
    odds = np.exp(2 * np.tanh(position.reshape(spec.k, spec.d, SYMBOLS)))
    probs = odds / odds.sum(axis=2, keepdims=True)
    return (rng.random((len(z), spec.d, 1)) > probs.cumsum(-1)[z, :, :-1]).sum(-1), probs
