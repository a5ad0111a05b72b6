"""Metrics, stopping rules and the record of iterations, on every backend."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.exceptions import ConvergenceWarning

from gpu_kmeans import KMeans
from tests.oracle import assert_centers_are_means, blobs, directions, squared_distances


def manhattan(rows, centers):
    return abs(rows[:, None] - centers[None]).sum(axis=2)


COSTS = {
    "euclidean": squared_distances,
    "cosine": lambda X, centers: 1 - directions(X) @ directions(centers).T,
    manhattan: lambda X, centers: manhattan(X.astype("f8"), centers) ** 2,
}


def textbook(X, centers, weights, metric, iterations):
    """Each iteration's (sse, moved, shift), and the last centres."""
    rows = directions(X) if metric == "cosine" else X
    project = directions if metric == "cosine" else np.asarray
    centers, labels, records = project(centers), -1, []
    for _ in range(iterations):
        before, labels = labels, COSTS[metric](rows, centers).argmin(axis=1)
        old = centers
        centers = project([np.average(rows[labels == j], 0, weights[labels == j]) for j in range(len(centers))])
        sse = COSTS[metric](rows, centers)[np.arange(len(X)), labels] @ weights
        records.append((sse, (labels != before).sum(), ((centers - old) ** 2).sum()))
    return records, centers


@pytest.mark.parametrize("metric", COSTS, ids=["euclidean", "cosine", "callable"])
@pytest.mark.parametrize("d", [3, 12])
def test_each_iteration_is_the_textbooks(device, metric, d):
    X, weights = blobs(200, d, 3, spread=6), np.random.default_rng(0).random(200)
    model = KMeans(5, init=X[:5], max_iter=4, tol=0, metric=metric, device=device).fit(X, sample_weight=weights)
    records, centers = textbook(X, X[:5], weights, metric, 4)
    assert_allclose([(each["sse"], each["moved"], each["shift"]) for each in model.history_], records, rtol=1e-10)
    assert_allclose(model.cluster_centers_, centers, rtol=1e-11)

    costs = COSTS[metric](X, centers)
    labels, own = model.assign(X)
    assert_array_equal(labels, costs.argmin(axis=1))
    assert_array_equal(labels, model.labels_)
    assert_allclose(own, costs.min(axis=1), rtol=1e-9)
    assert_allclose(model.transform(X), costs if metric == "cosine" else np.sqrt(costs), rtol=1e-9)
    assert model.inertia_ == pytest.approx(own @ weights, rel=1e-12)


@pytest.mark.parametrize("dtype", ["f4", "f2"])
@pytest.mark.parametrize("d", [3, 12])
def test_cosine_ignores_length_and_gives_unit_centres(device, dtype, d):
    X = blobs(100, d, 3, dtype)
    stretched = X * 2.0 ** np.random.default_rng(0).integers(0, 8, (100, 1)).astype(dtype)
    model, same = (KMeans(3, metric="cosine", n_init=1, random_state=0, device=device).fit(x) for x in (X, stretched))
    assert_array_equal(model.cluster_centers_, same.cluster_centers_)
    assert_allclose(np.linalg.norm(model.cluster_centers_, axis=1), 1, rtol=2e-7)
    assert_array_equal(model.labels_, COSTS["cosine"](X, model.cluster_centers_).argmin(axis=1))


def test_opposite_directions_keep_a_finite_centre(device):
    model = KMeans(1, metric="cosine", n_init=1, random_state=0, device=device).fit([[2.0, 0], [-5, 0]])
    assert np.abs(model.cluster_centers_).tolist() == [[1, 0]]
    assert model.inertia_ == 2


def test_each_stopping_rule(device):
    X = np.random.default_rng(3).random((300, 2))

    def fit(**options):
        return KMeans(6, init=X[:6], device=device, **{"tol": 0, **options}).fit(X)

    full = fit()
    sse, moved, shift = np.array([list(record.values()) for record in full.history_]).T
    assert moved[-1] == 0
    assert moved[:-1].all()
    assert sse[-1] == full.inertia_
    assert_centers_are_means(full, X)
    assert fit(max_iter=2).n_iter_ == 2
    assert fit(tol=0.02).n_iter_ == 1 + np.argmax(shift <= 0.02 * X.var(axis=0).mean()) < full.n_iter_
    assert fit(cost_tol=0.2).n_iter_ == 2 + np.argmax(-np.diff(sse) < 0.2) < full.n_iter_


def test_history_survives_a_refill_and_a_wild_row(device):
    X = blobs(100, 2, 3, "f4")
    X[50] = 1e30
    start = np.vstack([X[:3], [[-1e30, 0]]])
    model = KMeans(4, init=start, device=device).fit(X)
    rest = KMeans(3, init=X[:3], tol=0, device="cpu").fit(np.delete(X, 50, axis=0))
    assert_allclose([r["sse"] for r in model.history_[1:]], [r["sse"] for r in rest.history_[1:]], rtol=1e-6)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_fewer_directions_than_clusters_stop_at_once(device, dtype):
    X = np.array([[1, 2, 3], [3, 1, 1]], dtype).repeat(5, axis=0)
    with pytest.warns(ConvergenceWarning):
        assert KMeans(3, metric="cosine", n_init=1, random_state=0, device=device).fit(X).n_iter_ == 1
