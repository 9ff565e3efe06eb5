"""Breathing k-means, which needs one start."""

from bkmeans import BKMeans

from benchmarks.case import Trial
from benchmarks.libraries import sklearn
from benchmarks.problems import Problem


def cluster(problem: Problem) -> Trial:
    return sklearn.cluster(problem, 1, BKMeans)
