"""What all estimators share: scikit-learn's conventions, checks, and saving."""

import os
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted, validate_data

from .data.inputs import as_rows
from .data.models import SavedModel, write_model
from .data.source import Source
from .engine.rowwise import run_writes
from .errors import InputError


def _storable(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _storable(item) for key, item in value.items()}
    if isinstance(value, np.random.RandomState | np.random.Generator):
        return None
    return value if value is None or np.isscalar(value) else np.asarray(value, np.float64)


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

    def fit_predict(self, X: Any, y: Any = None, sample_weight: Any = None) -> Any:
        """Fit, and return `labels_`."""
        return self.fit(X, sample_weight=sample_weight).labels_

    def _adopt_columns(self, X: Any, source: Source) -> None:
        """Record the input's columns, once a fit has succeeded."""
        self._match_columns(X, source, reset=True)

    def _new_rows(self, X: Any) -> Source:
        check_is_fitted(self)
        source = as_rows(X)
        try:
            self._match_columns(X, source, reset=False)
        except ValueError as error:
            raise InputError(f"{error} Give the columns that the model was fitted on.") from None
        return source

    def _match_columns(self, X: Any, source: Source, reset: bool) -> None:
        named = hasattr(X, "columns") and not source.lazy
        stand_in = X if named else np.empty((0, source.shape[1]))
        validate_data(self, stand_in, reset=reset, skip_check_array=True)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model, without its labels, as a Zarr group that `daskclust.load` reads."""
        check_is_fitted(self)
        state = {name: getattr(self, name) for name in ("n_features_in_", *self._saved)}
        if hasattr(self, "feature_names_in_"):
            state["feature_names_in_"] = self.feature_names_in_.tolist()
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
        return model
