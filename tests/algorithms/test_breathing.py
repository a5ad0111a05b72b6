"""`KMeans(algorithm="breathing")`."""

from unittest import mock

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import csr_array
from sklearn.datasets import load_iris
from sklearn.exceptions import ConvergenceWarning

from gpu_kmeans import KMeans
from gpu_kmeans.algorithms import breathing
from gpu_kmeans.algorithms.restarts import Run
from gpu_kmeans.datasets.members import utilities
from tests.algorithms.test_seeding import array_code, dataset
from tests.oracle import assert_centers_are_means, assert_exact, blobs, col, groups, squared_distances


@pytest.fixture(autouse=True, params=["on the host", "on the dataset"])
def where_it_breathes(request, monkeypatch):
    if request.param == "on the dataset":
        monkeypatch.setattr("gpu_kmeans.algorithms.small_breathing.MOST_WORK", 0)


def fit(X, k, weights=None, **options):
    options = {"algorithm": "breathing", "n_init": 1, "random_state": 0, "device": "cpu", **options}
    return KMeans(k, **options).fit(X, sample_weight=weights)


def lattice(side, seed=0):
    truth = np.repeat(np.arange(side**2), 20)
    return 10 * np.stack(divmod(truth, side), axis=1) + blobs(len(truth), 2, 1, seed=seed, spread=0.7), truth


def test_a_utility_is_the_rise_in_sse_without_that_centre(device):
    X, weights = blobs(60, 3, 4), np.arange(60.0)
    centers = np.concatenate([X[:4], X[:1] + 1000])
    table = squared_distances(X, centers)
    rises = [weights @ (np.delete(table, center, axis=1).min(axis=1) - table.min(axis=1)) for center in range(5)]
    with dataset(X, device, sample_weight=weights) as data:
        placed = data.as_centers(centers[None])
        found = utilities(data, placed, data.nearest(placed)) / float(data.shift_scale.scale[0]) ** 2
    assert_allclose(found, rises, rtol=1e-4)


def test_of_two_neighbours_only_one_is_removed():
    X = col([0, 1, 100, 103, 500])
    with dataset(X) as data:
        kept = breathing._breathe_out(data, Run(X, np.arange(5, dtype=np.int32), 0.0, []), 3)
    assert (kept[:, 0] // 100).tolist() == [0, 1, 5]


def test_it_leaves_a_minimum_that_holds_lloyd(device, monkeypatch):
    monkeypatch.setattr(breathing, "TRIES", 1)  # the interpreter is slow
    X, start = col([0, 1, 100, 101, 200, 201]), col([0, 1, 150])
    assert fit(X, 3, init=start, algorithm="lloyd").inertia_ == 10001
    assert fit(X, 3, init=start, device=device).inertia_ == 1.5


@pytest.mark.parametrize("seed", range(3))
def test_it_finds_every_cluster_from_a_start_in_one_corner(seed):
    X, truth = lattice(7, seed)
    model = fit(X, 49, init=X[:49], random_state=seed)
    assert groups(model.labels_) == groups(truth)
    assert model.history_[-1]["sse"] == pytest.approx(model.inertia_)
    assert model.n_iter_ == len(model.history_)


@pytest.mark.parametrize(("k", "optimum"), [(3, 78.8514), (5, 46.4462), (6, 39.04)])
def test_published_optima_of_iris(k, optimum):
    assert fit(load_iris().data, k, n_init="auto").inertia_ == pytest.approx(optimum, abs=1e-4)


@array_code
def test_it_is_exact_repeatable_and_no_worse_than_lloyd(device):
    X, weights = blobs(200, 3, 9, "f4", spread=2), np.arange(200.0) % 4
    model, again = (fit(X, 4, weights, device=device) for _ in range(2))
    assert_exact(model, X, weights)
    assert_centers_are_means(model, X, weights)
    assert_array_equal(model.cluster_centers_, again.cluster_centers_)
    assert model.inertia_ <= fit(X, 4, weights, algorithm="lloyd", device=device).inertia_


@pytest.mark.parametrize("metric", ["cosine", lambda rows, centers: abs(rows[:, None] - centers).sum(axis=2)])
def test_other_metrics(metric):
    truth = np.repeat(np.arange(8), 15)
    X = 50 * np.eye(8)[truth] + np.random.default_rng(0).normal(size=(120, 8))
    assert groups(fit(X, 8, init=X[:8], metric=metric, max_iter=20).labels_) == groups(truth)


def test_sparse_rows():
    X, truth = lattice(3)
    assert groups(fit(csr_array(X), 9, init=X[:9]).labels_) == groups(truth)


def test_a_wild_row_hides_no_other_cluster():
    X, truth = lattice(4)
    X, truth = np.concatenate([X, [[1e30, 1e30]]]).astype("f4"), np.append(truth, 16)
    assert groups(fit(X, 17, init=X[-17:]).labels_) == groups(truth)


def test_scale_changes_nothing():
    X = blobs(300, 2, 12, "f4")
    assert_array_equal(fit(X, 9).labels_, fit(X * np.float32(2.0**20), 9).labels_)


def test_no_room_to_breathe():
    assert fit(col([0, 4]), 1).inertia_ == 8
    assert fit(col([0, 4, 9]), 3).inertia_ == 0
    assert fit(col([0, 4, 9]), 2, tol=0).inertia_ == 8
    assert fit(col([0, 0, 0, 1, 9, 9, 9]), 2).inertia_ == 0.75
    with pytest.warns(ConvergenceWarning, match=r"distinct clusters \(2\)") as caught:
        assert fit(col([2, 2, 2, 6, 6]), 4).inertia_ == 0
    assert len(caught) == 1


@pytest.mark.filterwarnings("ignore:Number of distinct clusters")
def test_no_breath_is_spent_on_rounding_noise():
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(5, 8))[rng.integers(5, size=20_000)] * rng.uniform(0.5, 9, (20_000, 1))
    with mock.patch("gpu_kmeans.algorithms.breathing.lloyd") as further_runs:
        model = KMeans(15, algorithm="breathing", metric="cosine", random_state=0).fit(rows)
    further_runs.assert_not_called()
    assert model.inertia_ < 1e-25


def test_no_breath_is_spent_on_costs_that_a_cosine_cannot_show():
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(5, 8))[rng.integers(5, size=20_000)] + rng.normal(scale=1e-8, size=(20_000, 8))
    with mock.patch("gpu_kmeans.algorithms.breathing.lloyd") as further_runs:
        model = KMeans(15, algorithm="breathing", metric="cosine", random_state=0).fit(rows)
    further_runs.assert_not_called()
    assert model.inertia_ < 20_000 * 1e-16


def test_rows_in_a_narrow_cone_still_breathe():
    rows = np.column_stack([np.full(6, 1e10), [0, 1, 10, 11, 20, 21]])
    model = KMeans(3, init=rows[[0, 1, 3]], algorithm="breathing", metric="cosine", random_state=0).fit(rows)
    assert model.inertia_ * 1e20 == pytest.approx(6 * 0.5**2 / 2)
