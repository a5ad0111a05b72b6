"""A streamed fit is the resident fit, bit for bit, and reads no more than it must."""

import threading

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone

from gpu_kmeans import BisectingKMeans, KMeans, MiniBatchKMeans, choose_k, fit_many
from gpu_kmeans.backends import staging
from gpu_kmeans.datasets import placement
from tests import fake_cupy
from tests.conftest import (
    CUPY_DEVICES,
    UNINTERPRETED_DEVICES,
    running_on,
)
from tests.datasets.conftest import WatchedSource
from tests.oracle import blobs

in_array_code = pytest.mark.parametrize("device", UNINTERPRETED_DEVICES, indirect=True)


def both(estimator, X, limit, weights=None, **options):
    """The streamed model, once it is seen to equal the resident one."""
    source = WatchedSource(X)
    resident = estimator(**options).fit(X, sample_weight=weights)
    streamed = estimator(**options, memory_limit=limit).fit(source, sample_weight=weights)
    assert source.rows_read() > len(X)
    assert_array_equal(streamed.labels_, resident.labels_)
    assert_array_equal(streamed.cluster_centers_, resident.cluster_centers_)
    assert (streamed.inertia_, streamed.n_iter_) == (resident.inertia_, resident.n_iter_)
    return streamed, resident


@pytest.mark.parametrize(("d", "rows", "metric"), [(8, 18, "euclidean"), (24, 22, "cosine")])
def test_lloyd_gives_the_same_bits_on_every_backend(device, windows_of, d, rows, metric):
    X, weights = blobs(80, d, 3, "f8", spread=1), np.arange(80) % 4 / 3
    options = {"n_clusters": 4, "init": X[:4], "max_iter": 2, "metric": metric, "device": device}
    streamed, resident = both(KMeans, X, windows_of(X, rows, kept=1), weights, **options)
    assert streamed.history_[1]["moved"] > 0
    for ours, theirs in zip(streamed.history_, resident.history_, strict=True):
        assert ours == pytest.approx(theirs, rel=1e-12)


def test_bisecting_gives_the_same_bits_on_every_backend(device, windows_of):
    X = blobs(48, 16, 4, "f8")
    X = X[np.argsort(X[:, 0])]  # so that some windows lack some leaves
    both(BisectingKMeans, X, windows_of(X, 18), n_clusters=4, max_iter=1, random_state=0, device=device)


def test_seeding_gives_the_same_bits_on_every_backend(device, windows_of):
    X = blobs(48, 16, 4, "f8")
    options = {"init": "k-means++", "n_init": 1, "max_iter": 1, "random_state": 0, "device": device}
    both(KMeans, X, windows_of(X, 18), n_clusters=3, **options)


def city_blocks(rows, centers):
    return abs(rows[:, None] - centers).sum(axis=2)


@in_array_code
@pytest.mark.parametrize(
    ("estimator", "options"),
    [
        *((KMeans, {"init": name, "n_init": 2}) for name in sorted(KMeans._parameter_constraints["init"][0].options)),
        pytest.param(KMeans, {"algorithm": "breathing", "n_init": 1}, marks=pytest.mark.large),
        (KMeans, {"metric": city_blocks, "n_init": 2}),
        (KMeans, {"init": lambda X, k, random_state: X[:k], "n_init": 1}),
        (BisectingKMeans, {"n_init": 3, "init": "k-means++"}),
        (BisectingKMeans, {"metric": "cosine", "bisecting_strategy": "best_gain"}),
        (MiniBatchKMeans, {"batch_size": 32, "max_iter": 1}),
        (MiniBatchKMeans, {"batch_size": 100, "max_iter": 2}),
    ],
)
def test_every_algorithm_streams(device, windows_of, estimator, options):
    X, weights = blobs(150, 12, 5, "f4", spread=2), np.arange(150) % 5 / 2
    settings = {"n_clusters": 4, "max_iter": 3, "random_state": 1, "device": device} | options
    streamed, resident = both(estimator, X, windows_of(X, 33, kept=1), weights, **settings)
    for ours, theirs in zip(streamed.assign(WatchedSource(X)), resident.assign(X), strict=True):
        assert_array_equal(ours, theirs)
    assert_allclose(streamed.transform(WatchedSource(X)), resident.transform(X), rtol=1e-6)


@in_array_code
@pytest.mark.parametrize("dtype", ["f2", "u1", "i1", "i8", ">f4", ml_dtypes.bfloat16])
def test_a_memmap_of_any_type_streams(device, windows_of, tmp_path, dtype):
    X = np.random.default_rng(0).integers(0, 100, (300, 40)).astype(dtype)
    mapped = np.memmap(tmp_path / "rows", dtype, "w+", shape=X.shape, order="F")
    mapped[:] = X
    options = {"n_clusters": 4, "init": X[:4].astype(float), "max_iter": 3, "device": device}
    streamed, resident = (
        KMeans(**options, memory_limit=windows_of(X, 40)).fit(mapped),
        KMeans(**options).fit(X.astype(X.dtype.newbyteorder("="))),
    )
    assert_array_equal(streamed.cluster_centers_, resident.cluster_centers_, strict=True)


@in_array_code
def test_an_empty_cluster_is_refilled_alike(device, windows_of):
    X = blobs(200, 16, 3, "f4")
    streamed, _ = both(KMeans, X, windows_of(X, 30), n_clusters=4, init=X[[0, 0, 0, 1]], device=device)
    assert len(set(streamed.labels_)) == 4


def test_choose_k_and_fit_many_stream(windows_of, tmp_path):
    X = blobs(400, 16, 3, "f4")
    limit, options = windows_of(X, 50), {"random_state": 0, "sample_size": 40, "algorithm": "lloyd", "n_init": 1}
    streamed = choose_k(WatchedSource(X), range(2, 5), memory_limit=limit, **options)
    expected = choose_k(X, range(2, 5), **options).to_dict()["scores"]
    assert streamed.to_dict()["scores"] == [pytest.approx(scores, rel=1e-12) for scores in expected]
    np.save(tmp_path / "stack.npy", X.reshape(5, 80, 16))
    fits = fit_many(np.load(tmp_path / "stack.npy", mmap_mode="r"), 3, random_state=0, memory_limit=limit)
    assert_array_equal(fits.labels, fit_many(X.reshape(5, 80, 16), 3, random_state=0).labels)


def test_leaves_are_seeded_alike_when_their_samples_are_gathered_together(windows_of):
    X = blobs(8000, 32, 16, "f4")
    both(BisectingKMeans, X, windows_of(X, 1500), n_clusters=16, random_state=0)


@pytest.mark.parametrize("kept", [0, 3])
def test_an_iteration_reads_once_what_is_not_resident(windows_of, kept):
    X = np.random.default_rng(0).random((1000, 16))

    def rows_read(iterations):
        source, limit = WatchedSource(X), windows_of(X, 100, kept)
        assert KMeans(20, init=X[:20], max_iter=iterations, tol=0, memory_limit=limit).fit(source).n_iter_ == iterations
        return source.rows_read()

    assert rows_read(5) - rows_read(2) == 3 * (1000 - 100 * kept)


on_cpu_kernels = pytest.mark.parametrize("device", ["cpu-kernels"], indirect=True)


@on_cpu_kernels
@pytest.mark.parametrize(("rows", "kept", "sequential"), [(300, 0, False), (2048, 2, False), (2048, 1, True)])
@pytest.mark.parametrize("form", ["plain", "weighted cosine", "far groups"])
def test_threads_that_read_their_own_pieces_give_the_same_bits(device, windows_of, rows, kept, sequential, form):
    X, weights, options = blobs(14_000, 24, 9, "f4", spread=3), None, {"n_clusters": 40, "max_iter": 6, "tol": 0}
    if form == "weighted cosine":
        weights, options["metric"] = np.arange(len(X)) % 3 / 2, "cosine"
    if form == "far groups":  # which interrupt the first pass for a finer filter
        X[::2] += 1e5
    model, source = KMeans(init=X[:40], **options, memory_limit=windows_of(X, rows, kept)), WatchedSource(X)
    source.sequential = sequential
    streamed = clone(model).set_params(device=device).fit(source, sample_weight=weights)
    resident = clone(model).set_params(device=device, memory_limit=None).fit(X, sample_weight=weights)
    assert_array_equal(streamed.labels_, resident.labels_)
    assert_array_equal(streamed.cluster_centers_, resident.cluster_centers_)
    assert streamed.inertia_ == resident.inertia_
    with running_on("numpy") as arrays:
        assert model.set_params(device=arrays).fit(source, sample_weight=weights).history_ == streamed.history_


@on_cpu_kernels
@pytest.mark.parametrize(("rows", "kept", "sequential"), [(700, 0, False), (2048, 2, False), (2048, 1, True)])
def test_regrouped_rows_are_swept_in_the_order_of_their_source(device, windows_of, rows, kept, sequential):
    X, weights = blobs(14_000, 24, 9, "f4", spread=3), np.arange(14_000) % 3 / 2
    X = X[np.argsort(X[:, 0])]  # so that some windows lack some segments
    source, limit = WatchedSource(X), windows_of(X, rows, kept)
    source.sequential = sequential
    for model in (BisectingKMeans(7, n_init=2), KMeans(5, init="random", n_init=3, max_iter=9)):
        model.set_params(random_state=0, device=device)
        resident = clone(model).fit(X, sample_weight=weights)
        streamed = clone(model).set_params(memory_limit=limit).fit(source, sample_weight=weights)
        assert_array_equal(streamed.labels_, resident.labels_)
        assert_array_equal(streamed.cluster_centers_, resident.cluster_centers_)
    with running_on("numpy") as arrays:
        model.set_params(device=arrays, memory_limit=limit)
        assert model.fit(source, sample_weight=weights).history_ == streamed.history_


@on_cpu_kernels
def test_a_read_that_fails_in_an_iteration_ends_the_fit(device, windows_of):
    class Failing(WatchedSource):
        def read_into(self, start, out):
            if self.rows_read() > 3 * len(self) and start > len(self) // 2:
                raise OSError("the disk is gone")
            super().read_into(start, out)

    X = blobs(14_000, 24, 9, "f4", spread=3)
    with pytest.raises(OSError, match="the disk is gone"):
        KMeans(40, init=X[:40], tol=0, memory_limit=windows_of(X, 300), device=device).fit(Failing(X))


def test_regrouped_rows_are_read_in_whole_windows(windows_of):
    X = np.random.default_rng(0).random((1000, 16))
    model, source = BisectingKMeans(8, random_state=0).fit(X), WatchedSource(X)
    assert_array_equal(model.set_params(memory_limit=windows_of(X, 100)).predict(source), model.labels_)
    windows = [(start, stop) for start, stop in source.reads if stop - start >= 100]
    assert all(start % 100 == stop % 100 == 0 for start, stop in windows)
    assert sum(stop - start for start, stop in windows) in range(2000, 6001, 1000)  # the check, and each level
    assert source.rows_read() <= 6000


def test_a_failed_read_ends_the_fit_and_its_threads(device, windows_of):
    class Failing(WatchedSource):
        def read_into(self, start, out):
            if start >= 40:
                raise OSError("the disk is gone")
            super().read_into(start, out)

    X = blobs(80, 16, 2, "f4")
    with pytest.raises(OSError, match="the disk is gone"):
        KMeans(2, memory_limit=windows_of(X, 10), device=device).fit(Failing(X))
    assert not [thread for thread in threading.enumerate() if "reader" in thread.name]


@pytest.mark.parametrize("estimator", [KMeans, BisectingKMeans])
def test_host_rows_larger_than_the_device_stream_unasked(estimator, monkeypatch):
    monkeypatch.setattr(placement, "SMALL_BYTES", 0)
    monkeypatch.setattr(placement, "LEAST_WINDOW_BYTES", 0)
    X, options = blobs(4000, 256, 4, "f4"), {"n_clusters": 3, "max_iter": 1, "n_init": 1, "random_state": 0}
    with running_on("fake-arrays", memory=X.nbytes // 2) as device:
        model = estimator(**options, init="random", device=device).fit(X)
        assert fake_cupy.machine.peak_bytes < X.nbytes // 2
    assert_array_equal(model.labels_, estimator(**options, init="random", device="cpu").fit(X).labels_)


@pytest.mark.parametrize("device", CUPY_DEVICES, indirect=True)
def test_a_large_upload_goes_through_pinned_pieces(device, monkeypatch):
    import cupy

    X = np.asfortranarray(blobs(1000, 16, 3, "f4"))
    source = WatchedSource(X)
    monkeypatch.setattr(staging, "UPLOAD_PIECE_BYTES", 150 * X[0].nbytes)
    monkeypatch.setattr(staging, "LEAST_READ_BYTES", 1000)
    assert_array_equal(staging.load(cupy, source).get(), X)
    assert source.rows_read() == 1000
    assert max(stop - start for start, stop in source.reads) <= 150
