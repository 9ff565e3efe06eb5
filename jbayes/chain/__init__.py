"""The recursions of a hidden Markov chain, exact in float32 and parallel along time."""

from jbayes.chain.arrays import filter, log_likelihood, sample_paths, smooth, stationary, viterbi

__all__ = ["filter", "log_likelihood", "sample_paths", "smooth", "stationary", "viterbi"]
