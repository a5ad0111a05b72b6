"""`BisectingKMeans`: known answers on every backend, the greedy order, and the public tree."""

import pickle
from unittest import mock

import numpy as np
import pytest
import sklearn.cluster
from numpy.testing import assert_allclose, assert_array_equal
from scipy.cluster import hierarchy
from scipy.sparse import csr_array
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from sklearn.utils.estimator_checks import parametrize_with_checks
from threadpoolctl import threadpool_limits

from gpu_kmeans import BisectingKMeans, KMeans
from gpu_kmeans.algorithms import bisecting
from gpu_kmeans.algorithms.split_queue import STRATEGIES, SplitQueue
from gpu_kmeans.datasets.local import LocalDataset
from tests import fake_cupy
from tests.conftest import running_on
from tests.oracle import assert_centers_are_means, blobs, col, directions, groups

every_strategy = pytest.mark.parametrize("strategy", STRATEGIES)
in_array_code = pytest.mark.parametrize("device", ["numpy", "cpu-kernels", "fake-arrays"], indirect=True)


def fitted(X, k, weights=None, **options):
    return BisectingKMeans(k, **{"random_state": 0, "device": "cpu", **options}).fit(X, sample_weight=weights)


def walk(tree, X):
    """Each row's cluster, by direct float64 differences at each step."""
    labels = []
    for row in np.asarray(X, np.float64):
        node = 0
        while tree.labels[node] < 0:
            node = tree.children[node, ((tree.centers[tree.children[node]] - row) ** 2).sum(axis=1).argmin()]
        labels.append(tree.labels[node])
    return labels


def assert_same_tree(model, other):
    for name, field in model.tree_._asdict().items():
        assert_array_equal(field, getattr(other.tree_, name), err_msg=name)
    assert_array_equal(model.labels_, other.labels_)


@parametrize_with_checks([BisectingKMeans(2, max_iter=5)])
def test_scikit_learn_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize(("d", "dtype", "metric"), [(2, "f8", "euclidean"), (12, "f4", "cosine")])
def test_every_step_down_is_exact(device, d, dtype, metric):
    X, weights = blobs(60, d, 3, dtype), np.arange(60) % 3 / 2
    model = fitted(X, 3, weights, metric=metric, tol=0, device=device)
    points, factor = (directions(X), 0.5) if metric == "cosine" else (X, 1)
    assert_array_equal(model.labels_, walk(model.tree_, points))
    assert_array_equal(model.predict(X), model.labels_)
    costs = factor * ((points - model.cluster_centers_[model.labels_]) ** 2).sum(axis=1)
    assert model.inertia_ == pytest.approx(costs @ weights, rel=1e-12)
    if metric == "euclidean":
        assert_centers_are_means(model, X, weights)


@in_array_code
@pytest.mark.parametrize("init", ["auto", "k-means++", "random", "uniform"])
@pytest.mark.parametrize("d", [2, 20])
def test_far_from_the_origin_with_one_wild_row(device, init, d):
    X = blobs(600, d, 4, "f4", spread=0.3) / 100 + np.float32(48.85)
    X[17] = 1e30
    model = fitted(X, 5, init=init, tol=0, device=device)
    assert [17] in groups(model.labels_)
    assert_array_equal(model.labels_, walk(model.tree_, X))
    assert_array_equal(model.predict(X), model.labels_)
    assert_centers_are_means(model, X)


def test_a_wild_row_does_not_loosen_the_tolerance():
    X = blobs(60_000, 2, 1, "f4")
    X[17] = 1e30
    assert_centers_are_means(fitted(X, 2, init="random"), X)


def test_powers_of_two_change_nothing():
    X = blobs(500, 3, 3, "f4", spread=3)
    plain, *scaled = (fitted(X * np.float32(2.0**power), 6, tol=1e-3) for power in (0, -20, 20))
    assert 2 < plain.n_iter_ < fitted(X, 6, tol=0).n_iter_
    for model in scaled:
        assert_array_equal(model.labels_, plain.labels_)
        assert model.n_iter_ == plain.n_iter_


@pytest.mark.parametrize(("dtype", "scale"), [("f4", 1e20), ("f4", 1e-25), ("f8", 1e139), ("f8", 1e-139)])
def test_extreme_scales(dtype, scale):
    model = fitted(col(np.array([1, 2, 8, 9]) * scale, dtype), 2)
    assert groups(model.labels_) == [[0, 1], [2, 3]]
    assert model.inertia_ == pytest.approx(scale**2, rel=1e-5, abs=0)


def test_fewer_distinct_rows_than_clusters(device):
    X = col([2, 2, 2, 6, 6])
    with pytest.warns(ConvergenceWarning, match=r"distinct clusters \(2\)") as caught:
        model = fitted(X, 4, device=device)
    assert (len(caught), model.n_iter_, model.inertia_, model.cluster_centers_.shape) == (1, 1, 0, (4, 1))
    assert_array_equal(model.predict(X), model.labels_)
    assert hierarchy.is_valid_linkage(model.linkage())


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_rounding_alone_splits_no_leaf(metric, dtype):
    X = np.array([[1, 2, 7]] * 3 + [[5, 3, 1]] * 3, dtype) * (col([1, 3, 7] * 2, dtype) if metric == "cosine" else 0.1)
    with pytest.warns(ConvergenceWarning, match=r"distinct clusters \(2\)"):
        model = fitted(X, 4, [0.1, 0.7, 0.3, 1.1, 1e-3, 0.9], metric=metric)
    assert groups(model.labels_) == [[0, 1, 2], [3, 4, 5]]


def test_one_weighted_cluster(device):
    X, weights = col([0, 4]), np.array([3.0, 1.0])
    model = fitted(X, 1, weights, copy_x=False, device=device)
    assert (model.cluster_centers_.item(), model.inertia_) == (1, 12)
    assert (X.tolist(), weights.tolist()) == ([[0], [4]], [3, 1])
    assert (model.predict(X).tolist(), model.linkage().shape) == ([0, 0], (0, 4))


@every_strategy
def test_a_leaf_of_equal_rows_is_passed_over(device, strategy):
    model = fitted(col([5] * 6 + [20, 30, 40]), 4, bisecting_strategy=strategy, device=device)
    assert sorted(model.cluster_centers_[:, 0]) == [5, 20, 30, 40]


@every_strategy
def test_rows_without_weight_make_no_leaf(device, strategy):
    model = fitted(col([0, 1, 50, 51, 52, 53]), 3, [1, 1, 1, 0, 0, 0], bisecting_strategy=strategy, device=device)
    assert sorted(model.cluster_centers_[:, 0]) == [0, 1, 50]


def test_one_row_far_outside_goes_to_the_nearest_end(device):
    model = fitted(col([0, 1, 10, 11, 30, 31]), 3, device=device)
    assert model.predict([[-1e9]]) == model.labels_[0]
    assert model.predict(col([1e9], "f4")) == model.labels_[-1]


@pytest.mark.parametrize(("strategy", "split"), list(zip(STRATEGIES, [0, 1, 2], strict=True)))
def test_each_strategy_picks_its_leaf(strategy, split):
    ring = 10 * np.column_stack([np.cos(np.arange(8) * np.pi / 4), np.sin(np.arange(8) * np.pi / 4)])
    crowd, dumbbell = blobs(20, 2, 1, spread=0.1), np.array([[-15.0, 0], [15, 0]])
    X = np.concatenate([ring, crowd + 1e3, dumbbell + 1e5])
    source = np.repeat([0, 1, 2], [8, 20, 2])
    labels = fitted(X, 4, bisecting_strategy=strategy).labels_
    assert [len(set(labels[source == part])) for part in range(3)] == [1 + (part == split) for part in range(3)]


@in_array_code
@every_strategy
@pytest.mark.parametrize("options", [{}, {"init": "k-means++", "n_init": 2}], ids=["default", "restarts"])
def test_batching_does_not_change_the_tree(device, strategy, options):
    X, weights = blobs(400, 3, 6, spread=2), np.arange(400) % 4
    options = {"bisecting_strategy": strategy, "device": device, "tol": 1e-2, **options}
    with mock.patch.object(bisecting, "_split", wraps=bisecting._split) as split:
        batched = fitted(X, 13, weights, **options)
    assert split.call_count <= 7
    with mock.patch.object(SplitQueue, "_foresee", lambda growth: [growth._queue[0][2]]):
        assert_same_tree(batched, fitted(X, 13, weights, **options))


@every_strategy
def test_splits_come_in_greedy_order(strategy):
    tree = fitted(blobs(120, 2, 5), 120, bisecting_strategy=strategy).tree_  # so that every node's gain is known
    gains = tree.sse - tree.sse[tree.children].sum(axis=1)
    priority = dict(zip(STRATEGIES, [tree.sse, tree.weights, gains], strict=True))[strategy]
    leaves = {0}
    for node in tree.splits():
        assert priority[node] == max(priority[leaf] for leaf in leaves if tree.sizes[leaf] > 1)
        leaves = leaves - {node} | set(tree.children[node])


@every_strategy
def test_a_cut_is_the_smaller_fit(strategy):
    X = blobs(300, 4, 7, "f4")
    model = fitted(X, 9, bisecting_strategy=strategy)
    for k in range(1, 10):
        cut, smaller = model.cut(k), fitted(X, k, bisecting_strategy=strategy)
        assert_same_tree(cut, smaller)
        assert_array_equal(cut.cluster_centers_, smaller.cluster_centers_, strict=True)
        assert_array_equal(cut.predict(X), cut.labels_)
        assert (cut.get_params(), cut.n_iter_, cut.inertia_) == (
            smaller.get_params(),
            smaller.n_iter_,
            smaller.inertia_,
        )
        assert model.inertias_[k - 1] == pytest.approx(-cut.score(X), rel=1e-12)
    assert_same_tree(model, fitted(X, 9, bisecting_strategy=strategy))


@pytest.mark.parametrize("k", [0, 4, 2.0, True, None])
def test_a_cut_outside_the_tree_is_refused(k):
    with pytest.raises(ValueError, match="from 1 to the tree's 3 leaves"):
        fitted(col([0, 1, 5]), 3).cut(k)


def test_the_tree_needs_a_fit():
    for use in (lambda model: model.cut(1), BisectingKMeans.linkage, lambda model: model.inertias_):
        with pytest.raises(NotFittedError):
            use(BisectingKMeans())


@every_strategy
def test_scipy_reads_the_linkage(strategy):
    model = fitted(blobs(300, 2, 7), 9, bisecting_strategy=strategy)
    linkage = model.linkage()
    assert hierarchy.is_valid_linkage(linkage, throw=True)
    assert hierarchy.dendrogram(linkage, no_plot=True)["leaves"] == list(range(9))
    assert_allclose(linkage[::-1, 2], model.inertias_[:-1] - model.inertia_)
    for k in range(1, 9):
        assert groups(hierarchy.fcluster(linkage, k, "maxclust")[model.labels_]) == groups(model.cut(k).labels_)


def test_the_same_splits_as_scikit_learn_from_the_same_starts():
    def ends(X, k, random_state):
        return X[[X[:, 0].argmin(), X[:, 0].argmax()]]

    X = blobs(500, 5, 9)
    ours, theirs = fitted(X, 11, init=ends, tol=0), sklearn.cluster.BisectingKMeans(11, init=ends, tol=0).fit(X)
    assert_array_equal(ours.labels_, theirs.labels_)
    assert_allclose(ours.cluster_centers_, theirs.cluster_centers_)


def test_restarts_keep_the_best_split():
    X = blobs(200, 10, 12)
    one, many = ([fitted(X, 2, init="random", n_init=n, random_state=s).inertia_ for s in range(8)] for n in (1, 8))
    assert (np.array(many) <= one).all()
    assert sum(many) < sum(one)


def test_a_metric_of_the_users_steers_the_descent():
    X = blobs(100, 3, 5)
    model = fitted(X, 5, metric=lambda rows, centers: abs(rows[:, None] - centers).sum(axis=2))
    assert_array_equal(model.predict(X), model.labels_)
    assert model.inertia_ == pytest.approx((abs(X - model.cluster_centers_[model.labels_]).sum(axis=1) ** 2).sum())


@in_array_code
def test_sparse_rows(device):
    X = blobs(200, 30, 5) * (np.random.default_rng(0).random((200, 30)) < 0.3)
    model = fitted(csr_array(X), 6, device=device)
    assert_array_equal(model.labels_, walk(model.tree_, X))
    assert_array_equal(model.predict(csr_array(X)), model.labels_)


def test_the_same_bits_at_any_thread_count():
    X = blobs(30_000, 20, 9, "f4")
    with threadpool_limits(1):
        alone = fitted(X, 6)
    with threadpool_limits(2):
        assert_same_tree(alone, fitted(X, 6))


def test_predict_weighs_two_centres_a_level():
    X = col(np.arange(1024))
    model = fitted(X, 64, tol=0, init=lambda X, k, random_state: X[[0, -1]])
    with mock.patch.object(LocalDataset, "nearest", autospec=True, side_effect=LocalDataset.nearest) as nearest:
        model.predict(X[:1])
    assert [call.args[1].shape for call in nearest.call_args_list] == [(1, 2, 1)] * 6


def test_device_arrays_stay_there_and_pickles_do_not():
    X = blobs(20_000, 2, 6)
    with running_on("fake-arrays") as device:
        rows, machine = fake_cupy.cupy.asarray(X), fake_cupy.machine
        model = fitted(rows, 6, fake_cupy.cupy.ones(len(X)), device=device)
        cut, labels = model.cut(3), model.predict(rows)
        assert machine.bytes_moved("download") < len(X)
        assert all(isinstance(each, fake_cupy.ndarray) for each in (labels, cut.labels_, cut.cluster_centers_))
        pickled, expected = pickle.dumps(model), cut.labels_.get()
    assert_array_equal(pickle.loads(pickled).cut(3).predict(X), expected)


@in_array_code
def test_bisecting_seeds_every_restart(device):
    X = blobs(400, 5, 8, spread=0.05)
    model = KMeans(8, init="bisecting", n_init=3, random_state=0, device=device).fit(X)
    assert model.inertia_ < 1.2 * X.size * 0.05**2


@pytest.mark.parametrize("options", [{"init": np.zeros((2, 1))}, {"init": "bisecting"}, {"bisecting_strategy": "x"}])
def test_bad_parameters_are_named(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        fitted(col([0, 1, 5]), 2, **options)
