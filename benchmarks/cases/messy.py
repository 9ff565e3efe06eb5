"""Missing cells, and latent classes."""

from benchmarks.case import Case, Entrant
from benchmarks.problems import Spec
from benchmarks.races import race


def gaps(spec: Spec, target: float | None) -> Case:
    """The cost of missing cells. NumPy checks the answer where the columns are independent."""
    peers = [Entrant("jbayes", "em_without_gaps", note="no gaps", role="baseline")]
    if spec.family != "full":
        peers.append(Entrant("numpy", "em", role="aside"))
    return race("em", spec, target, steps=20, peers=peers, group="missing", scaled=None)


CASES = [
    gaps(Spec("diag", 100_000, k=16, d=16, missing=0.1), 1 / 3),
    gaps(Spec("diag", 500, k=8, d=4, chain="dense", sequences=256, missing=0.1), 1 / 3),
    gaps(Spec("full", 20_000, k=8, d=8, missing=0.1), None),
    race("em", Spec("categorical", 100_000, k=5, d=12), 10, steps=20, group="classes"),
    race("em", Spec("categorical", 20_000, k=5, d=12, missing=0.1), 10, steps=20, group="classes"),
]
