"""The array code on hard inputs, large enough for several chunks."""

import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from threadpoolctl import threadpool_limits

from gpu_kmeans import KMeans
from gpu_kmeans.backends.arrays.scoring import Scorer
from gpu_kmeans.backends.block import Block
from gpu_kmeans.backends.device import HOST
from gpu_kmeans.backends.norms import ordered_sum
from gpu_kmeans.backends.select import select_backend
from gpu_kmeans.datasets.loading import load_dataset
from tests.oracle import assert_exact, blobs

array_code = pytest.mark.parametrize(
    "device", ["numpy", "fake-arrays", pytest.param("gpu-arrays", marks=pytest.mark.gpu)], indirect=True
)


def far_groups(X, rng, gap):
    return X + rng.integers(3, size=(len(X), 1)) * gap


KINDS = {
    "near zero": lambda X, rng: X.astype("f4"),
    "shifted": lambda X, rng: (X + 1e3).astype("f4"),
    "tiny": lambda X, rng: (X * 1e-25).astype("f4"),
    "half": lambda X, rng: X.astype("f2"),
    "ties": lambda X, rng: (X / 4).round(),
    "few distinct": lambda X, rng: X[rng.integers(9, size=len(X))],
    "far groups": lambda X, rng: far_groups(X, rng, 1e4).astype("f4"),
    "groups within groups": lambda X, rng: far_groups(far_groups(X, rng, 1e6), rng, 1e12),
    "a small far group": lambda X, rng: X + (rng.random((len(X), 1)) < 0.03) * 1e9,
    "wild rows": lambda X, rng: (X * np.where(rng.random((len(X), 1)) < 0.05, 1e30, 1)).astype("f4"),
}


def nearest(X, centers, device="cpu"):
    """Added in the backend's own order, so that even ties in the last bit must fall the same way."""
    add = ordered_sum if device == "cpu" else lambda xp, squares: squares.sum(axis=1)
    return np.stack([add(np, (X.astype("f8") - center) ** 2) for center in centers]).argmin(axis=0)


@array_code
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("n", "d", "k", "segments"), [(9000, 4, 60, 1), (1400, 3, 410, 1), (2700, 4, 70, 3)])
def test_labels_follow_centres_that_creep_and_jump(device, kind, n, d, k, segments):
    rng = np.random.default_rng(k)
    X = KINDS[kind](blobs(n, d, 8, spread=2), rng)
    backend = select_backend(device, data_device=None, work=0)
    with backend.device.activate():
        data = load_dataset(backend, X, np.promote_types(X.dtype, "f4")).repeated(segments)
        assigner = backend.assigner(data.block, data.shift_scale, k, reused=True)
        centers = X[rng.integers(n, size=(segments, k))].astype("f8")
        for step in range(7):
            labels = backend.device.to_host(assigner.assign(backend.device.upload(centers), np.ones(segments, bool)))
            found = np.stack([nearest(X, own, device) for own in centers])
            assert_array_equal(labels.reshape(segments, n), found + k * np.arange(segments)[:, None])
            centers = centers.copy()
            for own, assigned in zip(centers, found, strict=True):
                clusters, rows = np.unique(assigned, return_index=True)
                own[clusters] += (X[rows] - own[clusters]) / 256
            if step == 4:
                centers[:, :2] = X[rng.integers(n, size=2)]
            centers = centers.astype(data.block.precision).astype("f8")


def counting(monkeypatch, owner, method, size):
    counts, original = [], getattr(owner, method)

    def counted(self, first, *others):
        counts.append(size(self, first))
        return original(self, first, *others)

    monkeypatch.setattr(owner, method, counted)
    return counts


@pytest.mark.parametrize("device", ["numpy"], indirect=True)
def test_far_groups_get_float64_scores_and_few_differences(device, monkeypatch):
    pairs = counting(monkeypatch, Scorer, "direct", lambda _, positions: len(positions))
    X = far_groups(blobs(9000, 8, 5, spread=2), np.random.default_rng(0), 1e4)
    assert_exact(KMeans(45, init=X[:45], max_iter=5, tol=0, device=device).fit(X), X)
    assert sum(pairs) < len(X) / 10


def test_transform_of_tight_rows_near_zero_needs_few_differences(monkeypatch):
    X = blobs(2000, 8, 5) * 1e-5 + 3
    model = KMeans(5, init=X[:5], device="cpu").fit(X)
    pairs = counting(monkeypatch, Scorer, "direct", lambda _, positions: len(positions))
    model.transform(X)
    assert sum(pairs) < len(X) / 10


@pytest.mark.parametrize("device", ["numpy", "cpu-kernels"], indirect=True)
def test_tied_rows_keep_within_a_memory_limit(device):
    n, k, limit = 30_000, 24, 2_000_000
    X = np.eye(64, dtype="f4")[np.arange(n) % 64]
    model = KMeans(k, init=X[:k], device=device).fit(X[:k]).set_params(memory_limit=limit)
    model.cluster_centers_[6:] *= 2  # most rows are equally near the other six
    tracemalloc.start()
    try:
        labels = model.predict(X)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert_array_equal(labels, nearest(X, model.cluster_centers_))
    assert peak < limit


@pytest.mark.parametrize("device", ["numpy", "cpu-kernels"], indirect=True)
def test_threads_change_no_bit(device):
    X = blobs(150_000, 5, 4, "f4", spread=2)
    models = []
    for threads in (1, 2):
        with threadpool_limits(threads):
            models.append(KMeans(9, init=X[:9], max_iter=6, device=device).fit(X))
    assert models[0].history_ == models[1].history_
    assert_array_equal(models[0].cluster_centers_, models[1].cluster_centers_)


@pytest.mark.parametrize("only_finite", [True, False])
def test_every_float16_is_read_as_it_is(only_finite):
    halves = np.arange(2**16, dtype=np.uint16).view(np.float16)
    halves = (halves[np.isfinite(halves)] if only_finite else halves).reshape(-1, 4)
    block = Block(np, halves, np.dtype("f4"), np.array([0, len(halves)]))
    with HOST.activate():
        assert_array_equal(block.read(slice(None), np.float32).view("i4"), halves.astype("f4").view("i4"))


@pytest.mark.parametrize(("bad", "word"), [(np.nan, "NaN"), (-np.inf, "infinity"), (1e200, "the limit")])
def test_predict_names_a_bad_value(bad, word):
    X = blobs(300, 5, 3)
    model = KMeans(3, device="cpu").fit(X)
    X[211, 4] = bad
    with pytest.raises(ValueError, match=word) as raised:
        model.predict(X)
    assert "row 211, column 4" in str(raised.value)


def test_a_fit_leaves_numpys_settings_alone():
    before = np.getbufsize(), np.geterr()
    KMeans(3, device="cpu").fit(blobs(300, 5, 3))
    assert (np.getbufsize(), np.geterr()) == before
