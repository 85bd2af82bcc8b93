"""Running a job: open the input, fit, and write the output folder."""

import hashlib
import json
import secrets
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from importlib.metadata import version
from typing import Any

import dask.config
import zarr

from .. import __version__
from ..data.inputs import open_source
from ..data.locations import exists, fingerprint, public_name
from ..data.source import Source
from ..data.stores import MARK, mark, plan_write
from ..data.zarr_source import ZarrSource, open_zarr
from ..engine.cluster import local_cluster, remote_cluster
from ..engine.rowwise import run_writes
from .algorithms import ALGORITHMS
from .folder import MODEL, RESULT, OutputFolder
from .schema import Cluster, Input, Job
from .synthetic import generate

FORMAT_VERSION = 1
_LIBRARIES = ("dask", "distributed", "numba", "numpy", "zarr")


@contextmanager
def _on_cluster(cluster: Cluster) -> Iterator[None]:
    with ExitStack() as stack:
        if cluster.address:
            stack.enter_context(remote_cluster(cluster.address))
        elif cluster.workers:
            threads, limit = cluster.threads_per_worker, cluster.memory_limit
            stack.enter_context(local_cluster(cluster.workers, threads, limit))
        elif cluster.threads_per_worker:
            stack.enter_context(dask.config.set(num_workers=cluster.threads_per_worker))
        yield


def _open(spec: Input) -> tuple[Source, Source | None]:
    path, options = spec.path, spec.storage_options
    if spec.generate and not exists(path, options):
        generate(path, **spec.generate.model_dump())
    rows = open_source(
        path, array=spec.array, missing_chunks=spec.missing_chunks, storage_options=options
    )
    if spec.weights is None:
        return rows, None
    return rows, ZarrSource(open_zarr(path, spec.weights, options), spec.missing_chunks)


def _resolved(job: Job) -> dict[str, Any]:
    """The job with its defaults filled in, and without secrets."""
    resolved = job.model_dump(mode="json")
    resolved["input"]["path"] = public_name(job.input.path)
    return resolved


def _identity(job: Job) -> str:
    """A digest of all that a result depends on. Workers and threads are not part of it."""
    resolved = _resolved(job)
    resolved["cluster"] = job.cluster.memory_limit
    del resolved["output"]["path"], resolved["input"]["path"]
    resolved["contents"] = fingerprint(job.input.path, job.input.storage_options)
    return hashlib.sha256(json.dumps(resolved, sort_keys=True).encode()).hexdigest()


def _write_result(job: Job, model: Any, rows: Source, location: str) -> None:
    methods = ALGORITHMS[job.model.algorithm].extras
    columns = {name: methods[name](model, rows) for name in job.output.extras}
    zarr.create_group(location)
    work = [
        plan_write(values, location, name, ["row", "cluster"][: values.ndim])
        for name, values in {"labels": model.labels_, **columns}.items()
    ]
    run_writes(work, rows)
    mark(location, "result", format_version=FORMAT_VERSION)


def run_job(job: Job, overwrite: bool = False) -> tuple[dict[str, Any], bool]:
    """Return the job's summary, and whether the job had to run."""
    started = time.perf_counter()
    folder = OutputFolder(job.output.path, job.input.path)
    settings = {"daskclust.scratch": job.cluster.scratch or str(folder.work / "scratch")}
    if job.cluster.memory_limit:
        settings["daskclust.memory-limit"] = job.cluster.memory_limit
    with dask.config.set(settings), folder.locked():
        rows, weights = _open(job.input)
        identity = _identity(job)
        if not overwrite and (summary := folder.finished(identity)):
            return summary, False
        folder.require_free(overwrite)
        model = job.model.build()
        if model.get_params().get("random_state", 0) is None:
            model.set_params(random_state=secrets.randbits(31))
        with _on_cluster(job.cluster):
            opened = time.perf_counter()
            model.fit(rows, sample_weight=weights)
            fitted = time.perf_counter()
            _write_result(job, model, rows, str(folder.draft / RESULT))
            if job.output.model:
                model.save(folder.draft / MODEL)
        scores = ALGORITHMS[job.model.algorithm].scores
        summary = {
            MARK: {"kind": "summary", "format_version": FORMAT_VERSION},
            "job": _resolved(job),
            "identity": identity,
            "seed": model.get_params().get("random_state"),
            "rows": rows.shape[0],
            "features": rows.shape[1],
            "clusters": getattr(model, ALGORITHMS[job.model.algorithm].count),
            "scores": {name.rstrip("_"): getattr(model, name) for name in scores},
            "timings": {
                "start": opened - started,
                "fit": fitted - opened,
                "write": time.perf_counter() - fitted,
            },
            "versions": {"daskclust": __version__, **{name: version(name) for name in _LIBRARIES}},
        }
        folder.publish(summary)
        return summary, True
