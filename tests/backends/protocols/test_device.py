"""What every `Device` does."""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal


def test_an_array_comes_back_as_it_went_and_is_not_copied_twice(backend):
    device, array = backend.device, np.arange(12.0).reshape(3, 4).T
    uploaded = device.upload(array)
    assert uploaded.flags.c_contiguous
    assert device.upload(uploaded) is uploaded
    assert_array_equal(device.to_host(uploaded), array)


def test_map_keeps_the_order_and_passes_errors_on(backend):
    assert backend.device.map(lambda item: item * item, range(50)) == [item * item for item in range(50)]
    with pytest.raises(ZeroDivisionError):
        backend.device.map(lambda item: 1 / item, range(-25, 25))


@pytest.mark.parametrize(("lines", "inner"), [(2, 5), (7, 5), (7, 1)])
def test_matmul(backend, lines, inner):
    device, rng = backend.device, np.random.default_rng(0)
    left, right = rng.random((lines, inner), "f4"), rng.random((inner, 9), "f4")
    out = device.xp.empty((lines, 9), "f4")
    device.matmul(device.upload(left), device.upload(right), out)
    assert_allclose(device.to_host(out), left.astype("f8") @ right, rtol=1e-6)


@pytest.mark.parametrize("spare", [1, 1 << 16, 1 << 24])
def test_chunks_keep_within_a_budget_that_leaves_the_original_alone(backend, spare):
    limited = backend.within(spare).device
    assert (limited.spare_bytes, backend.device.spare_bytes) == (spare, math.inf)
    assert 1 <= limited.chunk_rows(100) <= max(1, spare / 8 / 100)


@pytest.mark.parametrize("n_rows", [0, 1, 999, 1001, 12345])
def test_an_even_step_is_never_longer(backend, n_rows):
    assert 1 <= backend.device.even_step(n_rows, 1000) <= 1000
