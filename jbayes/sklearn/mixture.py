"""`jb.fit` of a normal mixture, as an estimator."""

from typing import Any, Self

import numpy as np
from sklearn.base import DensityMixin
from sklearn.utils.validation import check_is_fitted

import jbayes as jb
from jbayes.fitting.loop import MAX_ITER, TOL
from jbayes.sklearn.base import Estimator, as_key, as_weights, call, merged, warn_unless_converged
from jbayes.sklearn.conversion import normal_family


class GaussianMixture(DensityMixin, Estimator):
    """scikit-learn's estimator, with missing cells and weights. `fit_` is the `jb.Fit`.

    `tol` is `jb.em`'s, and at 0 a fit takes `max_iter` textbook steps. A floor drawn from the data
    takes the place of `reg_covar`.

    >>> x = jb.datasets.faithful()
    >>> print(round(GaussianMixture(2, random_state=0).fit(x).bic(x), 2))
    2322.19
    """

    def __init__(
        self,
        n_components: int = 1,
        *,
        covariance_type: str = "full",
        tol: float = TOL,
        max_iter: int = MAX_ITER,
        n_init: int = 10,
        weights_init: Any = None,
        means_init: Any = None,
        precisions_init: Any = None,
        random_state: Any = None,
    ) -> None:
        self.n_components = n_components
        self.covariance_type = covariance_type
        self.tol = tol
        self.max_iter = max_iter
        self.n_init = n_init
        self.weights_init = weights_init
        self.means_init = means_init
        self.precisions_init = precisions_init
        self.random_state = random_state

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    @property
    def _has_matrices(self) -> bool:
        return self.covariance_type in ("full", "tied")

    def _inverse(self, spread: Any) -> np.ndarray:
        return np.linalg.inv(spread) if self._has_matrices else 1 / np.asarray(spread)

    def _fit(self, X: np.ndarray, weights: np.ndarray | None) -> jb.Fit:
        spread = None if self.precisions_init is None else self._inverse(self.precisions_init)
        given = [self.means_init, spread, self.weights_init]
        mean, spread, shares = (None if v is None else np.asarray(v, X.dtype) for v in given)
        family = normal_family(self.covariance_type)(mean, spread)
        model = jb.Mixture(family, self.n_components, weights=shares)
        options: Any = {"max_iter": self.max_iter, "tol": self.tol, "accelerate": self.tol > 0}
        if all(value is not None for value in given):
            return jb.em(model, X, sample_weight=weights, **options)
        X, weights = merged(X, weights, self.n_components)
        key = as_key(self.random_state)
        return jb.fit(key, model, X, restarts=self.n_init, sample_weight=weights, **options)

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        X = self._rows(X, fitting=True)
        fit = call(self._fit, X.dtype, X, as_weights(sample_weight, X))
        warn_unless_converged(fit.status, self.tol)
        self.fit_, self.weights_ = fit, fit.model.weights
        self.means_, self.covariances_ = fit.model.family.values().values()
        self.converged_, self.n_iter_ = bool(fit.converged), int(fit.iterations)
        self.lower_bound_ = float(fit.log_likelihood / fit.num_rows)
        return self

    @property
    def precisions_(self) -> np.ndarray:
        return self._inverse(self.covariances_)

    @precisions_.setter
    def precisions_(self, precisions: Any) -> None:
        self.covariances_ = self._inverse(precisions)

    @property
    def precisions_cholesky_(self) -> np.ndarray:
        """Upper factors U of the precisions U U', or their square roots if they are numbers."""
        if not self._has_matrices:
            return np.sqrt(self.precisions_)
        return np.triu(np.linalg.inv(np.linalg.cholesky(self.covariances_)).mT)

    @precisions_cholesky_.setter
    def precisions_cholesky_(self, factors: Any) -> None:
        factors = np.asarray(factors)
        self.precisions_ = factors @ factors.mT if self._has_matrices else factors**2

    def _model(self) -> jb.Mixture:
        """The mixture that the attributes describe now, for they may have been assigned."""
        mean, spread, weights = map(np.asarray, (self.means_, self.covariances_, self.weights_))
        return jb.Mixture(normal_family(self.covariance_type)(mean, spread), weights=weights)

    def _ask(self, verb: Any, X: Any) -> np.ndarray:
        X = self._rows(X)
        return call(lambda: verb(self._model(), X), np.result_type(X, np.asarray(self.means_)))

    def predict_proba(self, X: Any) -> np.ndarray:
        return self._ask(jb.posterior, X)

    def predict(self, X: Any) -> np.ndarray:
        return self.predict_proba(X).argmax(axis=1)

    def fit_predict(self, X: Any, y: Any = None, sample_weight: Any = None) -> np.ndarray:
        return self.fit(X, sample_weight=sample_weight).predict(X)

    def score_samples(self, X: Any) -> np.ndarray:
        return self._ask(jb.log_prob, X)

    def score(self, X: Any, y: Any = None) -> float:
        return float(self.score_samples(X).mean(dtype=float))

    def aic(self, X: Any) -> float:
        return float(-2 * self._ask(jb.log_likelihood, X) + 2 * self.fit_.num_parameters)

    def bic(self, X: Any) -> float:
        return self.aic(X) + float(self.fit_.num_parameters * (np.log(len(X)) - 2))

    def sample(self, n_samples: int = 1) -> tuple[np.ndarray, np.ndarray]:
        check_is_fitted(self)
        key, dtype = as_key(self.random_state), np.asarray(self.means_).dtype
        return call(lambda: jb.sample(key, self._model(), n_samples), dtype)[::-1]
