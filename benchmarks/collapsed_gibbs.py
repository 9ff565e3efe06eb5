"""Neal's third algorithm for a Dirichlet-process mixture of normals, as a compiled loop."""

import math

import numba
import numpy as np


@numba.njit(fastmath=True, inline="always")
def _refresh(cluster: np.ndarray, prior: tuple, peaks: np.ndarray) -> None:
    """From a cluster's size, sum and sum of squares, cache the terms of its Student predictive."""
    count, shape, scale = prior
    size, total, squares = cluster[0], cluster[1], cluster[2]
    center = total / (count + size)
    precision = (count + size) / (count + size + 1) / (2 * scale + squares - total * center)
    cluster[3], cluster[4] = center, precision
    cluster[5], cluster[6] = shape + size / 2 + 0.5, peaks[int(size)] * math.sqrt(precision)


@numba.njit(fastmath=True, inline="always")
def _predictive(cluster: np.ndarray, x: float) -> float:
    return cluster[6] * math.exp(-cluster[5] * math.log(1 + cluster[4] * (x - cluster[3]) ** 2))


@numba.njit(fastmath=True)
def cluster_counts(x: np.ndarray, prior: tuple, hyperprior: tuple, sweeps: int, seed: int):
    """The number of clusters after each sweep.

    `prior` is a normal-inverse-gamma's count, shape and scale, and `x` is centred on its mean.
    `hyperprior` is the shape and the rate of the gamma prior on the concentration.
    """
    np.random.seed(seed)
    n = len(x)
    shapes = prior[1] + np.arange(n + 1) / 2
    peaks = np.array([math.exp(math.lgamma(a + 0.5) - math.lgamma(a)) for a in shapes])
    clusters, ladder = np.zeros((n + 1, 7)), np.zeros(n + 1)
    _refresh(clusters[0], prior, peaks)
    alone = np.array([_predictive(clusters[0], value) for value in x])
    clusters[0, 0], clusters[0, 1], clusters[0, 2] = n, x.sum(), (x * x).sum()
    labels, counts = np.zeros(n, np.int64), np.empty(sweeps, np.int64)
    used, concentration = 1, hyperprior[0] / hyperprior[1]

    for sweep in range(sweeps):
        for i, value in enumerate(x):
            k = labels[i]
            clusters[k, 0] -= 1
            clusters[k, 1] -= value
            clusters[k, 2] -= value * value
            if clusters[k, 0] == 0:
                used -= 1
                clusters[k] = clusters[used]
                labels[labels == used] = k
            else:
                _refresh(clusters[k], prior, peaks)
            total = 0.0
            for k in range(used):
                total += clusters[k, 0] * _predictive(clusters[k], value)
                ladder[k] = total
            target, k = np.random.random() * (total + concentration * alone[i]), 0
            while k < used and ladder[k] < target:
                k += 1
            if k == used:
                clusters[k], used = 0, used + 1
            labels[i] = k
            clusters[k, 0] += 1
            clusters[k, 1] += value
            clusters[k, 2] += value * value
            _refresh(clusters[k], prior, peaks)
        rate = hyperprior[1] - math.log(np.random.beta(concentration + 1, n - 1))
        concentration = np.random.gamma(hyperprior[0] + used - 1, 1 / rate)
        counts[sweep] = used
    return counts
