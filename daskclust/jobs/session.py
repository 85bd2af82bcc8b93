"""What surrounds a job's work: its settings, its cluster, the preflight, and its checkpoint."""

import errno
import hashlib
import importlib.metadata
import shutil
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import dask.config

from .. import __version__
from ..data.locations import file_system, public_name
from ..engine import checkpoint, progress
from ..engine.cluster import local_cluster, remote_cluster
from ..errors import InputError, PassingError
from .schema import Task


def source_digest() -> str:
    """Tells apart two builds that have one version number."""
    package = Path(__file__).parents[1]
    return hashlib.sha256(
        b"".join(path.read_bytes() for path in sorted(package.rglob("*.py")))
    ).hexdigest()


def _examine_worker(digest: str, location: str | None, options: Any, probe: Path) -> str | None:
    """Runs on each worker, and says what is wrong there."""
    if source_digest() != digest:
        return f"has another build of daskclust {__version__}. Install the same one everywhere"
    try:
        if location is not None:
            files, path = file_system(location, options)
            files.ls(path) if files.isdir(path) else files.cat_file(path, start=0, end=1)
    except Exception as error:  # Each file system has errors of its own.
        return (
            f"cannot read the input {public_name(location or '')} ({type(error).__name__}). Put it "
            "where every worker sees it, at the same path or at a URL"
        )
    try:
        probe.read_bytes()
        (own := probe.with_name(uuid.uuid4().hex)).touch()
        own.unlink()
    except OSError as error:
        return (
            f"cannot write to the output {probe.parents[1]} ({error.strerror}). Put it on a file "
            "system that the workers share"
        )
    return None


def preflight(client: Any, location: str | None, options: Any, work: Path) -> None:
    """Check that each worker has this daskclust, and reaches the input and the output."""
    # An answer that is a connection error comes from a worker that is leaving, as workers may.
    for worker, found in client.run(
        importlib.metadata.version, "daskclust", on_error="return"
    ).items():
        if found != __version__ and not isinstance(found, OSError):
            has = f"daskclust {found}" if isinstance(found, str) else "no daskclust"
            raise PassingError(
                f"Worker {worker} has {has}, and this is {__version__}. Install the same "
                "everywhere."
            )
    (probe := work / "probe").touch()
    faults = client.run(
        _examine_worker, source_digest(), location, options, probe, on_error="return"
    )
    for worker, fault in faults.items():
        if fault is not None and not isinstance(fault, OSError):
            raise PassingError(f"Worker {worker} {fault}.")


@contextmanager
def placed(task: Task, location: str | None, work: Path) -> Iterator[None]:
    """Run the block's work where, and within the memory that, a job's `cluster` section says."""
    cluster = task.cluster
    settings: dict[str, Any] = {
        "daskclust.scratch": _scratch_of(task, work),
        "daskclust.scratch-options": cluster.scratch_options,
    }
    if cluster.memory_limit:
        settings["daskclust.memory-limit"] = cluster.memory_limit
    if cluster.threads_per_worker and not cluster.workers:
        settings["num_workers"] = cluster.threads_per_worker
    with ExitStack() as stack:
        stack.enter_context(dask.config.set(settings))
        if cluster.workers:
            stack.enter_context(
                local_cluster(cluster.workers, cluster.threads_per_worker, cluster.memory_limit)
            )
        elif cluster.address or cluster.scheduler_file:
            tls = cluster.tls.model_dump() if cluster.tls else None
            client = stack.enter_context(
                remote_cluster(cluster.address, cluster.scheduler_file, tls, cluster.wait)
            )
            preflight(client, location, task.input.storage_options, work)
        yield


def _scratch_of(task: Task, work: Path) -> str:
    return task.cluster.scratch or str(work / "scratch")


def _discard(task: Task, work: Path, kept: Path) -> None:
    shutil.rmtree(kept, ignore_errors=True)
    with suppress(OSError, InputError):
        files, parent = file_system(_scratch_of(task, work), task.cluster.scratch_options)
        files.rm(f"{parent}/daskclust-{kept.name}", recursive=True)


@contextmanager
def resumable(task: Task, identity: str, work: Path) -> Iterator[None]:
    """Keep the block's progress, unless it succeeds or its input is at fault."""
    key = f"{identity} {source_digest()} {work} {_scratch_of(task, work)}"
    kept = work / f"checkpoint-{hashlib.sha256(key.encode()).hexdigest()[:24]}"
    for other in work.glob("checkpoint-*"):
        if other != kept:
            _discard(task, work, other)
    kept.mkdir(exist_ok=True)
    if any(kept.glob("*.npz")):
        progress.note("Resuming from the checkpoint of an interrupted run.")
    try:
        with checkpoint.kept_in(kept, f"daskclust-{kept.name}"):
            yield
    except InputError as error:
        if not isinstance(error, PassingError) or not any(kept.iterdir()):
            _discard(task, work, kept)
        raise
    _discard(task, work, kept)


@contextmanager
def full_disk_explained(path: str) -> Iterator[None]:
    """Report a full disk as that, whichever library met it."""
    try:
        yield
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT):
            raise
        raise PassingError(
            f"The disk that holds {path} is full. Free some space, and run the job again to resume."
        ) from error
