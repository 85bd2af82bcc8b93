"""Choosing eps: the knee of the curve of distances to the `min_samples`-th neighbour."""

from functools import partial

import numpy as np

from ..engine import progress
from ..engine.shard import Block
from ..engine.survey import survey
from ..engine.table import Table
from ..numeric.jit import Array
from ..numeric.neighbours import Nearest, Searcher
from ..numeric.norms import SQUARES, Norm
from ..numeric.sampling import by_weight
from .geometry import Density

CURVE_ROWS = 1000
MOST_NEIGHBOURS = 1024


def _neighbours_in(block: Block, queries: Array, norm: Norm, k: int, density: Density) -> Nearest:
    searcher, best = Searcher(norm, queries), Nearest.none(len(queries), k, np.inf)
    ids = np.arange(block.start, block.start + len(block.rows))
    units = np.where(block.weights > 0, density.units(block.weights), -1)
    searcher.nearest(searcher.index(queries), searcher.index(block.rows), ids, units, best)
    return best


def _merge(a: Nearest, b: Nearest) -> Nearest:
    both = Nearest(*(np.hstack(pair) for pair in zip(a, b, strict=True)))
    order = np.argsort(both.reduced, axis=1, kind="stable")[:, : a.ids.shape[1]]
    return Nearest(*(np.take_along_axis(field, order, axis=1) for field in both))


def k_distances(table: Table, p: float, density: Density) -> Array:
    """For rows drawn by weight, the least eps that would make each core, in rising order."""
    found = survey(table, CURVE_ROWS, 0)
    rows, weights = found.sample
    drawn, copies = np.unique(by_weight(weights, CURVE_ROWS), return_counts=True)
    queries = rows[drawn]
    norm = Norm.of(p, float(np.sqrt(found.moments.scatter.max() / found.moments.weight)) or 1.0)
    k = density.min_samples
    if density.weighted:
        k = max(k, min(MOST_NEIGHBOURS, int(4 * k * found.n_weighted / found.moments.weight)))
    k = min(k, table.n_rows)
    with progress.stage("measuring distances to neighbours"):
        search = partial(_neighbours_in, queries=queries, norm=norm, k=k, density=density)
        reduced, _, units = table.reduce(search, _merge)
    lacking = np.maximum(units, 0).cumsum(axis=1, dtype=float) < density.enough
    reduced = reduced[
        np.arange(len(reduced)), np.minimum(lacking.sum(axis=1), (units >= 0).sum(axis=1) - 1)
    ]
    distances = table.space.distance(reduced) if norm.kind == SQUARES else norm.restore(reduced)
    return np.sort(np.repeat(distances, copies))


def knee(curve: Array) -> float:
    """A distance just above the point of a rising curve that lies farthest below its chord."""
    # Without the top hundredth, so that one remote row does not tilt the chord.
    kept = curve[: len(curve) * 99 // 100]
    bend = (
        int((np.linspace(kept[0], kept[-1], len(kept)) - kept).argmax())
        if kept[-1] > kept[0]
        else 0
    )
    # Halfway to the next distance, so that no rounding decides for the rows at the knee.
    above = curve[curve > curve[bend] * (1 + 1e-9)]
    if len(above) and curve[bend] == 0:
        return float(above[0] / 2)
    return (
        float(min((curve[bend] + above[0]) / 2 if len(above) else np.inf, curve[bend] * 1.001))
        or 1e-9
    )
