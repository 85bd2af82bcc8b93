"""Skipping incomplete rows, scaling and PCA: fitted in one pass, applied as rows are read."""

from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from .data.skips import Mask, Skips
from .data.source import ArraySource, DaskSource, ReadSource, Source
from .engine import checkpoint, progress
from .engine.rowwise import map_rows
from .engine.shard import Block, checked_weights, embed
from .engine.table import Table
from .errors import InputError
from .numeric.distances import Points
from .numeric.jit import Array
from .numeric.moments import Moments, column_moments, matrix_moments, merge_moments
from .numeric.norms import bounding_box
from .numeric.spaces import Embedded, Space, result_dtype
from .parameters import require_choice, require_count
from .readers.inputs import as_rows, as_weights


class _Findings(NamedTuple):
    masks: list[Mask]
    moments: Moments
    box: Array


def _examine(block: Block, skip: bool, measure: Any, reader: ReadSource | None) -> _Findings:
    """The block's `labels` are its weights, unchecked, since a missing one skips its row too."""
    rows, weights = block.rows, np.ones(len(block.rows)) if block.labels is None else block.labels
    kept, numbers = np.ones(len(rows), bool), np.arange(block.start, block.start + len(rows))
    if skip:
        kept = ~(np.isnan(rows).any(axis=1) | np.isnan(weights))
        weights = np.where(kept, weights, 0)
    weights = checked_weights(weights, block.start)
    if not kept.all():
        rows, weights, numbers = rows[kept], weights[kept], numbers[kept]
    rows = embed(Space(), rows, numbers, reader)
    shaping = rows if weights.all() else rows[weights > 0]
    return _Findings([Mask.of(kept)], measure(rows, weights), bounding_box(shaping))


def _merge(a: _Findings, b: _Findings) -> _Findings:
    box = np.array([np.minimum(a.box[0], b.box[0]), np.maximum(a.box[1], b.box[1])])
    return _Findings(a.masks + b.masks, merge_moments(a.moments, b.moments), box)


def _apply(rows: Array, offset: Array, scale: Array, axes: Points | None) -> Array:
    scaled = (rows - offset) / scale
    return (scaled if axes is None else axes.dot_products(scaled)).astype(
        result_dtype(rows.dtype), copy=False
    )


def without_skipped(source: Source, skips: Skips) -> Source:
    """The rows that are not skipped."""
    if all(mask.n_kept == mask.n_rows for mask in skips.masks):
        return source
    kept: Source
    if isinstance(source, ArraySource):
        kept = ArraySource(skips.keep(np.asarray(source.array)))
    else:
        kept = DaskSource(skips.keep(source.to_dask(skips.edges)))
        kept.upstream_bytes = 2 * max(mask.n_rows for mask in skips.masks) * source.row_bytes
    kept.skips, kept.names = skips, source.names
    return kept


class Preprocessor(TransformerMixin, BaseEstimator):
    """Prepares rows for clustering, out of core. `fit_model` makes it part of a model.

    Parameters
    ----------
    missing : {"error", "skip"}
        With "skip", a row with a missing value shapes nothing, and gets label -2.
    scale : {"none", "standard", "minmax"}
        A constant column becomes 0.
    pca : int, optional
        The number of principal components to keep, after scaling.

    Attributes
    ----------
    offset_, scale_ : ndarray of shape (n_features,)
        A row becomes (row - offset_) / scale_, and then its product with `components_`.
    components_, explained_variance_ratio_ : ndarray or None
    """

    _saved = ("n_features_in_", "offset_", "scale_", "components_", "explained_variance_ratio_")
    components_: Array | None
    explained_variance_ratio_: Array | None

    def __init__(self, missing: str = "error", scale: str = "none", pca: int | None = None) -> None:
        self.missing = missing
        self.scale = scale
        self.pca = pca

    def check_params(self, model: Any = None) -> None:
        """Check all that can be checked without data."""
        require_choice("missing", self.missing, ("error", "skip"))
        require_choice("scale", self.scale, ("none", "standard", "minmax"))
        if self.pca is not None:
            require_count("pca", self.pca)
        if self._changes_values and getattr(model, "metric", None) in ("geographic", "haversine"):
            raise InputError(
                f"Scaling and PCA would turn latitude and longitude into something else, so they "
                f"cannot go with metric={model.metric!r}. Leave them out."
            )

    def check_width(self, n_features: int) -> None:
        """Check that there are enough features."""
        if (self.pca or 0) > n_features:
            raise InputError(
                f"pca is {self.pca}, but the input has only {n_features} feature(s). Lower it."
            )

    @property
    def _changes_values(self) -> bool:
        return self.scale != "none" or self.pca is not None

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Measure the columns, in one pass."""
        self.fit_prepare(as_rows(X), sample_weight)
        return self

    def transform(self, X: Any) -> Any:
        """The prepared rows, lazy for input that is not in memory. A skipped row is NaN."""
        check_is_fitted(self)
        source = as_rows(X)
        if source.shape[1] != self.n_features_in_:
            raise InputError(
                f"X has {source.shape[1]} features, but Preprocessor is expecting "
                f"{self.n_features_in_} features as input."
            )
        prepared = self.prepare(source)
        values = prepared.array if isinstance(prepared, ArraySource) else prepared.to_dask()
        return prepared.spread(values.astype(result_dtype(values.dtype)))

    def inverse_transform(self, X: Any) -> Array:
        """Prepared rows in memory, such as centres, in the input's own units."""
        check_is_fitted(self)
        rows = np.asarray(X, np.float64)
        return np.asarray(
            (rows if self.components_ is None else rows @ self.components_) * self.scale_
            + self.offset_
        )

    def fit_model(self, model: Any, X: Any, sample_weight: Any = None) -> Any:
        """Fit this, then a daskclust estimator on the prepared rows, and return the estimator.

        Its methods then prepare their input in the same way, also after `save` and `load`.
        """
        self.check_params(model)
        model.check_params()
        source = as_rows(X)
        rows, weights = self.fit_prepare(source, sample_weight)
        return model.fit(rows, sample_weight=weights).attach(self, source)

    def fit_prepare(self, source: Source, sample_weight: Any) -> tuple[Source, Source | None]:
        """Fit, and give the rows and weights that a model should see."""
        self.check_params()
        weights, d = as_weights(sample_weight, source.shape[0]), source.shape[1]
        self.check_width(d)
        self.n_features_in_, self.offset_, self.scale_ = d, np.zeros(d), np.ones(d)
        self.components_ = self.explained_variance_ratio_ = None
        if self.missing == "error" and not self._changes_values:
            return source, weights
        masks, moments, box = checkpoint.remember(
            "columns", partial(self._examine, source, weights, self.pca is not None)
        )
        if moments.weight == 0:
            raise InputError(
                "Every row has a missing value or no weight. Leave out the emptiest columns."
            )
        self._learn(moments, box)
        skips = Skips(masks)
        return self._prepared(source, skips), weights and without_skipped(weights, skips)

    def prepare(self, source: Source) -> Source:
        """The rows that a fitted model should see."""
        if self.missing == "skip":
            return self._prepared(source, Skips(self._examine(source, None, False).masks))
        return self._prepared(source, None)

    def _examine(self, source: Source, weights: Source | None, matrix: bool) -> _Findings:
        d = source.shape[1]
        table = Table(
            source,
            None,
            Embedded(),
            labels=weights,
            work=d * d * matrix,
            summary_bytes=48 * d * d * matrix,
            hold=False,
        )
        examine = partial(
            _examine,
            skip=self.missing == "skip",
            measure=matrix_moments if matrix else column_moments,
            reader=source if isinstance(source, ReadSource) else None,
        )
        with progress.stage("measuring the columns"):
            return table.reduce(examine, _merge)

    def _learn(self, moments: Moments, box: Array) -> None:
        weight, mean, scatter = moments
        variances = (scatter.diagonal() if scatter.ndim == 2 else scatter) / weight
        if self.scale != "none":
            standard = self.scale == "standard"
            self.offset_, spread = (
                (mean, np.sqrt(variances)) if standard else (box[0], box[1] - box[0])
            )
            self.scale_ = np.where((box[1] > box[0]) & (spread > 0), spread, 1)
        if self.pca is not None:
            values, vectors = np.linalg.eigh(scatter / np.outer(self.scale_, self.scale_))
            axes = vectors.T[::-1][: self.pca]
            # As in scikit-learn, each axis points along its largest loading.
            signs = np.sign(axes[np.arange(len(axes)), np.abs(axes).argmax(axis=1)])
            self.offset_, self.components_ = mean, np.ascontiguousarray(axes * signs[:, None])
            self.explained_variance_ratio_ = np.maximum(values[::-1][: self.pca], 0) / (
                values.sum() or 1
            )

    def row_function(self) -> Any:
        """What prepares rows in memory, or None if their values stay as they are."""
        axes = None if self.components_ is None else Points(self.components_)
        return (
            partial(_apply, offset=self.offset_, scale=self.scale_, axes=axes)
            if self._changes_values
            else None
        )

    def _prepared(self, source: Source, skips: Skips | None) -> Source:
        kept = source if skips is None else without_skipped(source, skips)
        if (apply := self.row_function()) is None:
            return kept
        width, dtype = self.pca or source.shape[1], result_dtype(source.dtype)
        skips, kept.skips = kept.skips, None
        values = map_rows(kept, Space(), apply, dtype, width)
        prepared = DaskSource(values) if kept.lazy else ArraySource(values)
        prepared.skips = skips
        prepared.upstream_bytes = (
            kept.upstream_bytes + 2 * prepared.chunk_rows * 8 * source.shape[1]
        )
        return prepared
