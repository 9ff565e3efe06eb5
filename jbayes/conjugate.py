"""Exact Bayesian inference for a family under its conjugate prior."""

from jbayes.bayes.conjugate.description import interval, log_density, mean, mode, sample
from jbayes.bayes.conjugate.learning import (
    log_evidence,
    log_predictive,
    update,
    update_sequentially,
)

__all__ = [
    "interval",
    "log_density",
    "log_evidence",
    "log_predictive",
    "mean",
    "mode",
    "sample",
    "update",
    "update_sequentially",
]
