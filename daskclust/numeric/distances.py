"""Distances and products in float64. A row's result never depends on its block."""

from typing import Any

import numpy as np

from .jit import Array, Compiled, frozen, kernel, step
from .simd import WIDENED_LANES, lanes_of, load, multiply_add, sqrt, store, total, widen
from .tiles import (
    TILE_HEIGHT,
    aligned_zeros,
    as_panels,
    dot_products,
    largest_differences,
    squared_differences,
    summed_differences,
)


@step
def squared_distance(rows: Array, i: int, points: Array, j: int) -> float:
    """The distance that settles every close call, from rows[i] to points[j]."""
    d = rows.shape[1]
    vectorised = d - d % WIDENED_LANES
    result = 0.0
    if vectorised:
        difference = widen(rows, i * d) - widen(points, j * d)
        sums = difference * difference
        for f in range(WIDENED_LANES, vectorised, WIDENED_LANES):
            difference = widen(rows, i * d + f) - widen(points, j * d + f)
            sums = multiply_add(difference, difference, sums)
        result = total(sums)
    row, point = rows[i, vectorised:], points[j, vectorised:]
    for f in range(len(row)):
        result += (np.float64(row[f]) - point[f]) ** 2
    return result


@kernel
def _own_distances(rows: Array, labels: Array, points: Array, out: Array) -> None:
    for i in range(len(rows)):
        out[i] = squared_distance(rows, i, points, labels[i])


def own_squared_distances(rows: Array, labels: Array, points: Array) -> Array:
    """Squared distance from each row to the point that its label names."""
    out = np.empty(len(rows))
    _own_distances(frozen(rows), labels, frozen(points), out)
    return out


@step
def _stage(rows: Array, start: int, tile: Array) -> int:
    count = min(len(tile), len(rows) - start)
    for t in range(count):
        row, staged = rows[start + t], tile[t]
        for f in range(len(row)):
            staged[f] = row[f]
    return count


@step
def _deliver(sums: Array, count: int, rooted: bool, out: Array) -> None:
    for t in range(count):
        found, result = sums[t], out[t]
        for at in range(0, len(found) if rooted else 0, lanes_of(sums)):
            store(found, at, sqrt(load(found, at)))
        for j in range(len(result)):
            result[j] = found[j]


@kernel
def _euclidean(
    rows: Array, panels: Array, rooted: bool, tile: Array, sums: Array, out: Array
) -> None:
    for start in range(0, len(rows), len(tile)):
        count = _stage(rows, start, tile)
        squared_differences(tile, count, panels, sums)
        _deliver(sums, count, rooted, out[start:])


@kernel
def _products(
    rows: Array, panels: Array, rooted: bool, tile: Array, sums: Array, out: Array
) -> None:
    for start in range(0, len(rows), len(tile)):
        count = _stage(rows, start, tile)
        dot_products(tile, count, panels, sums)
        _deliver(sums, count, rooted, out[start:])


@step
def _power_norm(row: Array, point: Array, p: float, largest: float) -> float:
    """Relative to the largest difference, so that no power overflows."""
    powers = 0.0
    for f in range(len(row) if largest > 0 else 0):
        powers += (abs(row[f] - point[f]) / largest) ** p
    return largest * powers ** (1 / p)


@kernel
def _minkowski(rows: Array, panels: Array, p: float, tile: Array, sums: Array, out: Array) -> None:
    lanes = lanes_of(panels)
    for start in range(0, len(rows), len(tile)):
        count = _stage(rows, start, tile)
        if p == 1:
            summed_differences(tile, count, panels, sums)
        else:
            largest_differences(tile, count, panels, sums)
        for t in range(count if 1 < p < np.inf else 0):
            for j in range(out.shape[1]):
                sums[t, j] = _power_norm(tile[t], panels[j // lanes, :, j % lanes], p, sums[t, j])
        _deliver(sums, count, False, out[start:])


class Points:
    """Points laid out once, for measuring against many rows. Results are (rows, points)."""

    def __init__(self, points: Array) -> None:
        self._count = len(points)
        self._panels = as_panels(np.asarray(points, np.float64))

    def squared_distances(self, rows: Array) -> Array:
        """By differences, so that nothing cancels."""
        return self._against(rows, _euclidean, False)

    def distances(self, rows: Array) -> Array:
        """Euclidean distances."""
        return self._against(rows, _euclidean, True)

    def norms(self, rows: Array, p: float) -> Array:
        """Minkowski distances, for any p from 1 to infinity."""
        return self._against(rows, _minkowski, float(p))

    def dot_products(self, rows: Array) -> Array:
        """rows @ points.T. BLAS would round a row differently by its place in the block."""
        return self._against(rows, _products, False)

    def _against(self, rows: Array, measure: Compiled, option: Any) -> Array:
        n_panels, d, lanes = self._panels.shape
        height = TILE_HEIGHT * min(
            8, max(1, 2**13 // self._count), -(-len(rows) // TILE_HEIGHT) or 1
        )
        tile, sums = np.zeros((height, d)), aligned_zeros((height, n_panels * lanes), np.float64)
        out = np.empty((len(rows), self._count))
        measure(frozen(np.ascontiguousarray(rows)), self._panels, option, tile, sums, out)
        return out
