"""The distances behind k-means++, for narrow rows and for wide ones."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from gpu_kmeans.backends.arrays.backend import NARROW_FEATURES
from gpu_kmeans.backends.arrays.scoring import distance_ceiling
from gpu_kmeans.backends.device import HostDevice
from gpu_kmeans.backends.protocol import RTOL
from gpu_kmeans.inputs.checks import check_rows, opened
from tests.oracle import blobs, squared_distances


@pytest.mark.parametrize("device", ["numpy", "cpu-kernels", "fake-arrays"], indirect=True)
@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("d", [3, NARROW_FEATURES + 1])
@pytest.mark.parametrize("sizes", [[120], [40, 40, 40], [70, 50]])
def test_distances_are_right_for_equal_far_and_wild_rows(device, dtype, d, sizes):
    X = blobs(120, d, 3, dtype)
    X[::5] += 1e5
    X[1::8], X[7::40] = X[1], 1e30
    starts = np.cumsum(sizes) - sizes
    picks = starts[:, None] + [0, 1, 7]
    with opened(check_rows(X), 1, device=device) as rows:
        data = rows.select(np.arange(120), np.array(sizes))
        found = data.block.xp.empty((3, 120), dtype)
        data.seed_distances().measure(data.centers_at(picks), None, found)
        found, scales = data.backend.device.to_host(found), data.backend.device.to_host(data.shift_scale.scale)
    for part, points, scale in zip(np.split(np.arange(120), starts[1:]), picks, scales, strict=True):
        expected = np.minimum(squared_distances(X[points], X[part]) * scale**2, distance_ceiling(dtype))
        assert_allclose(found[:, part], expected, rtol=RTOL[np.dtype(dtype)])


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_the_way_rows_are_shared_among_threads_changes_no_bit(dtype, monkeypatch):
    X, found = blobs(3000, 33, 3, dtype), np.empty((2, 2, 3000), dtype)
    for step, out in zip((3000, 7), found, strict=True):
        monkeypatch.setattr(HostDevice, "even_step", lambda *_, step=step: step)
        with opened(check_rows(X), 1, device="cpu") as data:
            data.seed_distances().measure(data.centers_at(np.array([[0, 1]])), None, out)
    assert_array_equal(*found)
