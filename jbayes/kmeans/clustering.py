"""The public verbs. Each converts its data on the host, then calls its compiled half."""

import jax.numpy as jnp
from jax import Array

from jbayes.fast.devices import Device
from jbayes.fast.nearest import all_distances, all_labels
from jbayes.kmeans.inputs import OVERFLOW, as_centers, as_points, checked_rows, checked_weights
from jbayes.kmeans.runs import Clustering, Runs, runs_at_once
from jbayes.kmeans.search import Search
from jbayes.kmeans.seeding import seed_rows
from jbayes.numerics.arrays import ArrayLike, einsum, float_type
from jbayes.numerics.batching import fast_or_exact, grouped_under_vmap
from jbayes.numerics.checks import require
from jbayes.numerics.host import as_scalar, check_count, first_rows, padded_rows
from jbayes.verbs import verb


def fit(
    key: Array,
    x: ArrayLike,
    k: int,
    *,
    restarts: int = 10,
    sample_weight: ArrayLike | None = None,
    max_iter: int = 300,
    tol: ArrayLike = 1e-4,
) -> Clustering:
    """Find `k` centres that make the inertia, sum_i w_i min_j |x_i - centre_j|^2, small.

    From the best of `restarts` greedy k-means++ starts, it moves centres from crowded places into
    wide clusters while that pays. Large data are searched on a sample. The result is a run of
    `lloyd`, whose options these are, on all rows. `x` is `(N, D)` or `(N,)`.

    >>> found = jb.kmeans.fit(jax.random.key(0), [0.0, 1.0, 10.0, 11.0], 2)
    >>> sorted(found.centers.tolist()), float(found.inertia)
    ([0.5, 10.5], 1.0)
    """
    check_count(k, "k", 1)
    check_count(restarts, "restarts", 1)
    check_count(max_iter, "max_iter", 0)
    x = as_points(x, "x", k)
    rows = padded_rows(x, sample_weight, k, (key, tol))
    found = Search(None, key, *rows, as_scalar(tol), k, restarts, max_iter).run()
    return found.replace(labels=first_rows(found.labels, len(x)))


def lloyd(
    centers: ArrayLike,
    x: ArrayLike,
    *,
    sample_weight: ArrayLike | None = None,
    max_iter: int = 300,
    tol: ArrayLike = 1e-4,
) -> Clustering:
    """From exactly these centres, move each to the mean of its nearest rows until they settle.

    A centre without rows moves to the row farthest from any centre.

    Args:
        centers: `(K, D)`, or `(K,)`.
        x: `(N, D)`, or `(N,)`.
        sample_weight: How many times each row counts, `(N,)`.
        max_iter: The most steps.
        tol: Stop when the centres' squared moves add up to less than this share of the variance
            within clusters, or when no row changes cluster. At 0, only the second applies.

    >>> print(jb.kmeans.lloyd([0.0, 1.0], [0.0, 1.0, 10.0, 11.0]).centers)
    [ 0.5 10.5]
    """
    check_count(max_iter, "max_iter", 0)
    x = as_points(x, "x")
    centers = as_centers(centers, x)
    rows = padded_rows(x, sample_weight, len(centers), (centers, tol))
    found = Runs(centers, None, *rows, as_scalar(tol), len(centers), 1, max_iter).run()
    return found.replace(labels=first_rows(found.labels, len(x)))


def seed(key: Array, x: ArrayLike, k: int, *, sample_weight: ArrayLike | None = None) -> Array:
    """Choose `k` rows of `x` as centres, `(k, D)` or `(k,)`, by greedy k-means++.

    Each is the best of 2 + log k candidates, drawn in proportion to their weight times their
    squared distance from the centres so far.

    >>> sorted(jb.kmeans.seed(jax.random.key(0), [0.0, 0.0, 0.0, 7.0], 2).tolist())
    [0.0, 7.0]
    """
    check_count(k, "k", 1)
    return _seed(key, *padded_rows(as_points(x, "x", k), sample_weight, k, key), k)


def assign(centers: ArrayLike, x: ArrayLike) -> Array:
    """The label argmin_j |x_i - centre_j| of each row, `(N,)`; the lowest, if tied.

    `centers` and `x` are `(K, D)` and `(N, D)`, or `(K,)` and `(N,)`.

    >>> print(jb.kmeans.assign([0.5, 10.5], [9.0, 2.0, 5.5]))
    [1 0 0]
    """
    x = as_points(x, "x")
    centers = as_centers(centers, x)
    return first_rows(_assign(centers, padded_rows(x, None, len(centers), centers)[0]), len(x))


@verb("k")
def _seed(key: Array, x: Array, weights: Array | None, k: int, device: Device) -> Array:
    rows = checked_rows(x, "x", float_type(x))
    return seed_rows(key, rows, checked_weights(weights, rows), k, device).reshape(k, *x.shape[1:])


@verb()
def _assign(centers: Array, x: Array, device: Device) -> Array:
    def search(centers: Array, rows: Array, batch: int) -> Array:
        return all_labels(centers, rows, device)

    dtype = float_type(centers, x)
    centers, rows = checked_rows(centers, "centers", dtype), checked_rows(x, "x", dtype)
    labels = grouped_under_vmap(search, runs_at_once(rows, len(centers), device))(centers, rows)
    squares = sum(einsum("nd,nd->", points, points) for points in (centers, rows))
    representable = fast_or_exact(
        jnp.isfinite(2 * squares),
        lambda: jnp.ones_like(labels, bool),
        lambda: jnp.isfinite(all_distances(centers, rows, labels, device)),
    )
    require(representable, "x", OVERFLOW)
    return labels
