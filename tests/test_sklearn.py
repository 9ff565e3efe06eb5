import jax
import numpy as np
import pandas as pd
import pytest
from hmmlearn import hmm
from sklearn import cluster, discriminant_analysis, mixture, naive_bayes
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

import jbayes as jb
from jbayes.sklearn import BayesClassifier, GaussianMixture, KMeans, from_hmmlearn, from_sklearn
from tests.oracles import close

X = jb.datasets.faithful()
Y = np.where(X[:, 0] > 3, "long", "short")
TYPES = ["full", "tied", "diag", "spherical"]


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("estimator", [GaussianMixture(), KMeans(3), BayesClassifier()], ids=repr)
def test_scikit_learns_own_checks(estimator):
    results = check_estimator(estimator, on_skip=None)
    assert sum(result["status"] == "passed" for result in results) > 35


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.slow
def test_the_same_steps_from_the_same_start():
    start = {"weights_init": [0.5, 0.5], "means_init": X[:2], "precisions_init": [np.eye(2)] * 2}
    ours = GaussianMixture(2, tol=0, max_iter=3, **start).fit(X)
    theirs = mixture.GaussianMixture(2, tol=0, max_iter=3, reg_covar=0, **start).fit(X)
    for name in ("weights_", "means_", "covariances_", "precisions_"):
        close(getattr(ours, name), getattr(theirs, name), 1e-9, 1e-9)
    for name in ("predict_proba", "score", "bic", "aic"):
        close(getattr(ours, name)(X), getattr(theirs, name)(X), 1e-9, 1e-9)
    ours, theirs = (
        kind(3, init=X[:3], n_init=1, tol=0).fit(X) for kind in (KMeans, cluster.KMeans)
    )
    for name in ("predict", "transform", "score"):
        close(getattr(ours, name)(X), getattr(theirs, name)(X))


@pytest.mark.slow
def test_the_classifier_is_linear_discriminant_analysis_when_tied():
    ours = BayesClassifier(jb.TiedNormal()).fit(X, Y)
    theirs = discriminant_analysis.LinearDiscriminantAnalysis(solver="lsqr").fit(X, Y)
    close(ours.predict_proba(X), theirs.predict_proba(X))
    assert set(ours.set_params(loss=[[0, 1], [0, 0]]).predict(X)) == {"long"}


@pytest.mark.slow
def test_a_grid_search_over_a_pipeline():
    pipeline = make_pipeline(StandardScaler(), GaussianMixture(random_state=0))
    search = GridSearchCV(pipeline, {"gaussianmixture__n_components": [1, 2]}, cv=2)
    assert search.fit(X).best_params_ == {"gaussianmixture__n_components": 2}


@pytest.mark.parametrize("kind", TYPES)
@pytest.mark.slow
def test_converted_normal_models_score_the_same(kind):
    frame = pd.DataFrame(X, columns=["duration", "wait"])
    theirs = mixture.GaussianMixture(2, covariance_type=kind, random_state=0).fit(frame)
    close(jb.log_prob(from_sklearn(theirs), frame.iloc[:, ::-1]), theirs.score_samples(frame))
    theirs = hmm.GaussianHMM(2, kind, random_state=0).fit(X, [100, 172])
    ours = jb.log_likelihood(from_hmmlearn(theirs), jb.sequences(X, [100, 172]))
    close(ours, theirs.score(X, [100, 172]))
    theirs = hmm.GMMHMM(2, 3, covariance_type=kind, random_state=0, n_iter=3).fit(X)
    close(jb.log_likelihood(from_hmmlearn(theirs), X), theirs.score(X))


@pytest.mark.slow
def test_other_converted_models_score_the_same():
    counts = jb.datasets.earthquakes()[:, None]
    for kind, x in [
        (hmm.PoissonHMM, counts),
        (hmm.CategoricalHMM, counts // 10),
        (hmm.MultinomialHMM, np.hstack([counts, 50 - counts])),
    ]:
        theirs = kind(2, random_state=0).fit(x)
        close(jb.log_likelihood(from_hmmlearn(theirs), x), theirs.score(x))
    theirs = naive_bayes.GaussianNB().fit(X, Y)
    close(jb.posterior(from_sklearn(theirs), X), theirs.predict_proba(X))
    with pytest.raises(TypeError, match="BayesianGaussianMixture"):
        from_sklearn(mixture.BayesianGaussianMixture().fit(X))


@pytest.mark.parametrize("name", ["means_", "weights_", "precisions_cholesky_"])
@pytest.mark.slow
def test_assigned_attributes_are_used(name):
    ours, theirs = (
        kind(2, random_state=0).fit(X) for kind in (GaussianMixture, mixture.GaussianMixture)
    )
    for each in ("weights_", "means_", "covariances_"):
        setattr(ours, each, getattr(theirs, each))
    close(ours.precisions_cholesky_, theirs.precisions_cholesky_)
    for estimator in (ours, theirs):
        setattr(estimator, name, getattr(theirs, name)[::-1].copy())
    close(ours.score_samples(X), theirs.score_samples(X))


def test_models_that_float32_cannot_hold_are_converted_only_with_x64():
    a = np.random.default_rng(0).normal(size=300)
    for kind, x, cause in [
        ("full", 10 * np.column_stack([a, 2 * a + 1]), "nearly singular"),
        ("diag", 1.7e9 + 50 + a[:, None], "large beside its spread"),
    ]:
        theirs = hmm.GaussianHMM(1, kind).fit(x - x.mean(axis=0))
        theirs.means_ = theirs.means_ + x.mean(axis=0)
        with pytest.raises(ValueError, match=f"{cause}.*x64"):
            from_hmmlearn(theirs)
        with jax.enable_x64():
            close(jb.log_likelihood(from_hmmlearn(theirs), x), theirs.score(x))


def test_unequal_spherical_columns_and_ragged_trials():
    theirs = hmm.GaussianHMM(2, "spherical", random_state=0).fit(X)
    theirs.covars_ = [[1.0, 30.0], [2.0, 50.0]]
    close(jb.log_likelihood(from_hmmlearn(theirs), X), theirs.score(X))
    counts = np.column_stack([jb.datasets.earthquakes(), np.arange(107) % 5])
    theirs = hmm.MultinomialHMM(2, random_state=0).fit(counts)
    close(jb.log_likelihood(from_hmmlearn(theirs), counts), theirs.score(counts))
    with pytest.raises(ValueError, match="no one total"):
        jb.sample(jax.random.key(0), from_hmmlearn(theirs), 3)
