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
@pytest.mark.parametrize("estimator", [GaussianMixture(2), KMeans(3), BayesClassifier()], ids=repr)
def test_scikit_learns_own_checks(estimator):
    results = check_estimator(estimator, on_skip=None)
    assert sum(result["status"] == "passed" for result in results) > 35


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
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
