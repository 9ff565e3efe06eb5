"""1,000 refits of the three-state Poisson HMM of the earthquake counts."""

import numpy as np

from benchmarks.case import Case, Entrant
from benchmarks.problems import Problem, Spec

SPEC = Spec("poisson", 107, k=3, d=1, chain="dense", batch=1000)
RATES = np.array([[13.134], [19.713], [29.710]])
TRANSITION = np.array([[0.939, 0.032, 0.029], [0.040, 0.907, 0.053], [0, 0.190, 0.810]])


def replicates() -> Problem:
    """Draws from the fitted model, and that model with its zeros reopened as their start."""
    rng = np.random.default_rng(0)
    states = np.zeros((SPEC.batch, SPEC.rows), int)
    for t in range(1, SPEC.rows):
        states[:, t] = rng.multinomial(1, TRANSITION[states[:, t - 1]]).argmax(1)
    initial, transition = (0.97 * p + 0.01 for p in (np.eye(3)[0], TRANSITION))
    x, *start = (
        a.astype(SPEC.dtype) for a in (rng.poisson(RATES[states]), initial, transition, RATES)
    )
    return Problem(SPEC, x, np.array([SPEC.rows]), *start)


CASES = [
    Case(
        f"bootstrap/{verb}/earthquakes",
        replicates,
        [Entrant("jbayes", verb), Entrant("hmmlearn", verb)],
        target=10,
        tolerance=tolerance,
    )
    # The first compares each replicate's maximum, the second their quartiles.
    for verb, tolerance in [("refits", 1e-3), ("bootstrap", 1e-2)]
]
