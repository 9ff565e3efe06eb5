"""One step of Lloyd's algorithm on rows `x`, `(N, D)`, or on `columns`, `(D, N)`."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jbayes.kmeans.distances import row_dots
from jbayes.kmeans.flagged import fetch
from jbayes.kmeans.search import nearest_labels
from jbayes.numerics.arrays import matmul
from jbayes.numerics.fusion import once
from jbayes.numerics.verbs import shapes


class Sums(NamedTuple):
    """Totals over each cluster's rows. They are taken about its centre, so offsets cost nothing."""

    #: The sum of w, `(K,)`.
    mass: Array
    #: The sum of w (x - centre), `(K, D)`.
    pull: Array
    #: The sum of w |x - centre|^2, `(K,)`.
    inertia: Array

    @classmethod
    def of(cls, centers: Array, x: Array, weights: Array, labels: Array) -> "Sums":
        offsets = x - fetch(centers, labels)
        offsets = jnp.where(weights[:, None] > 0, offsets, 0)
        scalars = jnp.stack([weights, weights * once(row_dots(offsets, offsets))], axis=1)
        mass, inertia = sum_by_label(scalars, labels, len(centers)).T
        return cls(mass, sum_by_label(weights[:, None] * offsets, labels, len(centers)), inertia)

    def means(self, centers: Array) -> Array:
        """The mean of each cluster. One without rows keeps its centre."""
        return centers + self.pull / jnp.where(self.mass > 0, self.mass, 1)[:, None]

    def shifted(self, moves: Array) -> "Sums":
        """The same totals about centres that have moved."""
        pull = self.pull - self.mass[:, None] * moves
        return Sums(self.mass, pull, self.inertia - jnp.sum(moves * (self.pull + pull), axis=1))


def sum_by_label(terms: Array, labels: Array, k: int) -> Array:
    """Add the rows of `terms`, `(N, M)`, into `(k, M)`."""
    n, width = terms.shape
    if shapes().wide:  # where a scatter would add in no fixed order
        members = labels == jnp.arange(k)[:, None]
        if width <= 4:
            return jnp.stack([jnp.where(members, term, 0).sum(axis=1) for term in terms.T], axis=1)
        return matmul(members.astype(terms.dtype), terms)
    # Rows take turns at several running sums, since a long one loses digits.
    turns = 1 << (n // max(512, 16 * k) // 2).bit_length()
    places = labels.astype(jnp.int32) + k * (jnp.arange(n, dtype=jnp.int32) & turns - 1)
    totals = jnp.zeros((turns * k, width), terms.dtype)
    totals = totals.at[places].add(terms, mode="promise_in_bounds", wrap_negative_indices=False)
    return totals.reshape(turns, k, width).sum(axis=0, dtype=terms.dtype)


def own_distances(centers: Array, x: Array, labels: Array) -> Array:
    """The squared distance from each row to the centre that its label names."""
    offsets = x - fetch(centers, labels)
    return row_dots(offsets, offsets)


def nearest(centers: Array, columns: Array) -> tuple[Array, Array]:
    """The index of each row's nearest centre, the lowest if tied, and its squared distance."""
    labels = nearest_labels(centers, columns)
    return labels, own_distances(centers, columns.T, labels)


def lloyd_step(centers: Array, columns: Array, weights: Array) -> Array:
    """Move each centre to the weighted mean of the rows nearest to it. One without rows stays."""
    return Sums.of(centers, columns.T, weights, nearest_labels(centers, columns)).means(centers)
