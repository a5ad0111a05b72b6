"""Partitions, and table formats with a log."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from gpu_kmeans import open_shards, segment
from gpu_kmeans.preparation import prepare
from gpu_kmeans.tables.reading import as_table, read_table
from gpu_kmeans.tables.shards.shard_table import ShardTable
from tests.tables.helpers import FRAME, VALUES, matrix_of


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
    assert_array_equal(matrix_of(reader(tmp_path / name), columns=["year", "a"]), rows[["year", "a"]])
    assert_array_equal(open_shards(tmp_path / name)[:], VALUES)


def test_shards_leave_out_what_one_file_does_and_no_more(tmp_path):
    rows = pd.DataFrame({"x": np.arange(2000) / 7, "late": [np.nan] * 1500 + [2.5] * 500})
    rows.set_axis(pd.Index(np.arange(2000) % 7, name="member")).to_parquet(tmp_path / "t.parquet")
    assert prepare(ShardTable(tmp_path), missing="drop").left_out == {"member": "an index"}
    rows.assign(late="1.5").to_parquet(tmp_path / "t.parquet")
    with pytest.raises(ValueError, match="'late' looks like data"):
        prepare(ShardTable(tmp_path))


@pytest.mark.parametrize(
    ("files", "name"), [(["ducklake-01.parquet"], "DuckLake"), (["_committed_17", "_committed_42"], "Databricks")]
)
def test_a_format_that_is_known_by_its_files(tmp_path, files, name):
    FRAME.to_parquet(tmp_path / "part-0.parquet")
    (tmp_path / "_committed_17").touch()
    assert_array_equal(matrix_of(tmp_path), VALUES)
    for file in files:
        FRAME.to_parquet(tmp_path / file)
    with pytest.raises(ValueError, match=name):
        as_table(tmp_path)
