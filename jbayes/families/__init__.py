"""Laws of one row given its component. Nothing here knows a mixture or a chain."""

from jbayes.families.bernoulli import Bernoulli
from jbayes.families.binomial import Binomial
from jbayes.families.categorical import Categorical
from jbayes.families.elementwise import Elementwise
from jbayes.families.multinomial import Multinomial
from jbayes.families.multivariate import MultivariateNormal, TiedNormal
from jbayes.families.normal import Normal, SphericalNormal
from jbayes.families.poisson import Poisson
from jbayes.families.product import Product
from jbayes.families.protocol import Family

__all__ = [
    "Bernoulli",
    "Binomial",
    "Categorical",
    "Elementwise",
    "Family",
    "Multinomial",
    "MultivariateNormal",
    "Normal",
    "Poisson",
    "Product",
    "SphericalNormal",
    "TiedNormal",
]
