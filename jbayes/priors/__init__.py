"""Laws on parameters, for MAP fits, `jb.conjugate` and `jb.DPMixture`."""

from jbayes.priors.base import Prior
from jbayes.priors.gamma import Gamma
from jbayes.priors.normal import MeanAndVariance, NormalInverseGamma
from jbayes.priors.proportions import Beta, Dirichlet
from jbayes.priors.wishart import MeanAndCovariance, NormalInverseWishart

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
