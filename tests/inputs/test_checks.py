"""Bad input gets a ValueError that names the cause."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse

from gpu_kmeans import KMeans
from gpu_kmeans.inputs.checks import parse_bytes
from tests.oracle import col

X = np.arange(12.0).reshape(6, 2)


def holding(value, dtype="f8"):
    rows = X.astype(dtype)
    rows[4, 1] = value
    return rows


@pytest.mark.parametrize(
    ("rows", "weights", "options", "message"),
    [
        (holding(np.nan), None, {}, "NaN, first at row 4, column 1"),
        (holding(-np.inf, "f2"), None, {}, "infinity, first at row 4, column 1"),
        (holding(1e200), None, {}, r"1e\+200 at row 4, column 1"),
        (X * 1e-300, None, {}, "too small"),
        (X, [1, 1, -1, 1, 1, 1], {}, "negative weight, first at row 2"),
        (X, [1, np.nan, 1, 1, 1, 1], {}, "sample_weight contains NaN"),
        (X, [0] * 6, {}, "weight is zero"),
        (X, [1] * 5, {}, r"sample_weight has shape \(5,\)"),
        (X - X[3], None, {"metric": "cosine"}, "Row 3 of X is all zeros"),
        (X, None, {"metric": "cosine", "init": [[1, 0], [0, 0]]}, "Row 1 of init is all zeros"),
        (X, None, {"init": X[:3]}, "number of clusters"),
        (X, None, {"init": col([1, 2])}, "number of features"),
        (X, None, {"init": holding(np.nan)[3:5]}, "init contains NaN"),
        (X.astype("f4"), None, {"init": X[:2] * 1e40}, "limit for float32"),
        (X, None, {"metric": lambda rows, centers: rows[:, 0]}, "metric must return shape"),
        (X, None, {"metric": lambda rows, centers: -(rows @ centers.T) - 1}, "negative"),
    ],
)
def test_on_every_backend(device, rows, weights, options, message):
    with pytest.raises(ValueError, match=message):
        KMeans(2, device=device, **options).fit(rows, sample_weight=weights)


@pytest.mark.parametrize(
    ("rows", "options", "message"),
    [
        (X[:0], {}, "0 sample"),
        (X[:, :0], {}, "0 feature"),
        (X[:1], {}, "n_samples=1 should be >= n_clusters=2"),
        (X[:, 0], {}, "2D array"),
        (X + 1j, {}, "Complex"),
        (np.ma.masked_equal(X, 3), {}, "masked"),
        (X.astype("datetime64[s]"), {}, "datetime64"),
        (pd.DataFrame({"size": [1, 2], "colour": ["red", "blue"]}), {}, "Column 'colour'"),
        (pd.DataFrame({"size": [1, 2], "day": pd.to_datetime([0, 1])}), {}, "Column 'day'"),
        (pd.DataFrame({"size": pd.array([1, None], "Int64")}), {}, "NaN, first at row 1"),
        (X, {"n_clusters": 0}, "n_clusters"),
        (X, {"init": "best"}, "init"),
        (X, {"metric": "manhattan"}, "metric"),
        (X, {"cost_tol": -1}, "cost_tol"),
        (X, {"device": "tpu"}, "device"),
        (X, {"memory_limit": "lots"}, "memory_limit"),
        (X, {"memory_limit": 10}, "need at least"),
    ],
)
def test_before_any_work(rows, options, message):
    with pytest.raises(ValueError, match=message):
        KMeans(**{"n_clusters": 2, **options}).fit(rows)


def test_a_failed_fit_leaves_the_model_as_it_was():
    model = KMeans(2, random_state=0).fit(X)
    labels = model.labels_
    with pytest.raises(ValueError, match="NaN"):
        model.fit(np.full((4, 7), np.nan))
    assert_array_equal(model.predict(X), labels)


@pytest.mark.parametrize(("text", "size"), [("256MB", 256e6), ("1.5 GiB", 1.5 * 2**30), ("2g", 2e9), ("900", 900)])
def test_sizes(text, size):
    assert parse_bytes(text) == size


def test_narrow_integer_parameters_and_tiny_queries():
    model = KMeans(np.uint8(200), random_state=0).fit(col(range(300)))
    assert model.predict([[1e-298]]) == model.labels_[0]


def test_the_name_of_a_sparse_file_gives_the_model_of_its_matrix(tmp_path):
    X = sparse.csr_array(np.random.default_rng(0).poisson(0.4, (50, 9)).astype(float))
    sparse.save_npz(tmp_path / "counts.npz", X)
    model, labels = KMeans(2, random_state=0), KMeans(2, random_state=0).fit_predict(X)
    assert_array_equal(model.fit_predict(tmp_path / "counts.npz"), labels)
    assert_array_equal(model.predict(tmp_path / "counts.npz"), labels)
