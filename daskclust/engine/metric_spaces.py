"""From a metric's name to its space, measuring the data where the metric needs that."""

from typing import Any

import numpy as np

from ..data.source import Source
from ..errors import InputError
from ..numeric.jit import Array
from ..numeric.spaces import Space, Sphere, Whitened
from .survey import measure_scatter
from .table import Table


def check_metric_params(metric: str, metric_params: Any) -> None:
    """Refuse parameters that a metric does not have."""
    allowed = {"VI"} if metric == "mahalanobis" else set()
    if metric_params is not None and not (
        isinstance(metric_params, dict) and set(metric_params) <= allowed
    ):
        cure = "{'VI': an inverse covariance} or None" if allowed else "None"
        raise InputError(f"With metric={metric!r}, metric_params must be {cure}.")


def fit_whitening(
    metric: str, metric_params: Any, source: Source, weights: Source | None
) -> Array | None:
    """For Mahalanobis distance, the mean stacked on the whitening factor. Otherwise None."""
    if metric != "mahalanobis":
        return None
    d = source.shape[1]
    if metric_params:
        space = Whitened.given(metric_params["VI"], np.zeros(d))
    else:
        table = Table(source, weights, work=d * d, summary_bytes=48 * d * d, hold=False)
        space = Whitened.of_data(measure_scatter(table))
    return np.vstack([space.mean, space.factor])


def space_for(metric: str, whitening: Array | None) -> Space:
    """The space in which a metric is Euclidean."""
    if whitening is not None:
        return Whitened(whitening[0], whitening[1:])
    return Sphere(metric == "correlation") if metric in ("cosine", "correlation") else Space()
