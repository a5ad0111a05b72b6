"""Each row's nearest centres, and its nearest listed one, on the fused kernels, against float64 differences."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

pytest.importorskip("triton")

from gpu_kmeans.backends.cuda import ranking, ranking_kernels
from gpu_kmeans.backends.planted_ties import near_ties
from gpu_kmeans.backends.select import select_backend
from gpu_kmeans.datasets.loading import load_dataset
from tests.conftest import TRITON_DEVICES
from tests.interpreter import recording
from tests.oracle import blobs, squared_distances

pytestmark = pytest.mark.parametrize("device", TRITON_DEVICES, indirect=True)


@pytest.fixture(autouse=True)
def large_tiles(monkeypatch, slow_kernels):
    if slow_kernels:
        monkeypatch.setattr(ranking, "RANKED_ROWS", 128)


def dataset(device, X, **options):
    return load_dataset(select_backend(device, data_device=None, work=0), X, np.promote_types(X.dtype, "f4"), **options)


def assert_ranked(data, X, centers, m, prices=None):
    prices = np.zeros(len(centers)) if prices is None else prices
    with recording() as launches:
        found = data.nearest_centers(data.xp.asarray(centers[None], "f8"), m, prices[None])
    squares = squared_distances(X, centers)
    expected = np.argsort(squares + prices, axis=1, kind="stable")[:, :m]
    assert_array_equal(found[0].get(), expected)
    assert_allclose(found[1].get(), np.take_along_axis(squares, expected, axis=1), rtol=1e-12)
    return {launch.name for launch in launches}


@pytest.mark.parametrize(
    ("d", "k", "m", "dtype"), [(1, 5, 5, "f4"), (3, 200, 8, "f2"), (40, 130, 9, "f8"), (130, 70, 2, "f4")]
)
def test_near_ties_are_ranked_exactly(device, d, k, m, dtype):
    X, centers = near_ties(100, d, k, dtype)
    assert_ranked(dataset(device, X), X, centers, m)


@pytest.mark.parametrize("scale", [1e-3, 100, 1e12, 1e200])
def test_prices_of_any_size(device, scale):
    X, rng = blobs(100, 12, 5, "f4"), np.random.default_rng(0)
    prices = scale * rng.random(70)
    prices[:3] = 0
    assert_ranked(dataset(device, X), X, X[:70], 4, prices)


def test_far_rows_and_centres_are_measured_directly(device):
    X = blobs(50, 10, 3, "f4") + 1000
    X[[3, 40]] *= 1e20
    assert_ranked(dataset(device, X), X, X[:20], 20)


def test_equal_centres_beyond_what_a_lane_can_note_go_by_number(device, monkeypatch):
    monkeypatch.setattr(ranking_kernels, "HIT_BITS", ranking_kernels.tl.constexpr(6))  # two of five tiles
    X = blobs(70, 9, 70, "f4")
    centers = np.resize(X[:64], (260, 9))
    centers[130:140] += 100
    assert_ranked(dataset(device, X), X, centers, 7)


def test_rows_go_in_chunks_with_few_candidates_each(device, monkeypatch):
    X, counts = blobs(1100, 9, 20, "f4"), []
    data, launch = dataset(device, X, memory_limit=2**21), ranking.launch

    def count_hits(kernel, *arguments, **shape):
        launch(kernel, *arguments, **shape)
        counts.append(np.count_nonzero(arguments[-5].get()[:64]) / 64)

    monkeypatch.setattr(ranking, "launch", count_hits)
    assert_ranked(data, X, X[:100], 3)
    assert len(counts) == 4
    assert 3 <= max(counts) < 3.3


def test_more_centres_than_the_kernels_keep_come_from_array_code(device):
    X = blobs(40, 3, 3, "f4")
    assert "rank_candidates" not in assert_ranked(dataset(device, X), X, X, 33)


@pytest.mark.parametrize(("d", "dtype", "scale"), [(2, "f4", 1), (9, "f4", 1e25), (20, "f8", 1), (130, "f4", 1e-20)])
def test_the_first_nearest_listed_centre_wins(device, d, dtype, scale):
    X, centers = (scale * each for each in near_ties(60, d, 12, "f8"))
    X, centers, rng = X.astype(dtype), centers.astype(dtype).astype("f8"), np.random.default_rng(0)
    centers[5] = centers[4]
    order, lists = rng.permutation(60), rng.integers(12, size=(60, 7), dtype="i4")
    data = dataset(device, X).select(order, np.array([60]))
    labels = data.restricted_to(data.xp.asarray(lists)).nearest(data.xp.asarray(centers[None]))
    listed = np.take_along_axis(squared_distances(X[order], centers), lists, axis=1)
    assert_array_equal(labels.get(), lists[np.arange(60), listed.argmin(axis=1)])
