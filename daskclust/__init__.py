"""Clustering for data larger than memory, with scikit-learn's interface."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from .errors import InputError

if TYPE_CHECKING:
    from .data.inputs import open_data
    from .kmeans.estimator import KMeans
    from .storage import load, write_labels

__version__ = "0.1.0"
__all__ = ["InputError", "KMeans", "load", "open_data", "write_labels"]

# Imported on first use, so that the command line starts at once.
_HOMES = {
    "KMeans": ".kmeans.estimator",
    "load": ".storage",
    "open_data": ".data.inputs",
    "write_labels": ".storage",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_HOMES[name], __name__), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
