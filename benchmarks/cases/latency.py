"""Small work, where the wait is compilation and dispatch."""

from functools import partial

import numpy as np

from benchmarks.case import Case, Entrant
from benchmarks.problems import Problem, Spec, generate
from benchmarks.races import race

COUNTS = Spec("poisson", 107, k=3, d=1, chain="dense", seed=7)
ERUPTIONS = Spec("full", 272, k=2, d=2, seed=1)
LIVE = Spec("diag", 1000, k=4, d=2, chain="dense")


def lengths() -> Problem:
    problem = generate(Spec("diag", 2525, k=4, d=2, chain="dense", sequences=200))
    sizes = np.random.default_rng(0).permutation(np.linspace(50, 5000, 200).astype(int))
    return problem._replace(x=problem.x[: sizes.sum()], lengths=sizes)


CASES = [
    *(
        race("log_likelihood", spec, None, group="latency", time_limit=3e-4)
        for spec in (COUNTS, ERUPTIONS)
    ),
    Case(
        f"latency/filter_step/{LIVE}",
        partial(generate, LIVE),
        [Entrant("jbayes", "filter_step"), Entrant("numpy", "filter_step")],
        time_limit=3e-5,
        units=LIVE.rows,
    ),
    Case(
        "latency/200-lengths",
        lengths,
        [Entrant("jbayes", "each_length"), Entrant("hmmlearn", "each_length")],
        time_limit=10,
        cold=True,
    ),
]
