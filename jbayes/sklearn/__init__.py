"""scikit-learn estimators, and conversion of fitted scikit-learn and hmmlearn models."""

from jbayes.sklearn.classifier import BayesClassifier
from jbayes.sklearn.cluster import KMeans
from jbayes.sklearn.conversion import from_hmmlearn, from_sklearn
from jbayes.sklearn.mixture import GaussianMixture

__all__ = ["BayesClassifier", "GaussianMixture", "KMeans", "from_hmmlearn", "from_sklearn"]
