"""A mini-batch step on the fused kernels, against the same in array code on the device."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from gpu_kmeans.backends.arrays.running_means import ArrayBatchSteps
from gpu_kmeans.backends.batch_steps import Averages
from gpu_kmeans.backends.select import select_backend
from gpu_kmeans.datasets.loading import load_dataset
from tests.conftest import TRITON_DEVICES
from tests.oracle import blobs

pytestmark = pytest.mark.parametrize("device", TRITON_DEVICES, indirect=True)


@pytest.mark.parametrize(
    ("n", "d", "dtype", "metric"),
    [(1100, 2, "f4", "euclidean"), (40, 130, "f8", "euclidean"), (40, 130, "f4", "cosine")],
)
def test_a_step_with_new_old_empty_and_cancelling_clusters(device, n, d, dtype, metric):
    X, weights = blobs(n, d, 3, dtype), np.arange(n) % 3 + 0.5
    X[1], weights[1] = -X[0], weights[0]
    backend = select_backend(device, data_device=None, work=0)
    data = load_dataset(backend, X, X.dtype, weights=weights, metric=metric)
    labels = data.xp.asarray(np.append([3, 3], np.arange(n - 2) % 2), np.int32)
    means = data.xp.asarray(X[2:7] * np.array([[1e20], [1], [1], [1], [1]]))
    before = Averages(means, data.as_centers(means[None]), np.array([0, 10, 5, 0, 0.0]))
    arguments = data.block, data.shift_scale, data.fixed_point, 5
    ours = backend.batch_steps(*arguments).absorb(labels, before)
    expected = ArrayBatchSteps(backend, *arguments).absorb(labels, before)
    assert_array_equal(ours.averages.means.get(), expected.averages.means.get())
    assert_allclose(ours.averages.centers.get(), expected.averages.centers.get(), rtol=1e-7)
    assert_array_equal(ours.averages.counts, expected.averages.counts)
    assert_array_equal(ours.costs.get(), expected.costs.get())
    assert (ours.sse, ours.shift) == pytest.approx((expected.sse, expected.shift), rel=1e-12)


def test_means_of_exact_sums(device):
    X, backend = blobs(50, 130, 3, "f4"), select_backend(device, data_device=None, work=0)
    data = load_dataset(backend, X, X.dtype, weights=np.arange(50) / 7)
    totals = data.cluster_totals(data.xp.arange(50, dtype="i4") % 3, 5)[:, 1:]
    for ours, expected in zip(data.means_of(totals), data.fixed_point.means(data.block, totals), strict=True):
        assert_array_equal(ours.get(), expected.get())
