"""Whole jobs from table files."""

import statistics
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet

from .harness import Run, run_command, run_job, table, timings_in
from .workloads import blobs

K, FEATURES, PART_ROWS = 64, 16, 250_000
# What a user would write today for the same labels and cluster table.
PEER = """
import sys, pandas as pd
from sklearn.cluster import KMeans
path, out, k = sys.argv[1:]
frame = pd.read_csv(path) if path.endswith("csv") else pd.read_parquet(path)
rows = frame.drop(columns="id")
labels = KMeans(int(k), random_state=0).fit_predict(rows)
pd.DataFrame({"id": frame["id"], "label": labels}).to_parquet(out + "/labels.parquet")
rows.groupby(labels).agg(["mean", "std"]).to_csv(out + "/clusters.csv")
"""


def _write_files(folder: Path, seed: int) -> int:
    """The same rows as 2 GB of CSV and as Parquet. Return their number."""
    names = ["id", *(f"x{i}" for i in range(FEATURES))]
    schema, n = (
        pa.schema([(name, pa.int64() if name == "id" else pa.float32()) for name in names]),
        0,
    )
    with (
        pyarrow.csv.CSVWriter(str(folder / "rows.csv"), schema) as text,
        pyarrow.parquet.ParquetWriter(
            folder / "rows.parquet", schema, use_dictionary=False
        ) as binary,
    ):
        while (folder / "rows.csv").stat().st_size < 2 * 10**9:
            columns = blobs(PART_ROWS, FEATURES, K, seed, part=n).T.copy()
            part = pa.table([np.arange(n, n + PART_ROWS), *columns], schema=schema)
            text.write(part)
            binary.write(part)
            n += PART_ROWS
    return n


def whole_jobs(run: Run) -> str:
    """A k-means job from 2 GB of CSV and from Parquet, beside pandas and scikit-learn."""
    n, lines = _write_files(run.scratch, run.seed), []
    for name in filter(run.wants, ("rows.csv", "rows.parquet")):
        job = {
            "input": {"path": name, "id": "id"},
            "model": {"algorithm": "kmeans", "n_clusters": K, "random_state": 0},
            "cluster": {"memory_limit": "1GB"},
        }
        peer = [sys.executable, "-c", PEER, run.scratch / name, run.scratch, K]
        rounds = [(run_job(run.scratch, job), run_command(peer)) for _ in range(run.repeats)]
        ours, theirs = (
            statistics.median(one.seconds for one in side) for side in zip(*rounds, strict=True)
        )
        peaks = (max(one.peak_bytes for one in side) / 1e6 for side in zip(*rounds, strict=True))
        share = timings_in(run.scratch)["report"] / rounds[-1][0].seconds
        print(timings_in(run.scratch), file=sys.stderr)
        lines.append(
            [
                f"{name[5:]}, {n / 1e6:g}M×{FEATURES}, k={K}",
                f"{ours:.1f}",
                f"{theirs:.1f}",
                f"{theirs / ours:.2f}x",
                *(f"{peak:.0f}" for peak in peaks),
                f"{share:.0%}",
            ]
        )
    header = ["input", "daskclust (s)", "script (s)", "speed-up", "our peak (MB)", "its peak (MB)"]
    return table([*header, "report and `clusters.csv`"], lines)


SUITES = {"table-jobs": whole_jobs}
