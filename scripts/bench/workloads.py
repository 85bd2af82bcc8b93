"""The data that suites run on."""

import functools
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import dask.array as da
import numpy as np
import zarr
from zarr.storage import LocalStore, WrapperStore

from .harness import Run

_WARM_UP_ROWS = 20_000


class Case(NamedTuple):
    """Rows in a file, a number of clusters, and whatever else a suite's sides need."""

    name: str
    path: Path
    k: int
    seed: int
    options: Any = None

    def rows(self, warming: bool = False) -> np.ndarray:
        rows = _load(self.path)
        return rows[:: len(rows) // _WARM_UP_ROWS + 1].copy() if warming else rows

    def start(self) -> np.ndarray:
        """Distinct rows to start from."""
        rows, rng = self.rows(), np.random.default_rng(self.seed)
        drawn = np.unique(rows[rng.choice(len(rows), 8 * self.k, replace=False)], axis=0)
        return rng.permutation(drawn)[: self.k]


@functools.lru_cache(1)
def _load(path: Path) -> np.ndarray:
    return np.load(path)


def _blob_centres(d: int, k: int, seed: int) -> np.ndarray:
    return np.random.default_rng([seed, d, k]).normal(0, 3 if d <= 16 else 0.7, (2 * k, d))


def blobs(n: int, d: int, k: int, seed: int, dtype: str = "float32", part: int = 0) -> np.ndarray:
    """2k unit Gaussians, so that k clusters have no easy answer."""
    rng = np.random.default_rng([seed, part])
    rows = rng.standard_normal((n, d), dtype)
    rows += _blob_centres(d, k, seed).astype(dtype)[rng.integers(2 * k, size=n)]
    return rows


def real(run: Run, name: str, dtype: str = "float32") -> np.ndarray:
    """A real data set, in a float dtype that every peer takes."""
    assert run.data is not None
    rows = np.load(run.data / "real" / f"{name}.npz")["X"]
    return rows if rows.dtype == np.float64 else rows.astype(dtype)


def size(n: int) -> str:
    return f"{n / 1e6:g}M" if n >= 10**6 else f"{n / 1e3:g}k"


def cases(
    run: Run,
    synthetic: Sequence[tuple[int, int, int, str]],
    named: Mapping[str, int],
    dtype: str = "float32",
) -> Iterator[Case]:
    """Blobs of each (rows, features, k, dtype), then the real sets if there is a data folder."""
    makers = {
        f"blobs {size(n)}×{d} {kind}, k={k}": (
            k,
            functools.partial(blobs, n, d, k, run.seed, kind),
        )
        for n, d, k, kind in synthetic
    }
    for name, k in named.items() if run.data else ():
        makers[f"{name}, k={k}"] = (k, functools.partial(real, run, name, dtype))
    for number, (name, (k, make)) in enumerate(makers.items()):
        if run.wants(name):
            path = run.scratch / f"{number}.npy"
            np.save(path, make())
            yield Case(name, path, k, run.seed)
            path.unlink()


def write_store(path: Path, make: Any, n: int, d: int, chunk_bytes: int = 2**24) -> Path:
    """A zstd Zarr array of float32, from `make(rows, part)`."""
    chunks = da.core.normalize_chunks((chunk_bytes // (4 * d), d), (n, d))

    def part(block_id: tuple[int, ...] = (0,)) -> np.ndarray:
        return make(chunks[0][block_id[0]], block_id[0])

    target = zarr.create_array(path, shape=(n, d), chunks=(chunks[0][0], d), dtype="f4")
    da.map_blocks(part, chunks=chunks, meta=np.empty((0, 0), "f4")).store(target, lock=False)
    return path


def blob_store(path: Path, n: int, d: int, k: int, seed: int, chunk_bytes: int = 2**24) -> Path:
    return write_store(path, lambda m, i: blobs(m, d, k, seed, part=i), n, d, chunk_bytes)


class CountedStore(WrapperStore[LocalStore]):
    """Counts the chunks that threads of this process read."""

    chunks_read = 0

    async def get(self, key: str, prototype: Any, byte_range: Any = None) -> Any:
        CountedStore.chunks_read += key.startswith("c/")
        return await super().get(key, prototype, byte_range)


def counted(path: Path) -> Any:
    """Open an array, and start counting from zero."""
    CountedStore.chunks_read = 0
    return zarr.open_array(CountedStore(LocalStore(path, read_only=True)), mode="r")
