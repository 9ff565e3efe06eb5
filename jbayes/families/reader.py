"""What a family knows of its data: their columns, their levels and their support."""

import math
from collections.abc import Mapping
from typing import Any, ClassVar, Self

import jax.numpy as jnp
from jax import Array

from jbayes.numerics.arrays import leading
from jbayes.numerics.checks import require_each
from jbayes.numerics.parameters import Parameterized
from jbayes.numerics.struct import static
from jbayes.tables.cells import as_levels


class Reader(Parameterized):
    """The part of `Family` that checks data and remembers how they were read."""

    #: The names of the columns, in the parameters' order. A fit to a data frame sets them.
    columns: tuple[str, ...] | None = static(default=None, kw_only=True)
    #: The level that each code stands for: one tuple, or for each column a tuple or None.
    levels: tuple | None = static(default=None, kw_only=True)

    #: Whether the data are whole numbers.
    discrete: ClassVar[bool] = False
    #: Whether they are directions, in radians.
    circular: ClassVar[bool] = False
    #: Whether codes are only names, so that text and categorical columns can stand for them.
    reads_text: ClassVar[bool] = False
    #: The numbers of axes that data can have.
    ranks: ClassVar[tuple[int, ...]] = (1, 2)
    #: The `Link` by which its values become lags, if it is not that of its leading parameter.
    lag_scale: ClassVar[Any] = None

    def __post_init__(self) -> None:
        super().__post_init__()
        columns, levels = self.columns, self.levels
        if isinstance(levels, Mapping):
            columns = columns or tuple(levels)
            levels = [levels.get(name) for name in columns]
        self._settle(columns=None if columns is None else tuple(columns), levels=as_levels(levels))

    def check_data(self, x: Any, name: str) -> None:
        """`require` that every cell is possible or missing. `x` may have extra leading axes."""
        if self.discrete:
            rule = "counts are whole numbers from 0, and NaN marks a missing one"
            require_each(lambda x: is_count(x, jnp.inf), x, name, rule)
        else:
            rule = "data must be finite, and NaN marks a missing cell"
            require_each(lambda x: ~jnp.isinf(x), x, name, rule)

    def check_rank(self, x: Array) -> None:
        if x.ndim not in self.ranks:
            shapes = " or ".join(("(N,)", "(N, D)")[rank - 1] for rank in self.ranks)
            hint = "jb.Sequences.from_padded takes a batch"
            raise ValueError(
                f"{type(self).__name__} takes data of shape {shapes}, but the rows of x have shape "
                f"{x.shape[1:]} ({'x[:, None] is one column' if x.ndim == 1 else hint})"
            )

    def check_constants(self, name: str) -> None:
        """`require` what the fields that are not parameters have to satisfy."""

    def by_name(self) -> dict[str, Any] | None:
        """If rows are dicts, the law of each of their entries by itself."""
        return None

    @property
    def reads_names(self) -> bool:
        return self.columns is not None or bool(self.columns_read)

    @property
    def columns_read(self) -> tuple[str, ...]:
        """The columns on which the law depends, such as inputs."""
        parts = self.children().values()
        return tuple(name for part in parts for name in part.columns_read)

    @property
    def is_conditional(self) -> bool:
        """Whether the law differs from row to row. Its data are then `Explained`."""
        return any(part.is_conditional for part in self.children().values())

    def at_row(self, row: Any) -> Any:
        """The ordinary family that holds in one such row."""
        return self

    @property
    def has_levels_by_column(self) -> bool:
        return bool(self.levels) and isinstance((self.levels or ())[0], tuple | None)

    def levels_by_column(self, count: int) -> tuple:
        """The levels, or None, of each of `count` columns."""
        if not self.levels or not self.has_levels_by_column:
            return (self.levels,) * count
        if len(self.levels) != count:
            raise ValueError(f"the model has levels for {len(self.levels)} columns, not {count}")
        return self.levels

    @property
    def alphabet(self) -> int | None:
        """How many codes a family that `reads_text` has room for, if that is settled."""
        return None

    @property
    def is_unsized(self) -> bool:
        """Whether the shapes of the parameters wait on the values in the data."""
        return False

    def adapted(self, x: Any, counted: Any = True) -> Self:
        """A copy whose static fields settle those shapes. Only `counted` rows have weight."""
        return self

    @property
    def knows_codes(self) -> bool:
        """Whether `refuse_unseen` can say more than `check_data`."""
        return False

    def refuse_unseen(self, x: Any, counted: Any, name: str) -> None:
        """Name the column and the level of a code in concrete rows that has no parameter."""

    def named_like(self, other: Any) -> Self:
        """With the names and levels of `other`, or with none, so that they compile nothing."""
        if other is None and self.columns is None and self.levels is None:
            return self
        return self.replace(columns=other and other.columns, levels=other and other.levels)


def is_count(x: Array, limit: Any) -> Array:
    """Whether cells are missing, or whole numbers from 0 to below `limit`."""
    below = x < leading(jnp.asarray(limit, x.dtype), x)
    return jnp.isnan(x) | ((x >= 0) & below & (x == jnp.floor(x)))


def require_between(family: Reader, x: Array, name: str, most: float) -> None:
    """`require` that cells are missing, or above 0 and below `most`."""
    kind, ends = type(family).__name__, "above 0" if most == math.inf else "between 0 and 1"
    rule = (
        f"{kind} takes numbers {ends} as {x.dtype} rounds them, and NaN marks a missing cell. "
        f"For exact zeros, use jb.ZeroInflated(jb.{kind}())"
    )
    require_each(lambda x: jnp.isnan(x) | ((x > 0) & (x < most)), x, name, rule)
