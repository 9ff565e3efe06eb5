"""Bayesian pattern recognition as pure JAX functions."""

from jbayes import chain, conjugate, crp, datasets, decision, dp, hmm, kmeans, plot, priors, testing
from jbayes.data.encoding import Encoding, encode
from jbayes.data.packing import Sequences, sequences
from jbayes.dp import DPMixture
from jbayes.families import (
    Bernoulli,
    Beta,
    Binomial,
    Categorical,
    Elementwise,
    Family,
    Gamma,
    LogNormal,
    Multinomial,
    MultivariateNormal,
    MultivariateStudentT,
    NegativeBinomial,
    Normal,
    Poisson,
    Product,
    Regression,
    SphericalNormal,
    StudentT,
    Submixture,
    TiedNormal,
    VonMises,
    ZeroInflated,
)
from jbayes.fitting.batches import Batch
from jbayes.fitting.coordinates import unconstrain
from jbayes.fitting.gradient_ascent import optimize
from jbayes.fitting.gradient_checks import GradientCheck, check_gradients
from jbayes.fitting.information import standard_errors
from jbayes.fitting.relabelling import align, sort
from jbayes.fitting.resampling import bootstrap
from jbayes.fitting.result import Fit
from jbayes.fitting.single_start import em, em_step
from jbayes.fitting.streaming import em_stream
from jbayes.latent.logit import Logit
from jbayes.latent.markov import HMM
from jbayes.latent.mixture import Mixture
from jbayes.numerics import constraints
from jbayes.numerics.parameters import parameter
from jbayes.numerics.status import Status
from jbayes.saving import load, register, save
from jbayes.scoring import impute, log_likelihood, log_prob, posterior, sample
from jbayes.search.plan import fit
from jbayes.search.selection import Selection, select

__all__ = [
    "HMM",
    "Batch",
    "Bernoulli",
    "Beta",
    "Binomial",
    "Categorical",
    "DPMixture",
    "Elementwise",
    "Encoding",
    "Family",
    "Fit",
    "Gamma",
    "GradientCheck",
    "LogNormal",
    "Logit",
    "Mixture",
    "Multinomial",
    "MultivariateNormal",
    "MultivariateStudentT",
    "NegativeBinomial",
    "Normal",
    "Poisson",
    "Product",
    "Regression",
    "Selection",
    "Sequences",
    "SphericalNormal",
    "Status",
    "StudentT",
    "Submixture",
    "TiedNormal",
    "VonMises",
    "ZeroInflated",
    "align",
    "bootstrap",
    "chain",
    "check_gradients",
    "conjugate",
    "constraints",
    "crp",
    "datasets",
    "decision",
    "dp",
    "em",
    "em_step",
    "em_stream",
    "encode",
    "fit",
    "hmm",
    "impute",
    "kmeans",
    "load",
    "log_likelihood",
    "log_prob",
    "optimize",
    "parameter",
    "plot",
    "posterior",
    "priors",
    "register",
    "sample",
    "save",
    "select",
    "sequences",
    "sort",
    "standard_errors",
    "testing",
    "unconstrain",
]
