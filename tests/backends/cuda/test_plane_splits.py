"""The seeds of a split on the fused kernels, against the same in NumPy."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from gpu_kmeans.backends.arrays.plane_splits import split_samples
from gpu_kmeans.backends.select import select_backend
from tests.conftest import TRITON_DEVICES
from tests.oracle import blobs


@pytest.mark.parametrize("device", TRITON_DEVICES, indirect=True)
@pytest.mark.parametrize(("count", "d"), [(256, 1), (256, 11), (85, 20), (17, 3)])
def test_the_seeds_are_those_of_array_code(device, count, d):
    samples = np.stack([blobs(count, d, 3) * 1e-100 + 1e-95, np.full((count, d), 7.0)])
    backend = select_backend(device, data_device=None, work=0)
    seeds = backend.split_samples(backend.device.upload(samples))
    assert_array_equal(seeds.get(), split_samples(np, samples))
