"""Every route through Lloyd's algorithm, against a plain float64 loop."""

import jax
import numpy as np
import pytest
from scipy.spatial.distance import cdist

import jbayes as jb
from jbayes import programs
from jbayes.fast.devices import GPU
from jbayes.fast.flagged import NO_ROW, Flagged
from jbayes.kmeans import lloyd_steps

STEPS = 12


def blobs(n, d, k, apart=3.0, seed=0):
    rng = np.random.default_rng(seed)
    x = apart * rng.normal(size=(k, d))[rng.integers(k, size=n)] + rng.normal(size=(n, d))
    return x.astype(np.float32)


def plain_step(centers, x, weights):
    labels = cdist(x, centers).argmin(axis=1)
    means = [np.average(x[labels == j], 0, weights[labels == j]) for j in range(len(centers))]
    return np.array(means)


def assert_consistent(found, x, weights):
    """The labels, counts and inertia are those of the centres returned."""
    distances = cdist(x, found.centers, "sqeuclidean")
    own = distances[np.arange(len(x)), found.labels]
    np.testing.assert_allclose(own, distances.min(axis=1), rtol=1e-6)
    np.testing.assert_allclose(found.inertia, weights @ own, rtol=1e-5)
    np.testing.assert_allclose(found.counts, np.bincount(found.labels, weights), rtol=1e-5)


def assert_follows_the_plain_loop(n, d, k):
    x, weights = blobs(n, d, k).astype(float), np.random.default_rng(1).uniform(size=n)
    weights[k::7] = 0
    found = jb.kmeans.lloyd(x[:k], x, sample_weight=weights, max_iter=STEPS, tol=0)
    centers = x[:k]
    for _ in range(STEPS):
        centers = plain_step(centers, x, weights)
    np.testing.assert_allclose(found.centers, centers, atol=1e-11)
    assert_consistent(found, x, weights)


# In float64 no row is near enough to a tie for rounding to send the two loops different ways.
@pytest.mark.parametrize(
    ("n", "d", "k"),
    [(1000, 20, 12), (9001, 2, 5), (9001, 2, 40), (9001, 8, 12)],
    ids=["every-row", "changed-rows", "bounds-and-differences", "bounds-and-products"],
)
@pytest.mark.slow
def test_shortcuts_do_not_change_the_steps(x64, n, d, k):
    assert_follows_the_plain_loop(n, d, k)


@pytest.mark.slow
@pytest.mark.parametrize("n", [1000, 3001], ids=["every-row", "skipping"])
def test_the_shapes_of_a_gpu_take_the_same_steps(x64, monkeypatch, n):
    monkeypatch.setattr(lloyd_steps, "lloyd_skips", lambda *_: n > 1000)
    monkeypatch.setattr(programs, "CPU", GPU._replace(block_rows=(256, 512)))
    assert_follows_the_plain_loop(n, 20, 12)


@pytest.mark.parametrize("apart", [1.0, 30.0, 1e4])
@pytest.mark.slow
def test_float32_reaches_a_fixed_point_however_far_apart_the_clusters(apart):
    x, ones = blobs(9001, 8, 5, apart), np.ones(9001)
    found = jb.kmeans.lloyd(x[:12], x, tol=0, max_iter=1000)
    assert found.status == jb.Status.CONVERGED
    assert_consistent(found, x, ones)
    for label, center in enumerate(found.centers):
        rows = x[found.labels == label].astype(float)
        np.testing.assert_allclose(center, rows.mean(axis=0), 1e-7, 1e-5 * rows.std(axis=0).max())
    assert (jb.kmeans.assign(found.centers, x) == found.labels).all()


@pytest.mark.slow
def test_an_outlier_that_leaves_a_cluster_takes_its_rounding_error_along():
    x = blobs(9001, 8, 5)
    x[-1], start = 1e7, x[:12].copy()
    start[-1] = -1e4  # empty, and so moved
    found = jb.kmeans.lloyd(start, x, tol=0, max_iter=1000)
    assert found.status == jb.Status.CONVERGED and found.counts[found.labels[-1]] == 1
    np.testing.assert_allclose(
        found.centers, plain_step(found.centers, x, np.ones(9001)), atol=1e-5
    )


def test_ties_go_to_the_first_centre():
    x = np.random.default_rng(0).integers(3, size=(9001, 8)).astype(np.float32)
    expected = cdist(x, x[:12], "sqeuclidean").argmin(axis=1)
    assert (jb.kmeans.assign(x[:12], x) == expected).all()


def test_each_flagged_row_is_visited_once():
    def visits(flags):
        def visit(seen, rows):
            return seen.at[jax.numpy.where(rows == NO_ROW, -1, rows)].add(1)

        return Flagged.of(flags).fold(visit, jax.numpy.zeros(len(flags) + 1, int), 16)[:-1]

    flags = np.random.default_rng(0).uniform(size=(5, 3001)) < [[0], [0.002], [0.03], [0.5], [1]]
    assert (jax.jit(jax.vmap(visits))(flags) == flags).all()


def test_a_batch_gives_each_member_its_own_answer():
    batch = np.stack([blobs(200, 8, 5, seed=seed) for seed in range(3)])
    batch[1, 5, 0] = np.nan
    found = jax.jit(jax.vmap(lambda x: jb.kmeans.lloyd(x[:4], x)))(batch)
    assert [one.status for one in found] == [0, jb.Status.FAILED, 0]
    assert np.isnan(found[1].centers).all() and (found[1].labels == -1).all()
    for i in (0, 2):
        assert_consistent(found[i], batch[i], np.ones(200))
        means = plain_step(found[i].centers, batch[i], np.ones(200))
        np.testing.assert_allclose(found[i].centers, means, atol=1e-5)
