"""Where CuPy's arithmetic is not NumPy's: flushed float32 results, TF32 products, and sums of sparse rows."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from gpu_kmeans import BisectingKMeans, KMeans, MiniBatchKMeans, choose_k, kmeans_plusplus
from gpu_kmeans.backends.select import select_backend
from gpu_kmeans.backends.sparse.backend import SparseBackend
from gpu_kmeans.backends.sparse_block import Compressed
from tests import fake_cupy
from tests.conftest import CUDA_DEVICES, CUPY_DEVICES, running_on
from tests.oracle import assert_centers_are_means, assert_exact, blobs


@pytest.fixture
def flushing(monkeypatch):
    """The stand-in flushes float32 results, as CuPy does."""
    run = fake_cupy._run

    def flushed(*arguments, **options):
        result = run(*arguments, **options)
        if isinstance(result, fake_cupy.ndarray) and result.dtype == np.float32 and result._values.flags.writeable:
            result._values[np.abs(result._values) < np.finfo("f4").tiny] = 0
        return result

    monkeypatch.setattr(fake_cupy, "_run", flushed)


@pytest.mark.parametrize("device", CUPY_DEVICES, indirect=True)
@pytest.mark.parametrize("d", [3, 24])
def test_rows_whose_differences_are_subnormal(device, flushing, d):
    X = (1e-37 + 5e-39 * np.random.default_rng(0).normal(size=(600, d))).astype("f4")
    model = KMeans(8, init=X[:8], tol=0, device=device).fit(X)
    assert_exact(model, X)
    assert_centers_are_means(model, X)
    seeds, expected = (kmeans_plusplus(X, 8, random_state=0, device=on)[1] for on in (device, "cpu"))
    assert_array_equal(seeds, expected)


@pytest.mark.parametrize("device", CUDA_DEVICES, indirect=True)
@pytest.mark.parametrize(
    ("estimator", "d", "scale", "form"),
    [
        (KMeans, 3, 1e-37, np.asarray),
        (KMeans, 9, 1e-42, np.asarray),
        (KMeans, 3, 1e-39, sparse.csr_array),
        (BisectingKMeans, 2, 1e-39, np.asarray),
    ],
)
def test_rows_that_are_subnormal_themselves(device, estimator, d, scale, form):
    X = (scale * np.random.default_rng(0).normal(size=(80, d))).astype("f4")
    ours, cpu = (estimator(4, n_init=1, max_iter=3, random_state=0, device=on).fit(form(X)) for on in (device, "cpu"))
    assert_array_equal(ours.cluster_centers_, cpu.cluster_centers_)
    assert_array_equal(ours.labels_, cpu.labels_)
    assert_array_equal(ours.predict(form(X)), cpu.labels_)
    assert_allclose(ours.transform(form(X)), cpu.transform(X), rtol=1e-6, atol=2e-45)


@pytest.mark.parametrize(
    ("variable", "kind", "d"),
    [("CUPY_TF32", "fake-arrays", 3), ("NVIDIA_TF32_OVERRIDE", "fake-arrays", 24), ("CUPY_TF32", "fake-kernels", 2)],
)
def test_no_float32_product_is_left_to_tf32(monkeypatch, variable, kind, d):
    types = set()

    def watched(multiply):
        return lambda left, right, *out, **options: (types.add(left.dtype), multiply(left, right, *out, **options))[1]

    monkeypatch.setattr(fake_cupy.cupy, "matmul", watched(fake_cupy.cupy.matmul))
    monkeypatch.setattr(fake_cupy.ndarray, "__matmul__", watched(fake_cupy.ndarray.__matmul__))
    monkeypatch.setenv(variable, "1")
    X = blobs(60, d, 3, "f4")
    with running_on(kind) as device:
        options = {"max_iter": 2, "random_state": 0, "device": device}
        assert_exact(KMeans(3, algorithm="breathing", **options).fit(X), X)
        if kind == "fake-arrays":
            KMeans(3, init="k-means||", **options).fit_transform(X)
            for estimator in (BisectingKMeans, MiniBatchKMeans):
                estimator(3, **options).fit(X)
            choose_k(X, [2, 3], random_state=0, device=device)
    assert types == {np.dtype("f8")}


def sparse_rows(longest, dtype="f4"):
    rng = np.random.default_rng(0)
    lengths = np.array([*rng.integers(0, 40, 40), longest, 0])
    return sparse.csr_array((rng.normal(size=(42, 3200)) * (np.arange(3200) < lengths[:, None])).astype(dtype))


def multiply(backend, rows, table):
    compressed = Compressed(*map(backend.device.upload, (rows.data, rows.indices, rows.indptr)), rows.shape[1])
    return SparseBackend(backend)._distances.product(compressed, table)


@pytest.mark.parametrize("device", CUDA_DEVICES, indirect=True)
@pytest.mark.parametrize(("width", "dtype"), [(1, "f8"), (35, "f4")])
def test_a_sparse_rows_product_does_not_depend_on_the_other_rows(device, width, dtype):
    backend, rows = select_backend(device, data_device=None, work=0), sparse_rows(300, dtype)
    host = np.random.default_rng(1).normal(size=(width + 1, 3200)).astype(dtype)
    table = backend.device.upload(host).T[:, 1:]
    product = multiply(backend, rows, table).get()
    assert_allclose(product, rows @ host.T[:, 1:], atol=1000 * np.finfo(dtype).eps)
    assert_array_equal(multiply(backend, rows[[40, 7, 3]], table).get(), product[[40, 7, 3]])


@pytest.mark.parametrize(("device", "most"), [("fake-arrays", 9), ("fake-kernels", 0)], indirect=["device"])
def test_one_long_sparse_row_costs_few_waits(device, most):
    backend = select_backend(device, data_device=None, work=0)
    before = len(fake_cupy.machine.waits())
    multiply(backend, sparse_rows(3200), backend.device.xp.ones((3200, 1), "f4"))
    assert len(fake_cupy.machine.waits()) - before <= most
