"""What reaches the CUDA driver when kernels go through Triton's own compiler and launcher."""

import gc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import triton
import triton.language as tl
from numpy.testing import assert_allclose, assert_array_equal

from gpu_kmeans import KMeans
from gpu_kmeans.backends.cuda import assigners, self_check
from gpu_kmeans.backends.cuda.launch import compile_only, launch
from tests import fake_cupy
from tests.conftest import fresh_selection
from tests.fake_cupy import cupy
from tests.oracle import blobs


@triton.jit(do_not_specialize=["offset"])
def shifted_sum(values, factor, total, count, offset, BLOCK: tl.constexpr, BIAS: tl.constexpr = 100):
    at = tl.arange(0, BLOCK)
    result = tl.sum(tl.load(values + at, at < count, 0).to(tl.float64), 0)
    if factor is not None:
        result *= tl.load(factor)
    tl.store(total, result + offset + BIAS)


def test_each_kind_of_call_gets_its_own_kernel_and_then_skips_the_dispatch(driver):
    host = np.arange(80, dtype=np.float32)
    values, three, total = cupy.asarray(host), cupy.full(1, 3.0), cupy.empty(1)

    def check(start=0, factor=None, count=32, offset=5):
        launch(shifted_sum, 1, values[start:], factor, total, count, offset, BLOCK=64)
        expected = float(host[start : start + min(count, 64)].sum()) * (1 if factor is None else 3)
        assert total.item() == expected + offset + 100

    calls = [{}, {"start": 1}, {"factor": three}, {"count": 1}, {"count": 7}, {"count": 2**31}, {"offset": -(2**40)}]
    for call in calls:
        check(**call)
    loads, queries = driver.count("loads"), driver.count("pointer_queries")
    for call in [*reversed(calls), {"start": 4, "count": 48, "offset": -3}]:
        check(**call)
    assert (driver.count("loads"), driver.count("pointer_queries")) == (loads, queries)


def test_kernels_are_queued_on_cupys_stream(driver):
    values, total = cupy.ones(8, np.float32), cupy.empty(1)
    with fake_cupy.Stream() as stream:
        for _ in ("through the dispatch", "straight to the kernel"):
            launch(shifted_sum, 1, values, None, total, 8, 0, BLOCK=8)
    launch(shifted_sum, 1, values, None, total, 8, 0, BLOCK=8)
    assert [each.stream for each in driver.launches] == [stream.ptr, stream.ptr, 0]


def test_threads_load_a_kernel_once_and_unload_none(driver):
    driver.executes = False  # the interpreter changes triton.language under a thread that is compiling
    values, total, loads = cupy.ones(16, np.float32), cupy.empty(1), driver.count("loads")

    def work(_):
        with compile_only():
            launch(shifted_sum, 1, values, None, total, 5, 0, BLOCK=16)
        for offset in range(20):
            launch(shifted_sum, 1, values[offset % 2 :], None, total, 5, offset, BLOCK=16)

    with ThreadPoolExecutor(5) as pool:
        list(pool.map(work, range(5)))
    gc.collect()
    assert len(driver.launches) == 5 * 20
    assert (driver.count("loads") - loads, driver.count("unloads")) == (2, 0)


def test_a_launch_that_reads_out_of_bounds_raises(driver):
    with pytest.raises(RuntimeError, match="the mock driver failed"):
        launch(shifted_sum, 1, cupy.ones(7, np.float32), None, cupy.empty(1)[1:], 8, 0, BLOCK=8)


def fit_beside_the_cpu(X, k, **settings):
    settings = {"n_init": 1, "max_iter": 3, "tol": 0, "random_state": 0, **settings}
    ours, cpu = (KMeans(k, device=device, **settings).fit(X) for device in ("cuda", "cpu"))
    assert_array_equal(ours.labels_, cpu.labels_)
    assert_array_equal(ours.cluster_centers_, cpu.cluster_centers_)
    assert ours.inertia_ == pytest.approx(cpu.inertia_)
    return ours, cpu


def test_a_seeded_fit_of_narrow_rows(driver):
    X = blobs(200, 3, 3, "f4")
    ours, cpu = fit_beside_the_cpu(X, 5, init="k-means++")
    assert_allclose(ours.transform(X), cpu.transform(X), rtol=1e-4)
    assert {"trial_distances", "nearest_direct", "finish_table"} <= {each.name for each in driver.launches}


def test_a_pruned_fit_on_the_tensor_cores(driver, monkeypatch):
    for threshold in ("PRUNING_WORK", "HOT_WORK", "HOT_CLUSTERS"):
        monkeypatch.setattr(assigners, threshold, 0)
    X = blobs(200, 32, 9, "f4")
    fit_beside_the_cpu(X, 70, init=X[:70])
    assert {"check_hot", "filter_rows", "settle_rows", "move_centers"} <= {each.name for each in driver.launches}


def test_a_variant_that_passed_is_not_checked_by_the_next_process(driver, monkeypatch, tmp_path):
    monkeypatch.setattr(self_check, "_records_folder", lambda: tmp_path)
    X, counts = blobs(50, 3, 3, "f4"), []
    for _ in range(2):
        driver.launches.clear()
        with fresh_selection():
            fit_beside_the_cpu(X, 5, init=X[:5], max_iter=1)
        counts.append(sum(each.name == "nearest_direct" for each in driver.launches))
    assert (counts, len(list(tmp_path.iterdir()))) == ([4, 2], 1)
