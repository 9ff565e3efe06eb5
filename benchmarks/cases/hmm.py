"""Hidden Markov models with normal emissions."""

from benchmarks.case import Entrant
from benchmarks.problems import Spec
from benchmarks.races import race


def chains(sequences: int, rows: int, k: int, d: int, batch: int = 0) -> Spec:
    return Spec("diag", rows, k, d, chain="dense", sequences=sequences, batch=batch)


LONG, MANY, WIDE = chains(1, 1_000_000, 4, 1), chains(256, 1000, 8, 4), chains(64, 1000, 64, 8)
RAGGED = Spec("diag", 200, k=8, d=4, chain="left-to-right", sequences=1000, ragged=0.5)

CASES = [
    race("em", LONG, 3, steps=20),
    race("em", MANY, 4, steps=20),
    race("em", WIDE, 2.5, steps=10),
    race("log_likelihood", LONG, 4),
    race("log_likelihood", MANY, 3),
    race("log_likelihood", WIDE, 3),
    # dynamax's float32 scores get 0.4% of so long a path wrong. It is still allowed to race.
    race("viterbi", LONG, 2, tolerance=1e-2),
    race("viterbi", MANY, 2),
    race("viterbi", WIDE, 4),
    race("em", chains(50, 100, 2, 2), 2, steps=5),
    race("em", chains(50, 100, 10, 2), 2, steps=5),
    race("em", RAGGED, 3, steps=10),
    race(
        "em",
        chains(1, 300, 3, 1, batch=2560),
        4,
        steps=20,
        interfaces=("vmap", "groups"),
        peers=["dynamax"],
    ),
]

# A sequential scan of a million steps takes seconds on a GPU, so only the parallel one races.
GPU_CASES = [
    race(
        verb,
        LONG,
        interfaces=["eager", "jit"],
        peers=[Entrant("dynamax", verb, {"parallel": True}, "parallel")],
        time_limit=limit,
    )
    for verb, limit in [("posterior", 5e-3), ("log_likelihood", None)]
] + [
    race("em", chains(4096, 1000, 8, 4), steps=20, peers=["dynamax"]),
    race("em", chains(512, 1000, 64, 8), steps=10, peers=["dynamax"]),
    race("viterbi", chains(4096, 1000, 8, 4), peers=["dynamax"]),
    race("em", chains(1, 300, 3, 1, 25_600), steps=20, interfaces=["vmap"], peers=["dynamax"]),
]
