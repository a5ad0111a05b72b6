"""Stores that fail, objects that change, and what the messages say."""

import errno
import io
import traceback
import zipfile

import numpy as np
import pytest
from fsspec.implementations.memory import MemoryFileSystem

import gpu_kmeans
from benchmarks.s3_server import pointed_at
from gpu_kmeans import KMeans, open_shards, read_table
from gpu_kmeans.cli import main
from tests.stores.test_reading import SHARDS, TABLES, X, content, put_shards


@pytest.fixture
def failing(monkeypatch):
    """Make a method of the store in memory raise these errors, and then work again."""

    def fail(method, errors):
        errors, working = list(errors), getattr(MemoryFileSystem, method)

        def call(*arguments, **options):
            if errors:
                raise errors.pop()
            return working(*arguments, **options)

        monkeypatch.setattr(MemoryFileSystem, method, call)
        return errors

    return fail


@pytest.mark.parametrize("method", ["info", "glob", "cat_file", "put_file"])
def test_a_passing_error_is_retried(method, memory, failing):
    url = put_shards(memory, "npy")
    left = failing(method, [ConnectionResetError(), TimeoutError(), OSError(errno.EBUSY, "Slow down")])
    model = KMeans(2, n_init=1).fit(url)
    model.save(f"{memory.url}/model")
    assert not left
    np.testing.assert_array_equal(gpu_kmeans.load(f"{memory.url}/model").predict(X), model.labels_)


@pytest.mark.parametrize("ending", SHARDS)
def test_a_lasting_error_names_the_object_and_is_not_called_damage(ending, memory, failing):
    url = put_shards(memory, ending)
    failing("cat_file", [ConnectionResetError("reset by peer")] * 1000)
    with pytest.raises(OSError, match=r"keeps failing \(reset by peer\).*data/part-1\."):
        open_shards(url)


def test_reading_goes_on_once_the_store_is_back(memory, failing, small_ranges):
    source = open_shards(put_shards(memory, "npy"))
    left = failing("cat_file", [ConnectionResetError()] * 1000)
    with pytest.raises(OSError, match="keeps failing"):
        source[:]
    left.clear()
    np.testing.assert_array_equal(source[:], X)


def test_a_refusal_is_not_retried(memory, failing):
    url = memory.put("rows.csv", TABLES["rows.csv"])
    left = failing("info", [PermissionError("Access Denied")] * 2)
    with pytest.raises(PermissionError, match=r"rows\.csv"):
        read_table(url)
    assert len(left) == 1


def test_a_web_server_that_is_busy_is_asked_again(web):
    web.files, web.failures = TABLES, [503, 503, 429, 500]
    assert read_table(f"http://{web.host}/rows.csv").n_rows == len(X)


@pytest.mark.parametrize("key", ["rows.npy", "data/*.npy", "data/"])
def test_what_is_missing_is_named(key, bucket):
    with pytest.raises(FileNotFoundError) as caught:
        open_shards(f"{bucket.url}/{key}")
    assert caught.value.filename == f"{bucket.url}/{key}".rstrip("/")


def test_wrong_credentials(s3, s3_endpoint):
    url = s3.put("rows.csv", TABLES["rows.csv"])
    with pointed_at(s3_endpoint, "another-secret"), pytest.raises(PermissionError, match=url) as caught:
        read_table(url)
    assert "another-secret" not in "".join(traceback.format_exception(caught.value))


def test_an_unknown_scheme_and_a_missing_extra(monkeypatch):
    with pytest.raises(OSError, match="fsspec knows no nosuch://"):
        read_table("nosuch://bucket/rows.csv")

    def missing(protocol):
        raise ImportError

    monkeypatch.setattr("fsspec.get_filesystem_class", missing)
    monkeypatch.setattr("fsspec.url_to_fs", None)  # so no store is reached
    with pytest.raises(ImportError, match=r'pip install "\.\[gcs\]"'):
        read_table("gs://bucket/rows.csv")


@pytest.mark.parametrize("read_before", [False, True])
@pytest.mark.parametrize("change", ["same size", "shorter", "deleted"])
def test_a_shard_that_changes_is_noticed(change, read_before, bucket, small_ranges):
    source = open_shards(put_shards(bucket, "npy"))
    if read_before:
        source[:]
    if change == "deleted":
        bucket.delete("data/part-2.npy")
    else:
        bucket.put("data/part-2.npy", content(np.save, X[: 1000 if change == "same size" else 1]))
    with pytest.raises((ValueError, FileNotFoundError), match="since it was opened") as caught:
        KMeans(2).fit(source) if read_before else source[:]
    assert "data/part-2.npy" in str(caught.value)


@pytest.mark.parametrize("fault", ["missing", "refused", "failing", "damaged"])
@pytest.mark.parametrize("form", ["http://me:SECRET@{}", "http://{}?sig=SECRET%2F"])
def test_no_error_shows_credentials(fault, form, web, capsys):
    uses = {"a.npy": KMeans(2).fit, "a.parquet": read_table, "a.csv": read_table, "a.kmeans": gpu_kmeans.load}
    for name, use in uses.items():
        web.files = {name: b"\0\1" * 99} if fault == "damaged" else {}
        web.failures = {"refused": [403], "failing": [503]}.get(fault, []) * 99
        url = form.format(f"{web.host}/{name}")
        with pytest.raises((OSError, ValueError), match=f"http://{web.host}/{name}") as caught:
            use(url)
        assert "SECRET" not in "".join(traceback.format_exception(caught.value))
        assert main(["fit", url, "-k", "2", "--progress"]) == 1
        assert main(["predict", url, url, "--out", url]) == 1
        printed = "".join(capsys.readouterr())
        assert f"http://{web.host}/{name}" in printed
        assert "SECRET" not in printed


def test_no_result_holds_credentials(web, tmp_path, capsys):
    web.files = TABLES
    url = f"http://me:SECRET@{web.host}/rows.parquet?sig=SECRET"
    line = ["fit", url, "-k", "2", "--n-init", "1", "--json", "--progress", "--checkpoint", str(tmp_path)]
    assert main([*line, "--model", str(tmp_path / "model")]) == 0
    assert "SECRET" not in "".join(capsys.readouterr())
    model = gpu_kmeans.load(tmp_path / "model", checkpoint="memory://me:SECRET@bucket/run")
    model.save(stream := io.BytesIO())
    for file in (tmp_path / "model", tmp_path / "gpu-kmeans.checkpoint", stream):
        with zipfile.ZipFile(file) as archive:
            assert not any(b"SECRET" in archive.read(name) for name in archive.namelist())
    with pytest.raises(ValueError, match="memory://bucket/run: take the credentials"):
        model.fit(X)


@pytest.mark.parametrize("form", ["memory://me:SECRET@bucket/a.csv", "memory://bucket/a.csv?sig=SECRET"])
def test_a_url_in_the_wrong_place_is_shown_without_credentials(form, capsys):
    for line in (["info", form], ["fit", "a.csv", "-k", form], [form]):
        assert main(line) == 2
        printed = "".join(capsys.readouterr())
        assert "memory://bucket/a.csv" in printed
        assert "SECRET" not in printed


def test_an_error_does_not_show_the_login_of_an_endpoint(memory, failing):
    left = failing("info", [ConnectionError('Could not connect to "http://me:SECRET@endpoint/bucket"')] * 99)
    with pytest.raises(OSError, match="keeps failing") as caught:
        read_table(f"{memory.url}/rows.csv")
    left.clear()
    assert "SECRET" not in str(caught.value)
