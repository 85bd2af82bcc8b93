"""The sweep's data, in each kind of container, and each metric as the peers take it."""

from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import dask.array as da
import numpy as np
import pandas as pd
import zarr
from sklearn.neighbors import NearestNeighbors
from sklearn.preprocessing import normalize

K, POWER, EARTH_RADIUS = 24, 3, 6_371_008.8


class Setting(NamedTuple):
    """One value of each factor. The defaults are the usual setting."""

    rows: int = 100_000
    features: int = 14
    kind: str = "NumPy"
    dtype: str = "float64"
    weighted: bool = False
    metric: str = "euclidean"


def draw(n: int, d: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Tilted clusters of unequal size with heavy tails, in columns of unequal scale."""
    rng = np.random.default_rng([seed, d])
    shares = rng.dirichlet(np.full(K, 4.0))
    centres, tilts = rng.normal(0, 12 / d**0.25, (K, d)), rng.normal(0, d**-0.5, (K, d, d))
    scales = rng.uniform(0.5, 2, d)
    labels, rows = rng.choice(K, n, p=shares), rng.standard_t(6, (n, d))
    for label in range(K):
        members = np.flatnonzero(labels == label)
        rows[members] = (rows[members] @ (np.eye(d) / 2 + tilts[label]) + centres[label]) * scales
    return rows, labels


class Inputs:
    """A setting's rows. `X` is what a user holds, and `array` the same in memory."""

    def __init__(self, setting: Setting, folder: Path, seed: int) -> None:
        self.setting, self._seed, metric = setting, seed, setting.metric
        self._on_globe = metric in ("haversine", "geographic")
        self.on_sphere = metric in ("cosine", "correlation")
        self.float_dtype = np.float32 if setting.dtype == "float32" else np.float64
        place = metric if self._on_globe else ""
        self._stem = folder / f"{setting.rows}-{setting.features}-{setting.dtype}{place}"

    def path(self, ending: str) -> Path:
        """A place for a file that belongs to these rows."""
        return self._stem.with_suffix(f".{ending}")

    def write(self) -> None:
        """Store the rows, unless an earlier case did."""
        if self.path("npy").exists():
            return
        n, d, _, dtype, _, metric = self.setting
        rows, labels = draw(n, 2 if self._on_globe else d, self._seed)
        if self._on_globe:
            rows *= (90 if metric == "geographic" else np.pi / 2) / np.abs(rows).max()
        if dtype == "uint8":
            rows = np.clip(128 + 32 * rows / rows.std(), 0, 255)
        rows = rows.astype(dtype)
        np.save(self.path("npy"), rows)
        np.save(self.path("labels.npy"), labels)
        if n <= 10**6:
            zarr.create_array(self.path("zarr"), data=rows, chunks=(n // 4, d))

    @cached_property
    def array(self) -> np.ndarray:
        return np.load(self.path("npy"))

    @cached_property
    def labels(self) -> np.ndarray:
        return np.load(self.path("labels.npy"))

    @cached_property
    def weights(self) -> np.ndarray | None:
        drawn = np.random.default_rng(self._seed).uniform(0.5, 2, self.setting.rows)
        return drawn if self.setting.weighted else None

    @property
    def few(self) -> np.ndarray:
        """Rows to fit a model on, where applying it is what is timed."""
        return self.array[:10_000]

    @cached_property
    def X(self) -> Any:
        kinds = {
            "NumPy": lambda: self.array,
            "Fortran": lambda: np.asfortranarray(self.array),
            "memmap": lambda: np.load(self.path("npy"), mmap_mode="r"),
            "Dask": lambda: da.from_array(self.array, chunks=(self.setting.rows // 4, -1)),
            "Zarr": lambda: zarr.open_array(self.path("zarr"), mode="r"),
            "dataframe": lambda: pd.DataFrame(self.array),
        }
        return kinds[self.setting.kind]()

    def load(self) -> np.ndarray:
        """`X` in memory, as a peer needs it."""
        return np.asarray(self.X)

    @cached_property
    def metric_params(self) -> dict[str, Any] | None:
        if self.setting.metric != "mahalanobis":
            return None
        return {"VI": np.linalg.inv(np.cov(self.array.T))}

    @property
    def metric_options(self) -> dict[str, Any]:
        """For daskclust."""
        metric = self.setting.metric
        power = POWER if metric == "minkowski" else None
        return {"metric": metric, "p": power, "metric_params": self.metric_params}

    @property
    def pairwise_options(self) -> dict[str, Any]:
        """For a peer that measures the rows as they are."""
        metric = self.setting.metric
        return {
            "metric": metric,
            **({"p": POWER} if metric == "minkowski" else self.metric_params or {}),
        }

    @property
    def peer_metric(self) -> dict[str, Any]:
        """For a peer that measures embedded rows."""
        metric = self.setting.metric
        if metric == "minkowski":
            return {"metric": metric, "p": POWER}
        if self._on_globe:
            return {"metric": "haversine"}
        return {"metric": metric if metric in ("manhattan", "chebyshev") else "euclidean"}

    @property
    def scipy_metric(self) -> str:
        """For `linkage`, which takes no power, and so has the cheaper task with Minkowski."""
        return str(self.peer_metric["metric"]).replace("manhattan", "cityblock")

    def embed(self, rows: np.ndarray) -> np.ndarray:
        metric = self.setting.metric
        if self.on_sphere:
            return normalize(
                rows - rows.mean(axis=1, keepdims=True) if metric == "correlation" else rows
            )
        if self.metric_params:
            return rows @ np.linalg.cholesky(self.metric_params["VI"])
        return np.radians(rows) if metric == "geographic" else rows

    def embedded(self) -> np.ndarray:
        return self.embed(self.load())

    def restore(self, distances: Any) -> Any:
        """The metric's distances, from those between embedded rows."""
        if self.on_sphere:
            return distances**2 / 2
        return distances * EARTH_RADIUS if self.setting.metric == "geographic" else distances

    def embedded_eps(self, min_samples: int) -> float:
        """The 85th percentile of the distance to a row's `min_samples`-th neighbour."""
        rows = self.embed(self.array)
        index = NearestNeighbors(algorithm="brute", **self.peer_metric).fit(rows)
        # A hair more, so that rounding does not decide for the many ties among integers.
        return 1.0001 * float(
            np.quantile(index.kneighbors(rows[:100], min_samples)[0][:, -1], 0.85)
        )

    def eps(self, min_samples: int) -> float:
        return float(self.restore(self.embedded_eps(min_samples)))
