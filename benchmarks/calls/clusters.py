"""k-means and a classifier beside scikit-learn, and an infinite mixture's summaries."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.special import entr, gammaln
from sklearn import cluster, naive_bayes

import jbayes as jb
from benchmarks.calls.call import Call, key
from benchmarks.calls.restaurants import tables_pmf
from benchmarks.problems import Spec, generate
from jbayes.sklearn import BayesClassifier

PRIOR = MEAN, COUNT, SHAPE, SCALE = 0.0, 0.1, 2.0, 2.0
DRAWS, SLOTS = 100, 32


def rows(spec: Spec) -> tuple:
    """Data, and an array as long as the number of clusters."""
    return generate(replace(spec, rows=max(spec.rows, 20 * spec.k))).x, np.zeros(spec.k)


def classes(spec: Spec) -> tuple:
    x, _ = rows(spec)
    return x, np.argsort(np.argsort(x[:, 0])) * spec.k // len(x)


def traces(spec: Spec) -> tuple:
    return (np.random.default_rng(spec.seed).normal(size=(4, spec.rows // 4 * 4)),)


def posterior(spec: Spec) -> tuple:
    """The posterior of one column, and that column."""
    x, model = generate(replace(spec, k=4, d=1)).x[:, 0], jb.priors.NormalInverseGamma(*PRIOR)
    options = {"chains": 1, "warmup": 20, "draws": DRAWS, "max_clusters": SLOTS}
    return jb.dp.sample_posterior(key(), jb.DPMixture(model), x, **options), x


def _similarity(posterior: Any, x: np.ndarray) -> np.ndarray:
    members = np.hstack([np.eye(z.max() + 1, dtype=np.float32)[z] for z in posterior.labels[0]])
    return members @ members.T / DRAWS


def _draws(posterior: Any) -> Iterator[tuple]:
    """For each draw, the weight and the conjugate posterior of each cluster and of a new one."""
    for draw in zip(*(leaf[0] for leaf in posterior.clusters.summary), strict=True):
        n, mean, scatter = (np.append(leaf[draw[0] > 0], 0).astype(leaf.dtype) for leaf in draw)
        count = COUNT + n
        scale = SCALE + (scatter + COUNT * n / count * (mean - MEAN) ** 2) / 2
        law = np.maximum(n, 1), (COUNT * MEAN + n * mean) / count, count, SHAPE + n / 2, scale
        yield tuple(part[:, None] for part in law)


def _joints(posterior: Any, x: np.ndarray) -> Iterator[np.ndarray]:
    for weight, mean, count, shape, scale in _draws(posterior):
        width = 2 * scale * (1 + 1 / count)
        peak = np.exp(gammaln(shape + 0.5) - gammaln(shape)) / np.sqrt(np.pi * width)
        tails = np.exp(-(shape + 0.5) * np.log1p((x - mean) ** 2 / width))
        yield weight / weight.sum() * peak * tails


def _density(posterior: Any, x: np.ndarray) -> np.ndarray:
    return sum(joint.sum(0) for joint in _joints(posterior, x)) / DRAWS


def _density_band(posterior: Any, x: np.ndarray) -> tuple:
    rng, densities = np.random.default_rng(0), []
    for weight, mean, count, shape, scale in _draws(posterior):
        variance = scale / rng.gamma(shape)
        exponent = (x - rng.normal(mean, np.sqrt(variance / count))) ** 2 / (2 * variance)
        each = np.exp(-exponent) / np.sqrt(2 * np.pi * variance)
        densities.append(rng.dirichlet(weight[:, 0]) @ each)
    return tuple(np.quantile(densities, [0.025, 0.975], axis=0))


def _overlaps(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.bincount(a * SLOTS + b, minlength=SLOTS**2).reshape(SLOTS, SLOTS)


def _assign(posterior: Any, x: np.ndarray) -> np.ndarray:
    draws, total = posterior.labels[0], 0
    for z, joint in zip(draws, _joints(posterior, x), strict=True):
        shared = _overlaps(z, draws[0])[: len(joint) - 1, : draws[0].max() + 1].astype(x.dtype)
        total += np.vstack([(shared / shared.sum(1)[:, None]).T @ joint[:-1], joint[-1]])
    return np.where(total.argmax(0) == len(total) - 1, jb.dp.NEW, total.argmax(0))


def _summary_partition(posterior: Any, x: np.ndarray) -> np.ndarray:
    """Only the best of the candidates from which jbayes starts its search."""

    def loss(candidate: np.ndarray) -> float:
        tables = np.stack([_overlaps(z, candidate) for z in posterior.labels[0]])
        return 2 * entr(tables).sum() / DRAWS - entr(tables[0].sum(0)).sum()

    return min(posterior.labels[0, ::7], key=loss)


def _num_clusters_pmf(posterior: Any, x: np.ndarray) -> tuple:
    times = np.bincount(posterior.num_clusters[0], minlength=SLOTS + 1)
    return times / DRAWS, tables_pmf(len(x), 1, 0, SLOTS)


def _halves(trace: np.ndarray) -> tuple:
    halves = trace.reshape(2 * len(trace), -1)
    within, means, n = halves.var(1, ddof=1).mean(), halves.mean(1), halves.shape[1]
    return halves - means[:, None], within, within * (n - 1) / n + means.var(ddof=1)


def _rhat(trace: np.ndarray) -> float:
    _, within, pooled = _halves(trace)
    return np.sqrt(pooled / within)


def _effective_sample_size(trace: np.ndarray) -> float:
    halves, within, pooled = _halves(trace)
    n = halves.shape[1]
    covariance = np.fft.irfft((abs(np.fft.rfft(halves, 2 * n)) ** 2).mean(0))[:n] / n
    pairs = np.append(1, 1 - (within - covariance[1:]) / pooled).reshape(-1, 2).sum(1)
    return trace.size / max(2 * np.minimum.accumulate(pairs).clip(0).sum() - 1, 1)


def _classified(classifier: Callable) -> Callable:
    return lambda x, y: classifier().fit(np.asarray(x), np.asarray(y)).predict(np.asarray(x))


def _summary(ours: Callable, theirs: Callable, **options: Any) -> Call:
    return Call(posterior, ours, theirs, lambda n, k, d: 1e8 + 30_000 * n, **options)


CALLS = {
    "kmeans.fit": Call(
        rows,
        lambda x, k: jb.kmeans.fit(key(), x, len(k)).centers,
        lambda x, k: cluster.KMeans(len(k), n_init=10, random_state=0).fit(x).cluster_centers_,
        lambda n, k, d: 1e7 + 20 * max(n, 20 * k) * (k + 8) * (d + 16),
        "sklearn",
        random=True,
    ),
    "kmeans.seed": Call(
        rows,
        lambda x, k: jb.kmeans.seed(key(), x, len(k)),
        lambda x, k: cluster.kmeans_plusplus(x, len(k), random_state=0)[0],
        lambda n, k, d: k * (1e5 + max(n, 20 * k) * (d + 30)),
        "sklearn",
        random=True,
    ),
    "BayesClassifier": Call(
        classes,
        _classified(lambda: BayesClassifier(jb.Normal())),
        _classified(naive_bayes.GaussianNB),
        lambda n, k, d: 5 * max(n, 20 * k) * k * (d + 8),
        "sklearn",
        interfaces=("eager",),
    ),
    "dp.similarity": Call(
        posterior,
        lambda posterior, x: jb.dp.similarity(posterior),
        _similarity,
        lambda n, k, d: 1e8 + 50 * n * n,
    ),
    "dp.density": _summary(jb.dp.density, _density),
    "dp.density_band": _summary(
        lambda *a: jb.dp.density_band(key(), *a), _density_band, random=True
    ),
    "dp.assign": _summary(lambda p, x: jb.dp.assign(p, x, p.labels[0, 0], draws=DRAWS), _assign),
    "dp.summary_partition": _summary(
        lambda p, x: jb.dp.summary_partition(p), _summary_partition, random=True
    ),
    "dp.num_clusters_pmf": _summary(lambda p, x: jb.dp.num_clusters_pmf(p), _num_clusters_pmf),
    "dp.rhat": Call(traces, jb.dp.rhat, _rhat, lambda n, k, d: 100 * n),
    "dp.effective_sample_size": Call(
        traces, jb.dp.effective_sample_size, _effective_sample_size, lambda n, k, d: 1000 * n
    ),
}
