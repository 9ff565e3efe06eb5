"""Infinite mixtures: sample the posterior over clusterings, and summarise it."""

from jbayes.bayes.dp.diagnostics import effective_sample_size, rhat
from jbayes.bayes.dp.law import ClusterCounts, num_clusters_pmf
from jbayes.bayes.dp.model import Clusters, DPMixture, Posterior
from jbayes.bayes.dp.partitions import similarity, summary_partition
from jbayes.bayes.dp.predictive import NEW, assign, density, density_band, log_density
from jbayes.bayes.dp.sampler import sample_posterior

__all__ = [
    "NEW",
    "ClusterCounts",
    "Clusters",
    "DPMixture",
    "Posterior",
    "assign",
    "density",
    "density_band",
    "effective_sample_size",
    "log_density",
    "num_clusters_pmf",
    "rhat",
    "sample_posterior",
    "similarity",
    "summary_partition",
]
