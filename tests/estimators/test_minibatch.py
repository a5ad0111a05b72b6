"""`MiniBatchKMeans`: its steps by hand, its stops, and scikit-learn's interface."""

import inspect
import pickle

import numpy as np
import pytest
import scipy.sparse
import sklearn.cluster
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.estimator_checks import parametrize_with_checks

from gpu_kmeans import KMeans, MiniBatchKMeans
from gpu_kmeans.datasets.sampling import StratifiedSampler
from tests.oracle import assert_exact, assert_nearest, blobs, col, directions


@parametrize_with_checks([MiniBatchKMeans(n_clusters=2)])
def test_scikit_learn_accepts_it(estimator, check):
    check(estimator)


def test_it_has_scikit_learns_parameters_and_defaults():
    ours, theirs = MiniBatchKMeans().get_params(), sklearn.cluster.MiniBatchKMeans().get_params()
    assert ours == theirs | {"init": "auto", "metric": "euclidean", "device": "auto", "memory_limit": None}
    assert list(inspect.signature(MiniBatchKMeans().partial_fit).parameters) == ["X", "y", "sample_weight"]


def test_a_centre_is_the_weighted_mean_of_all_its_rows_so_far(device):
    model = MiniBatchKMeans(2, init=col([0, 10]), device=device)
    model.partial_fit(col([1, 3, 12]), sample_weight=[3, 1, 1])
    np.testing.assert_allclose(model.cluster_centers_, col([1.5, 12]))
    model.partial_fit(col([4]))
    np.testing.assert_allclose(model.cluster_centers_, col([2, 12]))
    assert (model.labels_.tolist(), model.inertia_, model.n_steps_) == ([0], pytest.approx(4), 2)
    assert [record["sse"] for record in model.history_] == [16, 6.25]


@pytest.mark.parametrize("k", [6, 20])
def test_partial_fit_takes_scikit_learns_steps(k):
    X, weights = blobs(900, 5, 6), np.random.default_rng(0).random(900)
    libraries = MiniBatchKMeans, sklearn.cluster.MiniBatchKMeans
    ours, theirs = (library(k, init=X[:k], reassignment_ratio=0) for library in libraries)
    for part in np.split(np.arange(900), 9):
        for model in (ours, theirs):
            model.partial_fit(X[part], sample_weight=weights[part])
    np.testing.assert_allclose(ours.cluster_centers_, theirs.cluster_centers_, rtol=1e-12)
    np.testing.assert_array_equal(ours.labels_, theirs.labels_)
    assert (ours.inertia_, ours.n_steps_) == (pytest.approx(theirs.inertia_), theirs.n_steps_)


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_every_backend_takes_the_same_steps_and_labels_exactly(device, metric):
    X, weights = blobs(60, 3, 3, np.float32), np.arange(60.0) % 3
    options = {"batch_size": 30, "init_size": 20, "max_iter": 1, "reassignment_ratio": 0.9, "random_state": 0}
    model, reference = (
        MiniBatchKMeans(3, metric=metric, device=where, **options).fit(X, sample_weight=weights)
        for where in (device, "cpu")
    )
    np.testing.assert_allclose(model.cluster_centers_, reference.cluster_centers_, rtol=1e-6)
    own = assert_nearest(directions(X) if metric == "cosine" else X, model.cluster_centers_, model.labels_)
    assert model.inertia_ == pytest.approx(own @ weights * (0.5 if metric == "cosine" else 1))
    assert (model.n_steps_, model.n_iter_, model.cluster_centers_.dtype) == (2, 1, np.float32)
    if metric == "cosine":
        np.testing.assert_allclose(np.linalg.norm(model.cluster_centers_, axis=1), 1, rtol=1e-6)


def test_the_same_seed_gives_the_same_bits_and_an_sse_near_the_best():
    X = blobs(5000, 4, 5, spread=0.3)
    first, second = (MiniBatchKMeans(5, batch_size=256, n_init=3, random_state=1).fit(X) for _ in range(2))
    np.testing.assert_array_equal(first.cluster_centers_, second.cluster_centers_)
    assert_exact(first, X)
    assert first.inertia_ < 1.01 * KMeans(5, n_init=5, random_state=0).fit(X).inertia_


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_sparse_rows_give_the_dense_result(metric):
    X = np.maximum(blobs(500, 30, 4), 0)
    dense, sparse = (
        MiniBatchKMeans(4, batch_size=100, metric=metric, random_state=0).fit(rows).partial_fit(rows[:50])
        for rows in (X, scipy.sparse.csr_array(X))
    )
    np.testing.assert_allclose(sparse.cluster_centers_, dense.cluster_centers_, atol=1e-12)


def test_weights_set_the_odds():
    X, weights = col([0, 4, 900] * 1000), np.tile([3, 1, 0], 1000)
    model = MiniBatchKMeans(1, random_state=0).fit(X, sample_weight=weights)
    assert model.cluster_centers_[0, 0] == pytest.approx(1, abs=0.06)


def test_stratified_sampling_is_fair_to_every_row():
    generator = np.random.RandomState(0)
    for masses, odds in [(None, [0.2] * 5), (np.array([0, 1, 0, 3, 0.0]), [0, 0.25, 0, 0.75, 0])]:
        drawn = np.concatenate([StratifiedSampler(np, 5, masses).draw(3, generator) for _ in range(2000)])
        np.testing.assert_allclose(np.bincount(drawn, minlength=5) / len(drawn), odds, rtol=0.08)


def test_data_that_fits_in_one_batch_gets_lloyds_answer():
    X = blobs(200, 2, 4)
    model, exact = MiniBatchKMeans(4, init=X[:4]).fit(X), KMeans(4, init=X[:4], tol=0).fit(X)
    np.testing.assert_array_equal(model.cluster_centers_, exact.cluster_centers_)
    # It goes on as if it had seen each row once.
    members = X[model.labels_ == 0]
    extra = members[:1]
    np.testing.assert_allclose(model.partial_fit(extra).cluster_centers_[0], np.vstack([members, extra]).mean(axis=0))


def test_each_stop():
    X = blobs(1000, 2, 3)

    def steps(**options):
        return MiniBatchKMeans(3, batch_size=100, max_iter=8, random_state=0, **options).fit(X).n_steps_

    assert steps(max_no_improvement=None) == 80
    assert steps(max_no_improvement=None, tol=1e9) == 2
    assert 2 < steps(max_no_improvement=2) < steps(max_no_improvement=10) < 80


def test_without_labels_the_inertia_is_an_estimate():
    X, weights = blobs(4000, 3, 4), np.full(4000, 5.0)
    model = MiniBatchKMeans(4, random_state=0).fit(X).set_params(compute_labels=False)
    labels = model.fit_predict(X, sample_weight=weights)
    assert not hasattr(model, "labels_")
    np.testing.assert_array_equal(labels, model.predict(X))
    assert model.inertia_ == pytest.approx(-model.score(X, sample_weight=weights), rel=0.05)


@pytest.mark.parametrize(("ratio", "last"), [(0.01, 9), (0, 500)])
def test_a_starved_centre_is_moved_unless_the_ratio_is_zero(device, ratio, last):
    model = MiniBatchKMeans(2, init=col([0, 500]), reassignment_ratio=ratio, device=device)
    assert model.partial_fit(col([0, 0, 9])).cluster_centers_.tolist() == [[3], [last]]


def test_equal_rows_keep_their_centre_to_the_last_bit_however_far_the_seed():
    model = MiniBatchKMeans(1, init=col([1e100]))
    for count in (3, 7, 11):
        assert model.partial_fit(col([0.1] * count)).cluster_centers_[0, 0] == 0.1


def test_steps_below_a_float32_centres_last_bit_add_up():
    model = MiniBatchKMeans(1, init=col([0])).partial_fit(col([2**23], np.float32), sample_weight=[100])
    for _ in range(100):
        model.partial_fit(col([2**23 + 8], np.float32))
    assert model.cluster_centers_[0, 0] == 2**23 + 4


def test_centres_that_the_caller_overwrites_are_used():
    model = MiniBatchKMeans(1).partial_fit(col([0]))
    model.cluster_centers_[0] = 10
    assert model.partial_fit(col([20])).cluster_centers_[0, 0] == 15


def test_a_pickle_goes_on_as_the_original_does():
    X = blobs(600, 2, 5)
    model = MiniBatchKMeans(5, reassignment_ratio=0.8, random_state=0).partial_fit(X[:300])
    twin = pickle.loads(pickle.dumps(model))
    np.testing.assert_array_equal(*(each.partial_fit(X[300:]).cluster_centers_ for each in (model, twin)))


def test_mistakes_are_named_and_leave_the_model_alone():
    X = blobs(50, 2, 3)
    with pytest.raises(ValueError, match="n_samples=2 should be >= n_clusters=3"):
        MiniBatchKMeans(3).partial_fit(X[:2])
    with pytest.warns(RuntimeWarning, match="init_size=2 should be larger than n_clusters=3"):
        model = MiniBatchKMeans(3, init_size=2).partial_fit(X)
    with pytest.raises(ValueError, match="NaN"):
        model.partial_fit([[0, np.nan]])
    with pytest.raises(ValueError, match="n_clusters changed from 3 to 4"):
        model.set_params(n_clusters=4).partial_fit(X)
    with pytest.raises(ValueError, match="'reassignment_ratio' parameter"):
        model.set_params(n_clusters=3, reassignment_ratio=-1).partial_fit(X)
    assert model.n_steps_ == 1


def with_two_small_clusters(seed):
    rng = np.random.default_rng(seed)
    offsets = np.repeat([[0, 0], [500, 0], [0, 500]], [100_000, 30, 30], axis=0)
    return rng.permutation(rng.normal(size=offsets.shape) + offsets)


@pytest.mark.parametrize("seed", range(6))
def test_small_far_clusters_are_found_and_kept(seed):
    rows = with_two_small_clusters(seed)
    model = MiniBatchKMeans(3, random_state=seed).fit(rows)
    assert sorted(np.bincount(model.labels_)) == [30, 30, 100_000]
    assert model.inertia_ < 1.01 * 2 * len(rows)
    without_labels = MiniBatchKMeans(3, compute_labels=False, random_state=seed).fit(rows)
    np.testing.assert_array_equal(without_labels.cluster_centers_, model.cluster_centers_)
    for batch in np.array_split(rows, 20):
        model.partial_fit(batch)
    assert sorted(np.bincount(model.predict(rows))) == [30, 30, 100_000]


def test_cosine_labels_belong_to_the_published_centers():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(100, 24))[rng.integers(100, size=500)]
    model = MiniBatchKMeans(200, metric="cosine", init="random", max_iter=2, random_state=0)
    with pytest.warns(ConvergenceWarning):
        model.fit(X, sample_weight=rng.random(500))
    np.testing.assert_array_equal(model.predict(X), model.labels_)
