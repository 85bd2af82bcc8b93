"""Good centres for a sample in memory: seed too many, merge them down, then split and merge.

Splitting where the error is high and removing where it costs least is the idea of Fritzke's
breathing k-means. Here the removal is by Ward's merges.
"""

from functools import partial

import numpy as np

from ..engine.shard import Block
from ..engine.table import Table
from ..numeric.distances import Points
from ..numeric.jit import Array
from ..numeric.nearest import nearest_squares
from ..numeric.sampling import Sample, largest
from ..numeric.sums import group_means, group_weights
from .lloyd import assign, lloyd, next_centres, settle
from .merging import merge_down
from .probes import Errors, Labels, Squares

K = dict(over=2.0, rounds=6, seed_it=1, it_in=3, it_out=4, cycles=8, frac=0.15, step=0.1, gain=1e-4)


def _squares_to(block: Block, centres: Array) -> Array:
    return nearest_squares(block.rows, centres)


class Search:
    """The search for k centres of one sample."""

    def __init__(self, table: Table, sample: Sample, k: int, rng: np.random.Generator) -> None:
        self.sample, self.k, self.rng = sample, k, rng
        self.table = table.of_sample(sample)

    def _draw(self, chances: Array, count: int) -> Array:
        """Draw positions without replacement, in proportion to their chances."""
        return largest(chances / self.rng.standard_exponential(len(chances)), count)

    def _rows(self, positions: Array) -> Array:
        return self.sample.rows[positions].astype(np.float64)

    def _padded(self, centres: Array) -> Array:
        """Repeat centres up to k, for data with fewer distinct rows."""
        return np.resize(centres, (max(self.k, len(centres)), centres.shape[1]))

    def random(self) -> Array:
        """Distinct rows, drawn by weight."""
        return self._padded(self._rows(self._draw(self.sample.weights, self.k)))

    def plus_plus(self) -> Array:
        """Greedy k-means++: of a few rows drawn by their error, keep the one that helps most."""
        rows, weights = self.sample
        points, trials = Points(rows), 2 + int(np.log(self.k))
        chosen = [self._draw(weights, 1)[0]]
        squares = points.squared_distances(rows[chosen])[0]
        while len(chosen) < self.k and len(drawn := self._draw(weights * squares, trials)):
            outcomes = np.minimum(points.squared_distances(rows[drawn]), squares)
            best = np.einsum("ij,j", outcomes, weights).argmin()
            chosen.append(drawn[best])
            squares = outcomes[best]
        return self._padded(self._rows(np.array(chosen)))

    def best(self) -> Array:
        """The best centres that a bounded search finds."""
        centres = self._scatter(int(K["over"] * self.k))
        if len(centres) <= self.k:
            return self._padded(centres)
        return self.improve(self._shrink(centres, K["seed_it"]))

    def _scatter(self, count: int) -> Array:
        """Draw rows by their error, as k-means++ does, but many at a time."""
        weights, rounds = self.sample.weights, K["rounds"]
        batches = [self._rows(self._draw(weights, -(-count // rounds)))]
        squares = np.full(len(weights), np.inf)
        while (left := count - sum(map(len, batches))) > 0:
            found = self.table.gather(partial(_squares_to, centres=batches[-1]))
            squares = np.minimum(squares, np.concatenate(found))
            if not squares.any():
                break
            batches.append(self._rows(self._draw(weights * squares, min(left, len(batches[0])))))
        return np.concatenate(batches)

    def _shrink(self, centres: Array, iterations: int) -> Array:
        """Let too many centres find their places, then merge them down to k."""
        centres = lloyd(self.table, centres, iterations, 0).centres
        sums = assign(self.table, centres).sums
        merged = merge_down(group_means(sums, centres), group_weights(sums), self.k)
        return settle(self.table, merged, merged)

    def improve(self, centres: Array) -> Array:
        """Split clusters of high error and merge others, for as long as that helps."""
        count = max(2, int(K["frac"] * self.k))
        best, least = centres, np.inf
        for cycle in range(K["cycles"] + 1):
            centres = lloyd(self.table, centres, K["it_out"], 0).centres
            sums, found = assign(self.table, centres, Errors(), Labels(), Squares())
            error = found[0].sum()
            if error > least * (1 - K["gain"]):
                count //= 2
            if error < least:
                best, least, (errors, labels, squares) = next_centres(self.table, centres, sums), error, found
            if count == 0 or least == 0 or cycle == K["cycles"]:
                break
            extra = self._splits(best, errors, labels, squares, count)
            centres = self._shrink(np.concatenate([best, extra]), K["it_in"])
        return best

    def _splits(self, centres: Array, errors: Array, labels: Array, squares: Array, count: int) -> Array:
        """New centres, each a short way from a centre of high error towards one of its rows."""
        chosen = largest(errors * self.rng.uniform(0.5, 1, len(errors)), count)
        scores = self.sample.weights * squares / self.rng.standard_exponential(len(squares))
        top = np.zeros(len(centres))
        np.maximum.at(top, labels, scores)
        towards = np.zeros(len(centres), np.intp)
        winners = np.flatnonzero(scores == top[labels])
        towards[labels[winners]] = winners
        extra = centres[chosen] + K["step"] * (self._rows(towards[chosen]) - centres[chosen])
        return settle(self.table, extra, extra)
