"""A good mixture for a sample in memory, by splitting components and merging others.

A k-means start knows nothing of shapes and sizes, so its best clusters are often not the most
likely components. The merges are Runnalls': those that lose the least likelihood.
"""

import numpy as np
from scipy.special import xlogy

from ..kmeans.search import nudge
from ..numeric.distances import Points, own_squared_distances
from ..numeric.jit import Array, frozen
from ..numeric.sampling import Sample, largest
from ..numeric.sums import add_rows, group_means, zero_sums
from .em import EM, Ascent, evaluate_rows, precision_for
from .families import CollapseError, Mixture

_CROWDED_STEPS, _POLISHING_STEPS = 3, 8
_MERGE_CANDIDATES = 4  # For each component, among those with the nearest means.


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
            count = self.k if cycle == 0 else int(self.rng.integers(1, self.k // 3 + 3))
            try:
                trial = self._polish(self._shrink(self._split(best.mixture, count)))
            except CollapseError:
                continue
            # The same components in another order must not win by a rounding error.
            if trial.history[-1] > best.history[-1] + 1e-6:
                best = trial
        return best.mixture

    def _polish(self, mixture: Mixture) -> Ascent:
        return self.em.ascend(mixture, _POLISHING_STEPS, self.tol)

    def _labels(self, mixture: Mixture) -> Array:
        family, rows = self.em.family(len(mixture.weights)), self.sample.rows
        model = family.lay_out(mixture, precision_for(rows.dtype, family, mixture))
        return evaluate_rows(rows, family, mixture, model, "labels")

    def _split(self, mixture: Mixture, count: int) -> Mixture:
        """Halve components, drawn by weight, by a few steps of 2-means within each."""
        k, labels = self.k, self._labels(mixture)
        chosen = largest(mixture.weights / self.rng.standard_exponential(k), count)
        members = np.flatnonzero(np.isin(labels, chosen))
        (rows, weights), own = map(frozen, self.sample.take(members)), labels[members]
        squares = own_squared_distances(rows, own, mixture.means)
        nudged = nudge(mixture.means, Sample(rows, weights), own, squares, self.rng)
        centres = np.concatenate([mixture.means, nudged])
        for _ in range(3):
            halves = self._nearer_half(rows, own, centres)
            sums = zero_sums(*centres.shape)
            add_rows(sums, halves, rows, weights)
            centres = group_means(sums, centres)
        halves = self._nearer_half(rows, own, centres)
        # A half with too few rows would win by fitting them exactly.
        family = self.em.family(k)
        fewest = 4 + 2 * family.n_parameters // (k * family.d)
        split = np.bincount(halves, minlength=2 * k).reshape(2, k).min(axis=0) >= fewest
        names = np.r_[np.arange(k), np.where(split, k - 1 + split.cumsum(), np.arange(k))]
        labels[members] = names[halves]
        return self.from_labels(labels, k + int(split.sum()))

    def _nearer_half(self, rows: Array, own: Array, centres: Array) -> Array:
        first, second = (own_squared_distances(rows, own, half) for half in np.split(centres, 2))
        return own + np.int32(self.k) * (second < first)

    def _shrink(self, mixture: Mixture) -> Mixture:
        """Merge the cheapest pairs, no component twice in a round, until k remain."""
        mixture = self.em.ascend(mixture, _CROWDED_STEPS, self.tol).mixture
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
        near = np.argsort(squares, axis=1, kind="stable")[:, : _MERGE_CANDIDATES + 1]
        linked = np.zeros((m, m), bool)
        linked[np.arange(m)[:, None], near] = True
        i, j = np.nonzero(np.triu(linked | linked.T, 1))
        # One component in place of two also saves each row the cost of saying which.
        a, b = weights[i], weights[j]
        saved = xlogy(a + b, a + b) - xlogy(a, a) - xlogy(b, b)
        costs = self.em.family(m).merge_losses(mixture, i, j) - saved
        return np.c_[i, j][np.argsort(costs, kind="stable")]
