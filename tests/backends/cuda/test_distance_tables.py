"""Tables of distances on the fused kernels, against direct differences."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from gpu_kmeans.backends.arrays.scoring import distance_ceiling
from gpu_kmeans.backends.select import select_backend
from gpu_kmeans.datasets.loading import load_dataset
from tests.conftest import TRITON_DEVICES
from tests.oracle import blobs, squared_distances


@pytest.mark.parametrize("device", TRITON_DEVICES, indirect=True)
@pytest.mark.parametrize(("d", "k", "far"), [(3, 2, 1), (33, 66, 1), (5, 4, 1e30)])
def test_tables_in_several_runs_of_reordered_rows(device, d, k, far):
    X = blobs(70, d, 3, "f4", spread=1e-3) + 100
    X[1] *= far
    backend = select_backend(device, data_device=None, work=0)
    order, expected = np.arange(70)[::-1], squared_distances(X[::-1], X[:k])
    with backend.device.activate():
        data = load_dataset(backend, X, X.dtype).select(order, np.array([70]))
        backend, centers = backend.within(64 * 8 * (k + d + 1) * 20), data.as_centers(X[None, :k])
        table = data.xp.empty((70, k), "f4")
        backend.distances(data.block, data.shift_scale.origin, centers, 1e-8, table)
        numbers, squares = backend.nearest(data.block, data.shift_scale, centers, k, "f4")
        assert_allclose(table.get(), np.sqrt(expected), rtol=1e-7)
        scaled = np.minimum(expected * data.shift_scale.scale.item() ** 2, distance_ceiling("f4"))
        assert_array_equal(np.sort(numbers.get(), axis=0), np.indices((k, 70))[0])
        assert_allclose(squares.get(), np.take_along_axis(scaled.T, numbers.get(), 0), rtol=0.05)
