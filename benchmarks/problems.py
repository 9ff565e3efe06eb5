"""Seeded data and starts, in NumPy, so that every library gets the same numbers."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

NORMALS = ("diag", "full", "tied", "spherical")
FAMILIES = (*NORMALS, "poisson", "bernoulli", "binomial", "categorical", "multinomial")
#: The probability of leaving a state. A ring can only move to the next state.
CHAINS = {"dense": 0.1, "sticky": 0.002, "ring": 0.1, "left-to-right": 0.1}
TRIALS = 10
SYMBOLS = 4


@dataclass(frozen=True)
class Spec:
    """The shape of a problem: an HMM if it has a chain, otherwise a mixture."""

    family: str
    #: In each sequence, on average.
    rows: int
    k: int
    d: int
    chain: str | None = None
    sequences: int = 1
    #: The standard deviation of the sequences' log lengths.
    ragged: float = 0
    #: The number of independent data sets, or 0 for one without a batch axis.
    batch: int = 0
    #: The typical distance between two components, in standard deviations.
    separation: float = 4
    missing: float = 0
    dtype: str = "float32"
    seed: int = 0

    def __str__(self) -> str:
        size = f"{self.sequences}x{self.rows}" if self.chain else f"n{self.rows}"
        extras = {
            self.chain: self.chain not in (None, "dense"),
            "ragged": self.ragged,
            f"batch{self.batch}": self.batch,
            f"apart{self.separation:g}": self.separation != Spec.separation,
            "missing": self.missing,
            self.dtype: self.dtype != Spec.dtype,
        }
        parts = [self.family, size, f"k{self.k}", f"d{self.d}"]
        return "-".join(parts + [str(name) for name, shown in extras.items() if shown])


class Problem(NamedTuple):
    """Data, and a start some way from the truth."""

    spec: Spec
    #: `(N, D)` with sequences concatenated, or `(batch, N, D)`.
    x: np.ndarray
    lengths: np.ndarray
    #: Mixing weights or initial probabilities.
    weights: np.ndarray
    #: `(K, K)`, or None for a mixture.
    transition: Any
    #: Means, rates or probabilities, the component axis first.
    location: np.ndarray

    @property
    def spread(self) -> np.ndarray:
        """The unit variances or covariances that a normal family starts from."""
        k, d = self.location.shape[:2]
        unit = {"full": np.tile(np.eye(d), (k, 1, 1)), "tied": np.eye(d), "spherical": np.ones(k)}
        return unit.get(self.spec.family, np.ones((k, d))).astype(self.x.dtype)

    @property
    def padded(self) -> np.ndarray:
        """Sequences of equal length, as `(..., sequences, T, D)`."""
        return self.x.reshape(*self.x.shape[:-2], self.spec.sequences, -1, self.spec.d)

    @property
    def pieces(self) -> list[np.ndarray]:
        """The sequences of one data set."""
        return np.split(self.x, np.cumsum(self.lengths)[:-1])


def generate(spec: Spec) -> Problem:
    rng = np.random.default_rng(spec.seed)
    shares = np.exp(spec.ragged * rng.normal(size=spec.sequences))
    lengths = np.maximum(np.rint(spec.rows * shares / shares.mean()), 2).astype(int)
    shape = (spec.k, spec.d, SYMBOLS) if spec.family == "categorical" else (spec.k, spec.d)
    scale = spec.separation * spec.k ** (0.5 / spec.d) / np.sqrt(2 * spec.d)
    truth = scale * rng.normal(size=shape)
    start = truth + rng.normal(size=shape) / np.sqrt(spec.d)
    states = np.stack([_states(rng, spec, lengths) for _ in range(spec.batch or 1)])
    x = _emit(rng, spec, _location(spec.family, truth), states if spec.batch else states[0])
    if spec.missing:
        x[rng.random(x.shape, np.float32) < spec.missing] = np.nan
    weights = np.eye(spec.k)[0] if spec.chain == "left-to-right" else np.full(spec.k, 1 / spec.k)
    transition = _transition(spec).astype(spec.dtype) if spec.chain else None
    location = _location(spec.family, start).astype(spec.dtype)
    return Problem(spec, x, lengths, weights.astype(spec.dtype), transition, location)


def clusters(spec: Spec) -> Problem:
    """A k-means problem, started from rows of the data."""
    problem = generate(spec)
    first = problem.x[0] if spec.batch else problem.x
    return problem._replace(location=first[: spec.k].copy())


def _leaving(spec: Spec) -> float:
    """The rate of moves, such that a typical sequence visits every state and no state only once."""
    if spec.chain == "left-to-right":
        return min(1.5 * spec.k / spec.rows, 0.4)
    return min(max(CHAINS[str(spec.chain)], 10 * spec.k / (spec.rows * spec.sequences)), 0.4)


def _states(rng: np.random.Generator, spec: Spec, lengths: np.ndarray) -> np.ndarray:
    n = lengths.sum()
    if spec.chain is None:
        return rng.integers(spec.k, size=n)
    moves = (rng.random(n) < _leaving(spec)).astype(int)
    firsts = np.cumsum(lengths) - lengths
    if spec.chain == "left-to-right":
        reached = np.cumsum(moves)
        return np.minimum(reached - np.repeat(reached[firsts], lengths), spec.k - 1)
    if spec.chain != "ring":
        moves *= rng.integers(1, spec.k, size=n)
    moves[firsts] = rng.integers(spec.k, size=len(firsts))
    return np.cumsum(moves) % spec.k


def _transition(spec: Spec) -> np.ndarray:
    stay = np.eye(spec.k)
    move = np.roll(stay, 1, axis=1)
    if spec.chain == "left-to-right":
        move[-1] = stay[-1]
    elif spec.chain != "ring":
        move = (1 - stay) / (spec.k - 1)
    return stay + 2 * _leaving(spec) * (move - stay)


def _location(family: str, position: np.ndarray) -> np.ndarray:
    """A family's parameter, for a component at this position on the scale of its noise."""
    if family in NORMALS:
        return position
    if family == "poisson":
        return (np.abs(4 + position / 2) + 0.5) ** 2
    odds = np.exp(3 * np.tanh(position / 3))
    return odds / (1 + odds if family in ("bernoulli", "binomial") else odds.sum(-1, keepdims=True))


def _emit(rng: np.random.Generator, spec: Spec, truth: np.ndarray, z: np.ndarray) -> np.ndarray:
    x: np.ndarray
    if spec.family in NORMALS:
        x = rng.standard_normal((*z.shape, spec.d), np.float32)
        x *= rng.uniform(0.7, 1.3, (spec.k, 1)).astype(np.float32)[z]
        x += truth.astype(np.float32)[z]
    elif spec.family == "poisson":
        x = rng.poisson(truth[z])
    elif spec.family == "multinomial":
        x = rng.multinomial(TRIALS, truth[z])
    elif spec.family == "categorical":
        x = (rng.random((*z.shape, spec.d, 1)) > truth.cumsum(-1)[z, :, :-1]).sum(-1)
    else:
        x = rng.binomial(TRIALS if spec.family == "binomial" else 1, truth[z])
    return x.astype(spec.dtype, copy=False)
