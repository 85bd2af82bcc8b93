"""What all estimators share: scikit-learn's conventions, checks, and saving."""

import os
from numbers import Integral, Real
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import BaseEstimator, ClusterMixin
from sklearn.utils.validation import check_is_fitted, validate_data

from .data.inputs import as_rows
from .data.models import SavedModel, write_model
from .data.source import Source
from .errors import InputError


def require_count(name: str, value: Any, least: int = 1) -> int:
    """Check a parameter that counts something."""
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise InputError(f"{name} must be a whole number of at least {least}, not {value!r}.")
    return int(value)


def require_number(name: str, value: Any, least: float = 0) -> float:
    """Check a real parameter."""
    if isinstance(value, bool) or not isinstance(value, Real) or not least <= float(value) < np.inf:
        raise InputError(f"{name} must be a finite number of at least {least}, not {value!r}.")
    return float(value)


def require_choice(name: str, value: Any, choices: tuple[str, ...]) -> str:
    """Check a parameter that names a method."""
    if not isinstance(value, str) or value not in choices:
        raise InputError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}.")
    return value


def require_array(name: str, value: Any, shape: tuple[int, ...]) -> Any:
    """Check a parameter that holds finite numbers, and give them in float64."""
    try:
        array = np.array(value, np.float64, order="C")
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must be an array of numbers, of shape {shape}.") from error
    if array.shape != shape:
        raise InputError(f"The shape of {name} is {array.shape}, but it must be {shape}.")
    if not np.isfinite(array).all():
        raise InputError(f"{name} holds NaN or infinity. Give finite numbers.")
    return array


def generator_for(random_state: Any) -> np.random.Generator:
    """Random numbers for one fit. None follows NumPy's global seed, as in scikit-learn."""
    if isinstance(random_state, np.random.Generator):
        return random_state
    if random_state is None or isinstance(random_state, np.random.RandomState):
        random_state = (random_state or np.random).randint(2**31 - 1)
    return np.random.default_rng(require_count("random_state", random_state, 0))


def _storable(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _storable(item) for key, item in value.items()}
    if isinstance(value, np.random.RandomState | np.random.Generator):
        return None
    return value if value is None or np.isscalar(value) else np.asarray(value, np.float64)


class Estimator(ClusterMixin, BaseEstimator):
    """The base of daskclust's estimators."""

    _saved: ClassVar[tuple[str, ...]]  # The attributes that make a fitted model.
    n_features_in_: int
    labels_: Any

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
        write_model(SavedModel(type(self).__name__, _storable(self.get_params()), state), path)

    @classmethod
    def restore(cls, saved: SavedModel) -> Self:
        """Rebuild a saved model."""
        model = cls(**saved.params)
        for name in ("n_features_in_", *cls._saved):
            setattr(model, name, saved.state[name])
        if "feature_names_in_" in saved.state:
            model.feature_names_in_ = np.array(saved.state["feature_names_in_"], object)
        return model
