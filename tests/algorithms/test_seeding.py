"""k-means||, bisecting seeds, the rule behind "auto", and the steps that they are made of."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import csr_array, random_array
from sklearn.exceptions import ConvergenceWarning

from benchmarks.workloads import Workload, distant_clusters, share_found
from gpu_kmeans import KMeans
from gpu_kmeans.algorithms.neighbors import nearest_others
from gpu_kmeans.algorithms.seeding import FEW_CLUSTERS, SEEDINGS
from gpu_kmeans.datasets.few_rows import MANY_ROWS
from gpu_kmeans.datasets.sampling import rows_by_cost
from gpu_kmeans.inputs.checks import check_rows, opened
from tests import fake_cupy
from tests.conftest import UNINTERPRETED_DEVICES, running_on
from tests.oracle import assert_exact, blobs, col, directions, groups, squared_distances

array_code = pytest.mark.parametrize("device", UNINTERPRETED_DEVICES, indirect=True)
scaling = pytest.mark.parametrize("init", ["k-means||", "bisecting"])


def dataset(X, device="cpu", **options):
    return opened(check_rows(X), 1, device=device, **options)


def fit(X, k, weights=None, **options):
    options = {"init": "k-means||", "n_init": 1, "random_state": 0, "device": "cpu", **options}
    return KMeans(k, **options).fit(X, sample_weight=weights)


def test_rows_are_drawn_by_weight_times_cost_within_their_segment(device):
    with dataset(col(range(8)), device, sample_weight=[1, 1, 0, 2, 1, 1, 1, 1]) as rows:
        data = rows.select(np.arange(8), np.array([4, 2, 2]))
        costs = data.block.xp.asarray(np.array([1, 0, 9, 1.5, 0, 0, 0, 1e-200]))
        drawn = rows_by_cost(data, costs, np.array([4, 0, 1e-200]), np.tile([0, 0.24, 0.26, 1 - 2**-53], (3, 1)))
    assert drawn.tolist() == [[0, 0, 3, 3], [4] * 4, [7] * 4]


@array_code
@pytest.mark.parametrize("sizes", [[2], [3], [64], [65], [2, 37, 0, 5]])
@pytest.mark.parametrize(("limit", "small"), [(None, 1 << 30), (None, 0), (50_000, 0)])
def test_nearest_others_are_those_of_the_full_matrix(monkeypatch, device, sizes, limit, small):
    monkeypatch.setattr("gpu_kmeans.algorithms.neighbors.SMALL_TABLE", small)
    points, segments = blobs(sum(sizes), 5, 3), np.repeat(np.arange(len(sizes)), sizes)
    table = np.where(segments[:, None] == segments, squared_distances(points, points), np.inf)
    np.fill_diagonal(table, np.inf)
    with dataset(points, device, memory_limit=limit) as data:
        found, squares = nearest_others(data.repeated(len(sizes)), data.block.xp.asarray(points), segments)
    assert_array_equal(found, table.argmin(axis=1))
    assert_allclose(squares, table.min(axis=1), rtol=1e-12)


@pytest.mark.parametrize("table", [0, 1 << 30])
def test_the_first_of_equally_near_others_wins(monkeypatch, table):
    monkeypatch.setattr("gpu_kmeans.algorithms.neighbors.SMALL_TABLE", table)
    with dataset(col(range(21))) as data:
        assert nearest_others(data, col(range(21)), np.zeros(21, int))[0].tolist() == [1, *range(20)]


@pytest.mark.parametrize("d", [2, 12])
def test_seeds_are_the_weighted_means_of_distant_groups(device, d):
    X, weights = blobs(9, d, 1) + np.repeat([0, 100, 300], 3)[:, None], np.arange(9.0)
    with dataset(X, device, sample_weight=weights) as data:
        seeds = data.backend.device.to_host(SEEDINGS["k-means||"](data, 3, [np.random.RandomState(0)]))[0]
    means = [np.average(X[at : at + 3], axis=0, weights=weights[at : at + 3]) for at in (0, 3, 6)]
    assert_allclose(seeds[seeds[:, 0].argsort()], means, rtol=1e-12)


@array_code
def test_a_segment_is_seeded_as_it_would_be_alone(device):
    parts = [blobs(300, 3, 9), np.ones((7, 3)), np.tile(10.0 ** np.arange(40), (3, 1)).T, blobs(6, 3, 2)]
    sizes, seed = np.array([len(part) for part in parts]), SEEDINGS["k-means||"]
    with dataset(np.concatenate(parts), device) as data:
        rows = np.split(np.arange(sizes.sum()), sizes.cumsum()[:-1])
        together = seed(data.select(np.concatenate(rows), sizes), 6, [np.random.RandomState(0)] * len(parts))
        generator = np.random.RandomState(0)
        for segment, positions in enumerate(rows):
            alone = seed(data.select(positions, sizes[[segment]]), 6, [generator])
            assert_array_equal(data.backend.device.to_host(together[segment]), data.backend.device.to_host(alone[0]))


@pytest.mark.parametrize("kind", ["mix", "blobs", "noise"])
def test_the_final_sse_is_within_half_a_percent_of_plusplus(kind):
    X = Workload("", kind, 4000, 24, 48).generate()
    ours, greedy = (
        np.mean([fit(X, 48, init=init, random_state=seed).inertia_ for seed in range(4)])
        for init in ("k-means||", "k-means++")
    )
    assert ours < 1.005 * greedy


@pytest.mark.parametrize("d", [2, 32])
def test_small_distant_clusters_are_found_as_often_as_by_plusplus(d):
    X = distant_clusters(5000, d)
    ours, greedy = (
        np.mean([share_found(fit(X, 64, init=init, random_state=seed, max_iter=5).labels_) for seed in range(4)])
        for init in ("k-means||", "k-means++")
    )
    assert ours >= max(greedy, 0.9)


@pytest.mark.parametrize("seed", range(5))
def test_every_one_of_k_distant_groups_gets_a_centre(seed):
    truth = np.repeat(np.arange(40), np.arange(40) ** 2 // 8 + 1)
    X = 1000 * blobs(40, 6, 1, seed=seed)[truth] + blobs(len(truth), 6, 1)
    assert groups(fit(X, 40, random_state=seed, max_iter=1).labels_) == groups(truth)


def test_wild_rows_at_many_scales_do_not_use_up_the_rounds():
    X = np.concatenate([col(10.0 ** np.arange(10, 38, 4)), col([0, 1, 50, 51, 90, 91] * 30)]).astype("f4")
    assert fit(X, 10, max_iter=1).inertia_ == 180 * 0.25


@array_code
@scaling
def test_weights_duplicates_and_one_centre(device, init):
    model = fit(col([0, 2, 10, 12, 900]), 2, [1, 1, 1, 1, 0], init=init, device=device)
    assert sorted(model.cluster_centers_[:, 0]) == [1, 11]
    assert fit(col([0, 4]), 1, [3, 1], init=init, device=device).inertia_ == 12
    with pytest.warns(ConvergenceWarning, match=r"distinct clusters \(2\)"):
        assert fit(col([2, 2, 2, 6, 6]), 4, init=init, device=device).inertia_ == 0


@array_code
@scaling
def test_other_metrics(device, init):
    X = blobs(200, 4, 5)
    model = fit(X, 5, init=init, metric="cosine", device=device)
    assert_array_equal(model.labels_, (directions(X) @ model.cluster_centers_.T).argmax(axis=1))
    model = fit(X, 5, init=init, metric=lambda rows, centers: abs(rows[:, None] - centers).sum(axis=2), device=device)
    assert_array_equal(model.labels_, abs(X[:, None] - model.cluster_centers_).sum(axis=2).argmin(axis=1))


def test_directions_that_cancel_out_still_give_a_unit_centre():
    assert abs(fit(np.array([[2.0, 0], [-3, 0]]), 1, metric="cosine").cluster_centers_).tolist() == [[1, 0]]


@array_code
@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_sparse_rows_give_the_dense_result(device, metric):
    X = np.maximum(blobs(200, 30, 6), 0)
    sparse, dense = (fit(rows, 8, metric=metric, device=device) for rows in (csr_array(X), X))
    assert sparse.inertia_ == pytest.approx(dense.inertia_, rel=1e-9)


def test_the_result_ignores_scale_and_memory_limit():
    X = blobs(3000, 3, 20, "f4")
    plain = fit(X, 40)
    assert_exact(plain, X)
    for other in (fit(X * np.float32(2.0**-20), 40), fit(X, 40, memory_limit="1MB")):
        assert_array_equal(other.labels_, plain.labels_)


@pytest.mark.parametrize(("k", "init"), [(FEW_CLUSTERS, "k-means++"), (FEW_CLUSTERS + 1, "k-means||")])
def test_auto_changes_with_the_number_of_clusters(k, init):
    X = blobs(5000, 4, 10)
    assert_array_equal(fit(X, k, init="auto").labels_, fit(X, k, init=init).labels_)


def test_many_rows_are_seeded_once_however_short():
    X, generators = blobs(MANY_ROWS, 1, 2), [np.random.RandomState(0) for _ in range(2)]
    fit(X, 2, init="k-means++", n_init="auto", random_state=generators[0])
    fit(X, 2, init="k-means++", random_state=generators[1])
    assert generators[0].random_sample() == generators[1].random_sample()


def test_auto_makes_no_dense_candidates_that_dwarf_sparse_rows():
    X = random_array((300, 2000), density=0.01, format="csr", random_state=0)
    assert_array_equal(fit(X, 30, init="auto").labels_, fit(X, 30, init="k-means++").labels_)


def test_evenly_spaced_cells_are_not_chained_together():
    X = col(np.arange(16) * (1 + np.arange(16) / 1000))
    assert fit(X, 8, max_iter=1).inertia_ < 1.5 * 8 * 0.5


def test_no_value_of_each_row_comes_to_the_host():
    downloads = []
    for n_rows in (2000, 40_000):
        with running_on("fake-arrays") as device, dataset(blobs(n_rows, 2, 8), device) as data:
            SEEDINGS["k-means||"](data, 32, [np.random.RandomState(0)])
            downloads.append(fake_cupy.machine.bytes_moved("download"))
    assert downloads[1] - downloads[0] < 38_000


@pytest.mark.parametrize("n", [5, 8191, 8192])
def test_the_ranges_of_many_narrow_rows(device, n):
    X = np.random.default_rng(0).normal(size=(n, 2))
    X[-1, 0], X[1, 1] = 9, -9
    with opened(check_rows(X), 1, device=device) as data:
        np.testing.assert_array_equal(data.column_ranges(), [[X.min(axis=0)], [X.max(axis=0)]])
