"""A round of k-means|| on the fused kernels, and in what takes over from them, against the same in NumPy."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from gpu_kmeans.backends.select import select_backend
from gpu_kmeans.datasets.loading import load_dataset
from gpu_kmeans.datasets.sampling import rows_by_cost
from tests.conftest import TRITON_DEVICES

SIZES = np.array([1500, 3, 40])


@pytest.mark.parametrize("device", TRITON_DEVICES, indirect=True)
@pytest.mark.parametrize("failed", [False, True])
def test_draws_and_offers(device, failed):
    rng, n = np.random.default_rng(0), SIZES.sum()
    (costs, offered, weights), order = rng.random((3, n)), rng.permutation(n)
    costs[1000:1503] = 0  # a whole span, and a whole segment
    backends = (select_backend(name, data_device=None, work=0) for name in (device, "cpu"))
    ours, host = (
        load_dataset(each, costs[:, None], costs.dtype, weights=weights).select(order, SIZES) for each in backends
    )
    totals = np.maximum(host.weighted_sums(costs), 1e-9)
    fractions = np.tile([0, 0.3, 0.77, 1], (3, 1))
    sampler, xp = ours.backend.cost_sampler(ours.block), ours.xp
    ours.backend.status.failed = failed
    assert_array_equal(
        sampler.rows_by_cost(xp.asarray(costs), totals, fractions), rows_by_cost(host, costs, totals, fractions)
    )

    lowered, nearest = xp.asarray(costs), xp.ones(n, "i4")
    sampler.keep_nearer(xp.asarray(offered), xp.asarray(order, "i4"), 5, lowered, nearest)
    assert_array_equal(lowered.get(), np.minimum(costs, offered))
    assert_array_equal(nearest.get(), np.where(offered < costs, order + 5, 1))
