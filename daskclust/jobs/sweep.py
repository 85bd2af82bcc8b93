"""Choosing the number of clusters. All values share one sample, so the reads do not multiply."""

import warnings
from typing import Any, NamedTuple

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from ..data.source import Source
from ..engine import checkpoint, progress
from ..engine.schedulers import in_this_process
from ..engine.survey import survey
from ..engine.table import Table
from ..errors import InputError
from ..hierarchical.estimator import HierarchicalClustering
from ..metrics import silhouette_score
from ..mixture.estimator import GaussianMixture, log_likelihoods
from ..numeric.jit import Array
from ..numeric.sampling import Sample, by_weight
from ..parameters import require_rows

_SAMPLE_ROWS, _ROWS_PER_CLUSTER = 2**17, 256
_SILHOUETTE_ROWS, _MOST_SILHOUETTE_ROWS = 10_000, 50_000


class Sweep(NamedTuple):
    """A score for each value. None where a value has none."""

    parameter: str
    values: list[int]
    measure: str
    scores: list[float | None]
    best: int
    estimated: bool


def _bics(models: list[Any], sample: Sample, table: Table) -> list[float | None]:
    """Each mixture is fitted to the sample, and one more pass scores them all on all rows."""
    with in_this_process():
        for model in models:
            model.fit(sample.rows, sample_weight=sample.weights)
    totals, weight = log_likelihoods(models, table.source, table.weights)
    return [
        float(model.n_parameters * np.log(weight) - 2 * total)
        for model, total in zip(models, totals, strict=True)
    ]


def _silhouettes(models: list[Any], sample: Sample, rows: Array) -> list[float | None]:
    first, scores = models[0], list[float | None]()
    options = {key: first.get_params().get(key) for key in ("metric", "p", "metric_params")}
    is_tree = isinstance(first, HierarchicalClustering)
    with in_this_process():
        for model in models:
            if model is first or not is_tree:
                model.fit(sample.rows, sample_weight=sample.weights)
            labels = first.cut(model.n_clusters, X=rows) if is_tree else model.predict(rows)
            scored = 1 < len(np.unique(labels)) < len(rows)
            scores.append(silhouette_score(rows, labels, **options) if scored else None)
    return scores


def sweep(models: list[Any], parameter: str, rows: Source, weights: Source | None) -> Sweep:
    """Score estimators that differ in one parameter, in rising order of it."""
    values = [getattr(model, parameter) for model in models]
    require_rows(rows.shape[0], parameter, values[-1])
    table = Table(rows, weights, work=10**4, hold=False)
    size = max(
        4 * values[-1],
        min(max(_SAMPLE_ROWS, _ROWS_PER_CLUSTER * values[-1]), table.affordable_rows // 2),
    )
    found = survey(table, size, models[0].random_state)
    if (distinct := len(found.sample.rows)) < values[-1]:
        raise InputError(
            f"The input has only {distinct} distinct rows. Take larger values out of {parameter}."
        )
    with (
        checkpoint.suspended(),
        progress.stage(f"choosing {parameter}", 50),
        warnings.catch_warnings(),
    ):
        warnings.simplefilter("ignore", ConvergenceWarning)  # The final fit warns for itself.
        if isinstance(models[0], GaussianMixture):
            measure, sign, estimated = "bic", -1, not found.complete
            scores = _bics(models, found.sample, table)
        else:
            count = min(
                found.n_weighted, max(_SILHOUETTE_ROWS, 20 * values[-1]), _MOST_SILHOUETTE_ROWS
            )
            measure, sign = "silhouette", 1
            estimated = count < found.n_weighted or weights is not None
            scored = found.sample.rows[by_weight(found.sample.weights, count)]
            scores = _silhouettes(models, found.sample, scored)
    best = int(np.argmax([-np.inf if score is None else sign * score for score in scores]))
    return Sweep(parameter, values, measure, scores, values[best], estimated)
