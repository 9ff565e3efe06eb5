"""Bayesian pattern recognition as pure JAX functions."""
