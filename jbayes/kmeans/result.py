"""What k-means returns."""

from jax import Array

from jbayes.numerics.status import Result


class Clustering(Result):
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
