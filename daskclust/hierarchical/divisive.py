"""A tree from the top down: always split the cluster of largest error in two, by 2-means."""

import heapq

import numpy as np

from ..numeric.jit import Array, kernel, step


@step
def _means(points: Array, weights: Array, sides: Array, means: Array) -> float:
    """Find both sides' means, and return the error that dividing them removes."""
    means[:] = 0
    low = high = 0.0
    for i in range(len(points)):
        mean = means[sides[i]]
        for f in range(len(mean)):
            mean[f] += weights[i] * points[i, f]
        low, high = low + weights[i] * (1 - sides[i]), high + weights[i] * sides[i]
    if low == 0 or high == 0:
        return -1.0
    gap = 0.0
    for f in range(means.shape[1]):
        means[0, f], means[1, f] = means[0, f] / low, means[1, f] / high
        gap += (means[0, f] - means[1, f]) ** 2
    return gap / (1 / low + 1 / high)


@step
def _assign(points: Array, means: Array, sides: Array) -> bool:
    """Give each point to the nearer mean, and say if any moved."""
    moved = False
    for i in range(len(points)):
        lean = 0.0
        for f in range(means.shape[1]):
            lean += (points[i, f] - (means[0, f] + means[1, f]) / 2) * (means[1, f] - means[0, f])
        moved |= sides[i] != (lean > 0)
        sides[i] = lean > 0
    return moved


@kernel
def _bisect(
    points: Array, weights: Array, seeds: Array, means: Array, sides: Array, best: Array
) -> None:
    """Run 2-means on centred points from each seed, and keep the division that gains most."""
    most = 0.0
    for attempt in range(2 * len(seeds)):
        # The plane across the seed's direction goes through the middle, then halfway to the seed.
        seed = points[seeds[attempt // 2]]
        for f in range(len(seed)):
            means[0, f], means[1, f] = seed[f] * (attempt % 2 - 1), seed[f]
        _assign(points, means, sides)
        for _ in range(100):
            if _means(points, weights, sides, means) < 0 or not _assign(points, means, sides):
                break
        gain = _means(points, weights, sides, means)
        if gain > most * (1 + 1e-9):
            most = gain
            for i in range(len(sides)):
                best[i] = sides[i]


def _centred(points: Array, weights: Array) -> tuple[Array, Array]:
    centred = points - np.einsum("i,ij", weights / weights.sum(), points)
    return centred, np.einsum("ij,ij->i", centred, centred)


def divide(points: Array, weights: Array) -> tuple[Array, Array]:
    """The splits, last first, as merges: a point of each half, and the error of the whole."""
    pairs, errors = np.empty((len(points) - 1, 2), np.int64), np.empty(len(points) - 1)
    queue: list[tuple[float, int, Array]] = []

    def enqueue(members: Array) -> None:
        if len(members) > 1:
            squares = _centred(points[members], weights[members])[1]
            heapq.heappush(queue, (-float(np.sum(squares * weights[members])), members[0], members))

    enqueue(np.arange(len(points)))
    for row in reversed(range(len(pairs))):
        error, _, members = heapq.heappop(queue)
        centred, squares = _centred(points[members], weights[members])
        # Seeds at even steps of the error, from the farthest point inwards.
        order = np.argsort(-squares, kind="stable")
        mass = (squares * weights[members])[order].cumsum()
        seeds = order[np.unique(np.searchsorted(mass, mass[-1] * np.arange(8) / 8))]
        sides = (np.arange(len(members)) >= len(members) // 2).astype(np.int64)  # If all are equal.
        _bisect(
            centred, weights[members], seeds, np.empty((2, points.shape[1])), sides.copy(), sides
        )
        halves = members[sides == 0], members[sides == 1]
        pairs[row], errors[row] = (halves[0][0], halves[1][0]), -error
        for half in halves:
            enqueue(half)
    return pairs, errors
