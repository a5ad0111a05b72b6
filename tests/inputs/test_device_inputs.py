"""Device arrays as people pass them: on a card that is not the current one, and in a notebook."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse
from sklearn.pipeline import make_pipeline

from gpu_kmeans import KMeans
from tests.conftest import running_on
from tests.fake_cupy import cupy
from tests.oracle import blobs

X = (blobs(40, 3, 3) * 10).astype("i4")
WEIGHTS = (1 + np.arange(40) % 3).astype("f4")


@pytest.fixture(autouse=True)
def two_cards():
    """The stand-in refuses to compute on an array of the card that is not current."""
    with running_on("fake-arrays", devices=2):
        yield


def on_second_card(array):
    with cupy.cuda.Device(1):
        return cupy.asarray(array)


def assert_the_cpus_fit(model, rows, weights=None):
    expected = KMeans(3, init=X[:3], device="cpu").fit(rows, sample_weight=weights)
    assert_array_equal(model.cluster_centers_.get(), expected.cluster_centers_)


@pytest.mark.parametrize("device", ["auto", "cuda:0", "cpu"])
@pytest.mark.parametrize("dtype", ["i4", "i8", "f2", "f4"])
def test_rows_weights_and_centres_are_converted_on_their_own_card(device, dtype):
    rows, weights = on_second_card(X.astype(dtype)), on_second_card(WEIGHTS)
    model = KMeans(3, init=on_second_card(X[:3]), device=device).fit(rows, sample_weight=weights)
    assert model.device_ == ("cuda:1" if device == "auto" else device)
    assert model.labels_.device.id == model.transform(rows).device.id == 1
    assert_the_cpus_fit(model, X.astype(dtype), WEIGHTS)


class DeviceMatrix:
    """As much of CuPy's sparse matrices as a fit needs. Their conversions and checks run kernels too."""

    ndim = 2

    def __init__(self, matrix):
        self.shape, self.dtype, self.nnz = matrix.shape, matrix.dtype, matrix.nnz
        self.data, self.indices, self.indptr = map(on_second_card, (matrix.data, matrix.indices, matrix.indptr))

    def tocsr(self):
        self.data = self.data * 1
        return self

    @property
    def has_canonical_format(self):
        return bool((self.indices >= 0).all())


def test_sparse_rows_are_checked_on_their_own_card():
    rows = sparse.csr_array(X.astype("f4"))
    assert_the_cpus_fit(KMeans(3, init=X[:3]).fit(DeviceMatrix(rows)), rows)


def test_a_model_with_a_device_init_displays():
    init = cupy.asarray(X[:3])
    model = KMeans(3, init=init)
    for shown in (model, make_pipeline(model), model.fit(cupy.asarray(X))):
        assert "KMeans" in shown._repr_mimebundle_()["text/html"]
    assert model.init is init
