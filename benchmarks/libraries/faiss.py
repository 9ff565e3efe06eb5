"""faiss, on every row. It stops by itself once the objective no longer changes."""

import faiss
import numpy as np

from benchmarks.case import Trial
from benchmarks.problems import Problem
from benchmarks.trials import inertia, on_host


def lloyd(problem: Problem, steps: int) -> Trial:
    def run(x: np.ndarray) -> np.ndarray:
        every_row = {"min_points_per_centroid": 1, "max_points_per_centroid": len(x)}
        model = faiss.Kmeans(problem.spec.d, problem.spec.k, niter=steps, **every_row)
        model.train(x, init_centroids=problem.location)
        return np.asarray(model.centroids)

    return Trial(on_host(problem, run, dict).run, lambda centers: inertia(problem, centers))
