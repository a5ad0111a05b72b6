"""Formats other than delimited text, and those that are not read."""

import gzip
import pickle
import sqlite3
from contextlib import closing

import numpy as np
import pyarrow.feather
import pyarrow.parquet
import pytest
import scipy.io
import scipy.sparse
from numpy.testing import assert_array_equal

from gpu_kmeans import open_shards, predict_table, segment
from gpu_kmeans.tables.reading import read_table
from gpu_kmeans.tables.writing import check_table_output
from tests.tables.helpers import FRAME, VALUES, matrix_of


@pytest.mark.parametrize("name", ["t.parquet.gzip", "t.parq", "t.snappy.parquet", "t.parquet.snappy", "000000_0"])
def test_other_names_for_parquet(tmp_path, name):
    FRAME.to_parquet(tmp_path / name, compression="gzip")
    assert_array_equal(matrix_of(tmp_path / name), VALUES)
    if "parq" in name:
        assert_array_equal(open_shards(tmp_path)[:], VALUES)


@pytest.mark.parametrize("name", ["out.csv.zip", "out.csv.xz", "out.parquet.gzip"])
def test_a_compression_that_is_only_read_is_refused_for_output(tmp_path, name):
    with pytest.raises(ValueError, match="must end in"):
        check_table_output(tmp_path / name)


@pytest.mark.parametrize("kind", [scipy.sparse.coo_array, np.asarray])
def test_matrix_market(tmp_path, saved, kind):
    scipy.io.mmwrite(tmp_path / "t.mtx", kind(VALUES))
    content = (tmp_path / "t.mtx").read_bytes()
    for path in (tmp_path / "t.mtx", saved(content, "t.txt"), saved(gzip.compress(content), "t.mtx.gz")):
        assert_array_equal(matrix_of(path), VALUES)


def test_a_huge_sparse_matrix_is_not_made_dense(saved):
    with pytest.raises(ValueError, match="too large"):
        read_table(saved("%%MatrixMarket matrix coordinate real general\n9000000 9000000 1\n1 1 2.5\n", "t.mtx"))


def write_database(path):
    with closing(sqlite3.connect(path)) as database:
        FRAME.to_sql("rows", database)


@pytest.mark.parametrize(
    ("write", "name"),
    [
        (lambda path: pyarrow.feather.write_feather(FRAME, path), "Feather"),
        (lambda path: path.write_bytes(pickle.dumps(VALUES)), "pickle"),
        (lambda path: scipy.io.savemat(path, {"x": VALUES}, appendmat=False), "MATLAB"),
        (write_database, "SQLite"),
        (lambda path: path.write_bytes(gzip.compress(b"x\n1\n")), r"a \.gz file"),
        (lambda path: VALUES.tofile(path), "binary data"),
        (lambda path: FRAME.to_json(path, orient="records", lines=True), r"JSON.*\.jsonl"),
        (lambda path: path.write_text("1 3:1 7:1\n0 2:1 5:1\n"), "LIBSVM"),
    ],
)
def test_a_file_that_is_not_read_is_named(tmp_path, write, name):
    write(tmp_path / "rows.data")
    with pytest.raises(ValueError, match=name):
        read_table(tmp_path / "rows.data")


@pytest.mark.parametrize("form", [lambda rows: rows, lambda rows: rows.astype(int), list, lambda rows: rows[:, 0]])
def test_masked_values_are_missing(form):
    rows = form(np.ma.masked_equal([[0.0], [1], [8], [9], [-9999]], -9999))
    with pytest.raises(ValueError, match="row 5"):
        segment(rows, 2)
    result = segment(rows, 2, missing="drop")
    assert sorted(result.centers[:, 0]) == [0.5, 8.5]
    assert predict_table(result.model, rows, missing="drop").labels[4] == -1


@pytest.mark.parametrize("missing", ["stop", "mean"])
def test_a_fit_on_parquet_with_booleans_labels_the_same_rows_as_csv(tmp_path, missing):
    rows = FRAME.assign(vip=[True, False, False, True])
    rows.to_parquet(tmp_path / "t.parquet")
    rows.to_csv(tmp_path / "t.csv", index=False)
    fit = segment(tmp_path / "t.parquet", 2, columns=["a", "vip"], scale=True)
    assert_array_equal(predict_table(fit.model, tmp_path / "t.csv", missing=missing).distances, fit.distances)


def test_polars_nulls_are_missing():
    polars = pytest.importorskip("polars")
    frame = polars.DataFrame({"x": [1, None, 8], "day": [0, None, 5], "kind": ["a", None, "b"]})
    frame = frame.cast({"day": polars.Datetime, "kind": polars.Categorical})
    assert_array_equal(matrix_of(frame, missing="drop"), [[1], [8]])
    with pytest.raises(ValueError, match="'day' does not hold numbers"):
        matrix_of(frame, columns=["day"])
