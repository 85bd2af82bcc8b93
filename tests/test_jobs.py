import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import zarr
from filelock import FileLock
from helpers import blobs, command, same_partition, snapshot, stored, write_job

import daskclust as dc

X, TRUTH = blobs(3000, 4, 3, spread=30)
KMEANS = {"algorithm": "kmeans", "n_clusters": 3, "random_state": 0}


@pytest.fixture
def folder(tmp_path):
    stored(tmp_path / "in.zarr", X, (500, 4))
    return tmp_path


def refused(*arguments):
    result = command(*arguments)
    assert (result.exit_code, result.stdout) == (2, "")
    assert len(result.stderr.splitlines()) == 1
    return result.stderr


def test_the_readme_job_runs_twice(tmp_path):
    shutil.copytree(Path(__file__).parents[1] / "configs", tmp_path / "configs")
    run = [sys.executable, "-m", "daskclust", "run", "configs/kmeans.yaml"]
    first, second = (
        subprocess.run(run, cwd=tmp_path, capture_output=True, text=True, check=True) for _ in "12"
    )
    assert "12 clusters" in first.stdout
    assert first.stdout == second.stdout
    assert "already done" in second.stderr
    labels = zarr.open_group(tmp_path / "out/kmeans/result.zarr")["labels"][:]
    truth = zarr.open_group(tmp_path / "out/example.zarr")["labels"][:]
    assert np.bincount(labels[truth == 0]).max() > 0.999 * (truth == 0).sum()


@pytest.mark.parametrize("place", ["threads", "workers", "address"])
def test_outputs(folder, request, place):
    where = {"threads": {}, "workers": {"workers": 2, "memory_limit": "1GB"}}.get(place)
    if place == "address":
        where = {"address": request.getfixturevalue("cluster").scheduler_address}
    job = write_job(folder, cluster=where, output={"path": "out", "extras": ["distances"]})
    assert command("run", job).exit_code == 0
    result, model = zarr.open_group(folder / "out/result.zarr"), dc.load(folder / "out/model.zarr")
    assert same_partition(result["labels"][:], TRUTH)
    np.testing.assert_array_equal(result["labels"], dc.KMeans(3, random_state=0).fit_predict(X))
    np.testing.assert_allclose(result["distances"], model.transform(X).min(axis=1))
    summary = json.loads((folder / "out/summary.json").read_text())
    assert summary["scores"]["inertia"] == model.inertia_
    assert summary["job"]["model"]["max_iter"] == 300
    assert {p.name for p in (folder / "out").iterdir()} == {"summary.json", *summary["files"]}


def test_weights_and_the_recorded_seed_reproduce_the_model(tmp_path):
    weights = np.arange(3000) % 5
    zarr.create_array(tmp_path / "in.zarr", name="X", data=X)
    zarr.create_array(tmp_path / "in.zarr", name="w", data=weights)
    job = write_job(
        tmp_path, input={"path": "in.zarr", "weights": "w"}, model={"algorithm": "kmeans"}
    )
    command("run", job)
    seed = json.loads((tmp_path / "out/summary.json").read_text())["seed"]
    expected = dc.KMeans(random_state=seed).fit(X, sample_weight=weights).cluster_centers_
    np.testing.assert_array_equal(dc.load(tmp_path / "out/model.zarr").cluster_centers_, expected)


def test_another_result_is_kept_unless_overwritten(folder):
    job = write_job(folder)
    command("run", job)
    (folder / "out/notes.txt").write_text("mine")
    before = snapshot(folder)
    assert "--overwrite" in refused("run", job, "--set", "model.n_clusters=2")
    assert "more clusters" in refused("run", job, "--set", "model.n_clusters=9999", "--overwrite")
    assert snapshot(folder) == before
    command("run", job, "--set", "model.n_clusters=2", "--set", "output.model=false", "--overwrite")
    assert {p.name for p in (folder / "out").iterdir()} == {
        "notes.txt",
        "clusters.csv",
        "report.html",
        "result.zarr",
        "summary.json",
    }
    assert zarr.open_group(folder / "out/result.zarr")["labels"][:].max() == 1


def test_changed_input_is_another_job(folder):
    job = write_job(folder)
    command("run", job)
    zarr.open_array(folder / "in.zarr")[0] = 5
    assert "other input" in refused("run", job)


@pytest.mark.parametrize("name", ["summary.json", "model.zarr/mine.txt", "clusters.csv"])
def test_overwrite_spares_foreign_files(folder, name):
    (folder / "out" / name).parent.mkdir(parents=True)
    (folder / "out" / name).write_text("{}")
    job = write_job(folder)
    before = snapshot(folder)
    assert "not written by daskclust" in refused("run", job, "--overwrite")
    assert snapshot(folder) == before


@pytest.mark.parametrize("survived", range(1, 11))
def test_publishing_that_was_cut_short_is_finished(folder, monkeypatch, survived):
    job = write_job(folder)
    command("run", job)
    rename, calls = Path.rename, []

    def dying(self, target):
        if "draft" not in self.parts[:-1] and ".daskclust" in (*self.parts, *Path(target).parts):
            calls.append(self)
            if len(calls) > survived:
                raise SystemExit(9)
        return rename(self, target)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "rename", dying)
        assert command("run", job, "--set", "model.n_clusters=2", "--overwrite").exit_code == 9
    assert (folder / "out/summary.json").exists() == (survived == 1)
    assert "already done" in command("run", job, "--set", "model.n_clusters=2").stderr
    assert dc.load(folder / "out/model.zarr").n_clusters == 2


def test_two_jobs_do_not_share_an_output(folder):
    (folder / "out/.daskclust").mkdir(parents=True)
    with FileLock(folder / "out/.daskclust/lock"):
        assert "Another job" in refused("run", write_job(folder))


@pytest.mark.parametrize(
    ("sections", "message"),
    [
        ({"model": KMEANS | {"n_cluster": 2}}, "Did you mean n_clusters?"),
        ({"model": KMEANS | {"workers": 2}}, "Did you mean cluster.workers?"),
        ({"ouput": {}}, "Did you mean output?"),
        ({"input": {"paht": "x"}}, "Did you mean path?"),
        ({"input": {"path": "x", "generate": {"row": 1}}}, "Did you mean rows?"),
        ({"input": None}, "input.path is required"),
        ({"input": "in.zarr"}, "input must be a section"),
        ({"model": {"algorithm": "kmean"}}, "must be one of: kmeans"),
        ({"model": KMEANS | {"n_clusters": "many"}}, "model.n_clusters: Input should be"),
        ({"model": KMEANS | {"n_clusters": True}}, "cannot be true or false"),
        ({"model": KMEANS | {"n_clusters": 0}}, "n_clusters must be a whole number"),
        ({"cluster": {"memory_limit": "lots"}}, "such as '1GB'"),
        ({"cluster": {"memory_limit": "20kB"}}, "too small"),
        ({"cluster": {"workers": 2, "address": "tcp://127.0.0.1:1"}}, "leave out workers"),
        ({"output": {"path": "out", "extras": ["core"]}}, "It offers: distances"),
        ({"input": {"path": "gone.zarr"}}, "gone.zarr does not exist"),
        ({"output": {"path": "in.zarr/out"}}, "inside the input"),
        ({"output": {"path": "job.yaml"}}, "Cannot write"),
    ],
)
def test_faults_get_one_message_and_change_nothing(folder, sections, message):
    job = write_job(folder, **sections)
    before = snapshot(folder)
    assert message in refused("run", job)
    assert snapshot(folder) == before
    assert not (folder / "out").exists()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is not a job"),
        ("input: [", "line 1"),
        ("model: {}\nmodel: {}", "appears twice"),
        ("a: &a [*a, *a]", "aliases"),
        ("input:\n  path: *.csv", "Quote a value"),
        ("a: !!python/object/apply:os.getcwd []", "could not determine a constructor"),
        pytest.param("#" * 2**21, "over 1 MiB", id="huge"),
    ],
)
def test_job_files_are_plain_data(tmp_path, text, message):
    (tmp_path / "job.yaml").write_text(text)
    assert message in refused("run", tmp_path / "job.yaml")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_job_files_as_windows_saves_them(folder, encoding):
    job = write_job(folder)
    job.write_text(
        job.read_text().replace("model:", "model:\n  tol: 1e-3"), encoding, newline="\r\n"
    )
    assert command("run", job).exit_code == 0
    assert dc.load(folder / "out/model.zarr").tol == 0.001


def test_generate(tmp_path):
    arguments = ("--rows", 2000, "--features", 20, "--clusters", 2, "--seed", 1)
    for name in "ab":
        assert command("generate", tmp_path / name, *arguments).exit_code == 0
    a, b = zarr.open_group(tmp_path / "a"), zarr.open_group(tmp_path / "b")
    np.testing.assert_array_equal(a["X"], b["X"])
    assert a["X"].shape == (2000, 20)
    assert a["X"][:][a["labels"][:] == 1].std(axis=0) == pytest.approx(1, abs=0.1)
    assert "exists" in refused("generate", tmp_path)
