"""The recursions of a hidden Markov chain, on plain arrays."""

from jbayes.chain.arrays import filter, log_likelihood, sample_paths, smooth, stationary, viterbi

__all__ = ["filter", "log_likelihood", "sample_paths", "smooth", "stationary", "viterbi"]
