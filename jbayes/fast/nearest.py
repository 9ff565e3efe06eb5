"""The nearest of `(K, D)` centres to each row, and the margin by which it wins."""

from collections.abc import Callable
from functools import partial, reduce
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array
from jax.typing import DTypeLike

from jbayes.fast.blocks import map_slices
from jbayes.fast.devices import Device
from jbayes.fast.flagged import Flagged, fetch, put
from jbayes.fast.route import distances_expand, search_block, search_unrolls, summing_route
from jbayes.numerics.arrays import matmul


def squared_distances(centers: Array, columns: Array) -> Array:
    """`(K, N)` for columns `(D, N)`, from differences, which do not cancel."""
    return jnp.sum((centers.T[:, :, None] - columns[:, None, :]) ** 2, axis=0)


def squared_lengths(rows: Array) -> Array:
    """A CPU reduces short rows slowly, so their sums are written out."""
    if rows.shape[1] > 16:
        return jnp.sum(rows**2, axis=1)
    return reduce(jnp.add, (rows[:, d] ** 2 for d in range(rows.shape[1])))


def rounding(centers: Array) -> float:
    """The relative error of a sum over the columns: five standard deviations of it, or more."""
    return 2 * float(jnp.finfo(centers.dtype).eps) * (centers.shape[1] ** 0.5 + 1)


class Winners(NamedTuple):
    labels: Array
    #: A lower bound on how much farther the second centre is. If it is positive, the label is sure.
    margins: Array

    def review(self, search: Callable[[Array], "Winners"], x: Array, size: int) -> "Winners":
        """Search again, `size` at a time, the rows of `x`, `(N, D)`, whose label is not sure."""

        def update(winners: Winners, rows: Array) -> Winners:
            found = search(fetch(x, rows))
            return Winners(*(put(old, rows, new) for old, new in zip(winners, found, strict=True)))

        return Flagged.of(~(self.margins > 0)).fold(update, self, size)


def _margins(least: Array, second: Array, relative: float, absolute: Array | float) -> Array:
    """The least difference in distance that two squared distances with these errors allow."""
    far = jnp.maximum(second * (1 - relative) - absolute, 0)
    return jnp.sqrt(far) - jnp.sqrt(least * (1 + relative) + absolute)


def exact_search(centers: Array, x: Array) -> Winners:
    """A search of rows `(N, D)` by differences."""
    distances = squared_distances(centers, x.T)
    index, least = jnp.arange(len(centers), dtype=jnp.int32)[:, None], distances.min(axis=0)
    labels = jnp.where(distances == least[None], index, len(centers) - 1).min(axis=0)
    second = jnp.where(index == labels[None], jnp.inf, distances).min(axis=0)
    return Winners(labels, _margins(least, second, rounding(centers), 0))


def quick_search(centers: Array, device: Device) -> Callable[[Array], Winners]:
    """A search by |x - c|^2 = |x|^2 + |c|^2 - 2 c.x, a matrix product, about a central point.

    Its label may be wrong wherever the margin is not positive.
    """
    spread = jnp.sum((centers - centers.mean(axis=0, keepdims=True)) ** 2, axis=1, keepdims=True)
    typical = spread <= 2 * spread.mean()  # so that an outlier does not drag the origin away
    origin = jnp.mean(centers, axis=0, where=typical, keepdims=True)
    # Centres at infinity fill the last vector, without which the product runs at half speed.
    spare = -len(centers) % 16 if len(centers) > 8 else 0
    intercepts = jnp.pad(squared_lengths(centers - origin), (0, spare), constant_values=jnp.inf)
    slopes = jnp.pad(-2 * (centers - origin).T, ((0, 0), (0, spare)))
    info, k = jnp.finfo(centers.dtype), len(intercepts)
    mask, integer = (1 << (k - 1).bit_length()) - 1, jnp.dtype(f"int{info.bits}")

    def minima(values: Array) -> Array:
        return device.smallest(values.T) if k <= 16 else values.min(axis=1)

    def search(x: Array) -> Winners:
        moved = device.stored(x - origin)
        norms = device.stored(squared_lengths(moved))
        distances = matmul(moved, slopes) + intercepts[None] + norms[:, None]
        # Each distance carries its label in its last bits, so that one minimum finds both. A
        # further pass to find the label makes Lloyd's steps take half as long again.
        bits = jnp.clip(distances, info.tiny, info.max).view(integer)
        tagged = (bits & ~mask | jnp.arange(k, dtype=integer)[None]).view(x.dtype)
        least = device.stored(minima(tagged))
        second = minima(jnp.where(tagged == least[:, None], jnp.inf, tagged))
        labels = jnp.minimum(least.view(integer) & mask, len(centers) - 1).astype(jnp.int32)
        relative = rounding(x) + mask * float(info.eps)
        return Winners(labels, _margins(least, second, relative, rounding(x) * norms))

    return search


def nearest_labels(centers: Array, columns: Array, device: Device) -> Array:
    """The nearest centre to each row of a `(D, N)` block; the first, if tied."""
    if search_unrolls(centers, columns.shape[1]):
        return _unrolled_labels(centers, columns)
    x, exact = columns.T, partial(exact_search, centers)
    if not distances_expand(len(centers), x, device):
        return exact(x).labels
    return quick_search(centers, device)(x).review(exact, x, max(len(x) // 128, 8)).labels


def _unrolled_labels(centers: Array, columns: Array) -> Array:
    labels, least = jnp.zeros(columns.shape[1], jnp.int32), jnp.full_like(columns[0], jnp.inf)
    values = jnp.unstack(columns)
    for label, center in enumerate(jnp.unstack(centers)):
        gaps = map(jnp.subtract, values, jnp.unstack(center))
        distance = reduce(jnp.add, map(jnp.square, gaps))
        labels = jnp.where(distance < least, label, labels)
        least = jnp.minimum(distance, least)
    return labels


def all_labels(centers: Array, x: Array, device: Device, dtype: DTypeLike = jnp.int32) -> Array:
    """`nearest_labels` of any number of rows, `(N, D)`."""

    def search(x: Array) -> Array:
        return nearest_labels(centers, x.T, device).astype(dtype)

    if search_unrolls(centers, len(x)):  # One kernel, with no working memory.
        return device.stored(search(x))
    return map_slices(search, x, search_block(centers, len(x), device))


def all_distances(centers: Array, x: Array, labels: Array, device: Device) -> Array:
    """The squared distance from each row to the centre that its label names."""

    def distances(rows: tuple[Array, Array]) -> Array:
        return squared_lengths(rows[0] - fetch(centers, rows[1]))

    return map_slices(distances, (x, labels), summing_route(centers, device).block)
