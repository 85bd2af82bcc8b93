"""Whatever a user passes as rows or weights, as a checked `Source`."""

import os
from typing import Any

import dask
import dask.array as da
import numpy as np
import scipy.sparse
import zarr

from ..errors import InputError, InputTypeError
from .source import ArraySource, DaskSource, Source
from .zarr_source import ZarrSource, open_zarr


def open_source(
    path: str | os.PathLike[str],
    *,
    array: str | None = None,
    missing_chunks: str = "error",
    storage_options: dict[str, Any] | None = None,
) -> ZarrSource:
    """Open stored rows."""
    source = ZarrSource(open_zarr(path, array, storage_options), missing_chunks)
    _require_matrix(source)
    return source


def open_data(
    path: str | os.PathLike[str],
    *,
    array: str | None = None,
    missing_chunks: str = "error",
    storage_options: dict[str, Any] | None = None,
) -> da.Array:
    """Open a 2-D Zarr array as a Dask array whose chunks hold whole rows.

    Parameters
    ----------
    path : path or fsspec URL
        A Zarr array or group, in format 2 or 3.
    array : str, optional
        The array to read from a group that has several 2-D arrays.
    missing_chunks : {"error", "fill"}
        Whether an absent chunk is an error or holds the fill value. One whose fill is NaN
        or the `_FillValue` attribute always reads as NaN.
    storage_options : dict, optional
        Passed to fsspec.
    """
    return open_source(
        path, array=array, missing_chunks=missing_chunks, storage_options=storage_options
    ).to_dask()


def as_rows(X: Any) -> Source:
    """The rows to cluster."""
    source = as_source(X, "X")
    _require_matrix(source)
    return source


def as_weights(sample_weight: Any, n_rows: int) -> Source | None:
    """One weight for each row, or None."""
    if sample_weight is None:
        return None
    if isinstance(sample_weight, int | float | np.number):
        return ArraySource(np.broadcast_to(sample_weight, n_rows))
    source = as_source(sample_weight, "sample_weight")
    _require_real(source, "sample_weight")
    if source.shape != (n_rows,):
        raise InputError(
            f"sample_weight has shape {source.shape}, but the input has {n_rows} rows. "
            f"Give one weight a row, in shape ({n_rows},)."
        )
    return source


def as_labels(labels: Any, n_rows: int | None, name: str) -> Source:
    """One integer for each row. Labels in memory may be of any kind, and are then numbered."""
    lazy = isinstance(labels, str | os.PathLike | zarr.Array | Source) or dask.is_dask_collection(
        labels
    )
    if not lazy and (labels := np.asarray(labels)).dtype.kind not in "iub" and labels.ndim == 1:
        if labels.dtype.kind == "f" and not (labels == labels.round()).all():
            raise InputError(
                f"{name} holds NaN or fractions. Give whole numbers, with -1 for noise."
            )
        numeric = labels.dtype.kind == "f"
        labels = (
            labels.astype(np.int64)
            if numeric
            else np.unique(labels.astype(str), return_inverse=True)[1]
        )
    source = as_source(labels, name)
    if len(source.shape) != 1 or source.shape[0] == 0 or source.dtype.kind not in "iub":
        raise InputError(
            f"{name} must be a 1-D array of integers, not {source.dtype} of shape {source.shape}."
        )
    if n_rows is not None and source.shape[0] != n_rows:
        raise InputError(
            f"There are {source.shape[0]:,} {name} for {n_rows:,} rows. Give one for each row."
        )
    return source


def as_source(value: Any, name: str) -> Source:
    """An array of any shape."""
    if isinstance(value, Source):
        return value
    if isinstance(value, str | os.PathLike):
        return ZarrSource(open_zarr(value, None, None))
    if isinstance(value, zarr.Array):
        return ZarrSource(value)
    if hasattr(value, "to_dask_array"):
        value = value.to_dask_array(lengths=True)
    elif hasattr(value, "dims") and isinstance(getattr(value, "data", None), da.Array):
        value = value.data  # Converting an xarray would load it.
    values = value._meta if isinstance(value, da.Array) else value
    if scipy.sparse.issparse(values) or type(values).__module__.startswith("sparse."):
        raise InputTypeError(
            f"{name} is sparse, and sparse input is not supported. Reduce it to a few dense "
            "columns first, with TruncatedSVD for example."
        )
    if isinstance(value, da.Array):
        return DaskSource(value)
    return ArraySource(_as_array(value, name))


def _as_array(value: Any, name: str) -> Any:
    if np.ma.is_masked(value):
        return np.ma.filled(value.astype(np.float64), np.nan)
    try:
        array = value if isinstance(value, np.memmap) else np.asarray(value)
        return array.astype(np.float64) if array.dtype == object else array
    except (TypeError, ValueError) as error:
        raise InputTypeError(
            f"{name} must hold only numbers, in rows of equal length: {error}"
        ) from error


def _require_real(source: Source, name: str) -> None:
    if source.dtype.kind not in "biuf":
        cause = "Complex data not supported. " if source.dtype.kind == "c" else ""
        raise InputError(f"{cause}{name} has dtype {source.dtype}. Convert it to real numbers.")


def _require_matrix(source: Source) -> None:
    # The wording is scikit-learn's, which its estimator checks look for.
    _require_real(source, "The input")
    if len(source.shape) != 2:
        raise InputError(
            f"Expected a 2D array of rows by features, got shape {source.shape}. Reshape your "
            "data so that each row is a sample: reshape(-1, 1) if there is one feature."
        )
    if source.shape[0] == 0:
        raise InputError(
            f"The input has no rows: 0 sample(s) (shape={source.shape}) while a minimum of 1 "
            "is required. Check the step that made it."
        )
    if source.shape[1] == 0:
        raise InputError(
            f"The input has 0 feature(s) (shape={source.shape}) while a minimum of 1 is required."
        )
