"""Zarr arrays, read in whole chunks, with absent and damaged chunks reported by name."""

import base64
import dataclasses
import itertools
import os
import struct
import uuid
from collections.abc import Iterator, Sequence
from typing import Any

import dask.array as da
import numpy as np
import zarr
from zarr.errors import BaseZarrError

from ..errors import InputError
from ..numeric.jit import Array
from .local_chunks import LocalChunks
from .locations import absolute, is_url, public_name
from .source import LAZY_CHUNK_BYTES, Graph, Source

_WHOLE_SHARD_BYTES = 32 * 2**20


def open_zarr(
    path: str | os.PathLike[str], array: str | None, storage_options: dict[str, Any] | None
) -> "zarr.Array[Any]":
    """Open an array, or the named or only 2-D array of a group."""
    location, name = absolute(path), public_name(path)
    if not is_url(location) and not os.path.exists(location):
        raise InputError(f"{name} does not exist. Check the path.")
    options = storage_options if is_url(location) and storage_options else None
    try:
        node = zarr.open(location, mode="r", storage_options=options)
        if isinstance(node, zarr.Group):
            return _array_in(node, array, name)
    except InputError:
        raise
    except ImportError as error:
        raise InputError(f"Cannot open {name}: {error}") from error
    except (BaseZarrError, OSError, ValueError, TypeError, KeyError) as error:
        raise InputError(
            f"{name} is not a readable Zarr store ({type(error).__name__}). "
            "Give the folder that holds zarr.json, .zarray or .zgroup."
        ) from error
    if array is not None:
        raise InputError(f"{name} is a single array, not a group. Leave out array={array!r}.")
    return node


def _array_in(group: zarr.Group, wanted: str | None, name: str) -> "zarr.Array[Any]":
    if wanted is not None and isinstance(found := group.get(wanted), zarr.Array):
        return found
    arrays = {key: node for key, node in group.members(None) if isinstance(node, zarr.Array)}
    matrices = [node for node in arrays.values() if node.ndim == 2]
    if wanted is None and len(matrices) == 1:
        return matrices[0]
    fault = "is a group" if wanted is None else f"has no array {wanted!r}"
    raise InputError(
        f"{name} {fault}. Set `array` to one of: {', '.join(sorted(arrays)) or 'none'}."
    )


def _missing_marker(array: "zarr.Array[Any]") -> float | None:
    """The `_FillValue` of the CF conventions. xarray stores a float's as base64."""
    marker = array.attrs.get("_FillValue")
    if isinstance(marker, str) and len(marker) == 12 and marker.endswith("="):
        return float(struct.unpack("<d", base64.b64decode(marker))[0])
    return marker if isinstance(marker, int | float) else None


class ZarrSource(Source):
    """A Zarr array. It is its own `Reader`."""

    def __init__(self, array: "zarr.Array[Any]", missing_chunks: str = "error") -> None:
        if missing_chunks not in ("error", "fill"):
            raise InputError(f"missing_chunks must be 'error' or 'fill', not {missing_chunks!r}.")
        self.array, self.missing_chunks = array, missing_chunks
        self._key = f"read-zarr-{uuid.uuid4().hex}"
        self._local = LocalChunks.of(array)
        self._marker = _missing_marker(array)
        dtype = array.dtype
        if self._marker is not None and dtype.kind in "iu":
            dtype = np.promote_types(dtype, np.float32)
        super().__init__(array.shape, dtype.newbyteorder("=") if dtype.kind in "iuf" else dtype)
        if array.ndim:
            # One request a shard beats one a chunk, until shards are too large to hold.
            whole = array.shards and array.shards[0] * self.row_bytes <= _WHOLE_SHARD_BYTES
            unit = array.shards if array.shards and whole else array.chunks
            self.chunk_rows = max(1, min(unit[0], array.shape[0]))

    def parts(self, edges: Sequence[int], remote: bool) -> tuple[Graph, list[Any]]:
        return {}, [self] * (len(edges) - 1)

    def to_dask(self) -> da.Array:
        rows = min(LAZY_CHUNK_BYTES // max(self.row_bytes, 1), self.shape[0] // 8)
        sizes = tuple(np.diff(self.edges(rows)).tolist()) or (0,)
        return da.map_blocks(
            self._read_chunk,
            chunks=(sizes, *((length,) for length in self.shape[1:])),
            meta=np.empty((0,) * len(self.shape), self.dtype),
            name=self._key,
            size=sizes[0],
        )

    def _read_chunk(self, size: int, block_id: tuple[int, ...] = (0,)) -> Array:
        return self.read(block_id[0] * size, min((block_id[0] + 1) * size, self.shape[0]))

    def read(self, start: int, stop: int) -> Array:
        """Read rows, with NaN for missing values."""
        rows = self._local.read(start, stop) if self._local else None
        if rows is None:
            rows = self._read_by_zarr(start, stop)
        missing = None if self._marker is None else rows == self._marker
        rows = rows.astype(self.dtype, copy=False)
        if missing is not None and missing.any():
            rows[missing] = np.nan
        return rows

    def _read_by_zarr(self, start: int, stop: int) -> Array:
        try:
            rows = np.asarray(self.array[start:stop])
        except MemoryError:
            raise
        except Exception:  # Each codec has errors of its own.
            self._blame_chunk(start, stop)
            raise
        if self.missing_chunks == "error":
            self._require_present(rows, start)
        return rows

    def place_of(self, row: int) -> str:
        """Name the row's chunk, and say if it is absent."""
        regions = list(self._chunks(row, row + 1))
        absent = [region for region in regions if self._is_absent(region)]
        return self._name(absent[0]) + ", which is absent" if absent else self._name(regions[0])

    def _chunks(self, start: int, stop: int) -> Iterator[tuple[slice, ...]]:
        """The region of each stored chunk, cut to a range of rows."""
        height, *widths = self.array.chunks
        by_row = [
            slice(max(first, start), min(first + height, stop))
            for first in range(start - start % height, stop, height)
        ]
        by_column = [
            [slice(first, first + width) for first in range(0, length, width)]
            for width, length in zip(widths, self.shape[1:], strict=True)
        ]
        return itertools.product(by_row, *by_column)

    def _name(self, region: tuple[slice, ...]) -> str:
        stored = self.array.shards or self.array.chunks
        index = tuple(part.start // size for part, size in zip(region, stored, strict=True))
        key = self.array.metadata.encode_chunk_key(index)
        store = public_name(str(self.array.store_path).removeprefix("file://"))
        return f"{'a chunk in shard' if self.array.shards else 'chunk'} {key} of {store}"

    def _blame_chunk(self, start: int, stop: int) -> None:
        for region in self._chunks(start, stop):
            try:
                self.array[region]
            except Exception as error:
                raise InputError(
                    f"Cannot read {self._name(region)} ({type(error).__name__}: {error}). "
                    "If it is corrupt, restore it or write the store again."
                ) from error

    def _require_present(self, rows: Array, start: int) -> None:
        fill = self.array.fill_value or 0
        if np.isnan(fill) or fill == self._marker:
            return
        for region in self._chunks(start, start + len(rows)):
            values = rows[(slice(region[0].start - start, region[0].stop - start), *region[1:])]
            suspect = (
                values.flat[0] == fill and (values[-1] == fill).all() and (values == fill).all()
            )
            if suspect and self._is_absent(region):
                raise InputError(
                    f"Rows {region[0].start} to {region[0].stop - 1} are not stored: "
                    f"{self._name(region)} is missing. Restore it or, if its writer left it out "
                    f"because every value is {fill}, set missing_chunks to 'fill'."
                )

    def _is_absent(self, region: tuple[slice, ...]) -> bool:
        """Zarr hides absent chunks, inside shards too, but only they follow the fill value."""
        corner = tuple(part.start for part in region)
        for fill in (self.array.dtype.type(0), self.array.dtype.type(1)):
            metadata: Any = dataclasses.replace(self.array.metadata, fill_value=fill)
            if zarr.Array(zarr.AsyncArray(metadata, self.array.store_path))[corner] != fill:
                return False
        return True
