"""Files as input: the same model as from memory, and a bad one named."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from benchmarks.memory import host_peak
from gpu_kmeans import BisectingKMeans, KMeans, load, open_shards, segment
from gpu_kmeans.backends import free_memory
from gpu_kmeans.datasets import source
from tests.datasets.conftest import WatchedSource, write_shards
from tests.oracle import blobs

X = blobs(300, 24, 4, "f2")
UNEVEN = [0, 1, 130, 130, 270, 300]
formats = pytest.mark.parametrize("suffix", [".npy", ".parquet"])


@formats
@pytest.mark.parametrize("streamed", [False, True])
def test_empty_and_uneven_shards_give_the_in_memory_model(tmp_path, windows_of, suffix, streamed):
    paths, expected = write_shards(tmp_path, X, UNEVEN, suffix), KMeans(4, n_init=1, random_state=0).fit(X)
    (tmp_path / f"_notes{suffix}").write_text("not a shard")
    model = KMeans(4, n_init=1, random_state=0, memory_limit=windows_of(X, 40) if streamed else None)
    for names in (paths, str(tmp_path / f"part-*{suffix}"), tmp_path):
        assert_array_equal(model.fit(names).cluster_centers_, expected.cluster_centers_, strict=True)
    assert_array_equal(model.predict(paths), expected.labels_)
    assert_array_equal(model.assign(paths[2])[1], expected.assign(X[1:130])[1])
    assert model.n_features_in_ == 24


@pytest.mark.parametrize("estimator", [KMeans, BisectingKMeans])
def test_rows_too_many_to_hold_are_assigned_in_one_reading(device, windows_of, monkeypatch, estimator):
    monkeypatch.setattr(free_memory, "LEAST_HELD_BYTES", 1)
    monkeypatch.setattr(free_memory, "FILE_SHARE", 0.2)
    model = estimator(2, n_init=1, random_state=0, device="cpu").fit(X)
    expected, source = model.assign(X), WatchedSource(X)
    model.set_params(device=device, memory_limit=windows_of(X, 40))
    for ours, theirs in zip(model.assign(source), expected, strict=True):
        assert_allclose(ours, theirs, rtol=1e-12, strict=True)
    assert source.rows_read() == len(X)
    assert_array_equal(model.predict(source), expected[0], strict=True)
    assert source.rows_read() == 2 * len(X)


@pytest.mark.parametrize("limit", [None, X.nbytes], ids=["no limit", "too low for the whole"])
@pytest.mark.parametrize(("value", "message"), [(np.nan, "at row 250, column 0"), (0, "Row 250 of X")])
def test_a_fault_in_a_later_part_is_placed_in_the_whole(tmp_path, monkeypatch, value, message, limit):
    monkeypatch.setattr(free_memory, "LEAST_HELD_BYTES", 1)
    monkeypatch.setattr(free_memory, "MOST_HELD_BYTES", X.nbytes / 8)
    model, rows = KMeans(2, metric="cosine").fit(X).set_params(memory_limit=limit), X.copy()
    rows[250] = value
    with pytest.raises(ValueError, match=rf"{message} \(row 50 of .*part-1.npy\)"):
        model.predict(write_shards(tmp_path, rows, [200]))


def test_a_list_of_arrays_is_a_list_of_shards():
    model = KMeans(4, random_state=0)
    assert_array_equal(model.fit_predict(np.split(X, UNEVEN)), model.fit_predict(X))
    with pytest.raises(ValueError, match=r"X\[1\] has 3 columns, but X\[0\] has 24"):
        model.fit([X, X[:, :3]])


@formats
@pytest.mark.parametrize("dtype", ["f2", "i1", "u1", "f8"])
def test_any_rows_can_be_read_in_any_order(tmp_path, monkeypatch, suffix, dtype):
    monkeypatch.setattr(source, "BATCH_BYTES", 400)
    monkeypatch.setattr(source, "GAP_BYTES", 100)
    monkeypatch.setattr(pa, "cpu_count", lambda: 3)
    rows, generator = abs(X).astype(dtype), np.random.default_rng(0)
    shards = open_shards(write_shards(tmp_path, rows, UNEVEN, suffix, row_group_size=50))
    for start, stop in [(0, 7), (7, 140), (100, 101), (250, 300), (0, 300), (20, 20), (30, 290), (290, 300)]:
        assert_array_equal(shards.read(start, stop), rows[start:stop], strict=True)
    wanted = generator.integers(0, 300, 40)
    assert_array_equal(shards.take(wanted), rows[wanted], strict=True)


def test_npy_shards_may_differ_in_type_and_layout(tmp_path):
    rows = np.arange(60).reshape(20, 3)
    parts = [rows[:5].astype("u1"), np.asfortranarray(rows[5:15], "f4"), rows[15:].astype(">f2"), np.empty(0)]
    for number, part in enumerate(parts):
        np.save(tmp_path / f"{number}.npy", part)
    assert_array_equal(open_shards(tmp_path).read(2, 19), rows[2:19].astype("f4"), strict=True)


def test_parquet_columns_are_matched_by_name(tmp_path):
    pyarrow.parquet.write_table(pa.table({"id": [7, 9], "a": [1.5, 2], "b": [3, 4]}), tmp_path / "0.parquet")
    pyarrow.parquet.write_table(pa.table({"b": [6], "note": ["x"], "a": [5.0]}), tmp_path / "1.parquet")
    assert open_shards(tmp_path).read(0, 3).tolist() == [[1.5, 3], [2, 4], [5, 6]]
    assert open_shards(tmp_path, columns=["b"]).read(0, 3).tolist() == [[3], [4], [6]]
    with pytest.raises(ValueError, match=r"1\.parquet: there is no column 'id'"):
        open_shards(tmp_path, columns=["id"])
    with pytest.raises(ValueError, match="column 'note' does not hold numbers"):
        open_shards(tmp_path / "1.parquet", columns=["note"])


@pytest.mark.parametrize(
    ("suffix", "spoil", "message"),
    [
        (".npy", lambda path: path.write_bytes(path.read_bytes()[:-1]), "cut short"),
        (".npy", lambda path: path.write_bytes(b""), "not a .npy file"),
        (".npy", lambda path: np.save(path, X[:, :5]), "has 5 columns, but .*part-0.npy has 24"),
        (".npy", lambda path: np.save(path, X[None]), "need two dimensions"),
        (".npy", lambda path: np.save(path, X.astype(object)), "not real numbers"),
        (".parquet", lambda path: path.write_bytes(path.read_bytes()[:-9]), "not a Parquet file"),
        (".parquet", lambda path: pyarrow.parquet.write_table(pa.table({"vector": [[1.0, 2]]}), path), "has 2 columns"),
    ],
)
def test_a_bad_shard_is_named_on_opening(tmp_path, suffix, spoil, message):
    paths = write_shards(tmp_path, X, [100, 200], suffix)
    spoil(paths[2])
    with pytest.raises(ValueError, match=f"part-2{suffix}.*{message}"):
        open_shards(paths)


@formats
@pytest.mark.parametrize(("value", "metric", "message"), [(np.nan, "euclidean", "NaN"), (0, "cosine", "all zeros")])
def test_a_bad_row_is_traced_to_its_shard(tmp_path, windows_of, suffix, value, metric, message):
    rows = X.copy()
    rows[217] = value
    model = KMeans(2, metric=metric, memory_limit=windows_of(X, 40))
    with pytest.raises(ValueError, match=message) as raised:
        model.fit(write_shards(tmp_path, rows, [100, 200], suffix))
    assert f"(row 17 of {tmp_path / 'part-2'}{suffix})" in str(raised.value)


@formats
def test_a_shard_that_changes_or_vanishes_is_named(tmp_path, suffix):
    paths = write_shards(tmp_path, X, [100, 200], suffix)
    shards = open_shards(paths)
    paths[1].write_bytes(paths[1].read_bytes() + b"more")
    with pytest.raises(ValueError, match=f"part-1{suffix}: it has changed"):
        shards.read(0, 200)
    paths[2].unlink()
    with pytest.raises(FileNotFoundError, match="part-2"):
        shards.read(200, 300)


def test_names_that_give_no_rows(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"part-\*"):
        KMeans().fit(str(tmp_path / "part-*.npy"))
    with pytest.raises(ValueError, match=r"folder with no \.npy or Parquet"):
        KMeans().fit(tmp_path)
    with pytest.raises(ValueError, match="None of the shards has any rows"):
        KMeans().fit(write_shards(tmp_path, X[:0], [0]))
    with pytest.raises(ValueError, match="differ in format"):
        KMeans().fit(write_shards(tmp_path, X, []) + write_shards(tmp_path, X, [], ".parquet"))
    (tmp_path / "rows.csv").write_text("1,2\n")
    with pytest.raises(ValueError, match=r"rows\.csv: shards must be"):
        KMeans().fit(tmp_path / "rows.csv")


@pytest.mark.filterwarnings("ignore:column .* of the variance")
def test_a_model_finds_its_parquet_columns_by_name(tmp_path):
    a, b = np.random.default_rng(0).normal(size=(2, 40)) * [[1], [9]]
    fitted, other = tmp_path / "fitted.parquet", tmp_path / "other.parquet"
    pyarrow.parquet.write_table(pa.table({"a": a, "b": b}), fitted)
    pyarrow.parquet.write_table(pa.table({"b": b, "extra": a * b, "a": a}), other)
    models = KMeans(3).fit(fitted), KMeans(3).fit(pd.read_parquet(fitted)), segment(fitted, 3, scale=False).model
    for model in models:
        model.save(tmp_path / "model")
        np.testing.assert_array_equal(load(tmp_path / "model").predict(other), model.labels_)
        with pytest.raises(ValueError, match="but the fit had"):
            model.predict(open_shards(other, columns=["b", "a"]))


def test_a_large_integer_array_is_not_widened_whole():
    X = np.random.default_rng(0).integers(-99, 99, (100_000, 64), dtype=np.int16)
    model = KMeans(2, init=X[:2], max_iter=1, memory_limit="16MB", device="cpu")
    assert host_peak(lambda: model.fit(X)) < 16e6
    np.testing.assert_array_equal(model.labels_, KMeans(2, init=X[:2], max_iter=1).fit(X.astype(float)).labels_)
