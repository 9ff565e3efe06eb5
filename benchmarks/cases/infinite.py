"""Dirichlet-process mixtures: finding many clusters, and exploring the galaxies' posterior."""

import warnings
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from benchmarks.case import Answer, Case, Entrant, Trial

CLUSTERS, COLUMNS, SLOTS = 20, 8, 32
GOAL = 0.99
#: scikit-learn is stopped after this many iterations. Its time is then a lower bound.
PATIENCE = 100
EFFECTIVE_DRAWS = 2000
GALAXY_PRIOR, GALAXY_HYPERPRIOR = (20.0, 0.01, 2.0, 1.0), (2.0, 4.0)


class Blobs(NamedTuple):
    x: np.ndarray
    truth: np.ndarray

    def agreement(self, labels: Any) -> float:
        """The adjusted Rand index."""
        table = np.zeros((CLUSTERS, np.max(labels) + 1))
        np.add.at(table, (self.truth, np.asarray(labels)), 1)
        parts = table, table.sum(0), table.sum(1), table.sum()
        both, ours, theirs, pairs = (np.sum(counts * (counts - 1)) for counts in parts)
        chance = ours * theirs / pairs
        return (both - chance) / ((ours + theirs) / 2 - chance)

    def check(self, labels: Any) -> Answer:
        if (index := self.agreement(labels)) <= GOAL:
            raise ValueError(f"the adjusted Rand index is only {index:.4f}")
        return {}


def blobs(rows: int, factor: int = 1) -> Blobs:
    rng = np.random.default_rng(0)
    centers = 5 * rng.standard_normal((CLUSTERS, COLUMNS), np.float32)
    truth = rng.integers(CLUSTERS, size=rows * factor)
    return Blobs(centers[truth] + rng.standard_normal((len(truth), COLUMNS), np.float32), truth)


def find(problem: Blobs) -> Trial:
    """One chain with the default prior, from a single cluster to a summary partition."""
    import jax

    import jbayes as jb

    def run() -> Any:
        key, options = jax.random.key(0), {"chains": 1, "warmup": 2, "draws": 3}
        return jb.dp.summary_partition(
            jb.dp.sample_posterior(key, jb.DPMixture(), problem.x, **options)
        )

    return Trial(run, problem.check)


def find_variationally(problem: Blobs, components: int) -> Trial:
    """scikit-learn, stopped by an oracle. Seeds alone start it better than its default k-means."""
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.mixture import BayesianGaussianMixture

    def run() -> None:
        start = "kmeans" if components == CLUSTERS else "k-means++"
        mixture = BayesianGaussianMixture(
            n_components=components, init_params=start, max_iter=1, warm_start=True, random_state=0
        )
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            for _ in range(PATIENCE // 10 + 1):
                if problem.agreement(mixture.fit_predict(problem.x)) > GOAL:
                    return
                mixture.set_params(max_iter=10)

    return Trial(run, lambda _: {})


def galaxies() -> np.ndarray:
    from importlib.util import find_spec
    from pathlib import Path

    package = Path(find_spec("jbayes").origin).parent
    return np.loadtxt(package / "datasets" / "galaxies.csv", skiprows=1) / 1000


def autocorrelation_time(counts: np.ndarray, batch: int = 500) -> float:
    """By batch means, from `(chains, sweeps)`."""
    return batch * counts.reshape(-1, batch).mean(axis=1).var() / counts.var()


def effective_draws(sample: Callable[[int], Any], chains: int) -> Trial:
    """Time as many sweeps as a pilot run says give `EFFECTIVE_DRAWS` of the number of clusters."""
    pilot = np.asarray(sample(256_000 // chains))
    sweeps = round(EFFECTIVE_DRAWS * autocorrelation_time(pilot) / chains)

    def law(counts: Any) -> Answer:
        return {"law": [np.mean(np.asarray(counts) == k) for k in range(5, 10)]}

    return Trial(partial(sample, sweeps), law)


def explore(x: np.ndarray, chains: int = 32) -> Trial:
    import jax

    import jbayes as jb

    prior = jb.priors.NormalInverseGamma(*GALAXY_PRIOR)
    model = jb.DPMixture(prior, jb.priors.Gamma(*GALAXY_HYPERPRIOR))
    options = {"chains": chains, "warmup": 100, "max_clusters": 24, "keep_labels": False}

    def sample(draws: int) -> Any:
        posterior = jb.dp.sample_posterior(jax.random.key(0), model, x, draws=draws, **options)
        return posterior.num_clusters

    return effective_draws(sample, chains)


def explore_collapsed(x: np.ndarray) -> Trial:
    from benchmarks.collapsed_gibbs import cluster_counts

    def sample(sweeps: int) -> np.ndarray:
        centered = x - GALAXY_PRIOR[0]
        return cluster_counts(centered, GALAXY_PRIOR[1:], GALAXY_HYPERPRIOR, sweeps + 100, 0)[100:]

    return effective_draws(sample, 1)


CASES = [
    Case(
        f"dp/find/n100000-d{COLUMNS}-k{CLUSTERS}",
        partial(blobs, 100_000),
        [
            Entrant("jbayes", find),
            Entrant(
                "sklearn", find_variationally, {"components": SLOTS}, f"{PATIENCE} steps at most"
            ),
            Entrant(
                "sklearn", find_variationally, {"components": CLUSTERS}, "told K", role="aside"
            ),
        ],
        target=5,
        scaled=partial(blobs, 100_000),
    ),
    Case(
        f"dp/find/n1000000-d{COLUMNS}-k{CLUSTERS}",
        partial(blobs, 1_000_000),
        [Entrant("jbayes", find)],
        memory_limit=2e9,
    ),
    Case(
        "dp/effective-draw/galaxies",
        galaxies,
        [Entrant("jbayes", explore), Entrant("numba", explore_collapsed, note="collapsed Gibbs")],
        target=2,
        units=EFFECTIVE_DRAWS,
        tolerance=0.15,
    ),
]
