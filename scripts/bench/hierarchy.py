"""The hierarchy, and the scores."""

import sys
from collections.abc import Callable
from functools import partial
from importlib import import_module
from typing import Any

import numpy as np

from .harness import OURS, Run, comparison, race, run_command, table
from .workloads import Case, blobs, cases

LINKAGES = ("ward", "single", "complete", "average", "centroid")
SCORES = ("silhouette_score", "calinski_harabasz_score", "davies_bouldin_score")
AGREEMENTS = ("adjusted_rand_score", "normalized_mutual_info_score")


def _our_tree(case: Case, warming: bool) -> Callable[[], Any]:
    import daskclust as dc

    rows = case.rows()[: 500 if warming else None]
    model = dc.HierarchicalClustering(linkage=case.options, n_centroids=len(rows))
    return lambda: model.fit(rows).linkage_matrix_


def _fastcluster(routine: str, case: Case, warming: bool) -> Callable[[], Any]:
    rows = case.rows()[: 500 if warming else None]
    return partial(getattr(import_module("fastcluster"), routine), rows, case.options)


def _heights(case: Case, matrix: np.ndarray) -> float:
    return float(matrix[:, 2].sum())


def _relative(timings: Any) -> str:
    ours, peer, *_ = timings.values()
    return f"{abs(ours.quality / peer.quality - 1):.0e}"


def linkage(run: Run) -> str:
    """Linkage of 10,000 leaves, beside fastcluster's faster routine."""
    results = {}
    for plain in cases(run, [(10_000, 16, 16, "float64")], {}):
        for name in LINKAGES:
            routines = ["linkage"] + ["linkage_vector"] * (name not in ("complete", "average"))
            sides: Any = {OURS: _our_tree} | {r: partial(_fastcluster, r) for r in routines}
            results[f"{name}, 10k×16"] = race(run, plain._replace(options=name), sides, _heights)
    return comparison(results, "relative difference in the sum of heights", _relative)


def many_leaves(run: Run) -> str:
    """Time and peak memory of a tree over 50,000 leaves."""
    np.save(run.scratch / "rows.npy", blobs(50_000, 16, 64, run.seed))
    program = (
        "import sys, numpy, daskclust; "
        "model = daskclust.HierarchicalClustering(linkage=sys.argv[2], n_centroids=50_000); "
        "model.fit(numpy.load(sys.argv[1]))"
    )
    rows = []
    for name in ("ward", "single", "centroid"):
        measured = run_command([sys.executable, "-c", program, run.scratch / "rows.npy", name])
        rows.append([name, f"{measured.seconds:.1f}", f"{measured.peak_bytes / 1e6:.0f}"])
    return table(["linkage of 50k×16", "whole process (s)", "peak memory (MB)"], rows)


def _our_fit(case: Case, warming: bool) -> Callable[[], Any]:
    import daskclust as dc

    model, rows = dc.HierarchicalClustering(case.k, random_state=case.seed), case.rows(warming)
    return partial(model.fit_predict, rows)


def _minibatch_then_ward(case: Case, warming: bool) -> Callable[[], Any]:
    from scipy.cluster.hierarchy import fcluster, ward
    from sklearn.cluster import MiniBatchKMeans

    rows = case.rows(warming)

    def fit() -> Any:
        model = MiniBatchKMeans(1024, random_state=case.seed).fit(rows)
        return fcluster(ward(model.cluster_centers_), case.k, "maxclust")[model.labels_]

    return fit


def _within_error(case: Case, labels: np.ndarray) -> float:
    sizes, error = np.maximum(np.bincount(labels), 1), 0.0
    for column in case.rows().T:
        error += ((column - (np.bincount(labels, column) / sizes)[labels]) ** 2).sum()
    return float(error)


def whole_fit(run: Run) -> str:
    """A whole fit with 1,024 centroids, beside MiniBatchKMeans and SciPy's Ward."""
    sides: Any = {OURS: _our_fit, "MiniBatchKMeans and Ward": _minibatch_then_ward}
    found = cases(run, [(2_000_000, 16, 64, "float32")], {})
    results = {case.name: race(run, case, sides, _within_error) for case in found}

    def excess(timings: Any) -> str:
        ours, peer = timings.values()
        return f"{100 * (ours.quality / peer.quality - 1):+.1f}%"

    return comparison(results, "within-cluster error", excess)


def shapes(run: Run) -> str:
    """Single linkage on a spiral, and on linked rings jittered up to a million rows."""
    from sklearn.metrics import adjusted_rand_score

    import daskclust as dc

    assert run.data is not None, "This suite needs --data."
    rng, lines = np.random.default_rng(run.seed), []
    for name, n in (("sipu_spiral", 0), ("fcps_chainlink", 10**6)):
        data = np.load(run.data / "labelled" / f"{name}.npz")
        rows, truth = data["X"], data["y"]
        if n:
            drawn = rng.integers(len(rows), size=n)
            rows, truth = rows[drawn] + rng.normal(0, 0.03, (n, 3)), truth[drawn]
        model = dc.HierarchicalClustering(
            int(truth.max()) + 1, linkage="single", random_state=run.seed
        )
        lines.append(
            [name, f"{len(rows):,}", f"{adjusted_rand_score(truth, model.fit_predict(rows)):.4f}"]
        )
    return table(["set", "rows", "adjusted Rand index"], lines)


def _score(home: str, case: Case, warming: bool) -> Callable[[], Any]:
    rows = case.rows()[: 2000 if warming else None]
    labels = [
        np.argsort(np.argsort(column)) * case.k // len(rows)
        for column in (rows[:, 0], rows[:, 0] + rows[:, 1] / 9)
    ]
    first = labels[1] if case.options in AGREEMENTS else rows
    return partial(getattr(import_module(home), case.options), first, labels[0])


def _itself(case: Case, value: float) -> float:
    return float(value)


def scores(run: Run) -> str:
    """The five scores, beside scikit-learn."""
    sides = {
        OURS: partial(_score, "daskclust.metrics"),
        "scikit-learn": partial(_score, "sklearn.metrics"),
    }
    results = {}
    for plain in cases(run, [(100_000, 16, 16, "float64"), (2_000_000, 16, 64, "float32")], {}):
        for name in (*SCORES, *AGREEMENTS)[len(plain.rows()) > 100_000 :]:
            results[f"`{name}`, {plain.name}"] = race(
                run, plain._replace(options=name), sides, _itself
            )
    return comparison(results, "relative difference", _relative)


SUITES = {
    "tree-linkage": linkage,
    "tree-memory": many_leaves,
    "tree-fit": whole_fit,
    "tree-shapes": shapes,
    "scores": scores,
}
