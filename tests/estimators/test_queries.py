"""`nearest`, `representatives`, `from_centers`, `to_sklearn` and `k_means`."""

import pickle

import numpy as np
import pandas as pd
import pytest
import sklearn.cluster
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn.exceptions import NotFittedError

from gpu_kmeans import BalancedKMeans, BisectingKMeans, KMeans, MiniBatchKMeans, k_means, load, segment
from gpu_kmeans.algorithms import representatives
from tests.oracle import blobs, squared_distances


def manhattan(rows, centers):
    return abs(rows[:, None] - centers).sum(axis=2)


def costs_of(X, centers, metric):
    if metric == "euclidean":
        return squared_distances(X, centers)
    return cdist(X, centers, "cosine") if metric == "cosine" else cdist(X, centers, "cityblock") ** 2


@pytest.mark.parametrize("metric", ["euclidean", "cosine", manhattan])
@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_both_queries_agree_with_the_full_table(device, metric, form):
    X = blobs(150, 11, 5)
    model, table = KMeans.from_centers(X[:20] + 0.5, metric=metric, device=device), costs_of(X, X[:20] + 0.5, metric)
    clusters, costs = model.nearest(form(X), 4)
    assert_array_equal(clusters, table.argsort(axis=1)[:, :4].astype(np.int32), strict=True)
    assert_allclose(costs, np.sort(table, axis=1)[:, :4], rtol=1e-9)
    assert_array_equal(model.representatives(form(X), 3), table.T.argsort(axis=1)[:, :3], strict=True)


def test_ties_go_to_the_lower_number_far_from_the_origin(device):
    X = np.random.default_rng(0).integers(3, size=(120, 10)).astype(np.float32) + 1e6
    centers = np.concatenate([X[:9], X[:9]])
    model, table = KMeans.from_centers(centers, device=device), squared_distances(X, centers)
    for m in 1, 5, 18:
        assert_array_equal(model.nearest(X, m)[0], table.argsort(axis=1, kind="stable")[:, :m])
    assert_array_equal(model.representatives(X, 7), table.T.argsort(axis=1, kind="stable")[:, :7])


@pytest.mark.parametrize("m", [1, 9, 60])
def test_representatives_are_merged_across_runs(monkeypatch, m):
    monkeypatch.setattr(representatives, "RUN_BYTES", 7 * (16 * 4 + 8 * 2))
    X = np.random.default_rng(1).integers(5, size=(60, 2)).astype(float)
    expected = squared_distances(X, X[:4]).T.argsort(axis=1, kind="stable")[:, :m]
    assert_array_equal(KMeans.from_centers(X[:4]).representatives(X, m), expected)


def test_representatives_are_not_sorted_anew_for_each_run(monkeypatch):
    merges, merged = [], representatives._merged
    monkeypatch.setattr(representatives, "_merged", lambda *arguments: merges.append(1) or merged(*arguments))
    monkeypatch.setattr(representatives, "RUN_BYTES", 10 * (16 * 4 + 8 * 2))
    X = np.random.default_rng(1).normal(size=(1000, 2))
    expected = squared_distances(X, X[:4]).T.argsort(axis=1)[:, :30]
    assert_array_equal(KMeans.from_centers(X[:4]).representatives(X, 30), expected)
    assert len(merges) < 10


def test_streamed_rows_give_the_same(tmp_path):
    X = blobs(30_000, 40, 5, np.float32)
    np.save(tmp_path / "rows.npy", X)
    resident, streamed = KMeans.from_centers(X[:12]), KMeans.from_centers(X[:12], memory_limit="4MB")
    for found, expected in zip(streamed.nearest(tmp_path / "rows.npy", 3), resident.nearest(X, 3), strict=True):
        assert_array_equal(found, expected)
    assert_array_equal(streamed.representatives(tmp_path / "rows.npy", 3), resident.representatives(X, 3))


@pytest.mark.parametrize("m", [0, -1, 1.0, True, None, 31])
@pytest.mark.parametrize("query", ["nearest", "representatives"])
def test_a_bad_m_is_refused(query, m):
    X = blobs(30, 2, 3)
    with pytest.raises(ValueError, match="m must be a whole number from 1 to 3"):
        getattr(KMeans.from_centers(X[:3]), query)(X, m)


@pytest.mark.parametrize("query", ["nearest", "representatives"])
def test_bad_rows_and_unfitted_models_are_refused(query):
    X = blobs(300, 20, 3, np.float32)
    model = KMeans.from_centers(X[:30].copy())
    with pytest.raises(NotFittedError):
        getattr(KMeans(), query)(X, 2)
    X[250, 3] = np.nan
    with pytest.raises(ValueError, match="250"):
        getattr(model, query)(X, 2)


def test_gradients_flow_through_the_nearest_costs():
    torch = pytest.importorskip("torch")
    rows = torch.tensor([[7.0]], requires_grad=True)
    clusters, costs = KMeans.from_centers([[0.0], [4.0], [9.0]]).nearest(rows, 2)
    costs.sum().backward()
    assert (clusters.tolist(), rows.grad.tolist()) == ([[2, 1]], [[2 * (7 - 9) + 2 * (7 - 4)]])


def test_a_model_from_centers_owns_them_and_saves(tmp_path):
    X = pd.DataFrame(blobs(50, 3, 4, np.float32), columns=list("abc"))
    given = X[:4].copy()
    model = KMeans.from_centers(given)
    given.iloc[:] = 0
    model.save(tmp_path / "model")
    for each in model, load(tmp_path / "model"), pickle.loads(pickle.dumps(model)):
        assert_array_equal(each.cluster_centers_, X[:4].to_numpy(), strict=True)
        assert_array_equal(each.predict(X), squared_distances(X, X[:4]).argmin(axis=1))
        with pytest.raises(ValueError, match="feature names"):
            each.predict(X[["b", "a", "c"]])
    assert model.fit(X).inertia_ == KMeans(4, init=X[:4]).fit(X).inertia_


@pytest.mark.parametrize(
    ("centers", "parameters", "cause"),
    [
        ([[np.nan]], {}, "NaN"),
        ([1.0, 2.0], {}, "2D"),
        ([[1e300]], {}, "too large"),
        ([[1.0], [0.0]], {"metric": "cosine"}, "direction"),
        ([[1.0]], {"n_clusters": 2}, "there are 1 centres"),
        ([[1.0]], {"metric": "taxi"}, "metric"),
    ],
)
def test_bad_centers_are_refused(centers, parameters, cause):
    with pytest.raises(ValueError, match=cause):
        KMeans.from_centers(centers, **parameters)


@pytest.mark.parametrize("estimator", [KMeans, MiniBatchKMeans])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_scikit_learn_s_model_answers_alike(estimator, dtype):
    X = blobs(200, 5, 4, dtype)
    model = estimator(4, random_state=0).fit(X)
    theirs = pickle.loads(pickle.dumps(model.to_sklearn()))
    assert type(theirs) is sklearn.cluster.KMeans
    assert_array_equal(theirs.predict(X), model.labels_)
    assert_array_equal(theirs.labels_, model.labels_)
    assert_allclose(theirs.transform(X), model.transform(X), rtol=1e-3)
    assert_allclose([theirs.score(X), -theirs.inertia_], model.score(X), rtol=1e-5)
    assert_array_equal(theirs.get_feature_names_out(), [f"kmeans{j}" for j in range(4)])


@pytest.mark.parametrize(("fitted", "queried"), [("uint8", "uint8"), ("float16", "float16"), ("float64", "float32")])
def test_scikit_learn_s_model_can_be_made_for_rows_of_another_type(fitted, queried):
    X = np.array([[0], [1], [8], [9]])
    model = KMeans(2, init=[[0], [9]]).fit(X.astype(fitted))
    theirs = model.to_sklearn(np.float32 if queried == "float32" else np.float64)
    assert_array_equal(theirs.predict(X.astype(queried)), [0, 0, 1, 1])
    with pytest.raises(ValueError, match="float32 or float64, not uint8"):
        model.to_sklearn(np.uint8)


@pytest.mark.parametrize("estimator", [KMeans, BalancedKMeans, BisectingKMeans, MiniBatchKMeans])
def test_transform_follows_set_output(estimator):
    table = pd.DataFrame(blobs(30, 2, 3), columns=["a", "b"], index=range(100, 130))
    model = estimator(3, random_state=0).set_output(transform="pandas").fit(table)
    distances = model.transform(table)
    assert list(distances.columns) == list(model.get_feature_names_out())
    assert distances.index.equals(table.index)
    assert_allclose(distances, cdist(table, model.cluster_centers_), rtol=1e-5)


def test_scaling_and_the_cosine_become_a_pipeline():
    table = pd.DataFrame(blobs(200, 3, 4) * [1, 100, 0.01] + 5, columns=list("abc"))
    result = segment(table, KMeans(4, metric="cosine", random_state=0), scale=True)
    pipeline = result.model.to_sklearn()
    assert_array_equal(pipeline.predict(table), result.labels)
    assert_allclose(-pipeline.score(table), pipeline[-1].inertia_)


def test_models_that_scikit_learn_would_answer_otherwise_are_refused():
    X = blobs(50, 2, 3)
    with pytest.raises(ValueError, match="from_centers"):
        BisectingKMeans(3).fit(X).to_sklearn()
    with pytest.raises(ValueError, match="function"):
        KMeans.from_centers(X[:3], metric=manhattan).to_sklearn()


def test_the_function_gives_scikit_learn_s_answer():
    X, weights = blobs(300, 4, 5), np.arange(300.0)
    options = {"sample_weight": weights, "init": X[:5], "n_init": 1, "return_n_iter": True}
    for ours, theirs in zip(k_means(X, 5, **options), sklearn.cluster.k_means(X, 5, **options), strict=True):
        assert_allclose(ours, theirs)
    assert len(k_means(X, 5)) == 3
