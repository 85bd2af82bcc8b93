"""k-means from Zarr stores: on a LocalCluster, beyond the budget, and as jobs."""

import functools
import multiprocessing.util
import os
import shutil
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import dask
import dask.array as da
import numpy as np
import zarr

from .harness import OURS, Run, comparison, race, run_job, table, timings_in
from .kmeans import inertia
from .workloads import Case, CountedStore, blob_store, counted, real, write_store


@functools.cache
def start_cluster() -> None:
    from distributed import Client

    client = Client(
        n_workers=os.cpu_count(),
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address="127.0.0.1:0",
        silence_logs=50,
    )
    multiprocessing.util.Finalize(None, client.close, exitpriority=10)


def _ours(case: Case, warming: bool) -> Callable[[], Any]:
    import daskclust as dc

    start_cluster()
    model = dc.KMeans(case.k, init=case.start(), max_iter=10, tol=0)
    return lambda: (model.fit(case.options).cluster_centers_, model.labels_.compute())


def _dask_ml(case: Case, warming: bool) -> Callable[[], Any]:
    from dask_ml.cluster import KMeans

    start_cluster()
    model = KMeans(case.k, init=case.start(), max_iter=1 if warming else 10, tol=0)
    return lambda: (model.fit(da.from_zarr(case.options)).cluster_centers_, model.labels_.compute())


def on_cluster(run: Run) -> str:
    """10 iterations from zstd Zarr on a LocalCluster, beside dask-ml."""
    store = blob_store(run.scratch / "blobs.zarr", 8_000_000, 16, 64, run.seed)
    np.save(run.scratch / "blobs.npy", zarr.open_array(store)[:])
    case = Case("blobs 8M×16, k=64", run.scratch / "blobs.npy", 64, run.seed, str(store))
    timings = race(run, case, {OURS: _ours, "dask-ml": _dask_ml}, inertia)
    return comparison(
        {case.name: timings},
        "inertia against dask-ml",
        lambda t: f"{100 * (t[OURS].quality / t['dask-ml'].quality - 1):+.2f}%",
    )


def large_stores(
    run: Run, shapes: list[tuple[int, int]], named: dict[str, int], size: int
) -> Iterator[tuple[str, Path, int]]:
    """Stores of `size` bytes: blobs of each (features, k), and real rows resampled with noise."""
    path = run.scratch / "large.zarr"
    for d, k in shapes:
        if run.wants(name := f"blobs, {d} features, k={k}"):
            yield name, blob_store(path, size // (4 * d), d, k, run.seed, 2**22), k
            shutil.rmtree(path)
    for source, k in named.items() if run.data else ():
        if run.wants(name := f"{source} resampled, k={k}"):
            rows = real(run, source)
            rows = (rows - rows.mean(axis=0)).astype(np.float32)
            d = rows.shape[1]
            make = functools.partial(_resample, rows, 0.01 * rows.std(axis=0))
            yield name, write_store(path, make, size // (4 * d), d, 2**22), k
            shutil.rmtree(path)


def _resample(rows: np.ndarray, noise: np.ndarray, n: int, part: int) -> np.ndarray:
    rng = np.random.default_rng(part)
    return rows[rng.integers(len(rows), size=n)] + noise * rng.standard_normal(
        (n, len(noise)), "f4"
    )


def count_reads(name: str, path: Path, model: Any) -> list[str]:
    """Fit within an eighth of the store's size, and count how often the store is read."""
    array = counted(path)
    with dask.config.set({"daskclust.memory-limit": array.nbytes // 8}):
        started = time.perf_counter()
        model.fit(array)
    reads = CountedStore.chunks_read / array.nchunks
    print(name, reads, flush=True)
    return [name, f"{reads:g}", f"{time.perf_counter() - started:.1f}"]


def reads(run: Run) -> str:
    """Reads of a 2 GB store by a default fit with a budget of 250 MB."""
    import daskclust as dc

    named = {"lidar_lone_star": 64, "pixels_retina": 32, "mnist": 64}
    stores = large_stores(run, [(3, 16), (16, 64), (128, 256)], named, 2 * 10**9)
    rows = [count_reads(n, path, dc.KMeans(k, random_state=run.seed)) for n, path, k in stores]
    return table(["store", "reads", "seconds"], rows)


def job_row(
    run: Run, name: str, path: Path, model: dict[str, Any], workers: int | None
) -> list[str]:
    """Run a job with `memory_limit: 1GB`."""
    job = {
        "input": {"path": str(path)},
        "model": model,
        "cluster": {"memory_limit": "1GB", "workers": workers},
    }
    measured = run_job(run.scratch, job)
    fit = timings_in(run.scratch)["fit"]
    place = f"{workers} workers" if workers else "threads"
    return [
        name,
        place,
        f"{measured.seconds:.1f}",
        f"{fit:.1f}",
        f"{measured.peak_bytes / 1e6:.0f}",
    ]


JOB_HEADER = ["store", "on", "whole job (s)", "fit (s)", "peak memory of a process (MB)"]


def jobs(run: Run) -> str:
    """Time and peak memory of whole jobs with `memory_limit: 1GB`."""
    stores = {
        "4 GB of blobs, 16 features": (blob_store(run.scratch / "b", 62_500_000, 16, 64, 0), 64)
    }
    for name, k in {"pixels_retina": 32, "mnist": 256}.items() if run.data else ():
        assert run.data is not None
        zarr.create_array(run.scratch / name, data=np.load(run.data / "real" / f"{name}.npz")["X"])
        stores[name] = run.scratch / name, k
    rows = [
        job_row(run, f"{name}, k={k}", path, {"algorithm": "kmeans", "n_clusters": k}, workers)
        for name, (path, k) in stores.items()
        for workers in (None, 2)
    ]
    return table(JOB_HEADER, rows)


SUITES = {"kmeans-cluster": on_cluster, "kmeans-reads": reads, "kmeans-jobs": jobs}
