"""Starting or joining the cluster that a job asks for."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

import dask.config

from ..data.locations import public_name
from ..errors import InputError

_CONNECT_SECONDS = 10


@contextmanager
def local_cluster(workers: int, threads: int | None, memory_limit: int | None) -> Iterator[None]:
    """Run the block's work on new worker processes, which listen on loopback only."""
    from distributed import Client, LocalCluster

    # Dask has workers hand freed memory back at once, which makes every block fault it in anew.
    reuse_memory = {"MALLOC_TRIM_THRESHOLD_": None}
    with (
        dask.config.set({"distributed.nanny.pre-spawn-environ": reuse_memory}),
        LocalCluster(
            n_workers=workers,
            threads_per_worker=threads,
            memory_limit=memory_limit or "auto",
            host="127.0.0.1",
            dashboard_address="127.0.0.1:0",  # Else it binds every interface, whatever `host` is.
            silence_logs=logging.CRITICAL,  # A task's error reaches the caller anyway.
        ) as cluster,
        Client(cluster),
    ):
        yield


@contextmanager
def remote_cluster(address: str) -> Iterator[None]:
    """Run the block's work on the workers of a running scheduler."""
    from distributed import Client

    try:
        client = Client(address, timeout=_CONNECT_SECONDS)
    except (OSError, ValueError) as error:
        raise InputError(
            f"No Dask scheduler answers at {public_name(address)}. "
            "Check cluster.address, and that the scheduler is running."
        ) from error
    with client:
        yield
