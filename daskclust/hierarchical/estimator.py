"""`HierarchicalClustering`, with scikit-learn's interface."""

from collections.abc import Callable
from functools import partial
from typing import Any, Self

import dask.array as da
import numpy as np
from sklearn.base import ClusterMixin
from sklearn.utils.validation import check_is_fitted

from ..data.source import Source
from ..engine.metric_spaces import (
    DISTANCES,
    check_metric_params,
    fit_whitening,
    power_of,
    space_for,
)
from ..engine.schedulers import current_scheduler
from ..engine.shard import Block
from ..engine.survey import require_weight
from ..engine.table import Table
from ..errors import InputError
from ..estimator import Estimator
from ..kmeans.fit import Settings, fit_kmeans, kmeans_table, label_by_nearest
from ..numeric.jit import Array
from ..numeric.linkage import LINKAGES, matrix_bytes
from ..numeric.nearest import nearest_labels
from ..numeric.sampling import Sample, join
from ..numeric.spaces import Space
from ..numeric.sums import group_weights
from ..parameters import (
    check_random_state,
    generator_for,
    require_choice,
    require_count,
    require_kind,
    require_number,
    require_rows,
)
from ..readers.inputs import as_rows, as_weights
from . import plot, tree

# The leaves only need to tile the data, which later iterations hardly improve.
_PRE_PASS_ITERATIONS = 2


def _as_sample(block: Block) -> Sample:
    return Sample(block.rows, block.weights)


def _relabel(leaves: Any, clusters: Array) -> Any:
    look_up = partial(tree.clusters_of, clusters=clusters)
    return (
        leaves.map_blocks(look_up, meta=clusters[:0])
        if isinstance(leaves, da.Array)
        else look_up(leaves)
    )


def _check_stopping_rule(n_clusters: Any, distance_threshold: Any) -> None:
    if n_clusters is not None and distance_threshold is not None:
        raise InputError("Give n_clusters or distance_threshold, not both. Set the other to None.")
    if n_clusters is not None:
        require_count("n_clusters", n_clusters)
    if distance_threshold is not None:
        require_number("distance_threshold", distance_threshold)


class HierarchicalClustering(ClusterMixin, Estimator):
    """A tree of clusters over k-means centroids, each counting as the rows that it stands for.

    Parameters
    ----------
    n_clusters : int, optional
    distance_threshold : float, optional
        Merges at this height or above are not made. With neither, there are 2 clusters.
    linkage : {"ward", "single", "complete", "average", "centroid"}
    metric : str, default="euclidean"
        "euclidean", "manhattan", "chebyshev", "minkowski", "mahalanobis", "correlation" or
        "cosine". Ward and centroid linkage need "euclidean" or "mahalanobis".
    p : float, optional
        The power of "minkowski", 2 by default.
    metric_params : dict, optional
        For "mahalanobis", `{"VI": inverse_covariance}` in place of the data's own.
    n_centroids : int, default=1024
        The most leaves. With no more rows than this, the rows are the leaves.
    strategy : {"agglomerative", "divisive"}
        "divisive" needs Ward linkage. A split's height is √(2 × the error of what it splits).
    random_state : int, RandomState or Generator, optional

    Attributes
    ----------
    centroids_, centroid_weights_ : ndarray
        The leaves, and their rows or total weight.
    linkage_matrix_ : ndarray of shape (n_leaves - 1, 4)
        In SciPy's format, so the last column counts leaves.
    node_weights_ : ndarray of shape (n_leaves - 1,)
        The rows, or total weight, under each merge.
    centroid_labels_ : ndarray of shape (n_leaves,)
    labels_ : ndarray, or a lazy Dask array for input that is not in memory
    n_clusters_ : int
    """

    _saved = (
        "centroids_",
        "centroid_weights_",
        "centroid_labels_",
        "linkage_matrix_",
        "node_weights_",
        "n_clusters_",
        "_whitening",
    )

    def __init__(
        self,
        n_clusters: int | None = None,
        *,
        distance_threshold: float | None = None,
        linkage: str = "ward",
        metric: str = "euclidean",
        p: float | None = None,
        metric_params: dict[str, Any] | None = None,
        n_centroids: int = 1024,
        strategy: str = "agglomerative",
        random_state: Any = None,
    ) -> None:
        self.n_clusters = n_clusters
        self.distance_threshold = distance_threshold
        self.linkage = linkage
        self.metric = metric
        self.p = p
        self.metric_params = metric_params
        self.n_centroids = n_centroids
        self.strategy = strategy
        self.random_state = random_state

    fit_predict = Estimator.fit_predict

    def check_params(self) -> None:
        """Check all that can be checked without data."""
        _check_stopping_rule(self.n_clusters, self.distance_threshold)
        require_choice("linkage", self.linkage, tuple(LINKAGES))
        require_choice("metric", self.metric, DISTANCES)
        require_choice("strategy", self.strategy, ("agglomerative", "divisive"))
        require_count("n_centroids", self.n_centroids)
        check_metric_params(self.metric, self.metric_params, self.p)
        check_random_state(self.random_state)
        euclidean = self._power == 2 and self.metric not in ("cosine", "correlation")
        if self.linkage in ("ward", "centroid") and not euclidean:
            raise InputError(
                f"{self.linkage} linkage is not defined for the {self.metric} distance. Use "
                "linkage='average', or the euclidean or mahalanobis distance."
            )
        if self.strategy == "divisive" and self.linkage != "ward":
            raise InputError("strategy='divisive' splits by error, so it needs linkage='ward'.")
        if (self._wanted or 1) > self.n_centroids:
            raise InputError(
                f"There are more clusters ({self._wanted}) than centroids ({self.n_centroids}). "
                "Raise n_centroids."
            )

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Build the tree of `X`: an array of any kind, a dataframe, or a path or URL."""
        self.check_params()
        source = as_rows(X)
        weights = as_weights(sample_weight, source.shape[0])
        most = self._count_leaves(source)
        whitening = fit_whitening(self.metric, self.metric_params, source, weights)
        space = space_for(self.metric, whitening, precise=source.shape[0] == most)
        reduce = self._rows_as_leaves if source.shape[0] == most else self._centroids_as_leaves
        leaves, leaf_weights, leaf_of_row = reduce(source, weights, space)
        matrix, node_weights = tree.build(
            leaves, leaf_weights, self.linkage, self.strategy, self._power, space
        )
        centroids = space.to_input(leaves)
        labels = self._cut(matrix, centroids, self._wanted, self.distance_threshold)

        self._adopt_columns(source)
        self._whitening = whitening
        self.centroids_, self.centroid_weights_ = centroids, leaf_weights
        self.linkage_matrix_, self.node_weights_ = matrix, node_weights
        self.centroid_labels_, self.n_clusters_ = labels, int(labels.max()) + 1
        self._leaf_of_row = (
            self._nearest_leaves(source) if leaf_of_row is None else source.spread(leaf_of_row)
        )
        self.labels_ = _relabel(self._leaf_of_row, labels)
        return self

    def plan(self, source: Source, weights: Source | None) -> tuple[Table, int]:
        return kmeans_table(source, weights, Space(), self._count_leaves(source), hold=False), 0

    def _count_leaves(self, source: Source) -> int:
        require_rows(source.shape[0], "n_clusters", self._wanted or 1)
        most = min(self.n_centroids, source.shape[0])
        current_scheduler().budget.require(
            matrix_bytes(most, LINKAGES[self.linkage]) + 32 * most * source.shape[1],
            f"the distance matrix of {most:,} leaves",
            "lower n_centroids, or use ward, single or centroid linkage, which need no matrix",
        )
        return int(most)

    def predict(self, X: Any) -> Any:
        """The cluster of each row's nearest leaf, by the pre-pass's distance."""
        return _relabel(self._nearest_leaves(self._new_rows(X)), self.centroid_labels_)

    def cut(
        self, n_clusters: int | None = None, distance_threshold: float | None = None, X: Any = None
    ) -> Any:
        """Labels from another cut of the tree, for the fitted rows or for `X`."""
        check_is_fitted(self)
        _check_stopping_rule(n_clusters, distance_threshold)
        if X is None and not hasattr(self, "_leaf_of_row"):
            raise InputError("A saved model has no rows of its own. Pass them as X.")
        wanted = 2 if n_clusters is None and distance_threshold is None else n_clusters
        labels = self._cut(self.linkage_matrix_, self.centroids_, wanted, distance_threshold)
        return _relabel(
            self._leaf_of_row if X is None else self._nearest_leaves(self._new_rows(X)), labels
        )

    def plot_dendrogram(self, ax: Any = None, *, max_leaves: int = 40, colour: Any = None) -> Any:
        """Draw the top of the tree, with row counts and the cut. Return the Matplotlib axes.

        `colour` maps a label to a Matplotlib colour string.
        """
        from matplotlib.axes import Axes  # Slow to import.

        check_is_fitted(self)
        require_count("max_leaves", max_leaves, 2)
        require_kind("ax", ax, Axes | None, "Matplotlib axes")
        require_kind("colour", colour, Callable | None, "a function from a label to a colour")
        matrix = self.linkage_matrix_
        if len(matrix) == 0:
            raise InputError("The tree has one leaf, so there is nothing to draw.")
        if ax is None:
            from matplotlib import pyplot

            ax = pyplot.subplots(figsize=(9, 4.5), layout="constrained")[1]
        height = self.distance_threshold
        if height is None:
            steps = np.r_[0, matrix[:, 2], 1.05 * matrix[:, 2].max()]
            height = steps[len(steps) - 1 - self.n_clusters_ :][:2].mean()
        weights = np.r_[self.centroid_weights_, self.node_weights_]
        plot.draw(
            ax,
            matrix,
            weights,
            self.centroid_labels_,
            height,
            max_leaves,
            colour or (lambda label: f"C{label % 10}"),
        )
        return ax

    @property
    def _power(self) -> float:
        return power_of(self.metric, self.p, self.metric_params)

    @property
    def _wanted(self) -> int | None:
        return 2 if self.n_clusters is None and self.distance_threshold is None else self.n_clusters

    @staticmethod
    def _cut(
        matrix: Array, leaves: Array, n_clusters: int | None, threshold: float | None
    ) -> Array:
        if (n_clusters or 1) > len(leaves):
            raise InputError(
                f"There are more clusters ({n_clusters}) than centroids ({len(leaves)}), which "
                "are at most the distinct rows of positive weight. Ask for fewer clusters."
            )
        return tree.cut_leaves(matrix, leaves, tree.merges_made(matrix, n_clusters, threshold))

    def _rows_as_leaves(
        self, source: Source, weights: Source | None, space: Space
    ) -> tuple[Array, Array, Any]:
        rows, row_weights = join(*Table(source, weights, space, hold=False).gather(_as_sample))
        require_weight(row_weights.sum())
        kept = row_weights > 0
        leaves, leaf_of_row = rows[kept].astype(np.float64), (kept.cumsum() - 1).astype(np.int32)
        if not kept.all():
            leaf_of_row[~kept] = nearest_labels(rows[~kept], leaves)
        lazy = da.from_array(leaf_of_row, source.to_dask().chunks[:1]) if source.lazy else None
        return leaves, row_weights[kept], leaf_of_row if lazy is None else lazy

    def _centroids_as_leaves(
        self, source: Source, weights: Source | None, space: Space
    ) -> tuple[Array, Array, Any]:
        settings = Settings(int(self.n_centroids), "auto", 1, _PRE_PASS_ITERATIONS, 1e-4)
        table = kmeans_table(source, weights, space, settings.k, hold=True)
        fitted = fit_kmeans(table, settings, generator_for(self.random_state))
        totals = group_weights(fitted.sums)
        kept = totals > 0
        # A row of weight 0 may have gone to a centre that is now dropped.
        reusable = fitted.labels is not None and kept.all()
        return fitted.descent.centres[kept], totals[kept], fitted.labels if reusable else None

    def _nearest_leaves(self, source: Source) -> Any:
        space = space_for(self.metric, self._whitening)
        return label_by_nearest(source, space, space.from_input(self.centroids_))
