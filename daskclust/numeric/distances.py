"""Euclidean distances and products in float64. A row's result never depends on its block."""

import numpy as np

from .jit import Array, frozen, kernel, step
from .simd import WIDENED_LANES, multiply_add, total, widen
from .tiles import TILE_HEIGHT, aligned_zeros, as_panels, dot_products, squared_differences

_TILE_ROWS = 8 * TILE_HEIGHT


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


@kernel
def _all_pairs(
    rows: Array, panels: Array, subtract: bool, tile: Array, sums: Array, out: Array
) -> None:
    for start in range(0, len(rows), len(tile)):
        count = min(len(tile), len(rows) - start)
        for t in range(count):
            row, staged = rows[start + t], tile[t]
            for f in range(len(row)):
                staged[f] = row[f]
        if subtract:
            squared_differences(tile, count, panels, sums)
        else:
            dot_products(tile, count, panels, sums)
        for t in range(count):
            found, result = sums[t], out[start + t]
            for j in range(len(result)):
                result[j] = found[j]


class Points:
    """A set of points, laid out once for measuring against many rows."""

    def __init__(self, points: Array) -> None:
        self._count = len(points)
        self._panels = as_panels(np.asarray(points, np.float64))

    def squared_distances(self, rows: Array) -> Array:
        """Squared distances, (n_rows, n_points), by differences, so nothing cancels."""
        return self._against(rows, subtract=True)

    def dot_products(self, rows: Array) -> Array:
        """rows @ points.T. BLAS would round a row differently by its place in the block."""
        return self._against(rows, subtract=False)

    def _against(self, rows: Array, subtract: bool) -> Array:
        n_panels, d, lanes = self._panels.shape
        height = TILE_HEIGHT if self._count > 1024 else _TILE_ROWS
        tile, sums = np.zeros((height, d)), aligned_zeros((height, n_panels * lanes), np.float64)
        out = np.empty((len(rows), self._count))
        _all_pairs(frozen(rows), self._panels, subtract, tile, sums, out)
        return out
