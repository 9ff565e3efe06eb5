"""The gradient of the log-likelihood, which should cost about one EM step."""

from benchmarks.case import Entrant
from benchmarks.problems import Spec
from benchmarks.races import race

STEP = [Entrant("jbayes", "em_step", note="em_step", role="baseline")]

CASES = [
    race("gradient", spec, 0.5, interfaces=["jit"], peers=STEP, scaled=None)
    for spec in [
        Spec("diag", 1000, k=8, d=4, chain="dense", sequences=256),
        Spec("full", 200_000, k=8, d=8),
    ]
]
