"""The arithmetic of a result's profile, over rows in memory."""

from typing import NamedTuple

import numpy as np

from ..numeric.jit import Array, frozen, kernel

NEAREST = 3


class Groups(NamedTuple):
    """For each cluster: its rows, its weight, and its weighted mean and scatter in each column."""

    sizes: Array
    weights: Array
    means: Array
    scatter: Array


@kernel
def _sum_groups(rows: Array, weights: Array, clusters: Array, origins: Array, out: Groups) -> None:
    for i in range(len(rows)):
        c, row, weight = clusters[i], rows[i], weights[i]
        out.sizes[c] += 1
        origin, first, second = origins[c], out.means[c], out.scatter[c]
        # Sums about the cluster's first row do not cancel, whatever the data's offset.
        for f in range(len(row) if out.weights[c] == 0 else 0):
            origin[f] = row[f]
        out.weights[c] += weight
        for f in range(len(row)):
            difference = row[f] - origin[f]
            first[f] += weight * difference
            second[f] += weight * difference * difference


def measure_groups(rows: Array, weights: Array, clusters: Array, k: int) -> Groups:
    """Summarise rows by cluster."""
    origins, first, second = np.zeros((3, k, rows.shape[1]))
    sums = Groups(np.zeros(k, np.int64), np.zeros(k), first, second)
    _sum_groups(frozen(rows), frozen(weights), clusters, origins, sums)
    shift = first / np.where(sums.weights > 0, sums.weights, 1)[:, None]
    return Groups(sums.sizes, sums.weights, origins + shift, np.maximum(second - first * shift, 0))


def merge_groups(a: Groups, b: Groups) -> Groups:
    """Chan's update, for every cluster at once."""
    weights = a.weights + b.weights
    share, shift = (b.weights / np.where(weights > 0, weights, 1))[:, None], b.means - a.means
    means = np.where(share == 1, b.means, a.means + share * shift)
    return Groups(
        a.sizes + b.sizes,
        weights,
        means,
        a.scatter + b.scatter + shift**2 * share * a.weights[:, None],
    )


@kernel
def _keep_nearest(
    squares: Array, numbers: Array, clusters: Array, best: Array, rows: Array
) -> None:
    for i in range(len(squares)):
        own, places = best[clusters[i]], rows[clusters[i]]
        for rank in range(NEAREST - 1, -1, -1):
            if not squares[i] < own[rank]:
                break
            if rank + 1 < NEAREST:
                own[rank + 1], places[rank + 1] = own[rank], places[rank]
            own[rank], places[rank] = squares[i], numbers[i]


def nearest_rows(squares: Array, numbers: Array, clusters: Array, k: int) -> tuple[Array, Array]:
    """For each cluster, the least squared distances and their rows' numbers, or -1."""
    best, rows = np.full((k, NEAREST), np.inf), np.full((k, NEAREST), -1)
    _keep_nearest(squares, numbers, clusters, best, rows)
    return best, rows


def merge_nearest(a: tuple[Array, Array], b: tuple[Array, Array]) -> tuple[Array, Array]:
    """The nearest rows of two sets."""
    squares, numbers = (np.hstack(pair).ravel() for pair in zip(a, b, strict=True))
    k = len(a[0])
    return nearest_rows(squares, numbers, np.repeat(np.arange(k, dtype=np.int32), 2 * NEAREST), k)
