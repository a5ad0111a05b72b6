"""`KMeans(algorithm="shortlist")`, and its start from two levels."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn.exceptions import ConvergenceWarning

from gpu_kmeans import KMeans, load
from gpu_kmeans.algorithms import shortlist, two_levels
from gpu_kmeans.datasets.local import LocalDataset
from tests.conftest import UNINTERPRETED_DEVICES, running_on
from tests.oracle import assert_centers_are_means, assert_exact, blobs


def fit(X, k, weights=None, **parameters):
    return KMeans(k, algorithm="shortlist", random_state=0, **parameters).fit(X, sample_weight=weights)


@pytest.fixture
def early_levels(monkeypatch):
    monkeypatch.setattr(two_levels, "LEAST_CLUSTERS", 16)


@pytest.mark.parametrize("max_iter", [1, 3, 300])
def test_labels_are_exact_wherever_it_stops(device, slow_kernels, max_iter):
    X = blobs(100 if slow_kernels else 900, 12, 3, np.float32)
    weights = np.random.default_rng(0).random(len(X))
    model = fit(X, 20, weights, init=X[:20], max_iter=max_iter, tol=0, device=device)
    assert_exact(model, X, weights)
    assert model.n_iter_ <= max_iter
    if max_iter == 300:
        assert_centers_are_means(model, X, weights)


def test_it_comes_close_to_lloyd_in_a_few_full_passes(monkeypatch):
    passes, full_pass = [], shortlist._full_pass
    monkeypatch.setattr(shortlist, "_full_pass", lambda *arguments: passes.append(1) or full_pass(*arguments))
    X = blobs(6000, 16, 20)
    model, lloyd = fit(X, 150, init=X[:150]), KMeans(150, init=X[:150]).fit(X)
    assert model.inertia_ < 1.005 * lloyd.inertia_
    assert len(passes) <= 6 < model.n_iter_ / 2


def test_the_history_is_that_of_shorter_fits():
    X = blobs(2000, 16, 20)
    model = fit(X, 60, init=X[:60])
    sse = [record["sse"] for record in model.history_]
    assert_allclose(sse[:2], [record["sse"] for record in fit(X, 60, init=X[:60], max_iter=2).history_], rtol=1e-9)
    assert sorted(sse, reverse=True) == sse
    assert sse[-1] >= model.inertia_ * (1 - 1e-12)


def test_the_history_under_a_function_is_that_of_the_built_in_metric():
    X = blobs(400, 4, 3)
    histories = [fit(X, 20, init=X[:20], metric=metric).history_ for metric in (cdist, "euclidean")]
    assert len(histories[0]) > shortlist.FIRST_ROUND
    assert_allclose(*([record["sse"] for record in history] for history in histories), rtol=1e-9)


@pytest.mark.usefixtures("early_levels")
@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_every_form_of_rows_gives_the_same_model(tmp_path, metric):
    X = blobs(20_000, 48, 30, np.float32)
    np.save(tmp_path / "rows.npy", X)
    options = {"metric": metric, "max_iter": 4, "init": X[:40]}
    expected = fit(X, 40, **options)
    with running_on("numpy"):
        in_arrays = fit(X, 40, **options)
    streamed = fit(tmp_path / "rows.npy", 40, memory_limit="5MB", **options)
    streamed.save(tmp_path / "model")
    for model in in_arrays, streamed, load(tmp_path / "model"), fit(sparse.csr_array(X), 40, **options):
        assert_array_equal(model.labels_, expected.labels_)
        assert_allclose(model.cluster_centers_, expected.cluster_centers_, rtol=1e-6, atol=1e-7)
    seeded = fit(tmp_path / "rows.npy", 40, memory_limit="5MB", metric=metric, max_iter=7)
    assert_array_equal(seeded.predict(X), seeded.labels_)
    assert seeded.inertia_ < expected.inertia_


@pytest.mark.usefixtures("early_levels")
@pytest.mark.parametrize("device", UNINTERPRETED_DEVICES, indirect=True)
def test_two_levels_find_separate_clusters_and_ignore_rows_without_weight(device):
    k = 49
    X = blobs(12 * k, 9, k, spread=0.01)
    weights = np.ones(len(X))
    X[:5], weights[:5] = 1e6, 0
    model = fit(X, k, weights, device=device)
    assert np.abs(model.cluster_centers_).max() < 100
    assert model.inertia_ < 0.2 * X[5:].var() * X.size
    assert_exact(model, X, weights)


@pytest.mark.usefixtures("early_levels")
def test_fewer_distinct_rows_than_clusters():
    X = blobs(10, 3, 2).repeat(20, axis=0)
    with pytest.warns(ConvergenceWarning, match=r"\(10\)"):
        assert fit(X, 30).inertia_ == 0


@pytest.mark.parametrize("seed", range(20))
def test_shares_add_up_and_fit_their_clusters(seed):
    rng = np.random.default_rng(seed)
    k = int(rng.integers(100, 5000))
    n_coarse = int(k**0.5)
    sizes = rng.multinomial(2 * k, rng.dirichlet(np.full(n_coarse, 0.3)))
    shares = two_levels.apportion(k, rng.random(n_coarse) * (sizes > 3), sizes, max(1, k // n_coarse // 8))
    assert shares.sum() == k
    assert ((np.minimum(sizes, 1) <= shares) & (shares <= sizes)).all()


@pytest.mark.usefixtures("early_levels")
@pytest.mark.parametrize("method", ["costs", "nearest_centers"])
def test_an_interrupted_fit_resumes_to_the_same_bits(tmp_path, monkeypatch, method):
    X, calls, original = blobs(12_000, 8, 20), [], getattr(LocalDataset, method)
    expected = fit(X, 64, n_init=2, max_iter=9)

    def interrupted(*arguments):
        calls.append(None)
        if len(calls) & (len(calls) - 1) == 0:  # ever more seldom
            raise KeyboardInterrupt
        return original(*arguments)

    monkeypatch.setattr(LocalDataset, method, interrupted)
    while True:
        try:
            model = fit(X, 64, n_init=2, max_iter=9, checkpoint=tmp_path)
            break
        except KeyboardInterrupt:
            pass
    assert_array_equal(model.cluster_centers_, expected.cluster_centers_)
    assert model.history_ == expected.history_


def test_dask_is_refused_at_once():
    rows = pytest.importorskip("dask.array").zeros((10**9, 8))
    with pytest.raises(ValueError, match="does not run on Dask"):
        fit(rows, 20)
    with pytest.raises(TypeError, match="Dask"):
        KMeans.from_centers(np.ones((2, 8))).representatives(rows, 1)
