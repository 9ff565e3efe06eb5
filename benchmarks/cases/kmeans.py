"""Lloyd's algorithm, from rows of the data. scikit-learn's "elkan" is 2x to 3x slower on these."""

from benchmarks.problems import Spec
from benchmarks.races import race

CASES = [race("lloyd", Spec("diag", 1_000_000, k=16, d=2), 3, steps=20)] + [
    # Every entrant stops once no row changes cluster, well before this many steps. How soon
    # depends on the rows, so these are left out of `--scaling`.
    race("lloyd", spec, steps=1000, units=1, scaled=None, name=f"kmeans/converge/{spec}")
    for spec in [
        Spec("diag", 200_000, k=64, d=16, separation=8),
        Spec("diag", 100_000, k=256, d=128, separation=16),
    ]
]

GPU_CASES = [
    race("lloyd", Spec("diag", 10_000_000, k=16, d=2), steps=20, peers=["torch"]),
    race("lloyd", Spec("diag", 500_000, k=256, d=128, separation=16), steps=20, peers=["torch"]),
]
