import pickle
from unittest import mock

import numpy as np
import pytest
from scipy.sparse import csr_matrix
from scipy.spatial.distance import cdist
from sklearn.datasets import make_blobs
from sklearn.utils.estimator_checks import parametrize_with_checks

import gpu_kmeans
from benchmarks.memory import host_peak
from benchmarks.workloads import AWKWARD
from gpu_kmeans import BalancedKMeans, KMeans
from gpu_kmeans.backends.cpu.library import Loader
from gpu_kmeans.backends.cpu.transport import TRANSPORT_KERNELS
from gpu_kmeans.backends.slow_path import SlowPathWarning
from gpu_kmeans.datasets import bounded_assigner
from gpu_kmeans.datasets.streamed import StreamedDataset
from gpu_kmeans.inputs import size_bounds
from tests.backends.cpu.test_transport import least_cost


def uneven_blobs(n_rows, n_features=3):
    counts = [n_rows - 3 * (n_rows // 8), n_rows // 4, n_rows // 8]
    X = make_blobs(counts, n_features, random_state=0)[0]
    return np.concatenate([X, X[: n_rows - len(X)] + 0.5])


def fit(X, k, **options):
    return BalancedKMeans(k, **{"n_init": 1, "random_state": 0} | options).fit(X)


def assert_optimal(model, X, size_min, size_max):
    """The prices prove it, by the duality of linear programs."""
    metric = "sqeuclidean" if model.metric == "euclidean" else "cosine"
    costs, prices = cdist(X, model.cluster_centers_, metric), model.prices_
    sizes = np.bincount(model.labels_, minlength=len(prices))
    assert ((size_min <= sizes) & (sizes <= size_max)).all()
    own = costs[np.arange(len(X)), model.labels_]
    assert model.inertia_ == pytest.approx(own.sum(), rel=1e-6)
    # Any prices give a lower bound. They are known only up to a constant, so try each as the zero.
    shifted = prices - prices[:, None]
    charges = np.where(shifted > 0, shifted * size_max, shifted * size_min).sum(axis=1) + len(X) * prices
    assert own.sum() == pytest.approx((costs + prices).min(axis=1).sum() - charges.min(), rel=1e-9)


def refuses_weights(estimator):
    checks = ("list", "not_an_array", "not_overwritten", "pandas_series", "shape")
    names = [f"check_sample_weights_{name}" for name in checks]
    names += [f"check_sample_weight_equivalence_on_{kind}_data" for kind in ("dense", "sparse")]
    return dict.fromkeys([*names, "check_all_zero_sample_weights_error"], "it takes no weights")


@parametrize_with_checks([BalancedKMeans(2, n_init=1, max_iter=5)], expected_failed_checks=refuses_weights)
def test_scikit_learn_accepts_it(estimator, check):
    check(estimator)


@pytest.mark.filterwarnings("ignore:Number of distinct clusters")
@pytest.mark.parametrize("seed", range(24))
def test_the_labels_are_scipys_optimum_however_early_the_fit_stops(seed):
    random = np.random.default_rng(seed)
    k = int(random.integers(1, 25))
    X = uneven_blobs(int(random.integers(3 * k + 8, 200)), 2).round(0 if seed % 2 else 8)
    sizes = 1 + random.multinomial(len(X) - k, np.ones(k) / k)
    size_min, size_max = [(2, None), (None, sizes.max()), (sizes, None), (sizes - 1, sizes + 2)][seed // 2 % 4]
    model = fit(X, k, size_min=size_min, size_max=size_max, max_iter=[1, 2, 300][seed % 3])
    bounds = 0 if size_min is None else size_min, len(X) if size_max is None else size_max
    assert_optimal(model, X, *bounds)
    assert model.inertia_ == pytest.approx(least_cost(cdist(X, model.cluster_centers_, "sqeuclidean"), *bounds))


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_every_backend_gives_equal_sizes_at_the_optimum(device, metric):
    X = uneven_blobs(203)
    model = fit(X, 10, init=X[:10], max_iter=2, metric=metric, device=device)
    assert_optimal(model, X, 20, 21)
    assert (model.predict(X) != model.labels_).sum() <= 10


@pytest.mark.parametrize("kind", AWKWARD)
@pytest.mark.parametrize("k", [4, 100])
def test_awkward_rows(kind, k):
    """With 4 clusters a sample sets the first prices, and only rows near borders move."""
    X = AWKWARD[kind](uneven_blobs(4801), k, np.random.default_rng(0))
    assert_optimal(fit(X, k, max_iter=4), X, len(X) // k, len(X) // k + 1)


@pytest.mark.parametrize("share", [0.5, 1])
def test_duplicates_spread_over_more_clusters_than_a_list_holds(share):
    X = uneven_blobs(3000)
    X[: int(share * len(X))] = 1
    assert_optimal(fit(X, 100, max_iter=3), X, 30, 30)


def test_short_lists_and_few_rows_in_play_only_take_more_rounds():
    X = uneven_blobs(600)
    with mock.patch.multiple(bounded_assigner, N_CANDIDATES=2, BORDER_ROWS=1, BORDER_ROWS_PER_PATH=0):
        assert_optimal(fit(X, 20, max_iter=2), X, 30, 30)


def test_at_convergence_centres_are_means_and_the_sse_has_only_fallen():
    X = uneven_blobs(1000)
    model = fit(X, 12, size_min=60, size_max=90, tol=0)
    assert_optimal(model, X, 60, 90)
    np.testing.assert_allclose(model.cluster_centers_, [X[model.labels_ == j].mean(axis=0) for j in range(12)])
    errors = [record["sse"] for record in model.history_]
    assert (np.diff(errors) <= 1e-9).all()
    assert errors[-1] == pytest.approx(model.inertia_)
    assert model.history_[-1]["moved"] == 0


def test_bounds_that_do_not_bind_give_lloyds_result():
    X = uneven_blobs(500)
    start = np.concatenate([X[:5], [[99, 99, 99]]])  # the last cluster has to be refilled
    model, plain = fit(X, 6, size_min=0, init=start, tol=0), KMeans(6, init=start, algorithm="lloyd", tol=0).fit(X)
    np.testing.assert_array_equal(model.cluster_centers_, plain.cluster_centers_)
    np.testing.assert_array_equal(model.labels_, plain.labels_)
    assert not model.prices_.any()


@pytest.mark.parametrize("seed", range(3))
def test_seeds_take_the_bounds_that_suit_them(seed):
    X, truth = make_blobs([20, 200, 80], centers=[[0, 0], [30, 0], [0, 30]], random_state=0)
    np.testing.assert_array_equal(fit(X, 3, size_max=[20, 200, 80], random_state=seed).labels_, truth)


def test_predict_adds_the_prices_and_differs_from_the_labels_only_on_ties():
    X = uneven_blobs(900)
    model = fit(X, 9)
    totals = cdist(X, model.cluster_centers_, "sqeuclidean") + model.prices_
    predicted, rows = model.predict(X), np.arange(len(X))
    np.testing.assert_allclose(totals[rows, predicted], totals.min(axis=1), atol=1e-10)
    np.testing.assert_allclose(totals[rows, predicted], totals[rows, model.labels_], atol=1e-10)
    assert (predicted != model.transform(X).argmin(axis=1)).sum() > 50
    model.cluster_centers_ = model.cluster_centers_[:4]
    with pytest.raises(ValueError, match="prices_ must hold"):
        model.predict(X)


def test_streamed_and_sparse_rows_give_the_resident_result(tmp_path):
    X = uneven_blobs(12_000, 96).astype(np.float32)
    np.save(tmp_path / "rows.npy", X)
    options = {"init": X[:10], "max_iter": 3}
    with mock.patch.object(StreamedDataset, "parts", autospec=True, side_effect=StreamedDataset.parts) as parts:
        streamed = fit(str(tmp_path / "rows.npy"), 10, memory_limit="11MB", **options)
    assert parts.called
    resident = fit(X, 10, **options)
    np.testing.assert_array_equal(streamed.cluster_centers_, resident.cluster_centers_)
    np.testing.assert_array_equal(streamed.labels_, resident.labels_)
    np.testing.assert_array_equal(fit(csr_matrix(X), 10, **options).labels_, resident.labels_)


@pytest.mark.parametrize("k", [4, 500])
def test_the_memory_stays_within_the_estimate(k):
    X = uneven_blobs(5000)
    fit(X[:600], 3, max_iter=1)  # loads the kernels
    assert host_peak(lambda: fit(X, k, init=X[:k], max_iter=1)) < len(X) * bounded_assigner.row_bytes(len(X), k)


def test_without_its_kernels_it_warns_and_gives_the_same_bits():
    X = uneven_blobs(300)
    compiled, broken = fit(X, 12), Loader(TRANSPORT_KERNELS.kernel_set)
    broken.failure = RuntimeError("no compiler")
    with (
        mock.patch.object(TRANSPORT_KERNELS, "loader", broken),
        mock.patch("gpu_kmeans.backends.cpu.lazy.reported_failures", set()),
        pytest.warns(SlowPathWarning, match="no compiler"),
    ):
        plain = fit(X, 12)
    for name in ("cluster_centers_", "labels_", "prices_"):
        np.testing.assert_array_equal(getattr(plain, name), getattr(compiled, name))


@pytest.mark.parametrize("size_min", [None, 20, (10, np.int64(20), 30), np.array([10, 20, 30])])
def test_it_saves_and_pickles(tmp_path, size_min):
    X = uneven_blobs(120)
    model = fit(X, 3, size_min=size_min)
    model.save(tmp_path / "model")
    for copy in gpu_kmeans.load(tmp_path / "model"), pickle.loads(pickle.dumps(model)):
        np.testing.assert_array_equal(copy.prices_, model.prices_)
        np.testing.assert_array_equal(copy.predict(X), model.predict(X))
        np.testing.assert_array_equal(copy.fit(X).labels_, model.labels_)
    model.prices_ = model.prices_[:2]
    with pytest.raises(ValueError, match="prices do not fit"):
        model.save(tmp_path / "model")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"size_min": 4}, "asks for 12 rows in all 3 clusters, but X has only 10"),
        ({"size_max": 3}, "room for 9 rows in all 3 clusters, but X has 10"),
        ({"size_min": [1, 6, 1], "size_max": 5}, "above size_max for cluster 1"),
        ({"size_min": [1, 2]}, "one for each of 3 clusters"),
        ({"size_min": [1, -2, 1]}, "at least 0"),
        ({"size_max": [9, 0, 9]}, "at least 1"),
        ({"size_max": [4.5, 4, 4]}, "must hold integers"),
        ({"size_max": 0.5}, "size_max"),
        ({"metric": cdist}, "metric"),
    ],
)
def test_bad_parameters_are_named_before_the_rows_are_read(options, message):
    model = BalancedKMeans(3, **options)
    with pytest.raises(ValueError, match=message):
        model.fit(np.full((10, 2), np.nan))
    assert not hasattr(model, "n_features_in_")


def test_weights_too_many_rows_and_dask_are_refused():
    X = uneven_blobs(40)
    with pytest.raises(ValueError, match="takes no weights"):
        BalancedKMeans(2).fit_predict(X, sample_weight=np.ones(40))
    with mock.patch.object(size_bounds, "MAX_ROWS", 39), pytest.raises(ValueError, match="at most 39 rows"):
        BalancedKMeans(2).fit(X)
    with pytest.raises(TypeError, match="one machine"):
        BalancedKMeans(2).fit(pytest.importorskip("dask.array").from_array(X))


def test_a_fitted_model_predicts_on_dask_with_its_prices():
    X = uneven_blobs(200)
    model = fit(X, 4)
    lazy = model.predict(pytest.importorskip("dask.array").from_array(X, chunks=(70, 3)))
    np.testing.assert_array_equal(lazy.compute(scheduler="synchronous"), model.predict(X))


def test_an_outlier_whose_price_hides_the_other_distances_gets_a_warning():
    X = np.random.default_rng(0).normal(size=(300, 4))
    model = BalancedKMeans(7, n_init=1, random_state=0)
    X[0] = 1e6
    assert np.count_nonzero(model.fit(X).labels_ != model.predict(X)) < 7
    X[0] = 1e12
    with pytest.warns(RuntimeWarning, match="Remove the outliers"):
        model.fit(X)
    assert np.ptp(np.bincount(model.labels_)) == 1
