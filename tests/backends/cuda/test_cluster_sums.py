"""The update on the fused kernels, against the same in NumPy."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

pytest.importorskip("triton")

from gpu_kmeans import KMeans
from gpu_kmeans.backends.cuda import cluster_sums
from gpu_kmeans.backends.select import select_backend
from gpu_kmeans.datasets.loading import load_dataset
from tests.conftest import TRITON_DEVICES
from tests.interpreter import recording
from tests.oracle import blobs

K = 3


def steps(device, X, weights, sizes):
    """The sums, centres and figures after each of three labellings. The first segment sits out the last."""
    backend, rng, found = select_backend(device, data_device=None, work=0), np.random.default_rng(0), []
    firsts, labels = K * np.arange(len(sizes)).repeat(sizes), rng.integers(K, size=len(X))
    with backend.device.activate():
        data = load_dataset(backend, X, X.dtype, weights=weights).select(rng.permutation(len(X)), np.array(sizes))
        cluster_sums, centers = (
            backend.cluster_sums(data.block, data.fixed_point, K),
            data.as_centers(X[: 2 * K].reshape(2, K, -1)),
        )
        for active in np.array([[True, True], [True, True], [False, True]]):
            labels = np.where(active.repeat(sizes) & (rng.random(len(X)) < 0.1), (labels + 1) % K, labels)
            cluster_sums.record(backend.device.upload((firsts + labels).astype(np.int32)), centers, active)
            centers, figures = cluster_sums.update(centers, active)
            found.append(
                (
                    backend.device.to_host(cluster_sums.totals()).copy(),
                    backend.device.to_host(centers),
                    np.array(figures()),
                )
            )
    return found


@pytest.mark.parametrize("device", TRITON_DEVICES, indirect=True)
@pytest.mark.parametrize(
    ("d", "sizes", "weighted"),
    [(3, [1, 1100], False), (4, [40, 60], True), (32, [520, 20], False), (129, [60, 140], True)],
    ids=["spare column", "no spare column", "sorted", "sorted and wide"],
)
def test_sums_follow_the_labels_exactly(device, d, sizes, weighted):
    X = blobs(sum(sizes), d, K, "f4")
    weights = np.arange(len(X)) % 4 / 3 if weighted else None
    for ours, expected in zip(steps(device, X, weights, sizes), steps("cpu", X, weights, sizes), strict=True):
        assert_array_equal(ours[0], expected[0])
        assert_array_equal(ours[1], expected[1])
        assert_allclose(ours[2], expected[2], rtol=1e-9)


@pytest.fixture
def defers_few_moves(monkeypatch):
    for name in ("PRODUCT_VALUES", "SORTED_MOVE_VALUES", "SORT_ROWS"):
        monkeypatch.setattr(cluster_sums, name, 1)


@pytest.mark.parametrize("device", TRITON_DEVICES, indirect=True)
@pytest.mark.parametrize(
    ("d", "sizes", "weighted"),
    [(3, [1, 1100], False), (8, [40, 60], True), (17, [300, 20], True), (32, [520, 20], False), (129, [60, 90], True)],
)
def test_sums_by_product_and_sorted_moves_are_exact(device, defers_few_moves, d, sizes, weighted):
    X = blobs(sum(sizes), d, K, "f4") * 10 ** np.random.default_rng(0).uniform(-6, 0, (sum(sizes), 1)).astype("f4")
    weights = np.arange(len(X)) % 4 / 3 if weighted else None
    for ours, expected in zip(steps(device, X, weights, sizes), steps("cpu", X, weights, sizes), strict=True):
        assert_array_equal(ours[0], expected[0])
        assert_allclose(ours[2], expected[2], rtol=1e-9)


@pytest.mark.parametrize("device", ["fake-kernels"], indirect=True)
@pytest.mark.parametrize(
    ("n", "d", "k", "kernel"), [(2100, 2, 17, "multiply_one_hot"), (600, 128, 3, "add_sorted_moves")]
)
def test_moves_beyond_the_room_for_them_are_made_at_once(device, defers_few_moves, monkeypatch, n, d, k, kernel):
    """There is room for the moves of some programs, and not of others."""
    monkeypatch.setattr(cluster_sums.FusedClusterSums, "_deferring_capacity", lambda _: n // 20)
    X = np.random.default_rng(0).normal(size=(n, d)).astype("f4")
    with recording() as launches:
        ours, cpu = (KMeans(k, init=X[:k], max_iter=3, tol=0, device=on).fit(X) for on in (device, "cpu"))
    assert kernel in {launch.name for launch in launches}
    assert cpu.history_[1]["moved"] > n // 20
    assert_array_equal(ours.cluster_centers_, cpu.cluster_centers_)
    assert [step["moved"] for step in ours.history_] == [step["moved"] for step in cpu.history_]
