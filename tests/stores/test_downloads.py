"""What is fetched, when, and how often."""

import gc
import os
import pickle
import threading
import time
import weakref

import numpy as np
import pyarrow as pa
import pyarrow.parquet
import pytest

from gpu_kmeans import KMeans, open_shards
from gpu_kmeans.files import disk_cache, downloads, store
from gpu_kmeans.files.paths import as_path
from tests.storage.conftest import rows
from tests.stores.test_reading import content, put_shards

pytestmark = pytest.mark.usefixtures("small_ranges")
X = rows(30_000, 4)


def total(fetched):
    return sum(stop - start for _, start, stop in fetched)


def size_of(bucket):
    return sum(len(bucket.get(name)) for name in bucket.names())


def soon(condition):
    deadline = time.monotonic() + 60
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.01)
    return condition()


@pytest.mark.parametrize("ending", ["npy", "parquet", "arrow"])
def test_a_streamed_fit_fetches_each_byte_once(ending, bucket, fetched, windows_of, tmp_path):
    model = KMeans(3, n_init=1, init="random", max_iter=3, memory_limit=windows_of(X, 4000), checkpoint=tmp_path)
    model.fit(put_shards(bucket, ending, X))
    assert X.nbytes <= total(fetched) <= size_of(bucket)


def test_ranges_are_fetched_together(memory, monkeypatch):
    source, meeting, download = open_shards(put_shards(memory, "npy", X)), threading.Barrier(4), store.download
    first_four = threading.Semaphore(4)

    def meet(*arguments):
        if first_four.acquire(blocking=False):
            meeting.wait(60)
        return download(*arguments)

    monkeypatch.setattr(store, "download", meet)
    np.testing.assert_array_equal(source[:], X)
    assert not meeting.broken


def test_the_next_shard_arrives_while_this_one_is_computed_on(memory, fetched):
    source = open_shards(put_shards(memory, "npy", X))
    fetched.clear()
    source[9990:10_000]
    assert soon(lambda: any(name == "part-2.npy" for name, _, _ in fetched))
    assert total(fetched) <= downloads.AHEAD_BYTES + 2 * downloads.RANGE_BYTES


def test_a_small_object_takes_one_request(memory, fetched, monkeypatch):
    monkeypatch.setattr(downloads, "SMALL_BYTES", X.nbytes)
    np.testing.assert_array_equal(open_shards(put_shards(memory, "npy", X))[:], X)
    assert len(fetched) == 3


def test_a_small_object_is_not_asked_for_its_version_again(memory, monkeypatch):
    monkeypatch.setattr(downloads, "SMALL_BYTES", X.nbytes)
    monkeypatch.setattr(downloads, "check_version", None)
    np.testing.assert_array_equal(open_shards(put_shards(memory, "npy", X))[:], X)


@pytest.mark.parametrize("newer", [b"longer than before", b"less"])
def test_a_small_object_is_never_read_in_part(newer, bucket):
    path = as_path(bucket.put("bytes", b"the first"))
    path.stat()
    bucket.put("bytes", newer)
    with pytest.raises(ValueError, match="has changed"):
        path.read_bytes()


def test_a_worker_never_gets_another_version_of_a_small_object(bucket):
    path = as_path(bucket.put("bytes", b"the first"))
    assert path.read_bytes() == b"the first"
    bucket.put("bytes", b"the other")
    with pytest.raises(ValueError, match="has changed"):
        pickle.loads(pickle.dumps(path)).read_bytes()


def test_only_the_chosen_columns_of_parquet_are_fetched(memory, fetched):
    random = np.random.default_rng(0)
    cells = pa.table({"picture": [random.bytes(300) for _ in X], "a": X[:, 0], "b": X[:, 1]})
    url = memory.put("rows.parquet", content(lambda file: pyarrow.parquet.write_table(cells, file, 3000)))
    np.testing.assert_array_equal(open_shards(url, columns=["b", "a"])[:], X[:, [1, 0]])
    assert total(fetched) < size_of(memory) / 3


@pytest.mark.parametrize("n_kept", [0, 12])
def test_what_the_disk_has_no_room_for_is_fetched_again(n_kept, memory, fetched, monkeypatch):
    room = threading.Semaphore(n_kept)
    monkeypatch.setattr(disk_cache, "has_room", lambda *_: room.acquire(blocking=False))
    source = open_shards(put_shards(memory, "npy", X))
    for _ in range(2):
        fetched.clear()
        np.testing.assert_array_equal(np.vstack([source[at : at + 1000] for at in range(0, len(X), 1000)]), X)
    assert 0 < total(fetched) <= size_of(memory) - n_kept * downloads.RANGE_BYTES / 2


def test_a_disk_that_fails_costs_only_the_cache(memory, monkeypatch):
    def fail(*_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(disk_cache.CacheFile, "write", fail)
    np.testing.assert_array_equal(open_shards(put_shards(memory, "npy", X))[:], X)


@pytest.mark.parametrize("ending", ["npy", "arrow"])
def test_the_cache_has_no_name_and_ends_with_its_shards(ending, memory, tmp_path, monkeypatch):
    monkeypatch.setattr(disk_cache, "scratch_folder", lambda: str(tmp_path))
    monkeypatch.setattr(downloads._shared, "disk", disk_cache.DiskCache())
    source = open_shards(put_shards(memory, ending, X))
    source[:]
    file = weakref.ref(downloads._shared.disk._latest())
    assert file().size >= X.nbytes
    assert os.name != "posix" or not list(tmp_path.iterdir())
    del source
    assert soon(lambda: gc.collect() is not None and file() is None)


@pytest.mark.skipif(not os.path.isdir("/dev/shm"), reason="needs a file system in memory")
def test_memory_is_not_taken_for_a_disk(monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", "/dev/shm")
    assert disk_cache.scratch_folder() in ("/var/tmp", None)


@pytest.mark.parametrize("ending", ["npy", "parquet"])
def test_shards_can_be_sent_to_a_worker(ending, bucket):
    source = open_shards(put_shards(bucket, ending, X))
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(source))[9000:11_000], X[9000:11_000])


def test_any_reads_give_the_objects_bytes(memory, monkeypatch):
    monkeypatch.delattr(os, "preadv", raising=False)  # as on Windows
    monkeypatch.delattr(os, "pwrite", raising=False)
    random = np.random.default_rng(0)
    whole = random.bytes(300_000)
    with as_path(memory.put("bytes", whole)).open("rb") as file:
        for start, count in zip(random.integers(0, 310_000, 200), 2 ** random.integers(0, 17, 200), strict=True):
            file.seek(start)
            assert file.read(count) == whole[start : start + count]
    assert as_path(memory.put("empty", b"")).read_bytes() == b""
