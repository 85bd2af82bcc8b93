"""What a job needs to know of each algorithm."""

from collections.abc import Callable
from typing import Any, NamedTuple

from ..dbscan.estimator import DBSCAN
from ..estimator import Estimator
from ..hierarchical.estimator import HierarchicalClustering
from ..kmeans.estimator import KMeans
from ..mixture.estimator import GaussianMixture


class Algorithm(NamedTuple):
    """An estimator, its extra outputs from (model, rows), and the attributes worth reporting."""

    estimator: type[Estimator]
    extras: dict[str, Callable[[Any, Any], Any]]
    scores: tuple[str, ...]
    count: str  # The attribute that counts the clusters.


ALGORITHMS = {
    "kmeans": Algorithm(
        KMeans,
        {"distances": KMeans.nearest_distances},
        ("inertia_", "n_iter_", "converged_"),
        "n_clusters",
    ),
    "gmm": Algorithm(
        GaussianMixture,
        {
            "probabilities": GaussianMixture.predict_proba,
            "log_density": GaussianMixture.score_samples,
        },
        ("lower_bound_", "n_iter_", "converged_"),
        "n_components",
    ),
    "dbscan": Algorithm(
        DBSCAN, {"core": lambda model, _: model.core_sample_mask_}, ("eps_",), "n_clusters_"
    ),
    "hierarchical": Algorithm(HierarchicalClustering, {}, (), "n_clusters_"),
}
