import csv
import gzip
import os

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet
import pytest

from gpu_kmeans.files.paths import atomic_output
from gpu_kmeans.preparation import prepare
from gpu_kmeans.tables.reading import as_table, read_table
from gpu_kmeans.tables.text import writing
from gpu_kmeans.tables.writing import check_table_output, write_table

RESULTS = {"cluster": pa.array([1, None]), "distance": pa.array([0.5, None])}


def written(table, path, results=RESULTS):
    write_table(path, table, results)
    return path.read_text(encoding="utf-8")


def test_cells_come_back_as_they_were(saved, tmp_path):
    table = read_table(saved(",code,x,x\n0,007,1.50,-2\n1,12345678901234567890,1e3,é\n"))
    assert written(table, tmp_path / "out.csv") == (
        ",code,x,x,cluster,distance\n0,007,1.50,-2,1,0.5\n1,12345678901234567890,1e3,é,,\n"
    )


def test_a_semicolon_file_keeps_its_conventions(saved, tmp_path):
    table = read_table(saved("x;cluster\n1,5;a\n-2,5;b\n"))
    assert written(table, tmp_path / "out.csv") == "x;cluster;cluster_2;distance\n1,5;a;1;0,5\n-2,5;b;;\n"


def test_formulas_stay_text_and_numbers_stay_numbers(tmp_path):
    formulas = ["=1+1", "+A1", "-1+2", "@SUM(A1)", " =1", "\t=1", "+49 30 1234"]
    harmless = ["-1.5", "+2", "-1e-3", "-", "a=b", 'say "a, b"\ntwice', "-1 200,5"]
    written(as_table(pa.table({"=name": formulas + harmless})), tmp_path / "out.csv", {})
    with (tmp_path / "out.csv").open(newline="") as stream:
        assert [cell for (cell,) in csv.reader(stream)] == ["'" + cell for cell in ["=name", *formulas]] + harmless


@pytest.mark.parametrize("formula", ["-1-2", "-1/2", "-A1", "+1+1", " =1", "@1", "\t1"])
def test_one_formula_among_plain_numbers_is_found(tmp_path, monkeypatch, formula):
    monkeypatch.setattr(writing, "_PIECE_CELLS", 0)
    monkeypatch.setattr(writing, "_LEAST_PIECE_ROWS", 3)
    numbers = [f"-{number}.5" for number in range(100)]
    text = written(as_table(pa.table({"x": [*numbers, formula, "", "3"]})), tmp_path / "out.csv", {})
    assert text.split("\n") == ["x", *numbers, "'" + formula, "", "3", ""]


def test_other_formats(saved, tmp_path):
    table = read_table(saved("code,x\n007,1.5\n=A1,2\n"))
    for name in ("out.parquet", "out.npy", "out.tsv.gz"):
        write_table(tmp_path / name, table, RESULTS, numeric=["x"])
    assert pyarrow.parquet.read_table(tmp_path / "out.parquet").to_pydict() == {
        "code": ["007", "=A1"],
        "x": [1.5, 2],
        "cluster": [1, None],
        "distance": [0.5, None],
    }
    assert np.load(tmp_path / "out.npy").tolist() == [1, -1]
    assert gzip.decompress((tmp_path / "out.tsv.gz").read_bytes()).splitlines()[1] == b"007\t1.5\t1\t0.5"


def test_lists_can_be_written_as_text(tmp_path):
    text = written(as_table(pa.table({"vector": [[1.0, 2.0], None]})), tmp_path / "out.tsv")
    assert text.splitlines()[1:] == ["[1.0, 2.0]\t1\t0.5", "\t\t"]


@pytest.mark.parametrize("link", [None, os.symlink, os.link])
def test_an_input_is_never_overwritten(saved, tmp_path, link):
    source = target = saved("x\n1\n2\n")
    if link:
        link(source, target := tmp_path / "alias.csv")
    with pytest.raises(ValueError, match="change the input"):
        write_table(target, read_table(source), RESULTS)
    assert source.read_text() == "x\n1\n2\n"


@pytest.mark.parametrize(("name", "message"), [("no/a.csv", "no folder"), (".", "a folder"), ("a.xls", "must end in")])
def test_bad_output_paths(tmp_path, name, message):
    with pytest.raises(ValueError, match=message):
        check_table_output(tmp_path / name)


def test_a_failed_write_leaves_the_old_file_and_nothing_else(saved, tmp_path):
    target = saved("old")

    def fail_halfway():
        with atomic_output(target) as temporary:
            temporary.write_text("half")
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        fail_halfway()
    assert target.read_text() == "old"
    assert list(tmp_path.iterdir()) == [target]


def test_parquet_keeps_digits_that_a_float_would_lose(saved, tmp_path):
    table = read_table(saved("card,x\n9007437720076249,1e20\n5,2\n"))
    write_table(tmp_path / "out.parquet", table, {}, numeric=["card", "x"])
    cells = pyarrow.parquet.read_table(tmp_path / "out.parquet").to_pydict()
    assert cells == {"card": ["9007437720076249", "5"], "x": [1e20, 2]}


@pytest.mark.parametrize("name", ["x", 0])
def test_a_pandas_index_is_not_clustered_and_comes_back(tmp_path, name):
    frame = pd.DataFrame({name: [1.5, 2]}, index=pd.Index([70, 3], name="member"))
    frame.to_parquet(tmp_path / "in.parquet")
    table = read_table(tmp_path / "in.parquet")
    assert prepare(table).left_out == {"member": "an index"}
    write_table(tmp_path / "out.parquet", table, RESULTS)
    pd.testing.assert_index_equal(pd.read_parquet(tmp_path / "out.parquet").index, frame.index)


def test_decimal_commas_go_with_semicolons(saved, tmp_path):
    table = read_table(saved("x\ty\n1,5\t2\n2,5\t3\n"))
    assert written(table, tmp_path / "out.csv") == "x;y;cluster;distance\n1,5;2;1;0,5\n2,5;3;;\n"


def test_durations_are_written_as_times(tmp_path):
    table = as_table(pa.table({"wait": pa.array([90_000, None], pa.duration("ms"))}))
    assert written(table, tmp_path / "out.csv").splitlines()[1] == "0:01:30,1,0.5"
