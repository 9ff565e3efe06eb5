"""The public verbs. Each converts its data on the host, then calls its compiled half."""

import jax
import jax.numpy as jnp
from jax import Array, lax

from jbayes.kmeans.inputs import as_array, as_centers_and_rows, as_rows, as_weights, check_count
from jbayes.kmeans.iteration import iterate
from jbayes.kmeans.passes import all_distances, all_labels, total_counts, total_inertia
from jbayes.kmeans.result import Clustering
from jbayes.kmeans.seeding import seed_rows
from jbayes.numerics.arrays import ArrayLike, float_type, select
from jbayes.numerics.verbs import all_well, require, shapes, verb

_OVERFLOW = "its squared distances from the centres overflow: rescale the data"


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
    x, sample_weight = _on_host(x, sample_weight, k)
    check_count(restarts, "restarts", 1)
    check_count(max_iter, "max_iter", 0)
    return _fit(key, x, sample_weight, k, restarts, max_iter, tol)


def lloyd(
    centers: ArrayLike,
    x: ArrayLike,
    *,
    sample_weight: ArrayLike | None = None,
    max_iter: int = 300,
    tol: ArrayLike = 1e-4,
) -> Clustering:
    """From exactly these centres, move each to the mean of its nearest rows until they settle.

    A centre without rows moves to the row farthest from its own centre.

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
    return _lloyd(as_array(centers, "centers"), *_on_host(x, sample_weight), max_iter, tol)


def seed(key: Array, x: ArrayLike, k: int, *, sample_weight: ArrayLike | None = None) -> Array:
    """Choose `k` rows of `x` as centres, `(k, D)` or `(k,)`, by greedy k-means++.

    Each is the best of 2 + log k candidates, drawn in proportion to their weight times their
    squared distance from the centres so far.

    >>> sorted(jb.kmeans.seed(jax.random.key(0), [0.0, 0.0, 0.0, 7.0], 2).tolist())
    [0.0, 7.0]
    """
    return _seed(key, *_on_host(x, sample_weight, k), k)


def assign(centers: ArrayLike, x: ArrayLike) -> Array:
    """The label argmin_j |x_i - centre_j| of each row, `(N,)`; the lowest, if tied.

    `centers` and `x` are `(K, D)` and `(N, D)`, or `(K,)` and `(N,)`.

    >>> print(jb.kmeans.assign([0.5, 10.5], [9.0, 2.0, 5.5]))
    [1 0 0]
    """
    return _assign(as_array(centers, "centers"), as_array(x, "x"))


def _on_host(x: ArrayLike, weights: ArrayLike | None, k: int = 1) -> tuple[Array, Array | None]:
    check_count(k, "k", 1)
    x = as_array(x, "x")
    if x.ndim and 0 < len(x) < k:
        raise ValueError(f"x has {len(x)} rows, too few to draw {k} centres from: lower k")
    return x, None if weights is None else as_array(weights, "sample_weight")


@verb("k", "restarts", "max_iter", tuned=True)
def _fit(
    key: Array, x: Array, counted: Array | None, k: int, restarts: int, max_iter: int, tol: Array
) -> Clustering:
    rows = as_rows(x, "x", float_type(x))
    weights, sound = as_weights(counted, rows), _check_tol(tol)

    def restart(key: Array) -> Clustering:
        return _run(seed_rows(key, rows, weights, k), rows, weights, max_iter, tol, sound)

    def best_of(keys: Array) -> Clustering:
        if len(keys) == 1:
            return restart(keys[0])
        runs = jax.vmap(restart)(keys)
        return runs[jnp.argmin(runs.inertia)]

    def keep_better(best: Clustering, keys: Array) -> tuple[Clustering, None]:
        run = best_of(keys)
        return select(best.inertia <= run.inertia, best, run), None

    # A GPU takes as many restarts at once as fill it. A CPU gains nothing from a batch.
    room = shapes().block_entries // (len(x) * (k + rows.shape[1])) if shapes().wide else 1
    group = max(size for size in range(1, max(room, 1) + 1)[:restarts] if restarts % size == 0)
    keys = jax.random.split(key, (restarts // group, group))
    blank = jax.tree.map(jnp.zeros_like, jax.eval_shape(best_of, keys[0]))
    best, _ = lax.scan(keep_better, blank.replace(inertia=blank.inertia + jnp.nan), keys)
    return _finish(best, x, counted)


@verb("max_iter", tuned=True)
def _lloyd(centers: Array, x: Array, counted: Array | None, max_iter: int, tol: Array) -> Clustering:
    centers, rows = as_centers_and_rows(centers, x)
    run = _run(centers, rows, as_weights(counted, rows), max_iter, tol, _check_tol(tol))
    return _finish(run, x, counted)


@verb("k", tuned=True)
def _seed(key: Array, x: Array, counted: Array | None, k: int) -> Array:
    rows = as_rows(x, "x", float_type(x))
    return seed_rows(key, rows, as_weights(counted, rows), k).reshape(k, *x.shape[1:])


@verb(tuned=True)
def _assign(centers: Array, x: Array) -> Array:
    centers, rows = as_centers_and_rows(centers, x)
    labels = all_labels(centers, rows)
    require(jnp.isfinite(all_distances(centers, rows, labels)), "x", _OVERFLOW)
    return labels


def _check_tol(tol: Array) -> Array:
    require(tol >= 0, "tol", "it must not be negative", tol)
    return all_well()


def _run(
    centers: Array, x: Array, weights: Array, max_iter: int, tol: Array, sound: Array
) -> Clustering:
    centers, labels, status, iterations = iterate(centers, x, weights, max_iter, tol, sound)
    inertia = total_inertia(centers, x, weights, labels)
    return Clustering(centers, labels, inertia, None, status, iterations)


def _finish(run: Clustering, x: Array, counted: Array | None) -> Clustering:
    require(jnp.isfinite(run.inertia), "x", _OVERFLOW)
    weights = jnp.ones_like(run.labels) if counted is None else counted.astype(run.inertia.dtype)
    counts = total_counts(run.centers, weights, run.labels)
    return run.replace(centers=run.centers.reshape(-1, *x.shape[1:]), counts=counts)
