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
#: The most that rounding may change a component, in units of its narrowest spread.
_BLUR = 4e-3


def normal_family(covariance_type: str) -> Any:
    if covariance_type not in _NORMALS:
        raise ValueError(f"covariance_type is {covariance_type!r}, not one of {list(_NORMALS)}")
    return _NORMALS[covariance_type]


def _normal(covariance_type: str, mean: Any, spread: Any, columns: Any = None) -> jb.Family:
    """A normal family, unless JAX's float type would change its scores."""
    family = normal_family(covariance_type)(mean, spread, columns=columns)
    if family.mean.dtype == np.asarray(mean).dtype == np.float32:
        return family
    eps, spread = np.finfo(family.mean.dtype).eps, np.asarray(spread, float)
    full = covariance_type in ("full", "tied")
    sd = np.sqrt(np.diagonal(spread, 0, -2, -1) if full else spread.reshape(len(spread), -1))
    if full and (np.linalg.eigvalsh(spread / sd[..., None] / sd[..., None, :]) < eps / _BLUR).any():
        cause = "a covariance is so nearly singular"
    elif (np.abs(np.asarray(family.mean, float) - mean) > _BLUR * sd).any():
        cause = "a mean is so large beside its spread"
    else:
        return family
    raise ValueError(
        f"{cause} that {family.mean.dtype} would change the scores: fit again on centred columns "
        "that are not collinear, or enable x64 with jax.config.update('jax_enable_x64', True)"
    )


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
        family = _normal("diag", estimator.theta_, estimator.var_, columns)
        return jb.Mixture(family, weights=estimator.class_prior_)
    family = _normal(estimator.covariance_type, estimator.means_, estimator.covariances_, columns)
    return jb.Mixture(family, weights=estimator.weights_)


def _hmmlearn_normal(kind: str, mean: Any, spread: np.ndarray) -> jb.Family:
    if kind == "spherical":  # hmmlearn keeps a variance for each column, and they may differ.
        spread = spread.reshape(len(spread), -1)
        kind, spread = ("diag", spread) if np.ptp(spread, axis=1).any() else (kind, spread[:, 0])
    return _normal(kind, mean, spread)


def from_hmmlearn(model: Any) -> jb.HMM:
    """A `GaussianHMM`, `GMMHMM`, `CategoricalHMM`, `MultinomialHMM` or `PoissonHMM` as a `jb.HMM`.

    It takes hmmlearn's data, `(N, D)`, with `jb.sequences(X, lengths)` for many sequences. A
    multinomial whose rows differ in their totals scores alike, but needs `trials` to draw rows.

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
        family = _hmmlearn_normal(model.covariance_type, model.means_, np.asarray(model._covars_))
    elif "GMMHMM" in kinds:
        kind, spread = model.covariance_type, np.asarray(model.covars_)
        if kind == "tied":  # within each state
            kind, spread = "full", spread[:, None].repeat(model.n_mix, axis=1)
        mean, spread = (np.concatenate(array) for array in (model.means_, spread))
        parts = _hmmlearn_normal(kind, mean, spread)
        family = jb.Submixture(parts, model.n_mix, weights=model.weights_)
    elif "PoissonHMM" in kinds:
        family = jb.Poisson(model.lambdas_)
    elif "CategoricalHMM" in kinds:
        family = jb.Categorical(np.asarray(model.emissionprob_)[:, None])
    elif "MultinomialHMM" in kinds:
        totals = np.unique(1 if model.n_trials is None else model.n_trials)
        trials = totals[0] if len(totals) == 1 else None
        family = jb.Multinomial(model.emissionprob_, trials=trials)
    else:
        raise TypeError(f"jbayes has no family for the emissions of a {type(model).__name__}")
    return jb.HMM(family, initial=model.startprob_, transition=model.transmat_)
