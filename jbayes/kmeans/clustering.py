"""The public verbs. Each converts its data on the host, then calls its compiled half."""

from functools import partial

import jax
import jax.numpy as jnp
from jax import Array

from jbayes.kmeans.inputs import (
    OVERFLOW,
    as_centers,
    as_points,
    checked_rows,
    checked_weights,
    padded,
)
from jbayes.kmeans.iteration import Run, iterate
from jbayes.kmeans.passes import all_distances, all_labels, total_counts
from jbayes.kmeans.result import Clustering
from jbayes.kmeans.seeding import seed_rows
from jbayes.numerics.arrays import ArrayLike, einsum, float_type, take
from jbayes.numerics.batching import fast_or_exact, grouped_under_vmap, map_in_groups
from jbayes.numerics.host import check_count, first_rows
from jbayes.numerics.verbs import all_well, require, shapes, verb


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

    Runs `lloyd`, whose options these are, from `restarts` draws of `seed`, and returns the run of
    least inertia. `x` is `(N, D)` or `(N,)`.

    >>> found = jb.kmeans.fit(jax.random.key(0), [0.0, 1.0, 10.0, 11.0], 2)
    >>> sorted(found.centers.tolist()), float(found.inertia)
    ([0.5, 10.5], 1.0)
    """
    check_count(k, "k", 1)
    check_count(restarts, "restarts", 1)
    check_count(max_iter, "max_iter", 0)
    x = as_points(x, "x", k)
    found = _fit(key, *padded(x, sample_weight, k, (key, tol)), k, restarts, max_iter, tol)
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
    found = _lloyd(centers, *padded(x, sample_weight, len(centers), (centers, tol)), max_iter, tol)
    return found.replace(labels=first_rows(found.labels, len(x)))


def seed(key: Array, x: ArrayLike, k: int, *, sample_weight: ArrayLike | None = None) -> Array:
    """Choose `k` rows of `x` as centres, `(k, D)` or `(k,)`, by greedy k-means++.

    Each is the best of 2 + log k candidates, drawn in proportion to their weight times their
    squared distance from the centres so far.

    >>> sorted(jb.kmeans.seed(jax.random.key(0), [0.0, 0.0, 0.0, 7.0], 2).tolist())
    [0.0, 7.0]
    """
    check_count(k, "k", 1)
    return _seed(key, *padded(as_points(x, "x", k), sample_weight, k, key), k)


def assign(centers: ArrayLike, x: ArrayLike) -> Array:
    """The label argmin_j |x_i - centre_j| of each row, `(N,)`; the lowest, if tied.

    `centers` and `x` are `(K, D)` and `(N, D)`, or `(K,)` and `(N,)`.

    >>> print(jb.kmeans.assign([0.5, 10.5], [9.0, 2.0, 5.5]))
    [1 0 0]
    """
    x = as_points(x, "x")
    centers = as_centers(centers, x)
    return first_rows(_assign(centers, padded(x, None, len(centers), centers)[0]), len(x))


@verb("k", "restarts", "max_iter", tuned=True)
def _fit(
    key: Array, x: Array, weights: Array | None, k: int, restarts: int, max_iter: int, tol: Array
) -> Clustering:
    rows = checked_rows(x, "x", float_type(x))
    weights, together = checked_weights(weights, rows), _runs_at_once(rows, k)

    def restart(key: Array, rows: Array, weights: Array, tol: Array, sound: Array) -> Run:
        seeds = seed_rows(key, rows, weights, k)
        return iterate(seeds, rows, weights, tol, sound, max_iter=max_iter)[0]

    shared = rows, weights, tol, _sound(tol)
    keys = jax.random.split(key, restarts)
    runs = map_in_groups(
        lambda key: grouped_under_vmap(restart, together)(key, *shared), keys, together
    )
    best = take(runs, jnp.argmin(runs.inertia))
    return _finish(best, all_labels(best.centers, rows), weights, x)


@verb("max_iter", tuned=True)
def _lloyd(
    centers: Array, x: Array, weights: Array | None, max_iter: int, tol: Array
) -> Clustering:
    dtype = float_type(centers, x)
    centers, rows = checked_rows(centers, "centers", dtype), checked_rows(x, "x", dtype)
    weights = checked_weights(weights, rows)
    run = grouped_under_vmap(partial(iterate, max_iter=max_iter), _runs_at_once(rows, len(centers)))
    return _finish(*run(centers, rows, weights, tol, _sound(tol)), weights, x)


@verb("k", tuned=True)
def _seed(key: Array, x: Array, weights: Array | None, k: int) -> Array:
    rows = checked_rows(x, "x", float_type(x))
    return seed_rows(key, rows, checked_weights(weights, rows), k).reshape(k, *x.shape[1:])


@verb(tuned=True)
def _assign(centers: Array, x: Array) -> Array:
    dtype = float_type(centers, x)
    centers, rows = checked_rows(centers, "centers", dtype), checked_rows(x, "x", dtype)
    labels = grouped_under_vmap(all_labels, _runs_at_once(rows, len(centers)))(centers, rows)
    squares = sum(einsum("nd,nd->", points, points) for points in (centers, rows))
    representable = fast_or_exact(
        jnp.isfinite(2 * squares),
        lambda: jnp.ones_like(labels, bool),
        lambda: jnp.isfinite(all_distances(centers, rows, labels)),
    )
    require(representable, "x", OVERFLOW)
    return labels


def _runs_at_once(rows: Array, k: int) -> int:
    """A batch fills a GPU. On a CPU it is slower than its members one by one."""
    return shapes().fits_at_once(len(rows) * (k + rows.shape[1])) if shapes().wide else 1


def _sound(tol: Array) -> Array:
    """Check the last argument, and say whether all are sound."""
    require(tol >= 0, "tol", "it must be a number from 0", tol)
    return all_well()


def _finish(run: Run, labels: Array, weights: Array, x: Array) -> Clustering:
    require(jnp.isfinite(run.inertia), "x", OVERFLOW)
    counts = total_counts(run.centers, weights, labels)
    centers = run.centers.reshape(-1, *x.shape[1:])
    return Clustering(centers, labels, run.inertia, counts, run.status, run.iterations)
