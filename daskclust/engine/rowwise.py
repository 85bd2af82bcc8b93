"""Results with one entry a row: NumPy arrays for input in memory, lazy Dask arrays otherwise."""

import uuid
from collections.abc import Callable
from functools import partial
from typing import Any

import dask.array as da
import numpy as np

from ..data.source import LAZY_CHUNK_BYTES, ReadSource, Source
from ..numeric.jit import Array
from ..numeric.spaces import Space
from . import progress
from .schedulers import current_scheduler
from .shard import Block, embed
from .table import Table

_RESULT_CHUNK_BYTES, _PIECE_BYTES = 2**25, 2**22


def _on_block(block: Block, function: Callable[[Array], Array]) -> Array:
    return function(block.rows)


def _into(block: Block, function: Callable[[Array], Array], out: Array) -> None:
    # In pieces whose results stay in cache, and cost no memory beside `out`.
    size = max(64, _PIECE_BYTES // out[0].nbytes)
    for first in range(0, len(block.rows), size):
        rows = block.rows[first : first + size]
        out[block.start + first :][: len(rows)] = function(rows)


def _on_chunk(
    chunk: Array, space: Space, function: Any, reader: Any, block_info: Any = None
) -> Any:
    return function(embed(space, chunk, block_info[0]["array-location"][0][0], reader))


def map_rows(
    source: Source,
    space: Space,
    function: Callable[[Array], Array],
    dtype: Any,
    width: int | None = None,
    work: int = 0,
) -> Array | da.Array:
    """Apply a function of embedded rows, which gives a value, or `width` values, for each."""
    columns = () if width is None else (width,)
    apply = _lazily if source.lazy else _at_once
    return source.spread(apply(source, space, function, dtype, columns, work))


def _at_once(
    source: Source, space: Space, function: Any, dtype: Any, columns: tuple[int, ...], work: int
) -> Any:
    out = np.empty((source.shape[0], *columns), dtype)
    if len(out) == 0:  # Every row was skipped.
        return out
    table = Table(source, None, space, work=work, hold=False)
    with progress.stage("labelling"):
        if table.scheduler.remote:
            return np.concatenate(table.gather(partial(_on_block, function=function)), out=out)
        table.gather(partial(_into, function=function, out=out))
    return out


def _lazily(
    source: Source, space: Space, function: Any, dtype: Any, columns: tuple[int, ...], work: int
) -> Any:
    rows = source.to_dask()
    for width in columns:
        most = max(1, _RESULT_CHUNK_BYTES // (8 * width))
        cut = (da.core.normalize_chunks(most, (size,))[0] for size in rows.chunks[0])
        rows = rows.rechunk({0: tuple(size for sizes in cut for size in sizes)}, method="tasks")
    reader = source if isinstance(source, ReadSource) else None
    return rows.map_blocks(
        partial(_on_chunk, space=space, function=function, reader=reader),
        chunks=(rows.chunks[0], *columns),
        drop_axis=() if columns else 1,
        meta=np.empty((0, *columns), dtype),
        name=f"daskclust-{uuid.uuid4().hex}",
    )


def run_writes(work: list[da.Array], source: Source | None = None) -> None:
    """Do planned writes within the budget, given the source that they read."""
    chunk_bytes = max(
        LAZY_CHUNK_BYTES,
        source.chunk_rows * source.row_bytes + source.upstream_bytes if source else 0,
    )
    scheduler = current_scheduler()
    with progress.stage("writing"):
        scheduler.write(work, scheduler.budget.slots(4 * chunk_bytes, scheduler.threads))
