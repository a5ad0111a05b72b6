import datetime
import decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet
import pytest
from numpy.testing import assert_array_equal

from gpu_kmeans.preparation import prepare
from gpu_kmeans.tables.reading import as_table, read_table

VALUES = np.array([[1, 2], [4, 3], [0, 7]])


def parquet(tmp_path, columns):
    pyarrow.parquet.write_table(pa.table(columns), tmp_path / "rows.PARQUET")
    return read_table(tmp_path / "rows.PARQUET")


@pytest.mark.parametrize("dtype", ["float16", "float32", "uint8", "int64"])
def test_npy_keeps_its_type_and_is_not_copied(tmp_path, dtype):
    np.save(tmp_path / "rows.npy", VALUES.astype(dtype))
    matrix = prepare(read_table(tmp_path / "rows.npy")).matrix
    assert_array_equal(matrix, VALUES)
    assert matrix.dtype == dtype
    assert not matrix.flags.owndata


@pytest.mark.parametrize(
    ("array", "expected"),
    [
        (np.asfortranarray(VALUES), VALUES),
        (VALUES.astype(">f8"), VALUES),
        (VALUES[:, 0], VALUES[:, :1]),
        (np.rec.fromarrays(VALUES.T, names="x,y"), VALUES),
    ],
)
def test_npy_layouts(tmp_path, array, expected):
    np.save(tmp_path / "rows.npy", array)
    assert_array_equal(prepare(read_table(tmp_path / "rows.npy")).matrix, expected)


@pytest.mark.parametrize(
    ("array", "message"),
    [
        (np.zeros((2, 2, 2)), "two dimensions"),
        (np.array([{}]), "not a .npy file of numbers"),
        (np.array(["a"]), "not real numbers"),
        (np.zeros((0, 3)), "no rows"),
    ],
)
def test_npy_that_is_no_table(tmp_path, array, message):
    np.save(tmp_path / "rows.npy", array)
    with pytest.raises(ValueError, match=message):
        read_table(tmp_path / "rows.npy")


@pytest.mark.parametrize(("name", "message"), [("a.npy", "damaged"), ("a.parquet", "damaged"), ("a.png", "as CSV")])
def test_a_file_that_is_not_what_its_name_says(saved, name, message):
    with pytest.raises(ValueError, match=message):
        read_table(saved("x,y\n1,2\n", name))


def test_parquet_types(tmp_path):
    columns = {
        "whole": [1, 4, 0],
        "money": [decimal.Decimal(text) for text in ("2.0", "3.0", "7.0")],
        "digits": ["1.5", "2", "3"],
        "kind": pa.array(["a", "b", "a"]).dictionary_encode(),
        "day": [datetime.date(2024, 1, 1)] * 3,
        "flag": [True, False, True],
        "nothing": [None] * 3,
    }
    table = parquet(tmp_path, columns)
    prepared = prepare(table)
    assert_array_equal(prepared.matrix, np.c_[VALUES, [1.5, 2, 3]])
    assert list(prepared.left_out) == ["kind", "day", "flag", "nothing"]
    assert_array_equal(prepare(table, columns=["flag"]).matrix, [[1], [0], [1]])


@pytest.mark.parametrize("kind", [pa.list_(pa.float32()), pa.list_(pa.float32(), 2), pa.large_list(pa.float32())])
def test_embeddings(tmp_path, kind):
    prepared = prepare(parquet(tmp_path, {"year": [3, 3, 9], "vector": pa.array(VALUES.tolist(), kind)}))
    assert_array_equal(prepared.matrix, VALUES)
    assert prepared.matrix.dtype == np.float32
    assert prepared.features.names == ["vector[0]", "vector[1]"]
    assert prepared.left_out == {"year": "beside the embeddings"}


@pytest.mark.parametrize("bad", [None, [1.0], [1.0, None]])
def test_a_damaged_embedding_is_named(tmp_path, bad):
    table = parquet(tmp_path, {"vector": [[1.0, 2], [4, 3], bad, [0, 7]]})
    with pytest.raises(ValueError, match="'vector', row 3"):
        prepare(table)
    assert_array_equal(prepare(table, missing="drop").matrix, VALUES)


def test_two_embeddings_need_a_choice(tmp_path):
    table = parquet(tmp_path, {"a": VALUES.tolist(), "b": (-VALUES).tolist()})
    with pytest.raises(ValueError, match="--columns"):
        prepare(table)
    assert_array_equal(prepare(table, columns=["b", "a"]).matrix, np.c_[-VALUES, VALUES])


def test_the_index_of_a_dataframe_is_left_out(tmp_path):
    frame = pd.DataFrame(VALUES, columns=["x", "y"], index=[70, 10, 55])
    frame.to_parquet(tmp_path / "rows.parquet")
    for table in (as_table(frame), as_table(tmp_path / "rows.parquet")):
        assert_array_equal(prepare(table).matrix, VALUES)
