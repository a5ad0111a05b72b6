"""`KMeans` as a scikit-learn estimator."""

import pickle
import warnings

import numpy as np
import pandas as pd
import pytest
import sklearn.cluster
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator
from threadpoolctl import threadpool_info, threadpool_limits

from gpu_kmeans import KMeans, kmeans_plusplus
from gpu_kmeans.algorithms import restarts
from tests.oracle import blobs, col


@pytest.mark.filterwarnings("ignore")
def test_check_estimator():
    results = check_estimator(KMeans(), on_fail=None)
    assert [result["check_name"] for result in results if result["status"] == "failed"] == []
    assert sum(result["status"] == "passed" for result in results) > 50


@pytest.mark.parametrize("seed", range(10))
@pytest.mark.parametrize(("init", "n_init"), [("k-means++", 1), ("k-means++", 3), ("random", 4)])
def test_the_same_seed_gives_scikit_learns_model(seed, init, n_init):
    rng = np.random.default_rng(seed)
    X, k = blobs(rng.integers(50, 3000), rng.integers(1, 30), 6, seed=seed, spread=3), int(rng.integers(2, 30))
    weights = rng.random(len(X)) if seed % 2 else None
    ours, theirs = (
        kind(k, init=init, n_init=n_init, random_state=seed).fit(X, sample_weight=weights)
        for kind in (KMeans, sklearn.cluster.KMeans)
    )
    assert_array_equal(ours.labels_, theirs.labels_)
    assert_allclose(ours.cluster_centers_, theirs.cluster_centers_, atol=1e-11)
    assert ours.n_iter_ == theirs.n_iter_
    assert ours.inertia_ == pytest.approx(theirs.inertia_, rel=1e-10)


@pytest.mark.parametrize("trials", [None, 1])
def test_kmeans_plusplus_draws_scikit_learns_rows(device, trials):
    X, weights = blobs(1100, 3, 9), np.random.default_rng(0).integers(0, 3, 1100)
    options = {"sample_weight": weights, "random_state": 4, "n_local_trials": trials}
    centers, rows = kmeans_plusplus(X, 7, **options, device=device)
    assert_array_equal(rows, sklearn.cluster.kmeans_plusplus(X, 7, **options)[1])
    assert_array_equal(centers, X[rows])


def test_random_rows_are_distinct_and_drawn_as_scikit_learn_draws_them():
    X = col(range(12))
    for seed in range(20):
        ours, theirs = (
            kind(12, init="random", n_init=1, random_state=seed) for kind in (KMeans, sklearn.cluster.KMeans)
        )
        assert_array_equal(ours.fit(X).labels_, theirs.fit(X).labels_)


def test_restarts_side_by_side_equal_restarts_in_turn(device, monkeypatch):
    X = blobs(60, 10, 5, "f4", spread=4)
    model = KMeans(4, init="random", n_init=3, random_state=0, device=device)
    together = clone(model).fit(X)
    monkeypatch.setattr(restarts, "BATCH_VALUES", 0)
    assert_array_equal(model.fit(X).cluster_centers_, together.cluster_centers_)
    assert model.n_iter_ == together.n_iter_


def test_weights_are_as_repeated_rows():
    X, counts = blobs(200, 3, 5, spread=3), np.random.default_rng(0).integers(0, 4, 200)
    weighted = KMeans(5, tol=0, random_state=0).fit(X[::-1], sample_weight=counts[::-1])
    repeated = KMeans(5, tol=0, random_state=0).fit(X.repeat(counts, axis=0))
    assert_allclose(weighted.cluster_centers_, repeated.cluster_centers_, rtol=1e-13)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_the_same_bits_at_any_thread_count(dtype):
    X, before, threads = blobs(30_000, 20, 9, dtype, spread=4), np.random.get_state(), threadpool_info()  # noqa: NPY002
    weights = np.random.default_rng(0).random(len(X))
    many = KMeans(50, max_iter=8, random_state=0, device="cpu").fit(X, sample_weight=weights)
    with threadpool_limits(1):
        one = clone(many).fit(X, sample_weight=weights)
    assert_array_equal(one.cluster_centers_, many.cluster_centers_)
    assert (one.inertia_, one.history_) == (many.inertia_, many.history_)
    assert_array_equal(np.random.get_state()[1], before[1])  # noqa: NPY002
    assert threadpool_info() == threads


def test_many_clusters_under_a_memory_limit():
    X = blobs(200_000, 4, 50, "f4")
    free, limited = (KMeans(5000, init=X[:5000], max_iter=1, memory_limit=limit).fit(X) for limit in (None, "256MB"))
    assert_array_equal(limited.labels_, free.labels_)


def test_a_callable_init_is_called_for_each_restart():
    X, calls = blobs(50, 2, 3), []

    def first_rows(rows, k, random_state):
        calls.append(random_state.randint(1000))
        start = rows[:k].copy()
        rows[:] = 0
        return start

    model = KMeans(3, init=first_rows, random_state=0).fit(X)
    assert calls == np.random.RandomState(0).randint(1000, size=10).tolist()
    assert_array_equal(model.labels_, KMeans(3, init=X[:3], algorithm="elkan").fit(X).labels_)


def test_given_centres_run_once_with_a_warning_at_the_caller():
    with pytest.warns(RuntimeWarning, match="only one init") as caught:
        KMeans(1, init=[[0]], n_init=5).fit([[1], [2]])
    assert caught[0].filename == __file__


def test_pipelines_and_named_output():
    frame = pd.DataFrame(blobs(90, 3, 2), columns=list("abc"), index=range(100, 190))
    pipeline = make_pipeline(StandardScaler(), KMeans(2, random_state=0)).set_output(transform="pandas")
    distances = pipeline.fit_transform(frame)
    assert list(distances.columns) == ["kmeans0", "kmeans1"]
    assert distances.index.equals(frame.index)
    assert_array_equal(distances.to_numpy().argmin(axis=1), pipeline.predict(frame))
    assert GridSearchCV(pipeline, {"kmeans__n_clusters": [1, 3]}, cv=2).fit(frame).best_index_ == 1
    with pytest.raises(ValueError, match="feature names"):
        pipeline[-1].predict(frame[list("cba")])


def test_assign_and_pickling():
    X = col([0, 2, 10, 14])
    model = pickle.loads(pickle.dumps(KMeans(2, init=X[[0, 3]]).fit(X)))
    labels, distances = model.assign(col([-1, 12, 7]))
    assert (labels.tolist(), distances.tolist()) == ([0, 1, 1], [4, 0, 25])
    assert model.score(X, sample_weight=[1, 1, 2, 0]) == -10
    assert model.device_ == "cpu"


def test_progress_goes_to_stderr(capsys):
    with warnings.catch_warnings(action="ignore"):  # tqdm's advice on notebook widgets
        model = KMeans(3, n_init=1, verbose=1, random_state=0).fit(blobs(50, 2, 3))
    printed = capsys.readouterr()
    assert printed.out == ""
    assert f"{model.n_iter_} iterations" in printed.err
