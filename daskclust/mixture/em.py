"""EM over a table: one pass gives the likelihood of a mixture, and the next mixture."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ..engine import checkpoint, progress
from ..engine.shard import Shard, fold
from ..engine.table import Table
from ..numeric.jit import Array
from ..numeric.sums import add_rows, group_means, zero_sums
from .blockwise import Summariser, Summary, merge_summaries
from .densities import LARGEST_SQUARE, Gaussians, evaluate
from .families import CollapseError, Family, Mixture

_SINGLE, _DOUBLE = np.dtype(np.float32), np.dtype(np.float64)
_OVERFLOWED = -LARGEST_SQUARE[_SINGLE] / 4


class Ascent(NamedTuple):
    """Where EM ended, with the mean log-likelihood before each of its steps."""

    mixture: Mixture
    history: list[float]
    converged: bool


def precision_for(row_dtype: Any, family: Family, mixture: Mixture) -> np.dtype[Any]:
    """Float32 for float32 rows, where that is accurate."""
    return _SINGLE if row_dtype == _SINGLE and family.suits_float32(mixture) else _DOUBLE


def evaluate_rows(
    rows: Array, family: Family, mixture: Mixture, model: Gaussians, wanted: str
) -> Array:
    """One field of an `Evaluation`. Rows too remote for float32 are done again in float64."""
    found = evaluate(rows, model, wanted)
    result: Array = getattr(found, wanted)
    if model.constants.dtype == _SINGLE and found.log_densities.min(initial=0) < _OVERFLOWED:
        remote = found.log_densities < _OVERFLOWED
        result[remote] = getattr(
            evaluate(rows[remote], family.lay_out(mixture, _DOUBLE), wanted), wanted
        )
    return result


def _summarise_shard(
    shard: Shard, model: Gaussians, about: Array, shape: tuple[int, ...], labels: Array | None
) -> Summary:
    summarise = Summariser(model, about, shape, shard.largest_block)
    summaries = (
        summarise(rows, weights, None if labels is None else labels[start : start + len(rows)])
        for start, rows, weights, _ in shard.blocks()
    )
    return fold(summaries, shard.n_blocks, merge_summaries)


class EM:
    """Steps of EM on one table, for any number of components."""

    def __init__(self, table: Table, kind: type[Family], reg_covar: float, unit: float) -> None:
        """`unit` is the weight of a typical row, or 1 if that is less."""
        self.table, self.kind, self.reg_covar, self.unit = table, kind, reg_covar, unit

    def on(self, table: Table) -> "EM":
        """The same steps on other rows."""
        return EM(table, self.kind, self.reg_covar, self.unit)

    def family(self, k: int) -> Family:
        """The family of k components."""
        return self.kind(k, self.table.n_features)

    def step(self, mixture: Mixture) -> tuple[float, Mixture]:
        """The mixture's mean log-likelihood, and the mixture after one E and M step."""
        family = self.family(len(mixture.weights))
        dtype = precision_for(self.table.dtype, family, mixture)
        return self._pass(family, mixture, mixture.means, dtype, None)

    def from_labels(self, rows: Array, weights: Array, labels: Array, k: int) -> Mixture:
        """The M step for hard labels of the table's rows, which are given too."""
        family, sums = self.family(k), zero_sums(k, rows.shape[1])
        add_rows(sums, labels, rows, weights)
        means = group_means(sums, np.zeros((k, rows.shape[1])))
        ones = np.ones(family.shape)
        dtype = _SINGLE if self.table.dtype == _SINGLE else _DOUBLE
        return self._pass(family, Mixture(np.ones(k), means, ones, ones), means, dtype, labels)[1]

    def _pass(
        self, family: Family, mixture: Mixture, about: Array, dtype: Any, labels: Array | None
    ) -> tuple[float, Mixture]:
        """Repeat the pass, rarely, if its result shows that it was not accurate enough."""
        for _ in range(4):
            about = about.astype(dtype)
            summarise = partial(
                _summarise_shard,
                model=family.lay_out(mixture, dtype),
                about=about,
                shape=family.second_shape,
                labels=labels,
            )
            summary = self.table.reduce_shards(summarise, merge_summaries)
            if dtype == _SINGLE:
                if (result := self._in_single(family, summary, about)) is not None:
                    break
                dtype = _DOUBLE
                continue
            result = self._maximise(family, summary, about)
            if self._cancellation(family, result, summary, about) < 1e3:
                break
            about = result.means
        assert result is not None
        return summary.log_likelihood / summary.first[:, -1].sum(), result

    def _in_single(self, family: Family, summary: Summary, about: Array) -> Mixture | None:
        """The M step from float32 sums, or None if their rounding could show."""
        if summary.worst < _OVERFLOWED or not np.isfinite(summary.second).all():
            return None
        try:
            result = self._maximise(family, summary, about)
        except CollapseError:
            return None
        accurate = (
            family.suits_float32(result)
            and self._cancellation(family, result, summary, about) < 100
        )
        return result if accurate else None

    def _cancellation(
        self, family: Family, result: Mixture, summary: Summary, about: Array
    ) -> float:
        """How many spreads the means lie from the points that the moments were taken about."""
        alive = summary.first[:, -1:] > 1e-6 * self.unit
        return float(family.whiten(result, np.where(alive, result.means - about, 0)).max())

    def _maximise(self, family: Family, summary: Summary, about: Array) -> Mixture:
        # As in scikit-learn, a sliver of weight at the origin keeps an empty component finite.
        sliver, about = 10 * np.finfo(np.float64).eps * self.unit, about.astype(np.float64)
        first, found = summary.first[:, :-1], summary.first[:, -1]
        weights = found + sliver
        shift = (first - sliver * about) / weights[:, None]
        pull = first - found[:, None] * shift / 2
        covariances = family.covariances(summary.second, pull, shift, weights)
        factors = family.factorise(covariances, about + shift, self.reg_covar)
        return Mixture(weights / weights.sum(), about + shift, covariances, factors)

    def ascend(
        self,
        mixture: Mixture,
        max_iter: int,
        tol: float,
        on_all_rows: bool = False,
        last: float = -np.inf,
    ) -> Ascent:
        """Step until the mean log-likelihood, at first `last`, changes by less than `tol`.

        Iterations `on_all_rows`, unlike those on a sample, are reported and can be resumed.
        """

        def iterate(state: Ascent) -> Ascent:
            likelihood, mixture = self.step(state.mixture)
            history = [*state.history, float(likelihood)]
            changes = np.abs(np.diff([last, *history]))
            if on_all_rows:
                progress.iteration(len(history), "mean log-likelihood", likelihood)
            if len(history) > 1:
                progress.expect_decay(len(history), max_iter, changes[1], changes[-1], tol)
            return Ascent(mixture, history, bool(changes[-1] < tol))

        def finished(state: Ascent) -> bool:
            return state.converged or len(state.history) >= max_iter

        return checkpoint.loop(
            "em" if on_all_rows else None, Ascent(mixture, [], False), iterate, finished
        )
