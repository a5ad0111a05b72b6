"""What a fit does with the device: its memory, its transfers and its waits."""

import gc
import pickle
import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from gpu_kmeans import KMeans
from tests import fake_cupy
from tests.conftest import CUDA_DEVICES
from tests.oracle import blobs

on_devices = pytest.mark.parametrize("device", CUDA_DEVICES, indirect=True)


def cupy():
    return sys.modules.get("cupy") or pytest.importorskip("cupy")


@on_devices
def test_device_arrays_in_and_out(device):
    host = blobs(60, 10, 3, "f4")
    X, weights = cupy().asarray(host), cupy().ones(60)
    model = KMeans(3, init=X[:3]).fit(X, sample_weight=weights)
    results = [model.cluster_centers_, model.labels_, model.predict(X), model.transform(X), *model.assign(X)]
    assert all(isinstance(result, cupy().ndarray) for result in results)
    assert model.device_ == "cuda:0"
    assert_array_equal(model.predict(host), model.labels_.get())
    assert_array_equal(KMeans(3, init=X[:3], device="cpu").fit(X).cluster_centers_.get(), results[0].get())
    assert_array_equal(X.get(), host)


@pytest.mark.parametrize("device", ["fake-arrays", "fake-kernels"], indirect=True)
def test_nothing_per_row_comes_to_the_host(device):
    def downloaded(n):
        X = cupy().asarray(blobs(n, 2, 3, "f4"))
        before = fake_cupy.machine.bytes_moved("download")
        model = KMeans(2, init="k-means++", n_init=1, max_iter=2, random_state=0).fit(X, sample_weight=cupy().ones(n))
        model.predict(X)
        model.score(X)
        return fake_cupy.machine.bytes_moved("download") - before

    small = downloaded(2048)  # two spans, as draws from a single one share its download
    assert downloaded(6144) - small < 4096 / 4


@pytest.mark.parametrize("device", ["fake-kernels"], indirect=True)
@pytest.mark.parametrize("d", [3, 12])
def test_an_iteration_waits_only_for_its_five_figures(device, d):
    X = np.random.default_rng(0).random((200, d))

    def traffic(iterations):
        before = len(fake_cupy.machine.transfers), fake_cupy.machine.bytes_moved("download")
        assert KMeans(8, init=X[:8], max_iter=iterations, tol=0, device=device).fit(X).n_iter_ == iterations
        return np.array([len(fake_cupy.machine.transfers), fake_cupy.machine.bytes_moved("download")]) - before

    traffic(1)
    transfers, downloaded = (traffic(4) - traffic(2)) / 2
    assert transfers <= 2  # the copy, and the wait for it once the next assignment is queued
    assert downloaded == 5 * 8


@pytest.mark.parametrize("device", ["fake-arrays", "fake-kernels"], indirect=True)
def test_a_start_on_the_device_is_checked_there(device):
    X = cupy().asarray(blobs(40, 3, 3, "f4"))
    init, transfers = X[:14:2].astype("f8"), fake_cupy.machine.transfers
    ours, expected = (KMeans(7, init=start, max_iter=1).fit(X) for start in (init.get(), init))
    assert_array_equal(ours.cluster_centers_.get(), expected.cluster_centers_.get())
    transfers.clear()
    KMeans(7, init=init, max_iter=1).fit(X)
    assert init.nbytes not in [each.nbytes for each in transfers if each.kind == "upload"]
    for value, message in [(np.nan, "contains NaN"), (1e39, "beyond")]:
        init[3, 1] = value
        with pytest.raises(ValueError, match=message):
            KMeans(7, init=init).fit(X)


@on_devices
def test_kept_models_hold_no_device_memory(device):
    X, pool = blobs(40, 10, 2, "f4"), cupy().get_default_memory_pool()
    KMeans(2, init=X[:2], device=device).fit(X)
    gc.collect()
    before = pool.used_bytes()
    gc.disable()  # memory must go back at once, not when a cycle is collected
    try:
        models = [KMeans(2, init=X[:2], max_iter=1, device=device).fit(X) for _ in range(20)]
        assert pool.used_bytes() == before
    finally:
        gc.enable()
    assert {model.device_ for model in models} == {"cuda:0"}


@on_devices
def test_a_pickle_predicts_without_cupy(device, tmp_path):
    X = cupy().asarray(np.array([[0.0], [1], [8], [9]]))
    (tmp_path / "model").write_bytes(pickle.dumps(KMeans(2, init=X[1:3], device=device).fit(X)))
    program = (
        "import pickle, sys; sys.modules['cupy'] = None; print(pickle.load(open('model', 'rb')).predict([[7], [2]]))"
    )
    done = subprocess.run([sys.executable, "-c", program], cwd=tmp_path, capture_output=True, text=True, check=True)
    assert done.stdout == "[1 0]\n"


@pytest.mark.gpu
@pytest.mark.large
@pytest.mark.parametrize("device", ["gpu-arrays", "gpu-kernels"], indirect=True)
@pytest.mark.parametrize(("n", "d", "k"), [(300_000, 3, 16), (200_000, 64, 256), (20_000, 768, 300)])
def test_large_fits_repeat_and_equal_the_cpus(device, n, d, k):
    """Races show only on a real device, with many programs at once."""
    X = blobs(n, d, k // 2, "f4")
    first, second, cpu = (KMeans(k, init=X[:k], max_iter=10, tol=0, device=on).fit(X) for on in (device, device, "cpu"))
    assert (first.inertia_, first.history_) == (second.inertia_, second.history_)
    assert_array_equal(first.labels_, cpu.labels_)
    assert_array_equal(first.cluster_centers_, cpu.cluster_centers_)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("device", ["numpy", "cpu-kernels", "fake-arrays"], indirect=True)
@pytest.mark.parametrize("lone", [2047, 2048, 39_999])
def test_a_cluster_of_one_late_row_counts_as_used(device, lone):
    X = np.zeros((40_000, 1))
    X[lone] = 1
    assert KMeans(2, init=[[0], [1]], device=device).fit(X).labels_.sum() == 1
