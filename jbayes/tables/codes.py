"""Codes that know their levels, so that a model can match them to its own."""

from typing import Any, Self

import numpy as np


class Codes(np.ndarray):
    """An array of codes. Its slices and copies keep the `levels`; arithmetic drops them."""

    levels: tuple | None

    @classmethod
    def of(cls, codes: Any, levels: tuple | None) -> Self:
        array = np.asarray(codes).view(cls)
        array.levels = levels
        return array

    def __array_finalize__(self, source: Any) -> None:
        self.levels = getattr(source, "levels", None)

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        return array[()] if return_scalar else np.asarray(array)

    def __reduce_ex__(self, protocol: Any) -> tuple:
        return Codes.of, (np.asarray(self), self.levels)
