"""cuDF's frames, played by pandas on the stand-in for CuPy."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from gpu_kmeans import KMeans
from tests.conftest import running_on
from tests.fake_cupy import cupy

X = np.random.default_rng(0).normal(size=(60, 3))
TABLE = pd.DataFrame(X, columns=list("abc"))
VECTORS = pd.Series(X.tolist())


@pytest.fixture(autouse=True)
def machine():
    with running_on("fake-arrays"):
        yield


class OnDevice:
    def __init__(self, host):
        self._host, self.shape, self.ndim = host, host.shape, host.ndim

    def to_cupy(self):
        return cupy.asarray(self._host.to_numpy())

    def __array__(self, *_, **__):
        raise TypeError("Implicit conversion to a host NumPy array via __array__ is not allowed")


class Series(OnDevice):
    @property
    def dtype(self):
        if not any(isinstance(cell, list) for cell in self._host):
            return self._host.dtype
        return SimpleNamespace(kind="O", element_type=self.list.leaves.dtype)

    @property
    def list(self):
        lengths = self._host.map(len, na_action="ignore")
        leaves = pd.Series([value for cell in self._host.dropna() for value in cell])
        return SimpleNamespace(len=lambda: Series(lengths), leaves=Series(leaves))

    def fillna(self, value):
        return Series(self._host.fillna(value).astype(np.int32))


class Frame(OnDevice):
    @property
    def columns(self):
        return self._host.columns

    @property
    def dtypes(self):
        return {label: self[label].dtype for label in self.columns}

    def __getitem__(self, label):
        return Series(self._host[label])


@pytest.mark.parametrize("frame", [Frame(TABLE), Frame(VECTORS.to_frame("vector")), Series(VECTORS)])
def test_a_frame_is_clustered_on_its_card(frame):
    weights = np.arange(60.0)
    model = KMeans(3, init=X[:3]).fit(frame, sample_weight=Series(pd.Series(weights)))
    expected = KMeans(3, init=X[:3], device="cpu").fit(X, sample_weight=weights)
    assert model.device_ == "cuda:0"
    assert_array_equal(model.cluster_centers_.get(), expected.cluster_centers_)
    assert_array_equal(model.predict(frame).get(), expected.labels_)


def test_the_columns_of_the_fit_are_kept_and_checked():
    model = KMeans(3, init=X[:3]).fit(Frame(TABLE))
    assert model.feature_names_in_.tolist() == list("abc")
    with pytest.raises(ValueError, match="feature names should match"):
        model.predict(Frame(TABLE[list("cba")]))


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (TABLE.assign(name="x"), "Column 'name' holds .*, not numbers"),
        (TABLE.assign(day=np.datetime64("2020-01-01")), "Column 'day' holds datetime"),
        (TABLE.assign(id=2**60 + 1), "Column 'id' holds 1152921504606846977, which float64 cannot"),
        (TABLE.assign(vector=VECTORS), "Column 'vector' holds vectors, beside other columns"),
        (pd.DataFrame({"vector": [[1.0, 2.0], [3.0], [4.0, 5.0, 6.0]]}), "row 1 has 1 values, and the first has 2"),
        (pd.DataFrame({"vector": [None, [3.0], [4.0]]}), "row 0 is null"),
        (pd.DataFrame({"vector": [["a"], ["b"]]}), "Column 'vector' holds .*, not numbers"),
    ],
)
def test_a_bad_column_is_named(table, message):
    with pytest.raises(ValueError, match=message):
        KMeans(1).fit(Frame(table))
