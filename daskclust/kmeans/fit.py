"""The order of passes in a k-means fit."""

from typing import NamedTuple

import numpy as np

from ..engine import progress
from ..engine.survey import Survey, survey
from ..engine.table import Table
from ..numeric.jit import Array
from ..numeric.nearest import nearest_squares
from ..numeric.sampling import Sample, join, thin
from ..numeric.sums import group_weights, merge_sums
from .lloyd import Descent, Pass, assign, lloyd, next_centres, squared_shift
from .merging import cheapest_merges
from .probes import Errors, Labels, NearBoundary, Probe, Unexplained
from .search import Search

SMALL_ROWS = 2**14  # Up to here the sample is every row, whatever the weights.
F = dict(per=48, floor=2048, mid=8, it=100)


class Settings(NamedTuple):
    """The estimator's parameters, checked. `init` is a method's name, or embedded centres."""

    k: int
    init: str | Array
    n_init: int
    max_iter: int
    tol: float


class Fitted(NamedTuple):
    """Embedded centres, with their error and clusters over all rows."""

    descent: Descent
    errors: Array
    sums: Array
    labels: Array | None


def _seed(rng: np.random.Generator) -> int:
    return int(rng.integers(2**63))


def _search_rows(table: Table, k: int) -> int:
    """How many rows the search for a start works on."""
    affordable = table.budget.sample_bytes // 4 // table.row_bytes
    return max(4 * k, min(max(F["per"] * k, F["floor"]), affordable))


def _sample_rows(table: Table, k: int) -> int:
    """How many rows the start is refined on."""
    affordable = table.budget.sample_bytes // 4 // table.row_bytes
    if table.n_rows <= min(SMALL_ROWS, affordable):
        return table.n_rows
    refined = min(table.n_rows // F["mid"], affordable)
    return refined if refined > 2 * _search_rows(table, k) else _search_rows(table, k)


class _Run:
    """One start, and its descent over all rows."""

    def __init__(self, table: Table, found: Survey, settings: Settings, seed: int) -> None:
        self.table, self.found, self.settings = table, found, settings
        self.rng = np.random.default_rng(seed)
        moments = found.moments
        self.tolerance = settings.tol * float(moments.scatter.mean()) / moments.weight

    def fit(self) -> Fitted:
        table, settings = self.table, self.settings
        if not isinstance(settings.init, str):
            return self._descend(settings.init)
        with progress.stage("choosing a start", 50):
            centres, seen = self._start()
        if self.found.complete or settings.init == "random":
            return self._descend(centres)
        if settings.init == "auto" and table.exceeds_memory:
            return self._descend_in_few_reads(centres, seen)
        with progress.stage("looking for missed clusters"):
            visit = assign(table, centres, self._unexplained(seen, centres))
        return self._descend(self._reconsider(seen, centres, visit))

    def _start(self) -> tuple[Array, Sample]:
        """Find centres for the survey's sample, and say which rows they have seen."""
        init, k, sample = self.settings.init, self.settings.k, self.found.sample
        wanted = _search_rows(self.table, k)
        if init != "auto" or len(sample.rows) <= 1.5 * wanted:
            search = Search(self.table, sample, k, self.rng)
            method = {"auto": search.best, "k-means++": search.plus_plus, "random": search.random}
            return method[str(init)](), sample
        per_row, per_weight = wanted / len(sample.rows), wanted / sample.weights.sum()
        few = thin(sample, per_row / 2, per_weight / 2, _seed(self.rng))
        centres = Search(self.table, few, k, self.rng).best()
        larger = self.table.of_sample(sample)
        visit = assign(larger, centres, self._unexplained(few, centres))
        centres = self._reconsider(few, centres, visit)
        if not self.found.complete:
            centres = lloyd(larger, centres, F["it"], self.tolerance).centres
        return centres, sample

    def _unexplained(self, seen: Sample, centres: Array) -> Probe:
        """Ask for rows farther from the centres than any that they have seen."""
        beyond = float(nearest_squares(seen.rows, centres).max())
        return Unexplained(beyond, max(256, 2 * len(centres)), _seed(self.rng), centres)

    def _reconsider(self, seen: Sample, centres: Array, visit: Pass) -> Array:
        """Search again if the rows that a sample missed could be worth a centre."""
        missed = visit.answers[0]
        at_stake = np.sum(missed.weights * nearest_squares(missed.rows, centres))
        if at_stake <= cheapest_merges(centres, group_weights(visit.sums))[1].min():
            return centres
        search = Search(self.table, join(seen, missed), self.settings.k, self.rng)
        return search.improve(centres) if self.settings.init == "auto" else search.plus_plus()

    def _descend(self, centres: Array) -> Fitted:
        max_iter = self.settings.max_iter
        with progress.stage("iterating", max_iter):
            return self._score(lloyd(self.table, centres, max_iter, self.tolerance))

    def _descend_in_few_reads(self, centres: Array, seen: Sample) -> Fitted:
        """Between passes, iterate in memory on the rows that are near a boundary."""
        table, max_iter = self.table, self.settings.max_iter
        room = table.budget.sample_bytes * 3 // 4
        near = NearBoundary(min(0.25, room / (table.n_rows * table.row_bytes)))
        with progress.stage("iterating", 3):
            for iteration in range(1, max_iter + 1):
                first = self._unexplained(seen, centres) if iteration == 1 else Errors()
                visit = assign(table, centres, first, near, afresh=True)
                moved = next_centres(table, centres, visit.sums)
                if iteration > 1 and squared_shift(moved, centres) <= self.tolerance:
                    descent = Descent(centres, iteration, True)
                    if np.array_equal(self._published(centres), centres):
                        return Fitted(descent, visit.answers[0], visit.sums, None)
                    return self._score(descent)
                if iteration == 1:
                    reconsidered = self._reconsider(seen, centres, visit)
                    moved = moved if reconsidered is centres else reconsidered
                boundary = table.of_sample(join(*visit.answers.pop()))
                with progress.stage("iterating near the boundaries"):
                    settled = merge_sums(visit.sums, -assign(boundary, centres).sums)
                    centres = lloyd(boundary, moved, 300, self.tolerance / 16, settled).centres
                del boundary
                progress.expect(min(2, max_iter - iteration + 1))
            return self._score(Descent(centres, max_iter, False))

    def _published(self, centres: Array) -> Array:
        space = self.table.space
        return space.from_input(space.to_input(centres))

    def _score(self, descent: Descent) -> Fitted:
        """Assign all rows to the centres exactly as `predict` will see them."""
        progress.expect(1)
        probes = [Errors()] if self.table.source.lazy else [Errors(), Labels()]
        sums, (errors, *labels) = assign(self.table, self._published(descent.centres), *probes)
        return Fitted(descent, errors, sums, labels[0] if labels else None)


def fit_kmeans(table: Table, settings: Settings, rng: np.random.Generator) -> Fitted:
    """Fit from each start, and keep the least error."""
    sample_rows = _sample_rows(table, settings.k) if isinstance(settings.init, str) else 0
    found = survey(table, sample_rows, _seed(rng))
    runs = (_Run(table, found, settings, _seed(rng)).fit() for _ in range(settings.n_init))
    return min(runs, key=lambda run: run.errors.sum())
