"""One step of Lloyd's algorithm on rows `x`, `(N, D)`, or on `columns`, `(D, N)`."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jbayes.kmeans.distances import row_dots
from jbayes.kmeans.flagged import take
from jbayes.kmeans.search import nearest_labels
from jbayes.numerics.arrays import matmul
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
        offsets = x - take(centers, labels)
        if shapes().wide or (len(centers) <= 32 and x.shape[1] > 4):
            # A GPU's scatter adds in no fixed order, and a CPU's is slower than a small product.
            members = jnp.where(labels == jnp.arange(len(centers))[:, None], weights, 0)
            members, offsets = members.astype(x.dtype), jnp.where(weights[:, None] > 0, offsets, 0)
            inertia = matmul(members, row_dots(offsets, offsets))
            return cls(members.sum(axis=1), matmul(members, offsets), inertia)
        pulls = weights[:, None] * offsets
        terms = jnp.column_stack([weights, pulls, row_dots(pulls, offsets)])
        totals = sum_by_label(terms, labels, len(centers))
        return cls(totals[:, 0], totals[:, 1:-1], totals[:, -1])

    def means(self, centers: Array) -> Array:
        """The mean of each cluster. One without rows keeps its centre."""
        return centers + self.pull / jnp.where(self.mass > 0, self.mass, 1)[:, None]

    def shifted(self, moves: Array) -> "Sums":
        """The same totals about centres that have moved."""
        pull = self.pull - self.mass[:, None] * moves
        return Sums(self.mass, pull, self.inertia - jnp.sum(moves * (self.pull + pull), axis=1))


def sum_by_label(terms: Array, labels: Array, k: int) -> Array:
    """Add the rows of `terms`, `(N, M)`, into `(k, M)`."""
    if shapes().wide and jnp.issubdtype(terms.dtype, jnp.floating):
        # The same key must give the same result, so no scatter may add floats here.
        return matmul((labels == jnp.arange(k)[:, None]).astype(terms.dtype), terms)
    totals = jnp.zeros((k, terms.shape[1]), terms.dtype)
    return totals.at[labels].add(terms, mode="promise_in_bounds", wrap_negative_indices=False)


def own_distances(centers: Array, x: Array, labels: Array) -> Array:
    """The squared distance from each row to the centre that its label names."""
    offsets = x - take(centers, labels)
    return row_dots(offsets, offsets)


def nearest(centers: Array, columns: Array) -> tuple[Array, Array]:
    """The index of each row's nearest centre, the lowest if tied, and its squared distance."""
    labels = nearest_labels(centers, columns)
    return labels, own_distances(centers, columns.T, labels)


def lloyd_step(centers: Array, columns: Array, weights: Array) -> Array:
    """Move each centre to the weighted mean of the rows nearest to it. One without rows stays."""
    return Sums.of(centers, columns.T, weights, nearest_labels(centers, columns)).means(centers)
