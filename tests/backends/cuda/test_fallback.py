"""Whichever kernel fails to compile or launch, and whenever: one warning, and the answer of array code."""

import warnings
from collections import Counter

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

triton = pytest.importorskip("triton")

from gpu_kmeans import BisectingKMeans, KMeans, MiniBatchKMeans  # noqa: E402
from gpu_kmeans.backends.cuda import assigners, cluster_sums, far_groups, recheck, work_lists  # noqa: E402
from gpu_kmeans.backends.select import SlowPathWarning, describe_backend, select_backend  # noqa: E402
from gpu_kmeans.datasets import placement  # noqa: E402
from gpu_kmeans.datasets.loading import load_dataset  # noqa: E402
from tests.conftest import running_on  # noqa: E402
from tests.oracle import blobs, squared_distances  # noqa: E402

X = blobs(90, 10, 2, "f4", spread=3)


@pytest.fixture
def refuse(monkeypatch):
    """`refuse(name, after)` makes that kernel fail once it has run `after` times. The test must get one warning."""
    monkeypatch.setattr(work_lists, "PROGRAMS", 1)
    with running_on("fake-kernels"), warnings.catch_warnings(record=True, action="always") as caught:
        run, runs, limits = triton.JITFunction.run, Counter(), {}

        def run_or_fail(kernel, *args, warmup, **options):
            name = kernel.fn.__name__
            if name in limits and runs[name] >= limits[name][0]:
                raise RuntimeError(limits[name][1])
            runs[name] += not warmup
            return run(kernel, *args, warmup=warmup, **options)

        with monkeypatch.context() as patch:
            patch.setattr(triton.JITFunction, "run", run_or_fail)
            yield lambda name, after=0, error="the card refused": limits.update({name: (after, error)})
    assert [warning.category for warning in caught] == [SlowPathWarning]
    assert "without its fused GPU kernels" in str(caught[0].message)


def assert_same_fit(estimator, X, **options):
    options = {"max_iter": 4, "random_state": 0} | options
    ours, cpu = (estimator(5, device=device, **options).fit(X) for device in ("cuda", "cpu"))
    assert ours.device_ == "cuda:0"
    assert_array_equal(ours.labels_, cpu.labels_)
    assert_allclose(ours.cluster_centers_, cpu.cluster_centers_, rtol=1e-6 * (estimator is MiniBatchKMeans))
    assert ours.inertia_ == pytest.approx(cpu.inertia_)
    if estimator is KMeans:
        assert [step["moved"] for step in ours.history_] == [step["moved"] for step in cpu.history_]
        assert_allclose([step["sse"] for step in ours.history_], [step["sse"] for step in cpu.history_])


@pytest.mark.parametrize(
    ("kernel", "after"),
    [
        *[(name, 0) for name in ("magnitudes", "column_sums", "pack_rows", "filter_rows", "add_rows", "move_rows")],
        *[(name, 1) for name in ("span_sums", "own_distances", "count_nearer_centers")],
        *[(name, 2) for name in ("pack_centers", "settle_rows", "move_rows", "move_centers")],
        ("move_centers", 0),
    ],
)
def test_a_fit(refuse, monkeypatch, kernel, after):
    monkeypatch.setattr(recheck, "SAMPLE_WORK", 0)
    refuse(kernel, after)
    assert_same_fit(KMeans, X, init=X[:5])
    assert f"{kernel}: RuntimeError: the card refused" in describe_backend().reason
    assert_same_fit(KMeans, X, init=X[5:10])


@pytest.mark.parametrize(("kernel", "after"), [("add_rows", 0), ("move_rows", 1), ("move_centers", 1)])
def test_sums_in_several_replicas_with_an_empty_cluster(refuse, kernel, after):
    refuse(kernel, after)
    rows = blobs(1100, 1, 1, "f4")
    assert_same_fit(KMeans, rows, init=rows[[0, 1, 2, 3, 3]])


@pytest.mark.parametrize(
    ("kernel", "after", "d"), [("multiply_one_hot", 0, 3), ("multiply_one_hot", 1, 3), ("add_sorted_moves", 0, 40)]
)
def test_many_rows_added_or_moved_at_once(refuse, monkeypatch, kernel, after, d):
    for name in ("PRODUCT_VALUES", "SORTED_MOVE_VALUES", "SORT_ROWS"):
        monkeypatch.setattr(cluster_sums, name, 1)
    refuse(kernel, after)
    rows = blobs(90, d, 1, "f4")
    assert_same_fit(KMeans, rows, init=rows[:5])


@pytest.mark.parametrize(("kernel", "after"), [("nearest_direct", 5), ("move_rows", 5), ("trial_distances", 2)])
def test_seeding_and_restarts_of_which_some_have_stopped(refuse, kernel, after):
    refuse(kernel, after)
    assert_same_fit(KMeans, X[:, :2], init="k-means++", n_init=4, max_iter=30)


@pytest.mark.parametrize(
    ("estimator", "kernel", "after"),
    [
        (BisectingKMeans, "move_rows", 1),
        *[(BisectingKMeans, name, 0) for name in ("center_on_grid", "turn_plane", "means_of_sides")],
        (MiniBatchKMeans, "add_rows", 0),
        (MiniBatchKMeans, "blend_means", 1),
    ],
)
def test_other_estimators(refuse, estimator, kernel, after):
    refuse(kernel, after)
    assert_same_fit(estimator, X[:, :3], **({"batch_size": 60} if estimator is MiniBatchKMeans else {}))


@pytest.mark.parametrize("kernel", ["find_unit", "cluster_means"])
def test_a_seeding_by_rounds(refuse, kernel):
    refuse(kernel)
    assert_same_fit(KMeans, X[:, :3], init="k-means||", n_init=1)


@pytest.mark.parametrize(("kernel", "after"), [("nearest_direct", 4), ("add_rows", 1), ("move_rows", 1)])
def test_streamed_rows_in_the_middle_of_a_pass(refuse, monkeypatch, kernel, after):
    monkeypatch.setattr(placement, "LEAST_WINDOW_BYTES", 672)  # of 14 rows
    refuse(kernel, after)
    assert_same_fit(KMeans, X[:, :4].copy(), init=X[:5, :4], memory_limit=64 * len(X))


def test_sparse_rows(refuse):
    refuse("multiply_csr", 3)
    assert_same_fit(KMeans, sparse.csr_array(X * (X > 0)), init=X[:5])


def test_while_far_groups_get_their_frames(refuse, monkeypatch):
    for module, name, value in [(assigners, "PRUNING_WORK", 0), (far_groups, "FIT_WORK", 0)]:
        monkeypatch.setattr(module, name, value)
    refuse("pack_rows", 1)
    rows = X + np.float32(1e5) * (np.arange(len(X)) % 5 == 0)[:, None]
    assert_same_fit(KMeans, rows, init=rows[[0, 5, 10, 15, 1]])


@pytest.mark.parametrize(
    ("method", "kernel"), [("predict", "settle_rows"), ("transform", "finish_table"), ("score", "own_distances")]
)
def test_queries(refuse, method, kernel):
    model = KMeans(5, init=X[:5], device="cpu").fit(X)
    expected = getattr(model, method)(X)
    refuse(kernel)
    assert_allclose(getattr(model.set_params(device="cuda"), method)(X), expected, rtol=1e-6)


def test_tables_of_distances_that_fail_midway(refuse):
    refuse("finish_table", 2)
    backend = select_backend("cuda", data_device=None, work=0)
    data = load_dataset(backend, X, X.dtype)
    centers = data.as_centers(X[None, :5])
    _, squares = backend.within(64 * 64 * 20).nearest(data.block, data.shift_scale, centers, 5, "f4")
    expected = np.sort(squared_distances(X, X[:5])) * data.shift_scale.scale.item() ** 2
    assert_allclose(squares.get().T, expected, rtol=0.05)


@pytest.mark.parametrize("kernel", ["find_candidates", "rank_candidates", "nearest_listed"])
def test_nearest_centres_and_shortlists(refuse, kernel):
    refuse(kernel)
    data = load_dataset(select_backend("cuda", data_device=None, work=0), X, X.dtype)
    centers, expected = data.as_centers(X[None, :5]), squared_distances(X, X[:5]).argsort(axis=1)
    numbers, _ = data.nearest_centers(centers, 3)
    assert_array_equal(numbers.get(), expected[:, :3])
    assert_array_equal(data.restricted_to(numbers[:, 1:]).nearest(centers).get(), expected[:, 1])


def test_kernels_that_found_no_room_to_load_are_tried_again(refuse):
    refuse("filter_rows", error="Triton Error [CUDA]: out of memory")
    assert_same_fit(KMeans, X, init=X[:5], max_iter=1)
    refuse("filter_rows", after=np.inf)
    assert describe_backend().kernels == "fused Triton kernels"
    assert_same_fit(KMeans, X, init=X[:5], max_iter=1)
