"""Fewer centres at the least cost: Ward's greedy merges of weighted points."""

import numpy as np

from ..numeric.distances import Points, squared_distance
from ..numeric.jit import Array, frozen, kernel, step


@step
def _ward_cost(square: float, a: float, b: float) -> float:
    """The error that merging clusters of weights a and b adds."""
    return square * (a / (a + b)) * b if a + b > 0 else 0.0


@step
def _find_partner(points: Array, weights: Array, i: int, partners: Array, costs: Array) -> None:
    costs[i] = np.inf
    for j in range(len(points)):
        if j != i and partners[j] >= 0:
            cost = _ward_cost(squared_distance(points, i, points, j), weights[i], weights[j])
            if cost < costs[i]:
                partners[i], costs[i] = j, cost


@kernel
def _merge_cheapest(
    points: Array, weights: Array, partners: Array, costs: Array, stale: Array, n_merges: int
) -> None:
    """Merge in place. A point that is merged away gets partner -1."""
    while n_merges:
        i = costs.argmin()
        if stale[i]:
            # Merges only raise other costs, so a stale one can wait until it looks cheapest.
            _find_partner(points, weights, i, partners, costs)
            stale[i] = False
            continue
        i, j = min(i, partners[i]), max(i, partners[i])  # Whichever cost rounded lower.
        share = weights[j] / (weights[i] + weights[j]) if weights[j] > 0 else 0.0
        for f in range(points.shape[1]):
            points[i, f] += share * (points[j, f] - points[i, f])
        weights[i] += weights[j]
        for other in range(len(points)):
            stale[other] |= partners[other] == i or partners[other] == j
        stale[i], partners[j], costs[j] = True, -1, np.inf
        n_merges -= 1


@kernel
def _cheapest_in_rows(
    squares: Array, first: int, weights: Array, partners: Array, costs: Array
) -> None:
    for i in range(first, first + len(squares)):
        for j, square in enumerate(squares[i - first]):
            cost = _ward_cost(square, weights[i], weights[j])
            if j != i and cost < costs[i]:
                partners[i], costs[i] = j, cost


def cheapest_merges(points: Array, weights: Array) -> tuple[Array, Array]:
    """Each point's best partner, and the cost of merging with it."""
    partners, costs = np.zeros(len(points), np.intp), np.full(len(points), np.inf)
    laid_out = Points(points)
    for first in range(0, len(points), 96):
        squares = laid_out.squared_distances(points[first : first + 96])
        _cheapest_in_rows(squares, first, frozen(weights), partners, costs)
    return partners, costs


def merge_down(points: Array, weights: Array, count: int) -> Array:
    """Merge weighted points until `count` remain."""
    points, weights = points.copy(), weights.copy()
    partners, costs = cheapest_merges(points, weights)
    stale = np.zeros(len(points), bool)
    _merge_cheapest(points, weights, partners, costs, stale, len(points) - count)
    return points[partners >= 0]
