"""Columns with a vector in each cell."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.feather
import pyarrow.parquet
import pytest
from numpy.testing import assert_array_equal

from gpu_kmeans import open_shards, segment
from gpu_kmeans.tables.shards.shard_table import ShardTable
from tests.tables.helpers import VALUES, matrix_of

SPARK_VECTOR = pa.struct(
    {"type": pa.int8(), "size": pa.int32(), "indices": pa.list_(pa.int32()), "values": pa.list_(pa.float64())}
)
SPARK_ROWS = [(1, None, None, [1.5, 0, 2]), (0, 3, [2], [3.5]), (1, None, None, [4, 7, 0]), (0, 3, [], [])]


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
    for rows in (matrix_of(path), matrix_of(ShardTable(path)), open_shards(path)[:]):
        assert_array_equal(rows, VALUES)
    segment(path, 2).write(tmp_path / "out.parquet")
    assert pyarrow.parquet.read_table(tmp_path / "out.parquet")["features"].type == vectors.type


def test_a_dataframe_of_arrays_keeps_every_digit():
    values = np.random.default_rng(0).normal(size=(3, 1, 2000))
    assert_array_equal(matrix_of(pd.DataFrame({"n": [5, 9, 7], "e": list(values)})), values[:, 0])


@pytest.mark.parametrize("cells", [[{"x": 1.5, "y": 2.5}] * 3, [[1.5], [1.5, 2], [1.5, 2, 3]], [bytes(range(64))] * 3])
def test_vectors_that_cannot_be_read_are_not_left_out(cells):
    with pytest.raises(ValueError, match="'embedding' looks like data"):
        matrix_of(pa.table({"n": [5, 9, 7], "embedding": cells}))


def test_lists_of_numbers_as_text_are_not_left_out():
    with pytest.raises(ValueError, match="'features' looks like data"):
        matrix_of(pa.table({"n": [5, 9, 7], "features": [["0.5", "1.5"]] * 3}))
