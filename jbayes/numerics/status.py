"""How an iterative fit ended."""

import enum


class Status(enum.IntEnum):
    """The `status` of a result. It is stored as an integer array, so that batches have one each."""

    #: The parameters stopped moving, and every component is sound.
    CONVERGED = 0
    #: The iteration cap came first.
    MAX_ITER = 1
    #: A component is empty, sits on the variance floor or has a singular covariance.
    DEGENERATE = 2
    #: The input was bad or the objective is not finite. Poisoned integers are -1, so they say this.
    FAILED = -1
