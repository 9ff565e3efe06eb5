"""Bayesian pattern recognition as pure JAX functions."""

from jbayes import crp as crp
from jbayes import priors as priors
