"""DBSCAN."""

import hashlib
import shutil
import time
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.neighbors import NearestNeighbors

from .harness import OURS, Run, Timing, comparison, race, run_job, table, timings_in
from .workloads import Case, blobs, real, size, write_store

MIN_SAMPLES = 10
_SCIPY_NAMES = {"manhattan": "cityblock"}


def skewed(n: int, d: int, seed: int, part: int = 0, tiles: int = 1) -> np.ndarray:
    """50 Gaussians of unequal width in a cube, with 5% noise. More tiles keep the density."""
    shapes, rng = np.random.default_rng([seed, d]), np.random.default_rng([seed, d, part])
    centres, widths = shapes.uniform(0, 100, (50, d)), np.exp(shapes.uniform(-1, 1, 50))
    which = rng.integers(50, size=n)
    rows = centres[which] + widths[which, None] * rng.standard_normal((n, d))
    noise = rng.random(n) < 0.05
    rows[noise] = rng.uniform(0, 100, (noise.sum(), d))
    if tiles > 1:
        side = int(np.ceil(tiles ** (1 / d)))
        rows += 100 * np.array(np.unravel_index(rng.integers(tiles, size=n), (side,) * d)).T
    return rows


def usual_eps(rows: np.ndarray, metric: str = "euclidean") -> float:
    """Just above the 85th percentile of the distance to the 10th neighbour."""
    probes = rows[np.random.default_rng(0).choice(len(rows), 1000, replace=len(rows) < 1000)]
    if rows.shape[1] <= 16 and metric == "euclidean":
        from scipy.spatial import cKDTree

        distances = cKDTree(rows, balanced_tree=False).query(probes, MIN_SAMPLES + 1)[0]
    else:
        search = NearestNeighbors(n_neighbors=MIN_SAMPLES + 1, metric=metric).fit(rows)
        distances = search.kneighbors(probes)[0]
    return float(np.quantile(distances[:, -1], 0.85)) * 1.000123


def _cases(
    run: Run, makers: dict[str, Any], factors: tuple[int, ...], metric: str = "euclidean"
) -> Iterator[Case]:
    for name, make in makers.items():
        if run.wants(name):
            np.save(path := run.scratch / f"{name}.npy", rows := make())
            eps = usual_eps(rows, metric)
            for factor in factors:
                label = f"{name}, eps {factor * eps:.3g}"
                yield Case(label, path, 0, run.seed, {"eps": factor * eps, "metric": metric})


def _fit(home: str, case: Case, warming: bool) -> Callable[[], Any]:
    warnings.simplefilter("ignore")
    extra = {} if home == "daskclust" else {"n_jobs": -1}
    model = import_module(home).DBSCAN(min_samples=MIN_SAMPLES, **case.options, **extra)
    rows = case.rows(warming)
    return lambda: (model.fit(rows).labels_, model.core_sample_indices_)


def _package(case: Case, warming: bool) -> Callable[[], Any]:
    from dbscan import DBSCAN

    rows = case.rows(warming)

    def fit() -> Any:
        labels, core = DBSCAN(rows, eps=case.options["eps"], min_samples=MIN_SAMPLES)
        return labels, np.flatnonzero(core)

    return fit


def fingerprint(case: Any, answer: tuple[np.ndarray, np.ndarray]) -> tuple[int, str]:
    """The number of core rows, and a digest of them, their partition and the noise."""
    labels, cores = answer
    _, first, position = np.unique(labels[cores], return_index=True, return_inverse=True)
    parts = cores.astype(np.int64), first[position], labels < 0
    return len(cores), hashlib.sha256(b"".join(part.tobytes() for part in parts)).hexdigest()[:8]


def _agreement(timings: dict[str, Timing]) -> str:
    ours, peer = (timing.quality for timing in timings.values())
    return "the same" if ours == peer else f"differs; peer has {peer[0] - ours[0]:+} core rows"


def few_features(run: Run) -> str:
    """2 to 16 features in memory, beside the `dbscan` package."""
    shapes = [(2_000_000, 2), (2_000_000, 3), (300_000, 8), (100_000, 16)]
    makers: Any = {f"skewed {size(n)}×{d}": partial(skewed, n, d, run.seed) for n, d in shapes}
    for name in ("geonames_cities500", "lidar_lone_star", "lidar_autzen") if run.data else ():
        makers[name] = partial(real, run, name)
    sides: Any = {OURS: partial(_fit, "daskclust"), "dbscan": _package}
    results = {
        case.name: race(run, case, sides, fingerprint) for case in _cases(run, makers, (1, 3))
    }
    return comparison(results, "core rows, partition and noise", _agreement)


def many_features(run: Run) -> str:
    """64 and 256 features in memory, beside scikit-learn."""
    makers: Any = {
        "skewed 50k×64": partial(skewed, 50_000, 64, run.seed),
        "blobs 50k×64": partial(blobs, 50_000, 64, 32, run.seed),
        "blobs 30k×256": partial(blobs, 30_000, 256, 32, run.seed),
    }
    found = [_cases(run, makers, (1,))]
    if run.data:
        tokens = {"wordllama_tokens, cosine": lambda: real(run, "wordllama_tokens").astype(float)}
        found.append(_cases(run, tokens, (1,), "cosine"))
    sides = {OURS: partial(_fit, "daskclust"), "scikit-learn": partial(_fit, "sklearn.cluster")}
    results = {case.name: race(run, case, sides, fingerprint) for cases in found for case in cases}
    return comparison(results, "core rows, partition and noise", _agreement)


def exactness(run: Run) -> str:
    """Agreement with scikit-learn on up to 3,000 rows of every set, in every metric."""
    from scipy.spatial.distance import cdist
    from sklearn.cluster import DBSCAN

    import daskclust as dc

    assert run.data is not None, "This suite needs --data."
    warnings.simplefilter("ignore")
    metrics = (
        "euclidean",
        "manhattan",
        "chebyshev",
        "minkowski",
        "mahalanobis",
        "cosine",
        "correlation",
    )
    tally = {metric: [0, 0, 0] for metric in metrics}
    for path in sorted(run.data.glob("*/*.npz")):
        rows = np.load(path)["X"]
        rows = rows[:: len(rows) // (3000 if rows.shape[1] < 100 else 600) + 1]
        for metric in metrics:
            extra: Any = {"p": 3} if metric == "minkowski" else {}
            try:
                dc.DBSCAN(metric=metric, **extra).fit(rows)
            except dc.InputError:  # Zero or constant rows, or a singular covariance.
                tally[metric][2] += 1
                continue
            exact = rows.astype(float)
            given = {"VI": np.linalg.inv(np.cov(exact.T))} if metric == "mahalanobis" else extra
            distances = np.maximum(
                cdist(exact, exact, _SCIPY_NAMES.get(metric, metric), **given), 0
            )
            eps = np.quantile(np.partition(distances, 10)[:, 10], 0.85) * 1.000123 + 1e-12
            ours = dc.DBSCAN(eps, min_samples=MIN_SAMPLES, metric=metric, **extra).fit(rows)
            theirs = DBSCAN(eps, min_samples=MIN_SAMPLES, metric="precomputed").fit(distances)
            prints = {fingerprint(0, (m.labels_, m.core_sample_indices_)) for m in (ours, theirs)}
            tally[metric][len(prints) - 1] += 1
    header = ["metric", "sets that agree", "sets that differ", "sets where the metric is undefined"]
    return table(header, [[metric, *counts] for metric, counts in tally.items()])


def tiled_store(path: Path, tiles: int, seed: int, chunk_bytes: int = 2**23) -> Path:
    """Shuffled float32 rows, 2 million to a tile."""
    return write_store(
        path,
        lambda n, part: skewed(n, 3, seed, part, tiles).astype("f4"),
        2_000_000 * tiles,
        3,
        chunk_bytes,
    )


def at_scale(run: Run) -> str:
    """Up to 200 million shuffled rows with `memory_limit: 1GB`, against 2 million in memory."""

    import daskclust as dc

    rows = skewed(2_000_000, 3, run.seed).astype("f4")
    model, times = dc.DBSCAN(usual_eps(rows), min_samples=MIN_SAMPLES), []
    for _ in range(4):
        started = time.perf_counter()
        model.fit(rows)
        times.append(time.perf_counter() - started)
    base = float(np.median(times[1:])) / len(rows)
    lines = [["2M, in memory", f"{base * len(rows):.2f}", "1.00", "", ""]]
    for tiles in (10, 100):
        store = tiled_store(run.scratch / "tiles.zarr", tiles, run.seed)
        job = {
            "input": {"path": str(store)},
            "model": {"algorithm": "dbscan", "eps": model.eps, "min_samples": MIN_SAMPLES},
            "cluster": {"memory_limit": "1GB"},
            "output": {"path": "out", "model": False},
        }
        measured = run_job(run.scratch, job)
        fit = timings_in(run.scratch)["fit"]
        relative = fit / (2e6 * tiles) / base
        lines.append(
            [
                f"{2 * tiles}M, a job",
                f"{fit:.1f}",
                f"{relative:.2f}",
                f"{measured.seconds:.1f}",
                f"{measured.peak_bytes / 1e6:.0f}",
            ]
        )
        shutil.rmtree(store)
    return table(["rows × 3", "fit (s)", "time a row", "whole job (s)", "peak memory (MB)"], lines)


SUITES = {
    "dbscan-narrow": few_features,
    "dbscan-wide": many_features,
    "dbscan-exact": exactness,
    "dbscan-scale": at_scale,
}
