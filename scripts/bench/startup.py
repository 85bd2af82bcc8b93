"""Whole commands, from the start of the process to its exit."""

import os
import shutil
import statistics
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

from check_install import install

from .harness import Run, job_command, table

IMPORTS = "import dask.array, zarr, numba, sklearn.base"


def _seconds(command: list[Any]) -> float:
    # With a PYTHONPATH, a checkout and its compiled kernels could stand in for the install.
    environment = {key: value for key, value in os.environ.items() if key != "PYTHONPATH"}
    started = time.perf_counter()
    subprocess.run(command, check=True, capture_output=True, env=environment)
    return time.perf_counter() - started


def _forget_kernels(folder: Path) -> None:
    for path in folder.glob("venv/lib/*/site-packages/daskclust/**/*.nb[ic]"):
        path.unlink()


def startup(run: Run) -> str:
    """Commands on 100,000 rows, in a fresh install of the wheel, beside the libraries' import."""
    folder = run.scratch
    programs = install(folder, "wheel", sys.executable)
    program, store = programs / "daskclust", folder / "in.zarr"
    generate = [program, "generate", store]
    _seconds(generate)
    job = {"input": {"path": str(store)}, "model": {"algorithm": "kmeans", "random_state": 0}}
    *_, job_file, overwrite = job_command(folder, job)
    fit, first = [program, "run", job_file, overwrite], "`run`, k-means, the first after installing"
    commands = {
        f"`python -c '{IMPORTS}'`": [programs / "python", "-c", IMPORTS],
        "`--help`": [program, "--help"],
        first: fit,
        "`run`, k-means": fit,
        "`predict`": [program, "predict", folder / "out", store, folder / "new", overwrite],
        "`check`": [program, "check", job_file],
        "`generate`": generate,
        "`schema`": [program, "schema"],
    }
    times: dict[str, list[float]] = {name: [] for name in commands}
    for _ in range(run.repeats):
        _forget_kernels(folder)
        shutil.rmtree(folder / "out", ignore_errors=True)
        for name, command in commands.items():
            times[name].append(_seconds(command))
    medians = {name: statistics.median(found) for name, found in times.items()}
    imports = next(iter(medians.values()))
    lines = [[name, f"{value:.2f}", f"{value / imports:.2f}"] for name, value in medians.items()]
    return table(["command", "seconds", "against the import"], lines)


SUITES = {"startup": startup}
