"""The one form in which models get their data."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jbayes.families import Family
from jbayes.numerics.arrays import num_rows, where_rows
from jbayes.numerics.checks import require, require_each, require_weights
from jbayes.numerics.sharding import num_parts, row_at, split
from jbayes.numerics.struct import Struct, static


class Tally(NamedTuple):
    #: The weighted number of rows, and the number of rows that have weight.
    weight: Array
    rows: Array
    labelled: bool


class Dataset(Struct):
    """Rows, with what is known of them. A *unit* is a mixture's row or an HMM's sequence."""

    #: `(N, ...)`, or `(B, T, ...)` if `padded`.
    x: Any
    #: One entry for each row, or None.
    labels: Any
    #: One entry for each unit, or None.
    weight: Any
    #: `(B,)`. None if units are rows or all `period` long. Rows past their sum only pad.
    lengths: Any
    #: Every unit lies within one stretch of this many rows.
    period: int = static()
    padded: bool = static()
    complete: bool = static()
    #: `(N, P)` for each part of the labels' law that has inputs, or None.
    inputs: Any = None

    @property
    def by_row(self) -> tuple[Any, Any, Any]:
        """All that has an entry for each row."""
        return self.x, self.labels, self.inputs

    def with_rows(self, function: Callable[[Any], Any]) -> "Dataset":
        x, labels, inputs = jax.tree.map(function, self.by_row)
        return self.replace(x=x, labels=labels, inputs=inputs)

    @property
    def shape(self) -> tuple[int, ...]:
        """The axes that run over rows."""
        return jax.tree.leaves(self.x)[0].shape[: 1 + self.padded]

    @property
    def size(self) -> int:
        """The number of rows, with those that only pad."""
        return math.prod(self.shape)

    @property
    def cells(self) -> int:
        return sum(leaf.size for leaf in jax.tree.leaves(self.x))

    @property
    def stretches(self) -> int:
        return self.size // self.period

    def flat(self, tree: Any) -> Any:
        axes = len(self.shape)
        return jax.tree.map(lambda leaf: leaf.reshape(-1, *leaf.shape[axes:]), tree)

    def unflat(self, tree: Any, padding: int = 0) -> Any:
        """One entry for each row -> the layout that the rows came in."""
        if not self.padded:
            return tree
        live = self.flags()[2]
        return jax.tree.map(
            lambda leaf: where_rows(live, leaf, padding).reshape(*self.shape, *leaf.shape[1:]),
            tree,
        )

    @property
    def is_ragged(self) -> bool:
        return self.lengths is not None and not self.padded

    def flags(self) -> tuple[Array, Array, Array]:
        """For each row: whether it starts a sequence, ends one, and is real."""
        n = self.size
        if self.is_ragged and len(self.lengths) > 1:
            ends = jnp.cumsum(self.lengths)
            live = jnp.arange(n) < ends[-1]
            first = jnp.zeros(n, bool).at[ends - self.lengths].set(True, mode="drop") | ~live
            return first, jnp.append(first[1:], True), live
        time = jnp.broadcast_to(jnp.arange(self.period), (self.stretches, self.period))
        length = self.period if self.lengths is None else self.lengths[:, None]
        live = time < length
        return ((time == 0) | ~live).ravel(), (time >= length - 1).ravel(), live.ravel()

    def ends(self) -> tuple[Array, Array]:
        """For each unit, the position after its last row, and its length."""
        if self.is_ragged:
            return jnp.cumsum(self.lengths), self.lengths
        starts = jnp.arange(0, self.size, self.period)
        lengths = jnp.full_like(starts, self.period) if self.lengths is None else self.lengths
        return starts + lengths, lengths

    def progress(self, rows: Array, dtype: Any) -> Array:
        """How far through its sequence each of these rows is, from 0 to 1."""
        ends, lengths = self.ends()
        unit = jnp.searchsorted(ends - lengths, rows, side="right") - 1
        time = rows - (ends - lengths)[unit]
        return time.astype(dtype) / jnp.maximum(lengths[unit], time + 1).astype(dtype)

    def concatenated(self) -> "Dataset":
        """Concrete sequences, one after another on the host, with their lengths."""
        if self.is_ragged:
            return self
        units = self.stretches
        lengths = (
            np.full(units, self.period, np.int32)
            if self.lengths is None
            else np.asarray(self.lengths)
        )
        rows = np.arange(self.period) < lengths[:, None] if self.padded else slice(None)
        data = self.with_rows(lambda leaf: np.asarray(leaf)[rows])
        return data.replace(lengths=lengths, period=num_rows(data.x), padded=False)

    def by_device(self, function: Callable[["Dataset"], Any], combine: Callable) -> Any:
        """`function(self)`, by combining its results for each device's whole units."""
        parts = 1 if self.is_ragged else num_parts(self.x, self.stretches)
        return function(self) if parts == 1 else combine(jax.vmap(function)(split(self, parts)))

    def for_rows(self, values: Array) -> Array:
        """One value for each unit -> one for each row."""
        if self.is_ragged:
            return jnp.repeat(values, self.lengths, total_repeat_length=self.shape[0])
        return jnp.repeat(values, self.period)

    def row_weights(self, dtype: Any) -> Array:
        """How often each row counts: 0 for padding."""
        live = self.flags()[2].astype(dtype)
        return live if self.weight is None else live * self.for_rows(self.weight)

    def sum_units(self, values: Array) -> Array:
        """One value for each row -> each unit's sum."""
        if not self.is_ragged:
            return values.reshape(-1, self.period).sum(axis=1)
        # Sum pieces of at most 256 rows first: one running sum would lose a long sequence's digits.
        units, n = len(self.lengths), len(values)
        unit = self.for_rows(jnp.arange(units))
        piece, pieces = unit + jnp.arange(n) // 256, units + n // 256
        sums = jax.ops.segment_sum(values, piece, pieces, indices_are_sorted=True)
        owner = jnp.zeros(pieces, unit.dtype).at[piece].set(unit)
        return (
            jnp.where(owner[None] == jnp.arange(units)[:, None], sums, 0).sum(axis=1)
            if units <= 16
            else jax.ops.segment_sum(sums, owner, units)
        )

    def tally(self, dtype: Any) -> Tally:
        labelled = self.labels is not None
        if self.weight is None:
            rows = jnp.asarray(self.size if self.lengths is None else self.lengths.sum(), dtype)
            return Tally(rows, rows, labelled)
        lengths = self.period if self.lengths is None else self.lengths.astype(dtype)
        counted = (self.weight > 0).astype(dtype)
        return Tally((self.weight * lengths).sum(), (counted * lengths).sum(), labelled)

    def cleaned(self, dtype: Any) -> "Dataset":
        """With floats of one type, and a real row in place of whatever pads a batch."""
        floats = self.x, self.weight, self.inputs
        x, weight, inputs = jax.tree.map(lambda leaf: leaf.astype(dtype), floats)
        data = self.replace(x=x, weight=weight, inputs=inputs)
        if not self.padded or self.lengths is None:
            return data
        live = jnp.arange(self.period)[None] < self.lengths[:, None]
        spare = row_at(x, self.lengths.argmax())
        x = jax.tree.map(lambda leaf, spare: where_rows(live, leaf, spare[0]), x, spare)
        return data.replace(
            x=x, labels=jax.tree.map(lambda leaf: jnp.where(live, leaf, -1), self.labels)
        )

    def check(self, family: Family, k: int) -> None:
        if self.lengths is not None:
            limit = self.period if self.padded else self.shape[0]
            fits = (self.lengths >= 0) & (self.lengths <= limit)
            require(fits, "lengths", f"it must lie from 0 to {limit}", self.lengths)
        family.check_data(self.x, "x")
        for inputs in jax.tree.leaves(self.inputs):
            require_each(jnp.isfinite, inputs, "inputs", "they must be finite")
        if self.labels is not None:
            rule = f"a label is a whole number from 0 to {k - 1}, or -1 where it is unknown"
            require_each(lambda z: (z >= -1) & (z < k) & (z % 1 == 0), self.labels, "labels", rule)
        if self.weight is not None:
            require_weights(self.weight)
