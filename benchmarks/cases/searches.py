"""The best answer: default calls with no start, and the objective that each reached."""

from functools import partial

import numpy as np

from benchmarks.case import Case, Entrant
from benchmarks.optima.puzzles import make_puzzle
from benchmarks.problems import Problem, Spec, generate
from benchmarks.races import capable


def _problem(spec: Spec) -> Problem:
    return make_puzzle(np.random.default_rng(spec.seed), spec, ()).problem


def _fit(spec: Spec, starts: int, target: float) -> Case:
    note = "one start" if starts == 1 else "ten starts"
    entrants = [
        Entrant("jbayes", "fit"),
        *(Entrant(peer, "fit", {"starts": starts}, note) for peer in capable("fit", spec)),
        Entrant("jbayes", "converge", note="EM from the truth", role="aside"),
    ]
    name = f"best/{'hmm' if spec.chain else 'mixture'}/{spec}"
    return Case(name, partial(_problem, spec), entrants, target, searches=True)


def _cluster(spec: Spec) -> Case:
    entrants = [
        Entrant("jbayes", "cluster"),
        Entrant("sklearn", "cluster", {"starts": 10}, "ten starts"),
        Entrant("bkmeans", "cluster"),
    ]
    return Case(f"best/kmeans/{spec}", partial(generate, spec), entrants, 5, searches=True)


CASES = [
    _fit(Spec("full", 1_000_000, k=16, d=8), 1, 5),
    _fit(Spec("diag", 300_000, k=3, d=2), 1, 5),
    _fit(Spec("diag", 300_000, k=4, d=2, chain="dense"), 1, 5),
    _fit(Spec("full", 10_000, k=5, d=4), 10, 10),
    _fit(Spec("diag", 50_000, k=12, d=10), 10, 10),
    _fit(Spec("categorical", 20_000, k=4, d=12), 10, 10),
    _fit(Spec("diag", 500, k=4, d=2, chain="dense", sequences=20), 10, 10),
    _fit(Spec("poisson", 30_000, k=3, d=1, chain="dense"), 10, 10),
    _fit(Spec("full", 300, k=3, d=2), 10, 2),
    _fit(Spec("poisson", 200, k=3, d=1, chain="dense"), 10, 2),
    _cluster(Spec("diag", 1_000_000, k=16, d=2)),
    _cluster(Spec("diag", 200_000, k=64, d=16, separation=8)),
    _cluster(Spec("diag", 100_000, k=20, d=8, separation=3)),
    _cluster(Spec("diag", 10_000, k=30, d=3, separation=8)),
]
