"""An input laid out for passes: map over shards of blocks, then merge in a fixed tree."""

import math
import operator
import uuid
from collections.abc import Callable
from functools import partial
from itertools import pairwise
from typing import Any, TypeVar

import numpy as np
from dask.optimization import cull
from dask.task_spec import Task, TaskRef
from dask.utils import format_bytes

from ..data.lazy import unique
from ..data.source import ArraySource, Graph, Source
from ..numeric.sampling import Sample
from ..numeric.spaces import Embedded, Space
from .schedulers import Scheduler, Threads, current_scheduler, limited
from .shard import Block, Shard, fold

T = TypeVar("T")

_ROW_OVERHEAD = 40  # A row's weight, label, bounds and scratch values.
_SMALLEST_BLOCK, _LARGEST_BLOCK, _LARGEST_SHARD = 2**19, 2**24, 2**28
_FAN_IN = 8
# Multiply-adds that take about as long as handing a task, or a block, to a thread.
_WORTH_A_THREAD = 4 * 10**7


def _summarise_blocks(
    shard: Shard, summarise: Callable[[Block], T], merge: Callable[[T, T], T]
) -> T:
    return fold(map(summarise, shard.blocks()), shard.n_blocks, merge)


def _merge_all(merge: Callable[[T, T], T], *summaries: T) -> T:
    return fold(iter(summaries), len(summaries), merge)


def _listed(block: Block, function: Callable[[Block], T]) -> list[T]:
    return [function(block)]


def _hold(*parts: Any) -> Shard:
    return Shard(*parts).hold()


class Table:
    """Rows and weights, embedded in a space, and cut into blocks and shards.

    Blocks depend only on the input and an explicit memory limit. Shards are subtrees of the
    blocks' merge tree, so their number, which follows the workers, changes no result.

    Parameters
    ----------
    work : int
        Roughly the multiply-adds for one row in a pass, to judge if threads would pay.
    summary_bytes : int
        The memory of one task's model and summaries.
    hold : bool
        Whether to keep as many shards as fit in memory, for further passes.
    whole_shards : bool
        Whether a task keeps all of its shard in memory, rather than one block.
    light : bool
        Whether to size blocks by their work, since small ones could be mostly overhead.
    """

    def __init__(
        self,
        source: Source,
        weights: Source | None = None,
        space: Space | None = None,
        *,
        labels: Source | None = None,
        work: int = 0,
        summary_bytes: int = 0,
        hold: bool = True,
        whole_shards: bool = False,
        light: bool = False,
        scheduler: Scheduler | None = None,
    ) -> None:
        self.source, self.weights, self.space = source, weights, space or Space()
        self.labels = labels
        self.scheduler = scheduler or current_scheduler()
        self.budget = self.scheduler.budget
        self.n_rows = source.shape[0]
        self.n_features = self.space.width(math.prod(source.shape[1:]))
        self.space.check_names(source.names)
        self.dtype = self.space.dtype(source.dtype)
        self.row_bytes = self.n_features * self.dtype.itemsize + _ROW_OVERHEAD
        self._work, self._summary_bytes = work, summary_bytes
        self.spare_bytes = 0  # Cache left over once every shard is held.

        self._edges = source.edges(max(1, self._block_bytes(light) // self.row_bytes))
        self._cuts = self._cut_into_shards(whole_shards)
        self.task_bytes = self._measure_task(whole_shards)
        self._slots = self.budget.slots(self.task_bytes, self.scheduler.threads)
        self.n_blocks, self.n_shards = len(self._edges) - 1, len(self._cuts) - 1
        self._lay_out(hold)

    def of_sample(self, sample: Sample) -> "Table":
        """A table of rows gathered from this one. They stay in this process."""
        return Table(
            ArraySource(sample.rows),
            ArraySource(sample.weights),
            Embedded(self.space.on_sphere),
            work=self._work,
            summary_bytes=self._summary_bytes,
            scheduler=self.scheduler if isinstance(self.scheduler, Threads) else Threads(),
        )

    @property
    def exceeds_memory(self) -> bool:
        """Whether to plan on reading the rows anew in each pass."""
        return self.source.lazy and self.n_rows * self.row_bytes > self.budget.planned // 2

    @property
    def affordable_rows(self) -> int:
        """The largest sample. Joining and ordering it each make a copy for a moment."""
        return self.budget.sample_bytes // 2 // self.row_bytes

    @property
    def _rows_are_views(self) -> bool:
        source = self.source
        if not isinstance(source, ArraySource) or self.scheduler.remote or self.space.transforms:
            return False
        return source.dtype == self.dtype and source.array.flags.c_contiguous

    def _block_bytes(self, light: bool) -> int:
        least = _SMALLEST_BLOCK * (8 if light else 1)
        if light and self.source.in_memory:
            rows = _WORTH_A_THREAD // (self._work + 64 * self.n_features)
            rows = min(max(rows, -(-self.n_rows // 2)), 3 * rows)  # Two blocks before larger ones.
            least = max(_SMALLEST_BLOCK, rows * self.row_bytes)
        # A block must be large beside its summary, or merging would cost more than computing.
        size = max(self.n_rows * self.row_bytes // 64, least, self._summary_bytes // 8)
        return min(size, _LARGEST_BLOCK, self.budget.planned // 32)

    def _cut_into_shards(self, whole_shards: bool) -> list[int]:
        """Halve the range of blocks until there are enough shards, and small enough."""
        scheduler, n_blocks = self.scheduler, len(self._edges) - 1
        threads = scheduler.threads * scheduler.workers
        # A count that is no power of two shares out evenly only in smaller pieces.
        wanted = threads if threads & (threads - 1) == 0 else 4 * threads
        if self.source.in_memory:
            work = self._work + self.n_features * (32 if self._rows_are_views else 64)
            wanted = min(wanted, self.n_rows * work // _WORTH_A_THREAD)
        largest = min(_LARGEST_SHARD, self.budget.limit // 16)
        if not self.source.streams:
            largest //= 4
        by_size = -(-self.n_rows * self.row_bytes // max(largest, 1))
        if self.source.streams and not (self.source.in_memory or whole_shards):
            # Such a task holds a block at a time, and more tasks would only load the scheduler.
            by_size = min(by_size, max(1024, 8 * threads))
        wanted = max(wanted, by_size)
        cuts = [0, n_blocks]
        while len(cuts) - 1 < wanted and 2 * (len(cuts) - 1) <= n_blocks:
            cuts = [cut for a, b in pairwise(cuts) for cut in (a, (a + b) // 2)] + [n_blocks]
        return cuts

    def _measure_task(self, whole_shards: bool) -> int:
        """Estimate a task's peak memory, and refuse one that cannot fit."""
        source, edges = self.source, self._edges
        block_rows = max(stop - start for start, stop in pairwise(edges))
        shard_rows = max(edges[b] - edges[a] for a, b in pairwise(self._cuts))
        if source.in_memory:
            read_bytes = 0
        elif source.streams:
            read_bytes = 2 * block_rows * source.row_bytes  # Stored bytes, and their decoding.
        else:
            read_bytes = (shard_rows + source.chunk_rows) * source.row_bytes + source.upstream_bytes
        self.budget.require(
            self._summary_bytes, "a model of this size", "use fewer clusters or features"
        )
        held_rows = 2 * shard_rows if whole_shards else block_rows
        task_bytes = read_bytes + held_rows * self.row_bytes + self._summary_bytes
        chunk = format_bytes(source.chunk_rows * source.row_bytes)
        self.budget.require(
            task_bytes,
            f"one chunk of the input ({source.chunk_rows:,} rows, {chunk})",
            "store the input in chunks of fewer rows",
        )
        return task_bytes

    def _lay_out(self, hold: bool) -> None:
        """Describe each shard as a task's argument, and load those that can be held."""
        scheduler, cuts = self.scheduler, self._cuts
        bounds = [self._edges[cut] for cut in cuts]
        graph: Graph = {}
        columns = []
        for source in (self.source, self.weights, self.labels):
            own, column = (
                source.parts(bounds, scheduler.remote) if source else ({}, [None] * (len(cuts) - 1))
            )
            graph |= own
            columns.append(column)
        parts = [
            (*arguments, self._edges[a : b + 1], self.space)
            for *arguments, (a, b) in zip(*columns, pairwise(cuts), strict=True)
        ]
        n_held = self._count_held(bounds) if hold else 0
        self._shards: list[Any] = [Task(None, Shard, *part) for part in parts]
        if n_held:
            name = unique("hold")
            tasks = {(name, i): Task((name, i), _hold, *parts[i]) for i in range(n_held)}
            needed = cull(graph | tasks, list(tasks))[0] if graph else tasks
            self._shards[:n_held] = scheduler.hold(needed, list(tasks), self._slots)
        streamed = [key for shard in self._shards[n_held:] for key in shard.dependencies]
        self._graph: Graph = cull(graph, streamed)[0] if streamed else {}

    def _count_held(self, bounds: list[int]) -> int:
        scheduler = self.scheduler
        cache = scheduler.workers * self.budget.cache_bytes(self.task_bytes, scheduler.threads)
        per_row = _ROW_OVERHEAD if self._rows_are_views else self.row_bytes
        costs = np.cumsum(np.diff(bounds) * per_row + self._summary_bytes)
        self.spare_bytes = max(0, cache - int(costs[-1]))
        if costs[-1] > 2 * cache and not self.source.in_memory:
            return 0  # It would save few reads, and samples have a better use for the room.
        return int(np.searchsorted(costs, cache, side="right"))

    def reduce_shards(self, summarise: Callable[[Shard], T], merge: Callable[[T, T], T]) -> T:
        """One pass. The summary must not depend on how blocks are grouped into shards."""
        token = uuid.uuid4().hex
        summarise = limited(self.scheduler, self._slots, summarise)
        keys: list[Any] = [(f"summarise-{token}", i) for i in range(len(self._shards))]
        graph = self._graph | {
            key: Task(key, summarise, shard) for key, shard in zip(keys, self._shards, strict=True)
        }
        milestones = keys
        while len(keys) > _FAN_IN:
            groups = [keys[i : i + _FAN_IN] for i in range(0, len(keys), _FAN_IN)]
            keys = [(f"merge-{token}", len(groups), i) for i in range(len(groups))]
            for key, group in zip(keys, groups, strict=True):
                graph[key] = Task(key, _merge_all, merge, *map(TaskRef, group))
        return _merge_all(merge, *self.scheduler.run(graph, keys, self._slots, milestones))

    def reduce(self, summarise: Callable[[Block], T], merge: Callable[[T, T], T]) -> T:
        """One pass: summarise each block, and merge the summaries."""
        return self.reduce_shards(
            partial(_summarise_blocks, summarise=summarise, merge=merge), merge
        )

    def gather(self, function: Callable[[Block], T]) -> list[T]:
        """One pass that brings each block's result to this process, in order."""
        return self.reduce(partial(_listed, function=function), operator.add)
