"""Weighted means and scatter, as summaries that merge."""

from typing import NamedTuple

import numpy as np

from .distances import Points
from .jit import Array, frozen, kernel

_SCATTER_ROWS = 256


class Moments(NamedTuple):
    """The scatter is about the mean: a matrix, or only its diagonal."""

    weight: float
    mean: Array
    scatter: Array


@kernel
def _sum_about(rows: Array, weights: Array, origin: Array, first: Array, second: Array) -> None:
    for i in range(len(rows)):
        row, weight = rows[i], weights[i]
        for f in range(len(row)):
            difference = row[f] - origin[f]
            first[f] += weight * difference
            second[f] += weight * difference * difference


def column_moments(rows: Array, weights: Array) -> Moments:
    """Each column's mean and scatter."""
    weight = float(weights.sum())
    first, second = np.zeros((2, rows.shape[1]))
    if weight == 0:
        return Moments(0.0, first, second)
    # Sums about one of the rows do not cancel, whatever the data's offset.
    origin = rows[weights.argmax()].astype(np.float64)
    _sum_about(frozen(rows), frozen(weights), origin, first, second)
    shift = first / weight
    return Moments(weight, origin + shift, np.maximum(second - first * shift, 0))


def matrix_moments(rows: Array, weights: Array) -> Moments:
    """The mean and the whole scatter matrix."""
    weight, mean, _ = column_moments(rows, weights)
    scatter = np.zeros((len(mean), len(mean)))
    for start in range(0, len(rows), _SCATTER_ROWS):
        part = slice(start, start + _SCATTER_ROWS)
        columns = np.ascontiguousarray(((rows[part] - mean) * np.sqrt(weights[part, None])).T)
        scatter += Points(columns).dot_products(columns)
    return Moments(weight, mean, scatter)


def merge_moments(a: Moments, b: Moments) -> Moments:
    """The moments of two sets of rows, by Chan's update."""
    if a.weight == 0 or b.weight == 0:
        return a if b.weight == 0 else b
    weight, shift = a.weight + b.weight, b.mean - a.mean
    between = np.outer(shift, shift) if a.scatter.ndim == 2 else shift**2
    share = b.weight / weight
    return Moments(
        weight, a.mean + shift * share, a.scatter + b.scatter + between * a.weight * share
    )
