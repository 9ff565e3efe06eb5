"""Laws on parameters, for MAP fits, `jb.conjugate` and `jb.DPMixture`."""

from jbayes.bayes.priors.base import Prior
from jbayes.bayes.priors.gamma import Gamma
from jbayes.bayes.priors.normal import MeanAndVariance, NormalInverseGamma
from jbayes.bayes.priors.proportions import Beta, Dirichlet
from jbayes.bayes.priors.wishart import MeanAndCovariance, NormalInverseWishart

__all__ = [
    "Beta",
    "Dirichlet",
    "Gamma",
    "MeanAndCovariance",
    "MeanAndVariance",
    "NormalInverseGamma",
    "NormalInverseWishart",
    "Prior",
]
