"""Finite mixtures."""

from benchmarks.case import Entrant
from benchmarks.problems import Spec
from benchmarks.races import race

CASES = [
    race("em", Spec("full", 1_000_000, k=8, d=2), 4, steps=20),
    race("em", Spec("full", 200_000, k=32, d=16), 6, steps=10),
    race("em", Spec("full", 50_000, k=16, d=64), 2.5, steps=10),
    race("em", Spec("diag", 100_000, k=64, d=64), 2, steps=20),
    race(
        "em",
        Spec("full", 300, k=3, d=2, batch=2560),
        4,
        steps=20,
        interfaces=("vmap", "groups"),
        peers=["gmmx"],
    ),
]

# gmmx holds several N K D arrays, which bounds these sizes.
GPU_CASES = [
    race("em", Spec("full", 10_000_000, k=8, d=2), steps=20, peers=["gmmx", "torch"]),
    race("em", Spec("full", 2_000_000, k=32, d=16), steps=10, peers=["gmmx", "torch"]),
    race("em", Spec("diag", 500_000, k=64, d=64), steps=20, peers=["gmmx", "torch"]),
    race(
        "em",
        Spec("full", 300, k=3, d=2, batch=25_600),
        steps=20,
        interfaces=["vmap"],
        peers=[Entrant("gmmx", "em", {"batching": "vmap"})],
    ),
]
