"""Infinite mixtures: sample the posterior over clusterings, and summarise it."""

from jbayes.dp.diagnostics import effective_sample_size, rhat
from jbayes.dp.law import ClusterCounts, num_clusters_pmf
from jbayes.dp.model import Clusters, DPMixture, Posterior
from jbayes.dp.partitions import similarity, summary_partition
from jbayes.dp.predictive import NEW, assign, density, density_band, log_density
from jbayes.dp.sampler import sample_posterior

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
