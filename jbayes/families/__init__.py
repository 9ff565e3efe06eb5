"""Laws of one row given its component. Nothing here knows a mixture or a chain."""

from jbayes.families.bernoulli import Bernoulli
from jbayes.families.beta import Beta
from jbayes.families.binomial import Binomial
from jbayes.families.categorical import Categorical
from jbayes.families.elementwise import Elementwise
from jbayes.families.gamma import Gamma
from jbayes.families.log_normal import LogNormal
from jbayes.families.multinomial import Multinomial
from jbayes.families.multivariate import MultivariateNormal, TiedNormal
from jbayes.families.multivariate_student import MultivariateStudentT
from jbayes.families.negative_binomial import NegativeBinomial
from jbayes.families.normal import Normal, SphericalNormal
from jbayes.families.poisson import Poisson
from jbayes.families.product import Product
from jbayes.families.protocol import Family
from jbayes.families.regression import Regression
from jbayes.families.student import StudentT
from jbayes.families.submixture import Submixture
from jbayes.families.von_mises import VonMises
from jbayes.families.zero_inflated import ZeroInflated

__all__ = [
    "Bernoulli",
    "Beta",
    "Binomial",
    "Categorical",
    "Elementwise",
    "Family",
    "Gamma",
    "LogNormal",
    "Multinomial",
    "MultivariateNormal",
    "MultivariateStudentT",
    "NegativeBinomial",
    "Normal",
    "Poisson",
    "Product",
    "Regression",
    "SphericalNormal",
    "StudentT",
    "Submixture",
    "TiedNormal",
    "VonMises",
    "ZeroInflated",
]
