"""Fitted models of other libraries, as jbayes models that score the same data the same."""

from typing import Any

import numpy as np
from sklearn.mixture import GaussianMixture
from sklearn.naive_bayes import GaussianNB
from sklearn.utils.validation import check_is_fitted

import jbayes as jb

_NORMALS = {
    "full": jb.MultivariateNormal,
    "tied": jb.TiedNormal,
    "diag": jb.Normal,
    "spherical": jb.SphericalNormal,
}


def normal_family(covariance_type: str) -> Any:
    if covariance_type not in _NORMALS:
        raise ValueError(f"covariance_type is {covariance_type!r}, not one of {list(_NORMALS)}")
    return _NORMALS[covariance_type]


def from_sklearn(estimator: Any) -> jb.Mixture:
    """A fitted `GaussianMixture` or `GaussianNB` as a `jb.Mixture`.

    >>> from sklearn.mixture import GaussianMixture
    >>> x = jb.datasets.faithful()
    >>> print(jb.log_likelihood(from_sklearn(GaussianMixture(2).fit(x)), x).round(1))
    -1130.3
    """
    if not isinstance(estimator, GaussianMixture | GaussianNB):
        raise TypeError(f"a {type(estimator).__name__} is not a GaussianMixture or GaussianNB")
    check_is_fitted(estimator)
    names = getattr(estimator, "feature_names_in_", None)
    columns = None if names is None else tuple(map(str, names))
    if isinstance(estimator, GaussianNB):
        family = jb.Normal(estimator.theta_, estimator.var_, columns=columns)
        return jb.Mixture(family, weights=estimator.class_prior_)
    kind = normal_family(estimator.covariance_type)
    family = kind(estimator.means_, estimator.covariances_, columns=columns)
    return jb.Mixture(family, weights=estimator.weights_)


def from_hmmlearn(model: Any) -> jb.HMM:
    """A `GaussianHMM`, `CategoricalHMM`, `MultinomialHMM` or `PoissonHMM` as a `jb.HMM`.

    It takes hmmlearn's data, `(N, D)`, with `jb.sequences(X, lengths)` for many sequences.

    >>> from hmmlearn.hmm import PoissonHMM
    >>> x = jb.datasets.earthquakes()[:, None]
    >>> theirs = PoissonHMM(2, random_state=0).fit(x)
    >>> print(np.isclose(jb.log_likelihood(from_hmmlearn(theirs), x), theirs.score(x)))
    True
    """
    kinds = {cls.__name__ for cls in type(model).__mro__}
    family: jb.Family
    check_is_fitted(model, "transmat_")
    if "GaussianHMM" in kinds:
        # The public covars_ is always written out as full matrices.
        spread = np.asarray(model._covars_)
        if model.covariance_type == "spherical":
            spread = spread.reshape(len(spread), -1)[:, 0]
        family = normal_family(model.covariance_type)(model.means_, spread)
    elif "PoissonHMM" in kinds:
        family = jb.Poisson(model.lambdas_)
    elif "CategoricalHMM" in kinds:
        family = jb.Categorical(np.asarray(model.emissionprob_)[:, None])
    elif "MultinomialHMM" in kinds:
        trials = 1 if model.n_trials is None else np.max(model.n_trials)
        family = jb.Multinomial(model.emissionprob_, trials=trials)
    else:
        raise TypeError(f"jbayes has no family for the emissions of a {type(model).__name__}")
    return jb.HMM(family, initial=model.startprob_, transition=model.transmat_)
