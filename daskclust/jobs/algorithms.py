"""What a job needs to know of each algorithm."""

from typing import NamedTuple

from ..estimator import Estimator
from ..kmeans.estimator import KMeans


class Algorithm(NamedTuple):
    """An estimator, the method behind each extra output, and the attributes worth reporting."""

    estimator: type[Estimator]
    extras: dict[str, str]
    scores: tuple[str, ...]


ALGORITHMS = {
    "kmeans": Algorithm(
        KMeans, {"distances": "nearest_distances"}, ("inertia_", "n_iter_", "converged_")
    ),
}
