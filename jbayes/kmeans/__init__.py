"""k-means clustering."""

from jbayes.kmeans.clustering import assign, fit, lloyd, seed
from jbayes.kmeans.runs import Clustering

__all__ = ["Clustering", "assign", "fit", "lloyd", "seed"]
