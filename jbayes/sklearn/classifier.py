"""A supervised `jb.fit` followed by `jb.decision.decide`, as an estimator."""

from typing import Any, Self

import numpy as np
from sklearn.base import ClassifierMixin
from sklearn.utils.multiclass import check_classification_targets

import jbayes as jb
from jbayes.sklearn.base import Estimator, as_key, as_weights, call


class BayesClassifier(ClassifierMixin, Estimator):
    """One component of `family` for each class, and the decision of least expected `loss`.

    The default family, `jb.MultivariateNormal()`, gives quadratic discriminant analysis;
    `jb.TiedNormal()` gives the linear one, and `jb.Normal()` or `jb.Bernoulli()` naive Bayes.
    `prior` is the family's conjugate prior. `loss[k, a]` is the cost of saying `classes_[a]` of a
    row from `classes_[k]`. NaN marks a missing cell. `fit_` is the `jb.Fit`.

    >>> classifier = BayesClassifier().fit([[0.0], [1.0], [9.0], [11.0]], list("aabb"))
    >>> print(classifier.predict([[2.0], [8.0]]))
    ['a' 'b']
    """

    def __init__(self, family: Any = None, *, prior: Any = None, loss: Any = None) -> None:
        self.family = family
        self.prior = prior
        self.loss = loss

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        X, y = self._rows(X, y, fitting=True)
        check_classification_targets(y)
        self.classes_, labels = np.unique(y, return_inverse=True)
        self.fit_ = call(
            jb.fit,
            X.dtype,
            as_key(0),  # With every label known, the start leaves nothing to chance.
            jb.Mixture(self.family or jb.MultivariateNormal(), len(self.classes_)),
            X,
            restarts=1,
            accelerate=False,
            labels=labels.astype(X.dtype),
            sample_weight=as_weights(sample_weight, X),
            prior=None if self.prior is None else {"components": self.prior},
        )
        return self

    def predict_proba(self, X: Any) -> np.ndarray:
        X, model = self._rows(X), self.fit_.model
        posterior = call(jb.posterior, np.result_type(X, model.weights), model, X)
        if (impossible := np.isnan(posterior[:, 0])).any():
            raise ValueError(f"row {impossible.argmax()} is impossible in every class: set a prior")
        return posterior

    def predict(self, X: Any) -> np.ndarray:
        posterior = self.predict_proba(X)
        if self.loss is None:
            return self.classes_[posterior.argmax(axis=1)]
        return self.classes_[call(jb.decision.decide, posterior.dtype, posterior, self.loss)]
