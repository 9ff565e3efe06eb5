"""Bayesian pattern recognition as pure JAX functions."""

from jbayes import crp as crp
from jbayes import kmeans as kmeans
from jbayes import priors as priors
from jbayes import conjugate as conjugate
from jbayes import dp as dp
from jbayes.dp import DPMixture as DPMixture
