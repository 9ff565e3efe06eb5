"""How an iterative fit ended."""

import enum
from collections.abc import Iterator
from typing import Any, Self

import numpy as np

from jbayes.numerics.arrays import take
from jbayes.numerics.struct import Struct


class Status(enum.IntEnum):
    """The `status` of a result. It is stored as an integer array, so that batches have one each."""

    #: The parameters stopped moving, and every component is sound.
    CONVERGED = 0
    #: The iteration cap came first.
    MAX_ITER = 1
    #: A component is empty, is the twin of another, sits on the floor or has a singular covariance.
    #: Or an input is constant, is collinear, or separates the outcomes.
    DEGENERATE = 2
    #: The input was bad or the objective is not finite. Poisoned integers are -1, so they say this.
    FAILED = -1


class Result(Struct):
    """A result with a `status`. Under `vmap` it is a batch, which can be indexed and iterated."""

    def __len__(self) -> int:
        shape = np.shape(self.__dict__["status"])
        if not shape:
            raise TypeError(f"this is one {type(self).__name__}, not a batch: read its fields")
        return shape[0]

    def __bool__(self) -> bool:
        return True

    def __getitem__(self, index: Any) -> Self:
        size = len(self)
        if isinstance(index, int | np.integer) and not -size <= index < size:
            raise IndexError(f"there is no result {index} in a batch of {size}")
        return take(self, index)

    def __iter__(self) -> Iterator[Self]:
        return (self[i] for i in range(len(self)))
