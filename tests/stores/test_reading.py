"""A URL gives what the same files give on a disk."""

import gzip
import io
import lzma
import zipfile

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.feather
import pyarrow.parquet
import pytest
import scipy.sparse

from gpu_kmeans import KMeans, open_shards, read_table
from gpu_kmeans.files import disk_cache, downloads
from gpu_kmeans.files.paths import as_path, files_in
from gpu_kmeans.tables.reading import as_table
from tests.storage.conftest import bits, rows

X = rows(3000, 4)
CELLS = pa.table(dict(zip("abcd", X.T, strict=True)))


def content(write, *arguments, **options):
    write(file := io.BytesIO(), *arguments, **options)
    return file.getvalue()


def hdf5(file, values):
    with h5py.File(file, "w") as arrays:
        arrays["group/rows"], arrays["other"] = values, np.eye(2)


def columnar(write, **options):
    return lambda file, values: write(pa.table(dict(zip("abcd", values.T, strict=True))), file, **options)


def arrow_stream(cells, file):
    with pa.ipc.new_stream(file, cells.schema) as writer:
        writer.write_table(cells, 300)


SHARDS = {
    "npy": np.save,
    "f.npy": lambda file, values: np.save(file, np.asfortranarray(values)),
    "npz:rows": lambda file, values: np.savez(file, other=np.eye(2), rows=values),
    "npz": np.savez_compressed,
    "h5:group/rows": hdf5,
    "fvecs": lambda file, values: file.write(np.insert(values.view("i4"), 0, 4, axis=1).tobytes()),
    "fbin": lambda file, values: file.write(np.int32(values.shape).tobytes() + values.tobytes()),
    "parquet": columnar(pyarrow.parquet.write_table, row_group_size=400),
    "feather": columnar(pyarrow.feather.write_feather, chunksize=400),
    "arrow": columnar(arrow_stream),
}


def put_shards(bucket, ending, values=X):
    for number, part in zip((1, 2, 10), np.array_split(values, 3), strict=True):
        bucket.put(f"data/part-{number}.{ending.partition(':')[0]}", content(SHARDS[ending], part))
    return f"{bucket.url}/data/part-*.{ending}"


@pytest.mark.parametrize("room", [True, False])
@pytest.mark.parametrize("ending", SHARDS)
def test_shards_of_every_format(ending, room, memory, small_ranges, monkeypatch):
    for module in (disk_cache, downloads):
        monkeypatch.setattr(module, "has_room", lambda *_: room)
    source, chosen = open_shards(put_shards(memory, ending)), np.array([2999, 5, 1500])
    np.testing.assert_array_equal(source[:], X)
    np.testing.assert_array_equal(source[990:2100], X[990:2100])
    np.testing.assert_array_equal(source.take(chosen), X[chosen])


@pytest.mark.parametrize("ending", ["npy", "parquet"])
def test_a_streamed_fit_has_the_bits_of_a_local_one(ending, s3, tmp_path, windows_of):
    url, model = (
        put_shards(s3, ending),
        KMeans(5, n_init=1, max_iter=3, random_state=0, memory_limit=windows_of(X, 400)),
    )
    s3.system.get(f"{s3.name}/data/*", f"{tmp_path}/")
    assert bits(model.fit(url)) == bits(model.fit(tmp_path))


def test_folders_globs_and_lists(bucket):
    put_shards(bucket, "npy")
    for key in ("data/_SUCCESS", "data/_temporary/part-3.npy", "data/.part-4.npy", "data-2/part-1.npy"):
        bucket.put(key, b"?")
    folder = f"{bucket.url}/data"
    listed = [f"{folder}/part-{number}.npy" for number in (1, 2, 10)]
    for names in (folder, f"{folder}/", f"{folder}/*.npy", f"{bucket.url}/d?ta/part-[0-9]*.npy", listed):
        np.testing.assert_array_equal(open_shards(names)[:], X)
    bucket.put("data/part-11.npy", content(np.save, X))
    assert len(open_shards(folder)) == 2 * len(X)  # no earlier listing is remembered


def test_a_glob_finds_a_new_shard_in_a_folder_that_it_has_listed_before(bucket):
    for count in (1, 2):
        bucket.put(f"data/day=1/part-{count}.npy", content(np.save, X))
        assert len(open_shards(f"{bucket.url}/data/*/*.npy")) == count * len(X)


def test_a_folder_may_have_brackets_in_its_name(bucket):
    bucket.put("data[v2]/part-1.npy", content(np.save, X))
    np.testing.assert_array_equal(open_shards(f"{bucket.url}/data[v2]")[:], X)


def test_local_and_remote_shards_mix(memory, tmp_path):
    np.save(tmp_path / "a.npy", X[:100])
    url = memory.put("b.npy", content(np.save, X[100:]))
    np.testing.assert_array_equal(open_shards([tmp_path / "a.npy", url])[:], X)


def zipped(text):
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        archive.writestr("rows.csv", text)
    return file.getvalue()


TEXT = content(lambda file: pyarrow.csv.write_csv(CELLS, file))
TABLES = {
    "rows.csv": TEXT,
    "rows.csv.gz": gzip.compress(TEXT),
    "rows.csv.xz": lzma.compress(TEXT, preset=0),
    "rows.zip": zipped(TEXT),
    "rows.jsonl": b'{"a": 1, "b": 2.5}\n' * 9,
    "rows.parquet": content(SHARDS["parquet"], X),
    "rows.feather": content(SHARDS["feather"], X),
    "rows.npy": content(np.save, X),
    "sparse.npz": content(scipy.sparse.save_npz, scipy.sparse.csr_array(X)),
}


@pytest.mark.parametrize("name", TABLES)
def test_tables(name, bucket, tmp_path):
    (tmp_path / name).write_bytes(TABLES[name])
    table = read_table(url := bucket.put(name, TABLES[name]))
    assert table.to_arrow().equals(read_table(tmp_path / name).to_arrow())
    assert str(table.path) == url


@pytest.mark.parametrize("name", ["rows.csv", "rows.parquet"])
def test_partitioned_folders(name, bucket):
    for year in (2023, 2024):
        bucket.put(f"events/year={year}/{name}", TABLES[name])
    for table in (as_table(f"{bucket.url}/events"), read_table(f"{bucket.url}/events")):
        assert table.to_arrow()["year"].cast(pa.int64()).to_pylist() == [2023] * len(X) + [2024] * len(X)


def test_a_table_with_a_log_is_refused(bucket):
    bucket.put("events/year=2024/rows.parquet", TABLES["rows.parquet"])
    bucket.put("events/_delta_log/0.json", b"{}")
    with pytest.raises(ValueError, match="events is a Delta Lake table"):
        open_shards(f"{bucket.url}/events/year=2024/*.parquet")


def test_a_folder_marker_is_no_file(memory, monkeypatch):
    """A store's console makes a folder as an empty object whose name ends in a slash."""
    memory.put("data/rows.parquet/part-1.parquet", TABLES["rows.parquet"])
    marker, glob = {f"/{memory.name}/data/rows.parquet/": {"type": "file", "size": 0}}, memory.system.glob
    monkeypatch.setattr(memory.system, "glob", lambda *arguments, **options: glob(*arguments, **options) | marker)
    assert [path.name for path in files_in(as_path(f"{memory.url}/data"))] == ["part-1.parquet"]


def test_a_web_server_without_ranges(web, small_ranges):
    web.files = TABLES
    np.testing.assert_array_equal(open_shards(f"http://{web.host}/rows.npy?sig=a/b.c")[:], X)
    assert read_table(f"http://{web.host}/rows.csv?sig=a/b.c").n_rows == len(X)
    assert set(web.asked) == {"/rows.npy?sig=a/b.c", "/rows.csv?sig=a/b.c"}
