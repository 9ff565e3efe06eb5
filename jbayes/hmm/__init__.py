"""Verbs for hidden Markov models."""

from jbayes.hmm.forecasting import forecast
from jbayes.hmm.live import Belief, filter_init, filter_step
from jbayes.hmm.prediction import Forecast
from jbayes.hmm.pseudo_residuals import randomized_residuals, residuals
from jbayes.hmm.recursions import backward, filter, forward, sample_paths, viterbi

__all__ = [
    "Belief",
    "Forecast",
    "backward",
    "filter",
    "filter_init",
    "filter_step",
    "forecast",
    "forward",
    "randomized_residuals",
    "residuals",
    "sample_paths",
    "viterbi",
]
