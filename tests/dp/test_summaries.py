import jax
import numpy as np
import pytest
from scipy import signal, stats

import jbayes as jb

KEY = jax.random.key(0)
#: Rows whose clusters are unclear.
X = np.array([-2, -1.6, -1.1, -0.3, 0.3, 0.8, 2, 2.3])


@pytest.fixture(scope="module")
def posterior():
    prior = jb.priors.NormalInverseGamma(X.mean(), 1 / 16, 2, X.var() / 16)
    return jb.dp.sample_posterior(KEY, jb.DPMixture(prior, 0.5, 0.3), X)


def spaced(posterior, count):
    labels = np.asarray(posterior.labels).reshape(-1, 8)
    return labels[np.linspace(3999, 0, count).round().astype(int)]


def predictive(prior, rows, points):
    n, gaps = len(rows), rows - prior.mean
    count, shape = prior.count + n, prior.shape + n / 2
    scale = prior.scale + (gaps @ gaps - gaps.sum() ** 2 / count) / 2
    width = np.sqrt(scale / shape * (1 + 1 / count))
    return stats.t.pdf(points, 2 * shape, prior.mean + gaps.sum() / count, width)


def joins(posterior, labels, points):
    """The joint density of each point and of its joining each row, or last of joining none."""
    prior = jax.tree.map(float, posterior.model.prior)
    groups = [X[labels == k] for k in range(labels.max() + 1)]
    each = np.array([(1 - 0.3 / len(g)) * predictive(prior, g, points) for g in groups])
    return (
        np.vstack([each[labels], (0.5 + 0.3 * len(groups)) * predictive(prior, X[:0], points)])
        / 8.5
    )


@pytest.mark.slow
def test_density_and_labels_of_new_rows(posterior):
    points = np.linspace(-8, 8, 33)
    joint = np.mean([joins(posterior, labels, points) for labels in spaced(posterior, 64)], axis=0)
    np.testing.assert_allclose(jb.dp.density(posterior, points, draws=64), joint.sum(0), rtol=1e-5)
    partition = np.array([0, 0, 0, 1, 1, 1, 2, 2])
    votes = [*(joint[:8][partition == k].sum(axis=0) for k in range(3)), joint[8]]
    expected = np.array([0, 1, 2, jb.dp.NEW])[np.argmax(votes, axis=0)]
    assert len(set(expected)) == 4
    np.testing.assert_array_equal(jb.dp.assign(posterior, points, partition), expected)


@pytest.mark.slow
def test_the_band_comes_from_whole_mixtures(posterior):
    rng, prior = np.random.default_rng(0), jax.tree.map(float, posterior.model.prior)

    def whole_mixture(labels, point=0.5):
        sizes = np.bincount(labels)
        weights = rng.dirichlet([*(sizes - 0.3), 0.5 + 0.3 * len(sizes)])
        sticks = rng.beta(0.7, 0.5 + 0.3 * (len(sizes) + np.arange(1, 301)))
        weights = np.append(
            weights[:-1], weights[-1] * sticks * np.cumprod([1, *(1 - sticks[:-1])])
        )
        n, first, second = (
            np.bincount(labels, (X - prior.mean) ** p, len(weights)) for p in range(3)
        )
        count = prior.count + n
        variance = (prior.scale + (second - first**2 / count) / 2) / rng.gamma(prior.shape + n / 2)
        mean = rng.normal(prior.mean + first / count, np.sqrt(variance / count))
        return weights @ (
            np.exp(-((point - mean) ** 2) / variance / 2) / np.sqrt(2 * np.pi * variance)
        )

    densities = np.array([whole_mixture(labels) for labels in spaced(posterior, 4000)])
    low, high = np.ravel(jb.dp.density_band(KEY, posterior, [0.5]))
    error = np.sqrt(0.025 * 0.975 * (1 / 1000 + 1 / 4000))
    np.testing.assert_allclose(
        [np.mean(densities < low), np.mean(densities > high)], 0.025, atol=4 * error
    )


@pytest.mark.slow
def test_similarity(posterior):
    labels = spaced(posterior, 4000)
    expected = np.mean(labels[:, :, None] == labels[:, None], axis=0)
    np.testing.assert_allclose(jb.dp.similarity(posterior), expected, rtol=1e-6)


@pytest.mark.slow
def test_no_single_move_improves_the_summary_partition(posterior):
    draws = spaced(posterior, 512)
    together = draws[:, :, None] == draws[:, None]

    def loss(labels):
        same = labels[:, None] == labels
        return np.mean(np.log(same.sum(1) * together.sum(2) / (same & together).sum(2) ** 2))

    best = np.asarray(jb.dp.summary_partition(posterior))
    moved = [np.where(np.arange(8) == i, k, best) for i in range(8) for k in range(8)]
    assert loss(best) <= min(map(loss, [*moved, *draws[::32]])) + 1e-4


def test_effective_sample_size_and_rhat_of_autoregressions():
    trace = signal.lfilter([1], [1, -0.8], np.random.default_rng(0).standard_normal((8, 20_000)))
    # The relative standard error of an autocorrelation time over L lags is sqrt(4 L / draws).
    error = np.sqrt(4 * 50 / trace.size)
    assert jb.dp.effective_sample_size(trace) == pytest.approx(trace.size / 9, rel=4 * error)
    assert jb.dp.rhat(np.ones_like(trace)) == 1
    trace[0] += 5
    halves = trace.reshape(16, -1)
    expected = np.sqrt(1 - 1e-4 + halves.mean(1).var(ddof=1) / halves.var(1, ddof=1).mean())
    assert jb.dp.rhat(trace) == pytest.approx(expected, rel=1e-5)


@pytest.mark.slow
def test_bad_new_rows_are_named(posterior):
    with pytest.raises(ValueError, match="but the posterior is for"):
        jb.dp.density(posterior, [[0.0, 1.0]])
    with pytest.raises(ValueError, match="label all 8 rows"):
        jb.dp.assign(posterior, [0.0], [0, 1])
