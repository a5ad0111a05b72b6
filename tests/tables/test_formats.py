"""Folders, vectors in Parquet, and the formats that are neither Parquet nor delimited text."""

import gzip
import pickle
import sqlite3
from contextlib import closing

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.feather
import pyarrow.parquet
import pytest
import scipy.io
import scipy.sparse
from numpy.testing import assert_array_equal

from gpu_kmeans import open_shards, predict_table, segment
from gpu_kmeans.cli import main
from gpu_kmeans.preparation import prepare
from gpu_kmeans.tables.reading import as_table, read_table
from gpu_kmeans.tables.shards.shard_table import ShardTable
from gpu_kmeans.tables.writing import check_table_output

VALUES = np.array([[1.5, 0, 2], [0, 0, 3.5], [4, 7, 0], [0, 0, 0]])
FRAME = pd.DataFrame(VALUES, columns=["a", "b", "c"])
SPARK_VECTOR = pa.struct(
    {"type": pa.int8(), "size": pa.int32(), "indices": pa.list_(pa.int32()), "values": pa.list_(pa.float64())}
)
SPARK_ROWS = [(1, None, None, [1.5, 0, 2]), (0, 3, [2], [3.5]), (1, None, None, [4, 7, 0]), (0, 3, [], [])]


def matrix(source, **options):
    return prepare(as_table(source), **options).matrix[:]


@pytest.mark.parametrize(
    "vectors",
    [
        pa.array(SPARK_ROWS, SPARK_VECTOR),
        pa.FixedShapeTensorArray.from_numpy_ndarray(VALUES),
        pa.FixedShapeTensorArray.from_numpy_ndarray(VALUES[:, None]),
        pa.array(VALUES[:, None].tolist()),
    ],
    ids=["spark", "tensor", "1 x d tensor", "1 x d list"],
)
def test_vectors_are_clustered_and_not_the_label_beside_them(tmp_path, vectors):
    path = tmp_path / "t.parquet"
    pyarrow.parquet.write_table(pa.table({"label": [0.0, 1, 1, 0], "features": vectors}), path)
    for rows in (matrix(path), matrix(ShardTable(path)), open_shards(path)[:]):
        assert_array_equal(rows, VALUES)
    segment(path, 2).write(tmp_path / "out.parquet")
    assert pyarrow.parquet.read_table(tmp_path / "out.parquet")["features"].type == vectors.type


def test_a_dataframe_of_arrays_keeps_every_digit():
    values = np.random.default_rng(0).normal(size=(3, 1, 2000))
    assert_array_equal(matrix(pd.DataFrame({"n": [5, 9, 7], "e": list(values)})), values[:, 0])


@pytest.mark.parametrize("cells", [[{"x": 1.5, "y": 2.5}] * 3, [[1.5], [1.5, 2], [1.5, 2, 3]], [bytes(range(64))] * 3])
def test_vectors_that_cannot_be_read_are_not_left_out(cells):
    with pytest.raises(ValueError, match="'embedding' looks like data"):
        matrix(pa.table({"n": [5, 9, 7], "embedding": cells}))


@pytest.mark.parametrize("name", ["t.parquet.gzip", "t.parq", "t.snappy.parquet", "t.parquet.snappy", "000000_0"])
def test_other_names_for_parquet(tmp_path, name):
    FRAME.to_parquet(tmp_path / name, compression="gzip")
    assert_array_equal(matrix(tmp_path / name), VALUES)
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
        assert_array_equal(matrix(path), VALUES)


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
        (lambda path: FRAME.to_json(path, orient="records", lines=True), "JSON"),
        (lambda path: path.write_text("1 3:1 7:1\n0 2:1 5:1\n"), "LIBSVM"),
    ],
)
def test_a_file_that_is_not_read_is_named(tmp_path, write, name):
    write(tmp_path / "rows.data")
    with pytest.raises(ValueError, match=name):
        read_table(tmp_path / "rows.data")


@pytest.mark.parametrize(
    ("log", "name"),
    [("_delta_log/0.json", "Delta"), (".hoodie/hoodie.properties", "Hudi"), ("metadata/v2.metadata.json", "Iceberg")],
)
@pytest.mark.parametrize("folder", ["t", "t.parquet"])
def test_a_table_with_a_log_is_not_read_by_its_files(tmp_path, log, name, folder):
    root = tmp_path / folder
    (root / log).parent.mkdir(parents=True)
    (root / log).write_text("{}")
    (root / "data").mkdir()
    files = [root / "data" / "removed.parquet", root / "data" / "live.parquet"]
    for file in files:
        FRAME.to_parquet(file)
    for source in (root, root / "data", root / "data" / "*.parquet", files):
        for reader in (as_table, open_shards):
            with pytest.raises(ValueError, match=name):
                reader(source)
    assert_array_equal(open_shards(files[1])[:], VALUES)


@pytest.mark.parametrize("name", ["ev", "ev.parquet"])
@pytest.mark.parametrize("reader", [as_table, read_table])
def test_partitions_are_kept_in_the_output_and_not_clustered(tmp_path, name, reader):
    rows = FRAME.assign(year=[9, 9, 10, 10], land=["a/b", "a/b", "c", "d"])
    rows.to_parquet(tmp_path / name, partition_cols=["year", "land"])
    result = segment(reader(tmp_path / name), 2)
    assert result.prepared.features.columns == ("a", "b", "c")
    result.write(tmp_path / "out.csv")
    result.write(tmp_path / "out.parquet")
    for written in (pd.read_csv(tmp_path / "out.csv"), pd.read_parquet(tmp_path / "out.parquet")):
        assert written[rows.columns].to_numpy().tolist() == rows.to_numpy().tolist()
    assert_array_equal(matrix(reader(tmp_path / name), columns=["year", "a"]), rows[["year", "a"]])
    assert_array_equal(open_shards(tmp_path / name)[:], VALUES)


def test_shards_leave_out_what_one_file_does_and_no_more(tmp_path):
    rows = pd.DataFrame({"x": np.arange(2000) / 7, "late": [np.nan] * 1500 + [2.5] * 500})
    rows.set_axis(pd.Index(np.arange(2000) % 7, name="member")).to_parquet(tmp_path / "t.parquet")
    assert prepare(ShardTable(tmp_path), missing="drop").left_out == {"member": "an index"}
    rows.assign(late="1.5").to_parquet(tmp_path / "t.parquet")
    with pytest.raises(ValueError, match="'late' looks like data"):
        prepare(ShardTable(tmp_path))


@pytest.mark.parametrize("headers", [(True, True, True), (True, False, False), (False, False, False)])
def test_a_folder_of_csv_parts(tmp_path, headers):
    folder = tmp_path / "in"
    folder.mkdir()
    for number, header, rows in zip((1, 2, 10), headers, (FRAME[:2], FRAME[:0], FRAME[2:]), strict=True):
        rows.to_csv(folder / f"part-{number}.csv", header=header, index=False)
    (folder / "_SUCCESS").touch()
    (folder / "README.txt").write_text("Some rows.")
    for source in (folder, folder / "*.csv", read_table(folder)):
        assert_array_equal(matrix(source), VALUES)
    result = segment(folder, 2)
    result.write(tmp_path / "{}.csv")
    written = pd.read_csv(tmp_path / "part-10.csv").to_numpy()
    assert_array_equal(written[:, :4], np.c_[VALUES, result.labels][2:])
    assert main(["fit", str(folder), "-k", "2", "--out", str(folder / "out.csv")]) == 1


def test_csv_parts_keep_their_partitions_and_must_share_their_columns(tmp_path):
    for year, rows in ((2023, FRAME[:2]), (2024, FRAME[["c", "b", "a"]][2:])):
        (tmp_path / f"year={year}").mkdir()
        rows.to_csv(tmp_path / f"year={year}" / "part-0.csv", index=False)
    assert_array_equal(matrix(tmp_path), VALUES)
    assert as_table(tmp_path).cell(3, "year") == "2024"
    FRAME.add_prefix("other_").to_csv(tmp_path / "z.csv", index=False)
    with pytest.raises(ValueError, match=r"z\.csv: it has the columns 'other_a'"):
        as_table(tmp_path)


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
    assert_array_equal(matrix(frame, missing="drop"), [[1], [8]])
    with pytest.raises(ValueError, match="'day' does not hold numbers"):
        matrix(frame, columns=["day"])
