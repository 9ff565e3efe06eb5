"""Many sequences as one pytree."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jbayes.data.tables import columns_of, is_table, pick
from jbayes.numerics.arrays import ArrayLike, is_traced
from jbayes.numerics.host import Unreadable, as_data, is_categorical
from jbayes.numerics.struct import Struct, static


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
        """`x`, with a table's columns in their given order."""
        if not self.names:
            return self.x
        errors = {name: Unreadable(message) for name, message in self.unreadable}
        return {name: (self.x | errors)[name] for name in self.names}


def sequences(x: Any, lengths: ArrayLike = None) -> Sequences:
    """Pack a list of sequences, or concatenated rows and their `lengths`, into one pytree.

    A sequence is an array, a dict or a data frame. Results for each row come back concatenated,
    and `split` cuts them up.

    >>> packed = jb.sequences([[0, 2, 1], [2]])
    >>> print(packed.x, packed.lengths)
    [0. 2. 1. 2.] [3 1]
    """
    if lengths is None:
        if is_table(x) or hasattr(x, "shape"):
            raise ValueError(
                "jb.sequences takes a list of sequences, or concatenated rows with lengths=; "
                "for a (B, T, ...) batch use jb.Sequences.from_padded"
            )
        x, lengths = _concatenate(list(x))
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
    if not is_table(x):
        return Sequences(as_data(x), lengths)
    columns, numbers, unreadable = columns_of(x), {}, {}
    for name, column in columns.items():
        try:
            numbers[name] = as_data(column, f"x[{name!r}]")
        except ValueError as error:
            unreadable[name] = str(error)
    if not numbers:
        raise ValueError(next(iter(unreadable.values())))
    return Sequences(numbers, lengths, names=tuple(columns), unreadable=tuple(unreadable.items()))


def _concatenate(parts: Sequence) -> tuple[Any, list[int]]:
    if not parts:
        raise ValueError("there are no sequences")
    if is_table(parts[0]):
        tables = [columns_of(part) for part in parts]
        joined = {
            name: _concatenate([pick(t, name, f"sequence {i}") for i, t in enumerate(tables)])
            for name in tables[0]
        }
        lengths = next(iter(joined.values()))[1]
        if any(other != lengths for _, other in joined.values()):
            raise ValueError("the columns of a sequence differ in length")
        return {name: rows for name, (rows, _) in joined.items()}, lengths
    arrays = [_on_host(part) for part in parts]
    filled = {i: array for i, array in enumerate(arrays) if array.shape != (0,)} or {0: arrays[0]}
    row = next(iter(filled.values())).shape[1:]
    for i, array in filled.items():
        if array.ndim == 0 or array.shape[1:] != row:
            raise ValueError(f"sequence {i} has shape {array.shape}, but sequences are (T, *{row})")
    return np.concatenate(list(filled.values())), [len(array) for array in arrays]


def _on_host(part: Any) -> np.ndarray:
    if isinstance(part, np.ma.MaskedArray):
        return np.ma.filled(part.astype(float), np.nan)
    return np.asarray(part).astype(str) if is_categorical(part) else np.asarray(part)
