"""Tight groups far apart on the fused kernels: exact labels, little doubt, and no cost to other data."""

import itertools
import sys

import numpy as np
import pytest
from numpy.testing import assert_array_equal

pytest.importorskip("triton")

from gpu_kmeans import KMeans
from gpu_kmeans.backends.block import Block
from gpu_kmeans.backends.cuda import assigners, far_groups, work_lists
from gpu_kmeans.backends.fixed_point import FixedPointScale
from gpu_kmeans.backends.select import select_backend
from gpu_kmeans.backends.shift_scale import ShiftScale
from gpu_kmeans.datasets.loading import load_dataset
from gpu_kmeans.datasets.placement import limited
from tests import fake_cupy
from tests.conftest import running_on
from tests.interpreter import recording
from tests.oracle import blobs, squared_distances

N, D, K = 360, 12, 36


@pytest.fixture(params=["fake-kernels", pytest.param("gpu-kernels", marks=pytest.mark.gpu)])
def device(request):
    with running_on(request.param) as device:
        yield device


@pytest.fixture(autouse=True)
def separate_small_jobs(monkeypatch):
    monkeypatch.setattr(assigners, "PRUNING_WORK", 0)
    monkeypatch.setattr(work_lists, "PROGRAMS", 2)
    for name, value in {"FIT_WORK": 0, "SINGLE_WORK": 0, "ROWS_PER_COPY": 1}.items():
        monkeypatch.setattr(far_groups, name, value)


@pytest.fixture
def near_ties(monkeypatch):
    """For each assignment to K centres: its segments, and how many rows went past tier 1 with many candidates."""
    counts, settle = [], assigners.FilterAssigner.settle

    def counted(self, centers):
        if centers.shape[1] == K:
            counts.append((len(centers), self._counters.get()[:, work_lists.NEAR_TIES.value].sum()))
        return settle(self, centers)

    monkeypatch.setattr(assigners.FilterAssigner, "settle", counted)
    return counts


def rows(kind):
    X, number = np.random.default_rng(0).normal(size=(N, D)), np.arange(N)
    if kind == "sentinel":
        X[number % 3 == 0, 2] = -999999
    elif kind == "rare sentinel":  # too rare to change the scale, so these rows overflow float16
        X[number % 30 == 6, 2] = -1e30
    elif kind == "nested":
        return X + (number % 2 * 1e12 + number % 3 * 1e4)[:, None]
    else:
        X += (1 + number[:, None] % 3 == np.arange(D)) * 3000
        X[-4:] *= [[-1], [0.5], [0.1], [2]]  # in no group
    return X.astype("f4")


def assert_predicts(device, X, centers):
    model = KMeans(K, init=centers, max_iter=1, device="cpu").fit(centers).set_params(device=device)
    assert_array_equal(model.predict(X), squared_distances(X, model.cluster_centers_).argmin(axis=1))


@pytest.mark.parametrize("kind", ["groups", "sentinel", "rare sentinel", "nested"])
def test_predict_is_exact_with_little_doubt(device, near_ties, kind):
    X = rows(kind)
    assert_predicts(device, X, X[:K] + X.dtype.type(0.125))
    segments, n_tied = near_ties[-1]
    assert segments > 1
    assert n_tied < N / 20
    assert sum(n_tied for _, n_tied in near_ties) == n_tied, "the later tiers never ran in the common coordinates"


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_a_fit_with_a_refill_equals_the_cpus(device, near_ties, metric):
    X = rows("groups")
    options = {"init": X[np.arange(K) % (K - 1)], "max_iter": 2, "tol": 0, "metric": metric}
    fused, cpu = (KMeans(K, **options, device=on).fit(X, sample_weight=np.arange(N) % 7) for on in (device, "cpu"))
    assert_array_equal(fused.labels_, cpu.labels_)
    assert_array_equal(fused.cluster_centers_, cpu.cluster_centers_)
    assert near_ties[-1][0] == 4
    assert max(n_tied for _, n_tied in near_ties) < N / 10


def test_a_group_far_from_every_centre_gets_no_origin(device, near_ties):
    X = rows("rare sentinel").clip(-1e6)
    assert_predicts(device, X, X[X[:, 2] > -9][:K])
    assert near_ties[-1][0] == 1


@pytest.mark.parametrize("device", ["fake-kernels"], indirect=True)
@pytest.mark.parametrize("has_far_groups", [False, True])
def test_only_the_first_assignment_waits(device, has_far_groups):
    xp, X = sys.modules["cupy"], rows("groups") if has_far_groups else blobs(N, D, 5, "f4", spread=2)
    backend = select_backend(device, data_device=None, work=0)
    data, centers = load_dataset(backend, X, X.dtype), xp.asarray(X[None, :K].astype("f8"))
    assigner = backend.assigner(data.block, data.shift_scale, K, reused=True)
    before = fake_cupy.machine.bytes_moved("download")
    assigner.assign(centers, np.ones(1, bool))
    assert (fake_cupy.machine.bytes_moved("download") - before == 4 * work_lists.N_COUNTERS.value) != has_far_groups
    before = len(fake_cupy.machine.transfers)
    assigner.assign(centers + 0.125, np.ones(1, bool))
    assert len(fake_cupy.machine.transfers) == before


@pytest.mark.parametrize("device", ["fake-kernels"], indirect=True)
@pytest.mark.parametrize("row_bytes", [64, 80, 93, 110, 128])
def test_the_most_far_groups_keep_within_the_memory_limit(device, row_bytes, monkeypatch):
    """With weights and cosine, on rows so narrow that the float16 copy is allowed early. No kernel runs."""
    xp, n, k = sys.modules["cupy"], 100_000, 256
    X = np.random.default_rng(0).normal(size=(n, D)).astype("f4")
    values, centers, active = xp.asarray(X), xp.asarray(X[None, :k].astype("f8")), np.ones(1, bool)
    shift_scale = ShiftScale(np.zeros((1, D)), np.ones(1))
    monkeypatch.setattr(xp, "empty", xp.zeros)
    monkeypatch.setattr(far_groups, "sample_far_groups", lambda *_: itertools.repeat(shift_scale))
    backend = limited(select_backend(device, data_device=None, work=0), n, row_bytes * n)
    before = fake_cupy.machine.live_bytes
    fake_cupy.machine.reset_peak()
    with recording(execute=False):
        block = Block(xp, values, X.dtype, np.array([0, n]), weights=xp.ones(n), inverse_norms=xp.ones(n))
        assigner = backend.assigner(block, ShiftScale(*map(xp.asarray, shift_scale)), k, reused=True)
        cluster_sums = backend.cluster_sums(block, FixedPointScale(2, 1, 1.0, 1.0), k)
        # Only now, since `compile_only` runs no kernel and so finds no doubt.
        monkeypatch.setattr(assigners.FilterAssigner, "near_ties", lambda self: (xp.arange(n, dtype="i4"), n))
        for _ in range(3):
            cluster_sums.assign_and_record(assigner, centers, active)
    assert assigner.fused._n_groups > 2
    assert fake_cupy.machine.peak_bytes - before <= row_bytes * n + cluster_sums._replicas.nbytes
