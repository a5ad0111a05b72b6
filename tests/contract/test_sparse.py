"""Compressed rows give what the same rows give dense."""

import tracemalloc
from unittest import mock

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import gpu_kmeans
from gpu_kmeans import KMeans
from gpu_kmeans.backends.sparse_block import SparseBlock
from tests.conftest import UNINTERPRETED_DEVICES
from tests.oracle import assert_nearest, blobs

ESTIMATORS = ["KMeans", "BisectingKMeans", "MiniBatchKMeans"]
on_array_backends = pytest.mark.parametrize("device", UNINTERPRETED_DEVICES, indirect=True)


def documents(dtype="f8", n=150, d=60):
    X = blobs(n, d, 4, dtype, spread=3) * (np.random.default_rng(1).random((n, d)) < np.linspace(0.9, 0.02, d))
    X[:, 0] += 1
    return X


@on_array_backends
@pytest.mark.parametrize("name", ESTIMATORS)
@pytest.mark.parametrize(("dtype", "metric", "weighted"), [("f8", "euclidean", False), ("f4", "cosine", True)])
def test_the_same_model_as_from_dense_rows(device, name, dtype, metric, weighted):
    X, weights = documents(dtype), np.arange(150) % 4 if weighted else None
    model, expected = (
        getattr(gpu_kmeans, name)(5, metric=metric, random_state=0, device=device).fit(rows, sample_weight=weights)
        for rows in (sparse.csr_array(X), X)
    )
    assert_array_equal(model.labels_, expected.labels_)
    assert_array_equal(model.predict(sparse.coo_matrix(X)), expected.labels_)
    assert_allclose(model.cluster_centers_, expected.cluster_centers_, rtol=1e-6 if dtype == "f4" else 1e-13)
    assert_allclose(model.transform(sparse.csc_array(X)), expected.transform(X), rtol=1e-5)
    assert model.inertia_ == pytest.approx(expected.inertia_, rel=1e-7)


@pytest.mark.parametrize("case", ["empty rows", "far from zero", "outlier", "duplicates"])
@pytest.mark.parametrize("k", [2, 4])
def test_awkward_rows(device, case, k):
    X = documents("f4", 60, 40)
    if case == "empty rows":
        X[::3] = 0
    elif case == "far from zero":
        X[:, 0] += 1e6
    elif case == "outlier":
        X[7, 3] = 1e30
    else:
        X = X[np.arange(60) % 4]
    model = KMeans(k, n_init=1, random_state=0, device=device).fit(sparse.csr_matrix(X))
    own = assert_nearest(X, model.cluster_centers_, model.labels_)
    assert model.inertia_ == pytest.approx(own.sum(), rel=1e-12, abs=0)


@on_array_backends
@pytest.mark.parametrize(("trace", "made_dense"), [(0, False), (1e-4, False), (1e-13, True)])
def test_rows_close_to_a_centre_with_more_columns(device, trace, made_dense):
    center = np.random.default_rng(0).random((1, 300))
    X = np.where(np.arange(300) < 20, center, 0).repeat(40, axis=0)
    model = KMeans(1, device=device).fit(X)
    model.cluster_centers_[:, 20:] = trace * center[:, 20:]
    with mock.patch.object(SparseBlock, "read", autospec=True, side_effect=SparseBlock.read) as read:
        costs = model.assign(sparse.csr_array(X))[1]
    assert_allclose(costs, ((X - model.cluster_centers_) ** 2).sum(axis=1), rtol=1e-13)
    assert read.called == made_dense


def test_a_close_rows_distance_does_not_depend_on_the_other_rows():
    rng = np.random.default_rng(0)
    stored = rng.random((60, 200)) < np.where(np.arange(200) < 90, 1, 0.002)
    X = sparse.csr_array(rng.normal(1, 0.01, stored.shape) * stored)
    model = KMeans(1, device="cpu").fit(X)
    assert_array_equal([model.assign(X[[row]])[1][0] for row in range(60)], model.assign(X)[1])


def test_repeated_entries_add_up_and_the_matrix_is_left_alone():
    X = sparse.csr_array(([1.0, 2.0, 4.0, 9.0], [1, 0, 1, 0], [0, 3, 4]), shape=(2, 2))
    assert_array_equal(KMeans(2, init=[[0, 4], [8, 0]]).fit(X).cluster_centers_, [[2, 5], [9, 0]])
    assert (X.data.tolist(), X.indices.tolist()) == ([1, 2, 4, 9], [1, 0, 1, 0])


def test_bad_rows_are_named():
    X = sparse.lil_array((9, 5))
    X[6, 2] = np.nan
    with pytest.raises(ValueError, match="NaN, first at row 6, column 2"):
        KMeans(2).fit(X)
    with pytest.raises(ValueError, match="Row 2 of X is all zeros"):
        KMeans(2, metric="cosine").fit(sparse.eye_array(3, 2))


def test_a_callable_init_gets_the_rows_still_sparse():
    X = sparse.csr_array(documents())
    model = KMeans(3, init=lambda rows, k, random_state: rows[:k].toarray(), n_init=2).fit(X)
    assert_array_equal(model.labels_, KMeans(3, init=X[:3].toarray()).fit(X).labels_)


@pytest.mark.parametrize("name", ESTIMATORS)
def test_rows_are_never_dense_all_at_once(name):
    n, d = 4_000, 50_000
    rng = np.random.default_rng(0)
    X = sparse.csr_array((rng.random(8 * n), rng.zipf(1.2, 8 * n) % d, np.arange(n + 1) * 8), shape=(n, d))
    tracemalloc.start()
    try:
        getattr(gpu_kmeans, name)(3, max_iter=2, random_state=0, device="cpu").fit(X).transform(X)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < n * d * 8 / 20


@pytest.mark.gpu
@pytest.mark.parametrize("device", ["gpu-arrays", pytest.param("gpu-kernels", marks=pytest.mark.large)], indirect=True)
def test_a_cupy_matrix_stays_on_its_device(device):
    import cupy
    from cupyx.scipy.sparse import csr_matrix

    X = documents()
    model = KMeans(4, random_state=0).fit(csr_matrix(sparse.csr_matrix(X)))
    assert isinstance(model.labels_, cupy.ndarray)
    assert_array_equal(model.labels_.get(), KMeans(4, random_state=0, device="cpu").fit(X).labels_)


@on_array_backends
@pytest.mark.parametrize(("columns", "stray"), [([1, 2, 3], 3), ([0, -1, 2], -1)], ids=["from-one", "negative"])
def test_columns_outside_the_shape_are_refused(device, columns, stray):
    X = sparse.csr_array((np.ones(3), columns, np.arange(4)), shape=(3, 3))
    model = KMeans(2, device=device).fit(np.eye(3))
    for method in (model.fit, model.predict):
        with pytest.raises(ValueError, match=f"column {stray}, but its columns are 0 to 2"):
            method(X)
