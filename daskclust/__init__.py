"""Clustering for data larger than memory, with scikit-learn's interface."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from .errors import InputError, ResultWarning

if TYPE_CHECKING:
    from . import metrics
    from .dbscan.estimator import DBSCAN
    from .hierarchical.estimator import HierarchicalClustering
    from .kmeans.estimator import KMeans
    from .mixture.estimator import GaussianMixture
    from .preprocessing import Preprocessor
    from .readers.inputs import open_data
    from .storage import load, write_labels

__version__ = "0.1.0"
__all__ = [
    "DBSCAN",
    "GaussianMixture",
    "HierarchicalClustering",
    "InputError",
    "KMeans",
    "Preprocessor",
    "ResultWarning",
    "load",
    "metrics",
    "open_data",
    "write_labels",
]

# Imported on first use, so that the command line starts at once.
_HOMES = {
    "DBSCAN": ".dbscan.estimator",
    "GaussianMixture": ".mixture.estimator",
    "HierarchicalClustering": ".hierarchical.estimator",
    "KMeans": ".kmeans.estimator",
    "Preprocessor": ".preprocessing",
    "load": ".storage",
    "open_data": ".readers.inputs",
    "write_labels": ".storage",
}


def __getattr__(name: str) -> Any:
    if name == "metrics":
        return import_module(".metrics", __name__)
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_HOMES[name], __name__), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
