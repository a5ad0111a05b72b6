"""Host data never runs a card out of memory when the device is "auto"."""

import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from gpu_kmeans import KMeans
from gpu_kmeans.backends.select import SlowPathWarning
from tests import fake_cupy
from tests.conftest import running_on
from tests.oracle import blobs

MB = 1 << 20


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_a_nearly_full_card_leaves_the_job_to_the_cpu_until_it_has_room(form):
    X = blobs(20_000, 8, 20, "f4")
    model, expected = (KMeans(128, init=X[:128], max_iter=2, device=device) for device in ("auto", "cpu"))
    with running_on("fake-arrays", memory=2 * MB):
        with warnings.catch_warnings(record=True, action="always") as caught:
            labels = model.fit(form(X)).predict(form(X))
        assert [warning.category for warning in caught] == [SlowPathWarning]
        assert "too little free memory" in str(caught[0].message)
        assert model.device_ == "cpu"
        assert fake_cupy.machine.peak_bytes <= 2 * MB
        fake_cupy.machine.memory = 1024 * MB
        assert model.fit(form(X)).device_ == "cuda:0"
    assert_array_equal(labels, expected.fit(X).labels_)


@pytest.mark.parametrize(("form", "limit"), [(np.asarray, None), (sparse.csr_array, None), (np.asarray, "4MB")])
def test_a_transform_larger_than_the_card_comes_in_parts(form, limit):
    X = blobs(40_000, 16, 20, "f4")
    model = KMeans(128, init=X[:128], max_iter=1, device="cpu").fit(X)
    expected = model.transform(X)
    with running_on("fake-arrays", memory=16 * MB) as device:
        distances = model.set_params(device=device, memory_limit=limit).transform(form(X))
        assert fake_cupy.machine.peak_bytes <= 16 * MB < distances.nbytes
    assert_allclose(distances, expected, rtol=1e-6, strict=True)
