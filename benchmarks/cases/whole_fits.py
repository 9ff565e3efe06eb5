"""A default `jb.fit`, against each peer run from its own starts to the same log-likelihood."""

from benchmarks.problems import Spec
from benchmarks.races import race

CASES = [
    race("fit", spec, group="default", chase=True, tolerance=1e-4, scaled=None)
    for spec in [
        Spec("poisson", 1000, k=3, d=1, chain="dense", seed=7),
        Spec("diag", 500, k=4, d=2, chain="dense", sequences=20),
        Spec("full", 20_000, k=5, d=4),
        Spec("categorical", 2000, k=3, d=12),
    ]
]
