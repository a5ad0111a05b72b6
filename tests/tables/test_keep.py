"""Writing only some of a table's columns."""

from functools import partial

import pandas as pd
import pyarrow as pa
import pytest

from gpu_kmeans.tables.reading import as_table
from gpu_kmeans.tables.shards import ipc, parquet
from gpu_kmeans.tables.writing import write_table

FRAME = pd.DataFrame({"id": list("pqrs"), "v": [[0.5, 1.5]] * 4, "cluster": [9, 8, 6, 9]}, index=[5, 3, 8, 1])
RESULTS = {"cluster": pa.array([0, 1, 1, 0])}
READERS = {
    "out.csv": pd.read_csv,
    "out.parquet": pd.read_parquet,
    "out.xlsx": partial(pd.read_excel, engine="openpyxl"),
}


@pytest.mark.parametrize("name", READERS)
@pytest.mark.parametrize("keep", [["id"], []])
def test_only_the_kept_columns_are_written(tmp_path, name, keep):
    write_table(tmp_path / name, as_table(FRAME), RESULTS, keep=keep)
    assert READERS[name](tmp_path / name).to_dict("list") == FRAME[keep].to_dict("list") | {"cluster": [0, 1, 1, 0]}


@pytest.mark.parametrize(("suffix", "reader"), [("parquet", parquet), ("feather", ipc)])
@pytest.mark.parametrize("keep", [["year", "id"], ["year"]])
def test_shards_do_not_read_the_other_columns(tmp_path, monkeypatch, suffix, reader, keep):
    for year, rows in [(2023, FRAME[:1]), (2024, FRAME[1:])]:
        (folder := tmp_path / f"in/year={year}").mkdir(parents=True)
        getattr(rows, f"to_{suffix}")(folder / f"part.{suffix}")
    shards, seen, read = as_table(tmp_path / "in"), set(), reader.read_batches

    def watched(*arguments):
        for cells in read(*arguments):
            seen.update(cells.column_names)
            yield cells

    monkeypatch.setattr(reader, "read_batches", watched)
    write_table(tmp_path / "out.csv", shards, RESULTS, keep=keep)
    expected = FRAME.assign(year=[2023, 2024, 2024, 2024], cluster=[0, 1, 1, 0])[[*keep, "cluster"]]
    assert pd.read_csv(tmp_path / "out.csv").to_dict("split", index=False) == expected.to_dict("split", index=False)
    assert seen <= {"id"}


def test_labels_alone_have_no_place_for_columns(tmp_path):
    with pytest.raises(ValueError, match="--keep does not go"):
        write_table(tmp_path / "out.npy", as_table(FRAME), RESULTS, keep=["id"])
