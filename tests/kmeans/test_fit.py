"""Worked examples, published values and hard but ordinary inputs."""

import jax
import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.spatial.distance import cdist
from sklearn.cluster import KMeans
from threadpoolctl import threadpool_limits

import jbayes as jb

KEY = jax.random.key(0)
NOISE = np.random.RandomState(0).standard_normal((1000, 2))
HALVES = np.repeat([0, 1], 500)


def test_two_clouds_are_found_from_the_unit_square():
    truth = np.repeat([[0, 0], [10, 10]], 100, axis=0)
    x, start = truth + NOISE[:200], np.random.default_rng(0).uniform(size=(2, 2))
    found = jb.kmeans.lloyd(start, x)
    assert found.status == jb.Status.CONVERGED and found.counts.tolist() == [100, 100]
    means = np.repeat([x[:100].mean(axis=0), x[100:].mean(axis=0)], 100, axis=0)
    np.testing.assert_allclose(found.centers[found.labels], means, rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize(
    ("k", "inertia"), [(2, 152.34795), (3, 78.85144), (4, 57.22847), (5, 46.44618), (6, 39.03999)]
)
@pytest.mark.slow
def test_iris(reference, k, inertia):
    x = reference("iris")[:, :4]
    found = jb.kmeans.fit(KEY, x, k, restarts=200)
    assert found.status == jb.Status.CONVERGED and found.inertia <= inertia + 0.001
    exact = cdist(x, found.centers, "sqeuclidean").min(axis=1).sum()
    np.testing.assert_allclose(found.inertia, exact, rtol=1e-5)


@pytest.mark.parametrize("n", [500, 9000], ids=["seeds-from-all-rows", "seeds-from-a-sample"])
@pytest.mark.slow
def test_inertia_is_no_worse_than_scikit_learns(n):
    rng = np.random.default_rng(0)
    shares = rng.dirichlet(np.full(30, 0.5))
    x = 4 * rng.normal(size=(30, 10))[rng.choice(30, n, p=shares)] + rng.normal(size=(n, 10))
    ours = [jb.kmeans.fit(key, x, 21, restarts=1).inertia for key in jax.random.split(KEY, 30)]
    with threadpool_limits(1):
        theirs = [KMeans(21, n_init=1, random_state=seed).fit(x).inertia_ for seed in range(30)]
    assert stats.ttest_ind(ours, theirs, alternative="greater").pvalue > 1e-4


@pytest.mark.slow
def test_no_cluster_of_fifty_is_lost(reference):
    x, z = np.hsplit(reference("a3"), [2])
    optimum = jb.kmeans.lloyd([x[z[:, 0] == label].mean(0) for label in np.unique(z)], x).inertia
    for key in jax.random.split(KEY, 20):
        assert jb.kmeans.fit(key, x, 50).inertia <= 1.001 * optimum


@pytest.mark.slow
def test_a_search_on_samples_finds_small_remote_clusters():
    rng = np.random.default_rng(0)
    z = rng.permutation(np.repeat(range(12), [20_000] * 9 + [20, 5, 1]))
    centers = np.r_[8 * np.argwhere(np.ones((3, 3))), [[200, 0], [0, -2e3], [1e6, 1e6]]]
    x = centers[z] + rng.normal(size=(len(z), 2))
    optimum = ((x - centers[z]) ** 2).sum()
    for key in jax.random.split(KEY, 10):
        found = jb.kmeans.fit(key, x, 12, restarts=1)
        assert found.inertia <= optimum and sorted(found.counts.tolist())[:3] == [1, 5, 20]


def test_seeds_from_a_sample_find_lone_rows_at_every_scale():
    x = np.random.default_rng(0).normal(size=200_000)
    x[[7, 70, 700]] = 1e9, 1e6, 1e4
    assert sorted(jb.kmeans.seed(KEY, x, 4).tolist())[1:] == [1e4, 1e6, 1e9]


def test_seeds_are_drawn_by_weight_and_ignore_rows_without_it():
    x, weights = np.array([0.0, 1, 2, 3]), np.array([1.0, 2, 3, 4])
    keys = jax.random.split(KEY, 4000)

    def seeds(x, weights):
        return jax.vmap(lambda key: jb.kmeans.seed(key, x, 3, sample_weight=weights))(keys)

    drawn = seeds(np.append(x, 0), np.append(weights, 0))
    assert (drawn == seeds(np.insert(x, 2, 1e30), np.insert(weights, 2, 0))).all()
    assert (np.diff(np.sort(drawn)) > 0).all()
    assert stats.chisquare(np.bincount(drawn[:, 0].astype(int)), 400 * weights).pvalue > 1e-6


def test_weights_count_as_repeated_rows():
    x, times = NOISE[:200].copy(), np.random.default_rng(0).integers(3, size=200)
    x[times == 0] = 1e30
    start = [[-1, 0], [1, 0]]
    weighted = jb.kmeans.lloyd(start, x, sample_weight=times)
    repeated = jb.kmeans.lloyd(start, x.repeat(times, axis=0))
    for name in ("centers", "inertia", "counts", "status", "iterations"):
        np.testing.assert_allclose(getattr(weighted, name), getattr(repeated, name), 1e-5, 1e-6)


def test_fewer_distinct_rows_than_clusters():
    found = jb.kmeans.fit(KEY, [0, 7] * 5, 3)
    assert set(found.centers.tolist()) == {0, 7} and sorted(found.counts.tolist()) == [0, 5, 5]
    assert (found.inertia, found.status) == (0, jb.Status.DEGENERATE) and found.iterations <= 2


@pytest.mark.parametrize("start", [(0, 10, 500), (400, 500, 600), (0, 0, 0)])
def test_empty_clusters_are_moved(start):
    found = jb.kmeans.lloyd(start, [0, 1, 10, 11])
    assert (found.inertia, found.status) == (0.5, jb.Status.CONVERGED)


def test_small_gaps_far_from_the_origin():
    half = 30000 + np.array([0, 1, 4, 5])
    assert jb.kmeans.fit(KEY, np.concatenate([half, -half]), 4).inertia == 2


@pytest.mark.parametrize("n", [10**6, 2**24 + 3])
@pytest.mark.slow
def test_long_sums(n):
    found = jb.kmeans.lloyd([0.0], np.full(n, 0.1, np.float32))
    assert found.centers[0] == np.float32(0.1) and found.counts.tolist() == [n]


def test_time_stamps():
    x = np.column_stack([1.7e9 + 86400 * HALVES + 3600 * NOISE[:, 0], NOISE[:, 1]])
    found = jb.kmeans.fit(KEY, x, 2)
    assert (found.labels ^ found.labels[0] == HALVES).all()
    assert (jb.kmeans.assign(found.centers, x) == found.labels).all()
    np.testing.assert_allclose(found.inertia, 500 * (1.229e7 + 1.228e7), rtol=0.002)


def test_the_iteration_cap_is_reported():
    found = jb.kmeans.lloyd(NOISE[:2], NOISE[:200], max_iter=1)
    assert (found.status, found.iterations) == (jb.Status.MAX_ITER, 1)


def test_other_lengths_and_tolerances_compile_nothing(caplog):
    jb.kmeans.lloyd(NOISE[:2], NOISE[:200])
    with jax.log_compiles():
        found = jb.kmeans.lloyd(NOISE[:2], NOISE[:190], tol=0.5)
    assert found.labels.shape == (190,) and "Compiling" not in caplog.text


X = np.array([0.0, 1, 10, 11])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: jb.kmeans.lloyd(X[:3], [0, 1, np.nan, 3]), r"x\[2\] is nan"),
        (lambda: jb.kmeans.lloyd([0, np.inf, 1], X), r"centers\[1\] is inf"),
        (lambda: jb.kmeans.lloyd(X[:3], X, tol=-1.0), "tol is -1"),
        (lambda: jb.kmeans.assign(X[:3], [0, 1e30]), r"x\[1\]: .* overflow"),
        (lambda: jb.kmeans.seed(KEY, X, 1, sample_weight=[1, -1, 1, 1]), r"weight\[1\] is -1"),
        (lambda: jb.kmeans.seed(KEY, X, 1, sample_weight=[0, 0, 0, 0]), "a positive weight"),
        (lambda: jb.kmeans.fit(KEY, X, 2, sample_weight=[1, 1]), "one for each of 4 rows"),
        (lambda: jb.kmeans.fit(KEY, X, 2.0), "k is 2.0"),
        (lambda: jb.kmeans.fit(KEY, X, 2, restarts=0), "restarts is 0"),
        (lambda: jb.kmeans.fit(KEY, [], 1), "x has 0 rows"),
        (lambda: jax.jit(lambda x: jb.kmeans.fit(KEY, x, 5))(X), "4 rows, but at least 5"),
        (lambda: jb.kmeans.fit(KEY, np.ones((2, 3, 4)), 2), "jax.vmap"),
        (lambda: jb.kmeans.assign(np.ones((2, 1)), X), r"\(2, 1\) and x has shape \(4,\)"),
        (lambda: jb.kmeans.fit(KEY, NOISE + np.array([0, 1.7e9]), 2), "column 1 .* centre .* x64"),
        (lambda: jb.kmeans.fit(KEY, {"a": X, "b": X}, 2), "named columns"),
        (lambda: jb.kmeans.assign(NOISE[:2], pd.DataFrame({"a": X, "b": X})), "column_stack"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()
