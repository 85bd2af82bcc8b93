"""Arrays of any kind, as ranges of rows that a task can read."""

import mmap
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, Protocol, TypeAlias, TypeGuard

import dask.array as da
import numpy as np
from dask.core import flatten
from dask.task_spec import TaskRef

from ..numeric.jit import Array

Graph: TypeAlias = dict[Any, Any]
LAZY_CHUNK_BYTES = 2**24


class Reader(Protocol):
    """Reads rows on demand, on whichever worker it is sent to."""

    def read(self, start: int, stop: int) -> Array:
        """Read a range of rows."""

    def place_of(self, row: int) -> str:
        """Say where a row is stored, for an error message."""


class Source(ABC):
    """An array whose first axis counts rows."""

    lazy = True  # Whether results with one entry a row should be Dask arrays.
    streams = True  # Whether a task can read its rows a block at a time.
    in_memory = False  # Whether its parts are views, which cost no memory.
    chunk_rows = 1  # The fewest rows that can be read at once.

    def __init__(self, shape: tuple[int, ...], dtype: Any) -> None:
        self.shape, self.dtype = shape, np.dtype(dtype)

    @property
    def row_bytes(self) -> int:
        """The size of a row as it is read."""
        return int(self.dtype.itemsize * np.prod(self.shape[1:]))

    def edges(self, block_rows: int) -> list[int]:
        """Cut the rows into blocks of about this many, but never within a stored chunk."""
        size = max(1, block_rows // self.chunk_rows) * self.chunk_rows
        return [*range(0, self.shape[0], size), self.shape[0]]

    @abstractmethod
    def parts(self, edges: Sequence[int], remote: bool) -> tuple[Graph, list[Any]]:
        """For each range, a task's argument: its rows, a `Reader`, or a key of the graph."""

    @abstractmethod
    def to_dask(self) -> da.Array:
        """The array, with chunks of whole rows."""


@dataclass(frozen=True)
class _MappedFile:
    """A memmap by name, since pickling one would copy the file into the graph."""

    filename: str
    dtype: Any
    offset: int
    shape: tuple[int, ...]

    def read(self, start: int, stop: int) -> Array:
        return np.array(
            np.memmap(self.filename, self.dtype, "r", self.offset, self.shape)[start:stop]
        )

    def place_of(self, row: int) -> str:
        return self.filename


def _is_whole_file(array: Array) -> TypeGuard["np.memmap[Any, Any]"]:
    """Whether the file alone holds this array. A slice's `offset` is still its parent's."""
    if not isinstance(array, np.memmap) or not isinstance(array.base, mmap.mmap):
        return False
    return bool(array.filename) and array.mode != "c" and array.flags.c_contiguous


class ArraySource(Source):
    """A NumPy array or memmap."""

    lazy = False
    in_memory = True

    def __init__(self, array: Array) -> None:
        super().__init__(array.shape, array.dtype)
        self.array = array

    def edges(self, block_rows: int) -> list[int]:
        # A power of two of equal blocks halves evenly.
        n = self.shape[0]
        count = min(n, 1 << ((n - 1) // block_rows).bit_length())
        return [n * block // count for block in range(count + 1)]

    def parts(self, edges: Sequence[int], remote: bool) -> tuple[Graph, list[Any]]:
        array = self.array
        if remote and _is_whole_file(array):
            file = _MappedFile(str(array.filename), array.dtype, array.offset, array.shape)
            return {}, [file] * (len(edges) - 1)
        return {}, [np.asarray(array[start:stop]) for start, stop in pairwise(edges)]

    def to_dask(self) -> da.Array:
        return da.from_array(self.array, chunks=("auto", *self.shape[1:]), name=False)


class DaskSource(Source):
    """A Dask array with any chunking."""

    streams = False

    def __init__(self, array: da.Array) -> None:
        if np.isnan(array.shape).any():
            array = array.copy().compute_chunk_sizes()
        super().__init__(array.shape, array.dtype)
        self.array = array
        self.chunk_rows = max(1, *array.chunks[0]) if array.ndim else 1

    def edges(self, block_rows: int) -> list[int]:
        # Unlike a stored chunk, a large one can be cut: Dask computes it once for all its parts.
        edges, end = [0], 0
        for size in self.array.chunks[0]:
            if end + size - edges[-1] > block_rows and end > edges[-1]:
                edges.append(end)
            pieces = size // block_rows
            edges.extend(end + size * piece // pieces for piece in range(1, pieces))
            end += size
        return [*edges, end] if end > edges[-1] else edges

    def parts(self, edges: Sequence[int], remote: bool) -> tuple[Graph, list[Any]]:
        array = self.array.rechunk(
            (tuple(np.diff(edges).tolist()), *self.shape[1:]), method="tasks"
        )
        keys = list(flatten(array.__dask_keys__()))
        graph = array.__dask_optimize__(array.__dask_graph__(), keys)
        return dict(graph), [TaskRef(key) for key in keys]

    def to_dask(self) -> da.Array:
        return self.array.rechunk(dict.fromkeys(range(1, self.array.ndim), -1))
