"""Many sequences as one pytree."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jbayes.numerics.arrays import ArrayLike, is_traced
from jbayes.numerics.host import Unreadable, as_data, extended
from jbayes.numerics.struct import Struct, static
from jbayes.tables.columns import Column, Origin, as_column, concatenated
from jbayes.tables.frames import columns_of, from_records, groups_of, is_table, pick


class Sequences(Struct):
    """Sequences for an HMM, made by `jb.sequences` or `Sequences.from_padded`."""

    #: The rows: `(N, ...)` one sequence after another, or `(B, T, ...)` if `padded`.
    x: Any
    #: `(B,)`; None for a padded batch whose sequences are all whole.
    lengths: Any
    padded: bool = static(default=False)
    #: The length that all sequences share, if that is known.
    period: int | None = static(default=None)
    #: The names of a table's columns in their given order, which JAX does not keep in a dict.
    names: tuple[str, ...] = static(default=())
    #: For each column that does not hold numbers, the error that reading it raises.
    unreadable: tuple[tuple[str, str], ...] = static(default=())
    #: The name, levels and origin of each column that was no plain array. A lone one has no name.
    origins: tuple[tuple[str | None, tuple | None, Origin], ...] = static(default=())

    @classmethod
    def from_padded(cls, x: Any, lengths: ArrayLike = None) -> "Sequences":
        """Take a `(B, T, ...)` batch. `lengths` may be traced; what lies past them is ignored.

        >>> batch = jb.Sequences.from_padded([[0, 2, 1], [2, -1, -1]], lengths=[3, 1])
        >>> print(batch.split(batch.x)[1])
        [2.]
        """
        packed = _packed(x, None if lengths is None else _as_lengths(lengths))
        shape = jax.tree.leaves(packed.x)[0].shape
        if len(shape) < 2:
            raise ValueError(f"x has shape {shape}, but a padded batch is (B, T, ...)")
        if lengths is not None and packed.lengths.shape != shape[:1]:
            raise ValueError(
                f"lengths has shape {packed.lengths.shape}, but x has {shape[0]} sequences"
            )
        return packed.replace(padded=True, period=shape[1])

    def split(self, result: Any) -> list:
        """Cut a result with one entry for each row into one NumPy piece for each sequence."""
        leaves, structure = jax.tree.flatten(jax.device_get(result))
        shape = jax.tree.leaves(self.x)[0].shape[: 1 + self.padded]
        if any(leaf.shape[: len(shape)] != shape for leaf in leaves):
            raise ValueError(
                f"split needs a result whose shape starts with {shape}, as the rows' does"
            )
        lengths = (
            np.full(shape[0], self.period) if self.lengths is None else np.asarray(self.lengths)
        )
        starts = np.cumsum(lengths) - lengths
        places: list = [
            np.s_[i, :length] if self.padded else np.s_[start : start + length]
            for i, (start, length) in enumerate(zip(starts, lengths, strict=True))
        ]
        return [jax.tree.unflatten(structure, [leaf[place] for leaf in leaves]) for place in places]

    def rows(self) -> Any:
        """`x` as it was given: a table's columns in their order, and codes with their levels."""
        columns: dict = dict(self.x) if self.names else {None: self.x}
        columns |= {k: Column(columns[k], levels, origin) for k, levels, origin in self.origins}
        columns |= {name: Unreadable(message) for name, message in self.unreadable}
        return {name: columns[name] for name in self.names} if self.names else columns[None]

    def with_rows(self, x: Any, kept: Sequence[str] = ()) -> "Sequences":
        """The same sequences, with other numbers in their rows beside the `kept` columns."""
        origins: tuple = tuple(
            (name, levels, "encoded") for name, levels in getattr(x, "levels", {}).items()
        )
        origins += tuple(origin for origin in self.origins if origin[0] in kept)
        if origins or kept:
            x = dict(x) | {name: self.x[name] for name in kept}
        return self.replace(x=x, names=tuple(x) if origins else (), unreadable=(), origins=origins)

    def labels_for_rows(self, labels: Any) -> Any:
        """Labels that come as `Sequences` or as a list of sequences, laid out like the rows."""
        if isinstance(labels, Sequences):
            return labels.rows()
        if type(labels) not in (list, tuple) or not labels or not np.ndim(labels[0]):
            return labels
        given = [len(part) for part in labels]
        if is_traced(labels) or (self.padded and set(given) == {self.period}):
            return labels if self.padded else jnp.concatenate(labels)
        if not is_traced(self.lengths) and given != np.ravel(self.lengths).tolist():
            raise ValueError(f"labels has sequences of lengths {given}, which differ from x's")
        parts = [as_data(part, f"labels[{i}]") for i, part in enumerate(labels)]
        if self.padded:
            return np.stack([extended(part, self.period or 0, -1) for part in parts])
        return np.concatenate(parts)


def sequences(x: Any, lengths: ArrayLike = None) -> Sequences:
    """Pack a list of sequences, or concatenated rows and their `lengths`, into one pytree.

    A sequence is an array, a dict or a data frame. A frame's `groupby` gives one for each group,
    without the columns that it groups by. Results for each row come back concatenated, and `split`
    cuts them up.

    >>> packed = jb.sequences([[0, 2, 1], [2]])
    >>> print(packed.x, packed.lengths)
    [0. 2. 1. 2.] [3 1]
    """
    if lengths is None:
        x = groups_of(x) if type(x).__name__.endswith("GroupBy") else x
        if is_table(x) or hasattr(x, "shape"):
            raise ValueError(
                "jb.sequences takes a list of sequences, or concatenated rows with lengths=; "
                "for a (B, T, ...) batch use jb.Sequences.from_padded"
            )
        x, lengths = _concatenate([from_records(part) for part in x], "x")
    packed = _packed(x, _as_lengths(lengths))
    if is_traced(packed.lengths):
        return packed
    lengths, rows = np.asarray(packed.lengths), len(jax.tree.leaves(packed.x)[0])
    if (lengths < 0).any():
        raise ValueError(f"lengths[{lengths.argmin()}] is {lengths.min()}: it must be at least 0")
    if lengths.sum() != rows:
        raise ValueError(f"lengths sum to {lengths.sum()}, but x has {rows} rows")
    alike = len(lengths) > 1 and lengths.min() == lengths.max()
    return packed.replace(period=int(lengths[0]) if alike else None)


def _as_lengths(lengths: ArrayLike) -> Any:
    if not isinstance(lengths, jax.Array):  # which may span processes, and then cannot be read
        lengths = jnp.asarray(lengths) if is_traced(lengths) else np.asarray(lengths)
    if lengths.ndim != 1 or not len(lengths) or lengths.dtype.kind not in "iu":
        raise ValueError("lengths must hold one integer for each sequence")
    return lengths.astype(np.int32)


def _packed(x: Any, lengths: Any) -> Sequences:
    x = from_records(x)
    if not is_table(x):
        column = as_column(x, "x")
        return Sequences(as_data(column.values), lengths, origins=_origins({None: column}))
    given, columns, unreadable = columns_of(x), {}, {}
    for name, cells in given.items():
        try:
            column = as_column(cells, f"x[{name!r}]", in_table=True)
            columns[name] = column._replace(values=as_data(column.values, f"x[{name!r}]"))
        except ValueError as error:
            unreadable[name] = str(error)
    if not columns:
        raise ValueError(next(iter(unreadable.values())))
    return Sequences(
        {name: column.values for name, column in columns.items()},
        lengths,
        names=tuple(given),
        unreadable=tuple(unreadable.items()),
        origins=_origins(columns),
    )


def _origins(columns: dict[Any, Column]) -> tuple:
    return tuple((name, c.levels, c.origin) for name, c in columns.items() if c.origin != "array")


def _concatenate(parts: Sequence, place: str, in_table: bool = False) -> tuple[Any, list[int]]:
    if not parts:
        raise ValueError("there are no sequences")
    if is_table(parts[0]):
        return _concatenate_tables([columns_of(part) for part in parts])
    columns = [_on_host(as_column(part, place, in_table=in_table)) for part in parts]
    filled = {i: c for i, c in enumerate(columns) if c.values.shape != (0,)} or {0: columns[0]}
    row = next(iter(filled.values())).values.shape[1:]
    for i, (array, _, _) in filled.items():
        if array.ndim == 0 or array.shape[1:] != row:
            raise ValueError(f"sequence {i} has shape {array.shape}, but sequences are (T, *{row})")
    return concatenated(list(filled.values()), place), [len(c.values) for c in columns]


def _concatenate_tables(tables: list[dict]) -> tuple[dict, list[int]]:
    joined, lengths = {}, []
    for name in tables[0]:
        parts = [pick(table, name, f"sequence {i}") for i, table in enumerate(tables)]
        joined[name], own = _concatenate(parts, f"x[{name!r}]", in_table=True)
        lengths.append(own)
    if any(other != lengths[0] for other in lengths):
        raise ValueError("the columns of a sequence differ in length")
    return joined, lengths[0]


def _on_host(column: Column) -> Column:
    if type(column.values) is np.ndarray:
        return column
    if isinstance(column.values, np.ma.MaskedArray):
        return column._replace(values=np.ma.filled(column.values.astype(float), np.nan))
    return column._replace(values=np.asarray(column.values))
