"""What k-means returns."""

from typing import Any

import jax
from jax import Array

from jbayes.numerics.struct import Struct


class Clustering(Struct):
    """Centres, with the labels and the score that belong to exactly these centres."""

    #: `(K, D)`, or `(K,)` for data of shape `(N,)`.
    centers: Array
    #: The nearest centre of each row, `(N,)`.
    labels: Array
    #: The weighted sum of squared distances from the rows to their centres.
    inertia: Array
    #: The rows in each cluster, `(K,)`: integers, or total weights if weights were given.
    counts: Array
    #: A `jb.Status`. `DEGENERATE` says that a cluster is empty, for want of distinct rows.
    status: Array
    #: How many times the centres were moved.
    iterations: Array

    def __getitem__(self, index: Any) -> "Clustering":
        """One result, or several, from a batch made by `vmap`."""
        if not self.status.ndim:
            raise TypeError("this is one clustering, not a batch: read its fields by name")
        if isinstance(index, int):
            index = range(len(self.status))[index]  # JAX would clamp it, and iterate for ever
        return jax.tree.map(lambda leaf: leaf[index], self)
