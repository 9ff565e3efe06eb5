"""`jb.kmeans`, as an estimator."""

from typing import Any, Self

import numpy as np
from sklearn.base import ClassNamePrefixFeaturesOutMixin, ClusterMixin, TransformerMixin

import jbayes as jb
from jbayes.sklearn.base import Estimator, as_key, as_weights, call, merged, warn_unless_converged


class KMeans(ClassNamePrefixFeaturesOutMixin, TransformerMixin, ClusterMixin, Estimator):
    """scikit-learn's estimator. `init` is "k-means++" or an array; `tol` is `jb.kmeans.lloyd`'s.

    >>> print(KMeans(2, random_state=0).fit([[0.0], [1.0], [10.0], [11.0]]).inertia_)
    1.0
    """

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        init: Any = "k-means++",
        n_init: int = 10,
        max_iter: int = 300,
        tol: float = 1e-4,
        random_state: Any = None,
    ) -> None:
        self.n_clusters = n_clusters
        self.init = init
        self.n_init = n_init
        self.max_iter = max_iter
        self.tol = tol
        self.random_state = random_state

    def _fit(self, X: np.ndarray, weights: np.ndarray | None) -> jb.kmeans.Clustering:
        k, options = self.n_clusters, dict[str, Any](max_iter=self.max_iter, tol=self.tol)
        if np.shape(self.init) == (k, X.shape[1]):
            centers = np.asarray(self.init, X.dtype)
            return jb.kmeans.lloyd(centers, X, sample_weight=weights, **options)
        if not isinstance(self.init, str) or self.init != "k-means++":
            raise ValueError(f"init must be 'k-means++' or an array of shape {(k, X.shape[1])}")
        (rows, weights), key = merged(X, weights, k), as_key(self.random_state)
        found = jb.kmeans.fit(key, rows, k, restarts=self.n_init, sample_weight=weights, **options)
        return found if rows is X else found.replace(labels=jb.kmeans.assign(found.centers, X))

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        X = self._rows(X, fitting=True)
        found = call(self._fit, X.dtype, X, as_weights(sample_weight, X))
        warn_unless_converged(found.status, self.tol)
        self.cluster_centers_, self.labels_ = found.centers, found.labels
        self.inertia_, self.n_iter_ = float(found.inertia), int(found.iterations)
        self._n_features_out = self.n_clusters
        return self

    def predict(self, X: Any) -> np.ndarray:
        X = self._rows(X)
        centers = self.cluster_centers_
        return call(jb.kmeans.assign, np.result_type(X, centers), centers, X)

    def transform(self, X: Any) -> np.ndarray:
        """The distance from each row to each centre."""
        X = self._rows(X)
        return np.column_stack([np.linalg.norm(X - c, axis=1) for c in self.cluster_centers_])

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Minus the inertia."""
        X = self._rows(X)
        centers = self.cluster_centers_
        options = {"sample_weight": as_weights(sample_weight, X), "max_iter": 0}
        found = call(jb.kmeans.lloyd, np.result_type(X, centers), centers, X, **options)
        return -float(found.inertia)
