"""A good mixture for a sample in memory, by splitting components and merging others.

A k-means start knows nothing of shapes and sizes, so its best clusters are often not the most
likely components. The merges are Runnalls': those that lose the least likelihood.
"""

import numpy as np
from scipy.special import xlogy

from ..numeric.distances import Points
from ..numeric.jit import Array, frozen
from ..numeric.nearest import nearest_labels, nearest_squares
from ..numeric.sampling import Sample, largest
from ..numeric.sums import add_rows, group_means, zero_sums
from .em import EM, Ascent, evaluate_rows, precision_for
from .families import CollapseError, Mixture

K = dict(crowd=3, polish=8, neighbours=4, first=1.0, frac=3)


class Search:
    """The search for k components of one sample, which is the EM's table."""

    def __init__(self, em: EM, sample: Sample, k: int, tol: float, rng: np.random.Generator):
        self.em, self.k, self.tol, self.rng = em, k, tol, rng
        self.sample = Sample(frozen(sample.rows), frozen(sample.weights))

    def from_labels(self, labels: Array, k: int) -> Mixture:
        """The mixture of hard clusters."""
        return self.em.from_labels(*self.sample, labels, k)

    def improve(self, mixture: Mixture, cycles: int) -> Mixture:
        """In each cycle, split some components and merge as many. Keep what helps."""
        best = self._polish(mixture)
        for cycle in range(cycles if self.k > 1 else 0):
            count = self.k if cycle == 0 else int(self.rng.integers(1, self.k // K["frac"] + 3))
            try:
                trial = self._polish(self._shrink(self._split(best.mixture, count)))
            except CollapseError:
                continue
            # The same components in another order must not win by a rounding error.
            if trial.history[-1] > best.history[-1] + 1e-6:
                best = trial
        return best.mixture

    def _polish(self, mixture: Mixture) -> Ascent:
        return self.em.ascend(mixture, K["polish"], self.tol)

    def _labels(self, mixture: Mixture) -> Array:
        family, rows = self.em.family(len(mixture.weights)), self.sample.rows
        model = family.lay_out(mixture, precision_for(rows.dtype, family, mixture))
        return evaluate_rows(rows, family, mixture, model, "labels")

    def _split(self, mixture: Mixture, count: int) -> Mixture:
        """Halve components, drawn by weight, by a few steps of 2-means."""
        labels, k = self._labels(mixture), self.k
        for c in largest(mixture.weights / self.rng.standard_exponential(k), count):
            members = np.flatnonzero(labels == c)
            # A half with too few rows would win by fitting them exactly.
            if len(members) >= 2 * self._fewest_rows:
                halves = self._halve(self.sample.take(members), mixture.means[c])
                if self._fewest_rows <= halves.sum() <= len(members) - self._fewest_rows:
                    labels[members[halves == 1]] = k
                    k += 1
        return self.from_labels(labels, k)

    @property
    def _fewest_rows(self) -> int:
        family = self.em.family(self.k)
        return 4 + 2 * family.n_parameters // (self.k * family.d)

    def _halve(self, part: Sample, mean: Array) -> Array:
        rows, weights = frozen(part.rows), frozen(part.weights)
        errors = weights * nearest_squares(rows, mean[None])
        towards = rows[(errors / self.rng.standard_exponential(len(rows))).argmax()] - mean
        centres = np.array([mean, mean + 0.1 * towards])
        for _ in range(3):
            sums = zero_sums(*centres.shape)
            add_rows(sums, nearest_labels(rows, centres), rows, weights)
            centres = group_means(sums, centres)
        return nearest_labels(rows, centres)

    def _shrink(self, mixture: Mixture) -> Mixture:
        """Merge the cheapest pairs, no component twice in a round, until k remain."""
        mixture = self.em.ascend(mixture, K["crowd"], self.tol).mixture
        while (m := len(mixture.weights)) > self.k:
            target, used = np.arange(m), np.zeros(m, bool)
            merges = m - self.k if m - self.k <= 2 else (m - self.k + 1) // 2
            for i, j in self._pairs_by_cost(mixture):
                if merges and not used[i] and not used[j]:
                    target[j], used[[i, j]], merges = i, True, merges - 1
            kept, renumbered = np.unique(target, return_inverse=True)
            mixture = self.from_labels(
                renumbered[self._labels(mixture)].astype(np.int32), len(kept)
            )
        return mixture

    def _pairs_by_cost(self, mixture: Mixture) -> Array:
        """Pairs of neighbouring components, the cheapest to merge first."""
        m, weights = len(mixture.weights), mixture.weights
        squares = Points(mixture.means).squared_distances(mixture.means)
        near = np.argsort(squares, axis=1, kind="stable")[:, : K["neighbours"] + 1]
        linked = np.zeros((m, m), bool)
        linked[np.arange(m)[:, None], near] = True
        i, j = np.nonzero(np.triu(linked | linked.T, 1))
        # One component in place of two also saves each row the cost of saying which.
        a, b = weights[i], weights[j]
        saved = xlogy(a + b, a + b) - xlogy(a, a) - xlogy(b, b)
        costs = self.em.family(m).merge_losses(mixture, i, j) - saved
        return np.c_[i, j][np.argsort(costs, kind="stable")]
