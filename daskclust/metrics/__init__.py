"""Measures that describe and judge clusters, all out of core."""

from .agreement import adjusted_rand_score, normalized_mutual_info_score
from .describe import ClusterDescription, cluster_distances, describe_clusters
from .pairwise import pairwise_distances
from .scores import calinski_harabasz_score, davies_bouldin_score, silhouette_score

__all__ = [
    "ClusterDescription",
    "adjusted_rand_score",
    "calinski_harabasz_score",
    "cluster_distances",
    "davies_bouldin_score",
    "describe_clusters",
    "normalized_mutual_info_score",
    "pairwise_distances",
    "silhouette_score",
]
