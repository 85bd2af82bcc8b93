import pickle
import subprocess
import sys
from pathlib import Path

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from helpers import blobs, same_partition
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import cluster, mixture
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import (
    check_dataframe_column_names_consistency,
    parametrize_with_checks,
)

import daskclust as dc

X, TRUTH = blobs(300, 3, 3, seed=1)
FRAME = pd.DataFrame(X, columns=["a", "b", "c"])
MODELS = [
    dc.KMeans(3, random_state=0),
    dc.GaussianMixture(3, random_state=0),
    dc.DBSCAN(0.6),
    dc.HierarchicalClustering(3, random_state=0),
]
every_model = pytest.mark.parametrize("model", MODELS, ids=lambda model: type(model).__name__)


@parametrize_with_checks(
    [
        dc.KMeans(),
        dc.GaussianMixture(),
        dc.DBSCAN(),
        dc.HierarchicalClustering(),
        dc.Preprocessor(scale="standard"),
    ]
)
def test_scikit_learn_check(estimator, check):
    check(estimator)


def test_scikit_learns_own_tests_pass_but_for_the_listed_differences():
    script = Path(__file__).parents[1] / "scripts" / "sklearn_tests.py"
    done = subprocess.run([sys.executable, script], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-3000:]


@pytest.mark.parametrize("model", [*MODELS, dc.Preprocessor(pca=2)], ids=lambda m: type(m).__name__)
def test_feature_names(model):
    check_dataframe_column_names_consistency(type(model).__name__, model)


@every_model
@pytest.mark.parametrize("scaler", [StandardScaler(), dc.Preprocessor(scale="standard")])
def test_pipeline(model, scaler):
    pipeline = make_pipeline(clone(scaler), clone(model)).set_output(transform="pandas")
    assert same_partition(pipeline.fit_predict(FRAME), TRUTH)
    assert same_partition(pipeline.predict(FRAME), TRUTH)
    assert pipeline[-1].feature_names_in_.tolist() == ["a", "b", "c"]


def test_pipeline_stays_lazy():
    pipeline = make_pipeline(dc.Preprocessor(scale="minmax"), dc.KMeans(3))
    labels = pipeline.fit_predict(da.from_array(X, chunks=100))
    assert isinstance(labels, da.Array)
    assert same_partition(labels, TRUTH)


@pytest.mark.parametrize(
    ("model", "parameter", "values"),
    [
        (MODELS[0], "n_clusters", [2, 3, 6]),
        (MODELS[1], "n_components", [2, 3, 6]),
        (MODELS[2], "eps", [0.2, 3.0, 50.0]),
        (MODELS[3], "n_clusters", [2, 3, 6]),
    ],
)
@pytest.mark.filterwarnings("ignore::daskclust.ResultWarning")
def test_grid_search_finds_the_true_value(model, parameter, values):
    search = GridSearchCV(model, {parameter: values}, scoring="adjusted_rand_score", cv=3)
    assert search.fit(FRAME, TRUTH).best_params_ == {parameter: values[1]}


@every_model
@pytest.mark.parametrize("kind", [np.asarray, da.from_array])
def test_pickle(model, kind):
    fitted = clone(model).fit(kind(X / 8))
    copy = pickle.loads(pickle.dumps(fitted))
    assert_array_equal(copy.labels_, fitted.labels_)
    assert_array_equal(copy.predict(X / 8), fitted.predict(X / 8))


def test_warm_start_goes_on_as_scikit_learn_does():
    start = {"means_init": X[:4], "weights_init": [0.25] * 4, "precisions_init": [np.eye(3)] * 4}
    ours, theirs = (
        home.GaussianMixture(4, warm_start=True, max_iter=2, tol=0.01, **start)
        for home in (dc, mixture)
    )
    with pytest.warns(UserWarning, match="did not converge"):
        steps = [[model.fit(X).n_iter_ for _ in range(12)] for model in (ours, theirs)]
    assert steps[0] == steps[1]
    assert_allclose(ours.means_, theirs.means_)
    with pytest.raises(dc.InputError, match="warm_start needs"):
        ours.set_params(n_components=5).fit(X)
    tied = dc.GaussianMixture(3, covariance_type="tied", warm_start=True).fit(X)
    with pytest.raises(dc.InputError, match="warm_start needs"):
        tied.set_params(covariance_type="diag").fit(X)


def test_a_callable_init_gets_a_sample_and_is_not_saved(tmp_path):
    rows, sizes = blobs(100_000, 3, 3)[0], []

    def init(sample, k, random_state):
        sizes.append(len(sample))
        return rows[:k]

    model = dc.KMeans(3, init=init, n_init=2).fit(rows)
    assert len(sizes) == 2
    assert max(sizes) < len(rows) / 2
    assert_array_equal(model.labels_, cluster.KMeans(3, init=rows[:3]).fit(rows).labels_)
    model.save(tmp_path / "model")
    assert_array_equal(dc.load(tmp_path / "model").predict(rows), model.labels_)


@pytest.mark.parametrize("metric", ["euclidean", "mahalanobis", "geographic"])
def test_components_are_the_core_rows(tmp_path, metric):
    rows = blobs(30_000, 2, 3)[0]
    model = dc.DBSCAN("auto", metric=metric).fit(rows)
    assert_allclose(model.components_, rows[model.core_sample_indices_], atol=1e-9)
    model.save(tmp_path / "model")
    assert_array_equal(dc.load(tmp_path / "model").components_, model.components_)


@pytest.mark.parametrize(
    "model", [dc.KMeans(8, init="random", n_init=1), dc.GaussianMixture(8, verbose_interval=1)]
)
def test_verbose_notes_each_iteration_over_all_rows(capsys, model):
    model = clone(model).set_params(verbose=1).fit(X)
    assert capsys.readouterr().err.count("daskclust: iteration") == model.n_iter_
    model.set_params(verbose=0).fit(X)
    assert "iteration" not in capsys.readouterr().err
