"""The commands on shards give what they give on the same rows in one file."""

import json
import tracemalloc
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from gpu_kmeans import KMeans, predict_table
from gpu_kmeans.backends import free_memory
from gpu_kmeans.datasets.source import RowSource
from gpu_kmeans.preparation import prepare
from gpu_kmeans.tables.reading import as_table
from gpu_kmeans.tables.shards import shard_table
from gpu_kmeans.tables.shards.npy import NpyShard
from tests.datasets.conftest import write_shards
from tests.oracle import blobs

X = blobs(200, 6, 3, "f4")
CUTS = [0, 70, 71]


@pytest.fixture(autouse=True)
def several_batches_a_shard(monkeypatch):
    monkeypatch.setattr(shard_table, "BATCH_BYTES", 2000)


@pytest.fixture(params=[1000, 1 << 20], ids=["streamed", "held"])
def held_bytes(request, monkeypatch):
    monkeypatch.setattr(free_memory, "MOST_HELD_BYTES", request.param)
    return request.param


def fitted(run, line):
    result = run(f"fit {line} -k 3 --json")
    assert result.status == 0, result.err
    return json.loads(result.out)


@pytest.mark.usefixtures("held_bytes")
@pytest.mark.parametrize("suffix", [".npy", ".parquet"])
def test_labels_are_written_shard_by_shard(run, suffix):
    np.save("whole.npy", X)
    Path("in").mkdir()
    names = " ".join(map(str, write_shards(Path("in"), X, CUTS, suffix)))
    expected = fitted(run, "whole.npy --out expected.npy")
    for files in (names, "in", f"in/part-*{suffix}"):
        assert fitted(run, f"{files} --out {{}}.labels.npy --model model")["centers"] == expected["centers"]
    parts = [np.load(f"part-{number}.labels.npy") for number in range(4)]
    assert list(map(len, parts)) == [0, 70, 1, 129]
    assert_array_equal(np.concatenate(parts), np.load("expected.npy"))

    for out in ("all.csv", "all.parquet", "{}.parquet", "{}.csv"):
        assert run(f"predict model in --out {out}").status == 0
    for read, kind in ((pyarrow.csv.read_csv, "csv"), (pyarrow.parquet.read_table, "parquet")):
        assert_array_equal(read(f"all.{kind}")["cluster"], np.load("expected.npy"))
        assert read(f"part-3.{kind}").equals(read(f"all.{kind}")[71:])
        assert read(f"part-0.{kind}").shape == (0, read(f"all.{kind}").num_columns)
    assert "first 20 of 200 rows" in run("predict model in").out
    assert json.loads(run("choose-k in -k 2-4 --json").out)["n_rows"] == 200


@pytest.mark.usefixtures("held_bytes")
@pytest.mark.parametrize(
    "options", ["--missing drop --scale --weights w", "--missing mean --exclude b,w", "--missing drop --metric cosine"]
)
def test_the_column_options_apply_to_shards(run, options):
    values = X.astype(float)
    values[[5, 150], 0] = np.nan
    table = pa.table(
        {"user_id": np.arange(200), "a": values[:, 0], "b": values[:, 1], "c": values[:, 2], "w": abs(values[:, 3])}
    )
    pyarrow.parquet.write_table(table, "whole.parquet")
    pyarrow.parquet.write_table(table[:90], "part-0.parquet")
    pyarrow.parquet.write_table(table[90:].select(table.column_names[::-1]), "part-1.parquet")
    found, expected = (fitted(run, f"{name}*.parquet {options} --out {name[0]}.csv") for name in ("part", "whole"))
    assert found == expected == fitted(run, f"whole.parquet {options} --out one.csv")
    assert Path("p.csv").read_text() == Path("one.csv").read_text()


@pytest.mark.usefixtures("held_bytes")
def test_columns_of_npy_shards_and_a_plot(run):
    pytest.importorskip("matplotlib")
    np.save("whole.npy", X)
    write_shards(Path(), X, CUTS)
    found = fitted(run, "part-*.npy --columns 2-4 --scale --plot clusters.png")
    assert_allclose(found["centers"], fitted(run, "whole.npy --columns 2-4 --scale")["centers"])
    assert Path("clusters.png").exists()


def test_shards_are_read_no_more_often_than_needed(held_bytes, tmp_path, monkeypatch):
    table, reads, read = as_table(write_shards(tmp_path, X, CUTS)), [], NpyShard.read_into
    monkeypatch.setattr(NpyShard, "read_into", lambda *given: reads.append(len(given[2])) or read(*given))
    prepare(table, scale=True, missing="mean", held_bytes=held_bytes)
    assert sum(reads) // len(X) == 1
    reads.clear()
    model = KMeans(3, random_state=0).fit(X)
    assert_array_equal(predict_table(model, table).labels, model.labels_)
    assert sum(reads) // len(X) == (1 if held_bytes >= X.nbytes else 2)


@pytest.mark.usefixtures("held_bytes")
def test_a_value_that_the_model_refuses_is_placed_in_its_shard(run, mistake):
    write_shards(Path(), X, CUTS)
    fitted(run, "part-*.npy --model model")
    rows = X.astype(np.float64)
    rows[80, 2] = -1e145
    write_shards(Path(), rows, CUTS)
    assert "at row 80, column 2 (row 9 of part-3.npy)" in mistake("predict model part-*.npy")


def test_narrow_shards_are_held_only_if_their_scaled_copy_may_be(tmp_path):
    table = as_table(write_shards(tmp_path, abs(X).astype(np.uint8), CUTS))
    assert prepare(table, scale=True, held_bytes=4 * X.size).matrix.flags.owndata
    assert isinstance(prepare(table, scale=True, held_bytes=3 * X.size).matrix, RowSource)


@pytest.mark.usefixtures("held_bytes")
def test_mistakes_name_the_shard_before_any_fit(run, mistake):
    rows = X.copy()
    rows[80, 2] = np.inf
    write_shards(Path(), rows, CUTS)
    assert "'column_3', row 10 of part-3.npy holds" in mistake("fit part-*.npy -k 2")
    assert "would change the input" in mistake("fit part-*.npy -k 2 --out {}.npy")
    assert "would change the input" in mistake("fit part-*.npy -k 2 --out part-2.npy")
    assert "two results" in mistake("fit part-1.npy part-1.npy -k 2 --out {}.csv")
    assert "no folder labels" in mistake("fit part-*.npy -k 2 --out labels/{}.npy")
    assert "other-*.npy: No such file" in mistake("fit other-*.npy -k 2")
    np.save("huge.npy", np.full((2, 6), 1e200))
    assert "row 1 of huge.npy holds 1e+200" in mistake("fit part-1.npy huge.npy -k 2")
    Path("part-2.npy").write_text("torn")
    assert "part-2.npy: it is damaged" in mistake("fit part-*.npy -k 2")
    pyarrow.parquet.write_table(pa.table({"a": [1.5]}), "0.parquet")
    pyarrow.parquet.write_table(pa.table({"b": [1.5]}), "1.parquet")
    assert "1.parquet: it differs" in mistake("fit 0.parquet 1.parquet -k 1")
    pyarrow.parquet.write_table(pa.table({"a": ["x"]}), "1.parquet")
    assert "1.parquet: its columns do not go" in mistake("fit 0.parquet 1.parquet -k 1")


def test_no_output_becomes_a_shard(run, mistake):
    Path("in/deep").mkdir(parents=True)
    write_shards(Path("in"), X, CUTS)
    fitted(run, "in --out in/labels.csv --model model")
    for line in (
        "fit in -k 2 --out in/{}.labels.npy",
        "fit in -k 2 --out in/deep/all.parquet",
        "fit in/part* -k 2 --model in/part.kmeans",
        "fit **/part-*.npy -k 2 --out in/deep/{}.npy",
        "predict model in/*.npy --out in/deep/../labels.npy",
    ):
        assert "would become a shard of" in mistake(line)
    for line in ("in --out in/_labels.npy", "in/part-*.npy --out in/deep/{}.npy", "in/part-*.npy --out in/all.npy"):
        assert fitted(run, line) == fitted(run, line)


def test_shards_of_one_name_are_told_apart_by_their_folders(run):
    for day, rows in enumerate((X[:70], X[70:])):
        Path(f"hive/d={day}").mkdir(parents=True)
        pyarrow.parquet.write_table(pa.table({"a": rows[:, 0], "b": rows[:, 1]}), f"hive/d={day}/part-0.parquet")
    assert fitted(run, "hive --out of-{}.npy") == fitted(run, "hive --out all.npy")
    assert_array_equal(np.concatenate([np.load(f"of-d={day}_part-0.npy") for day in range(2)]), np.load("all.npy"))


def test_one_large_file_is_never_in_memory_whole(run, monkeypatch):
    monkeypatch.setattr(pa, "cpu_count", lambda: 2)  # each thread has its own scratch
    np.save("warm.npy", X)
    fitted(run, "warm.npy")
    rows = np.random.default_rng(0).integers(0, 256, (30_000, 512), np.uint8)
    np.save("large.npy", rows)
    tracemalloc.start()
    try:
        fitted(run, "large.npy --scale --memory-limit 10MB --init random --n-init 1 --max-iter 1 --out labels.npy")
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert len(np.load("labels.npy")) == 30_000
    assert peak < 4 * rows.size / 2  # half of the scaled matrix
