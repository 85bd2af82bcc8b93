"""What all estimators share: scikit-learn's conventions, checks, and saving."""

import os
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted, validate_data

from .data.models import SavedModel, write_model
from .data.source import Source
from .engine.rowwise import run_writes
from .engine.table import Table
from .errors import InputError
from .preprocessing import Preprocessor, without_skipped
from .readers.dataset import Reading, columns_of, listing, plain
from .readers.inputs import as_rows, as_weights, is_frame, select_columns


def _storable(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _storable(item) for key, item in value.items()}
    if isinstance(value, np.random.RandomState | np.random.Generator):
        return None
    return value if value is None or np.isscalar(value) else np.asarray(value, np.float64)


class Prepared(NamedTuple):
    """Rows that are already as a model takes them."""

    source: Source


class Estimator(BaseEstimator):
    """The base of daskclust's estimators."""

    _saved: ClassVar[tuple[str, ...]]  # The attributes that make a fitted model.
    n_features_in_: int
    labels_: Any

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Learn from `X`: an array of any kind, a dataframe, or a path or URL."""
        raise NotImplementedError

    def check_params(self) -> None:
        """Check all that can be checked without data."""
        raise NotImplementedError

    def plan(self, source: Source, weights: Source | None) -> tuple[Table, int]:
        """Refuse what `fit` would refuse before reading. Give its blocks, and its scratch bytes."""
        raise NotImplementedError

    def fit_predict(self, X: Any, y: Any = None, sample_weight: Any = None) -> Any:
        """Fit, and return `labels_`."""
        return self.fit(X, sample_weight=sample_weight).labels_

    def attach(
        self, preprocessor: Preprocessor, source: Source, reading: dict[str, Any] | None = None
    ) -> Self:
        """Make a fitted preprocessor, whose input was `source`, part of this fitted model."""
        self._adopt_columns(source)
        self.preprocessor_, self.reading_ = preprocessor, reading or {}
        return self

    def _adopt_columns(self, source: Source) -> None:
        """Record the input's columns, once a fit has succeeded."""
        for name in ("feature_names_in_", "preprocessor_", "reading_"):
            self.__dict__.pop(name, None)
        self.n_features_in_ = source.shape[1]
        if source.names is not None:
            self.feature_names_in_ = np.array(source.names, object)

    def reading_hints(self) -> Reading:
        """How to read new files, so that they give the features that this model was fitted on."""
        names = getattr(self, "feature_names_in_", None)
        kept = getattr(self, "reading_", {})
        columns = None if names is None else columns_of(list(names))
        return Reading(kept.get("array"), columns, kept.get("feature_axis"))

    def _new_rows(self, X: Any) -> Source:
        """The rows of new input as the model takes them: the same columns, prepared alike."""
        check_is_fitted(self)
        if isinstance(X, Prepared):
            return X.source
        names, hints = getattr(self, "feature_names_in_", None), self.reading_hints()
        prepares = hasattr(self, "preprocessor_")
        if prepares and is_frame(X) and hints.columns:
            X = select_columns(X, hints.columns)
        source = as_rows(X, hints)
        try:
            if is_frame(X) and not prepares and not source.lazy:
                validate_data(self, X, reset=False, skip_check_array=True)
            elif source.shape[1] != self.n_features_in_:
                raise ValueError(
                    f"X has {source.shape[1]} features, but {type(self).__name__} is expecting "
                    f"{self.n_features_in_} features as input."
                )
            elif (
                names is not None
                and source.names
                and list(map(plain, names)) != list(map(plain, source.names))
            ):
                raise ValueError(
                    f"X has the features {listing(source.names)}, not {listing(list(names))}."
                )
        except ValueError as error:
            raise InputError(f"{error} Give the columns that the model was fitted on.") from None
        return self.preprocessor_.prepare(source) if prepares else source

    def _new_weights(self, source: Source, sample_weight: Any) -> Source | None:
        """Weights for `_new_rows`, given one for each row of the user's input."""
        if source.skips is None:
            return as_weights(sample_weight, source.shape[0])
        weights = as_weights(sample_weight, source.skips.edges[-1])
        return weights and without_skipped(weights, source.skips)

    def prepared(self, X: Any) -> "Prepared":
        """New input, opened and prepared once, for several of this model's methods."""
        return Prepared(self._new_rows(X))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model, without its labels, as a Zarr group that `daskclust.load` reads."""
        check_is_fitted(self)
        state = {name: getattr(self, name) for name in ("n_features_in_", *self._saved)}
        if hasattr(self, "feature_names_in_"):
            state["feature_names_in_"] = self.feature_names_in_.tolist()
        if hasattr(self, "preprocessor_"):
            fitted = {name: getattr(self.preprocessor_, name) for name in Preprocessor._saved}
            state["preprocessor_"] = {"params": self.preprocessor_.get_params(), "state": fitted}
            state["reading_"] = self.reading_
        write_model(
            SavedModel(type(self).__name__, _storable(self.get_params()), state), path, run_writes
        )

    @classmethod
    def restore(cls, saved: SavedModel) -> Self:
        """Rebuild a saved model."""
        model = cls(**saved.params)
        for name in ("n_features_in_", *cls._saved):
            setattr(model, name, saved.state[name])
        if "feature_names_in_" in saved.state:
            model.feature_names_in_ = np.array(saved.state["feature_names_in_"], object)
        if (stored := saved.state.get("preprocessor_")) is not None:
            model.preprocessor_, model.reading_ = (
                Preprocessor(**stored["params"]),
                saved.state["reading_"],
            )
            for name in Preprocessor._saved:
                setattr(model.preprocessor_, name, stored["state"][name])
        return model
