"""Nested tuples, lists and arrays in one file, with no pickle."""

import json
import os
import sys
from typing import IO, Any

import numpy as np

from ..numeric.jit import Array


def _encode(value: Any, arrays: list[Array]) -> Any:
    if isinstance(value, np.ndarray):
        arrays.append(
            np.frombuffer(np.ascontiguousarray(value).data, np.uint8)
            if value.size
            else np.empty(0, np.uint8)
        )
        return {"array": [len(arrays) - 1, value.dtype.str, value.shape]}
    if isinstance(value, tuple):
        kind = [type(value).__module__, type(value).__name__] if hasattr(value, "_fields") else None
        return {"tuple": [_encode(item, arrays) for item in value], "kind": kind}
    if isinstance(value, list):
        return [_encode(item, arrays) for item in value]
    if isinstance(value, dict):
        return {"dict": {key: _encode(item, arrays) for key, item in value.items()}}
    return value.item() if isinstance(value, np.generic) else value


def _decode(value: Any, arrays: list[Array]) -> Any:
    if isinstance(value, list):
        return [_decode(item, arrays) for item in value]
    if not isinstance(value, dict):
        return value
    if "array" in value:
        number, dtype, shape = value["array"]
        return arrays[number].view(dtype).reshape(shape).copy()
    if "dict" in value:
        return {key: _decode(item, arrays) for key, item in value["dict"].items()}
    items = _decode(value["tuple"], arrays)
    if value["kind"] is None:
        return tuple(items)
    # Only named tuples of this package that are already loaded. Nothing is imported or called.
    module, name = value["kind"]
    kind = getattr(sys.modules[module], name) if module.startswith("daskclust.") else None
    if not (isinstance(kind, type) and issubclass(kind, tuple)) or len(items) != len(kind._fields):  # type: ignore[attr-defined]
        raise ValueError(f"{name} is no record")
    return tuple.__new__(kind, items)


def dump(value: Any, file: IO[bytes]) -> None:
    """Write a value, with checksums."""
    arrays: list[Array] = []
    layout = json.dumps([_encode(value, arrays), [len(array) for array in arrays]])
    np.savez(
        file,
        layout=np.frombuffer(layout.encode(), np.uint8),
        data=np.concatenate([np.empty(0, np.uint8), *arrays]),
    )


def load(path: str | os.PathLike[str]) -> Any:
    """Read what `dump` wrote."""
    with open(path, "rb") as file, np.load(file, allow_pickle=False) as stored:
        layout, sizes = json.loads(stored["layout"].tobytes())
        return _decode(layout, np.split(stored["data"], np.cumsum(sizes, dtype=np.int64)[:-1]))
