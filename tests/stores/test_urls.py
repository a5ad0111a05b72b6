"""Names and URLs. Nothing here makes a request."""

import os
import pickle
import subprocess
import sys
from pathlib import Path

import pytest

from gpu_kmeans.files.paths import as_path, format_of
from gpu_kmeans.tables.array_names import split_name


@pytest.mark.parametrize(
    ("url", "shown"),
    [
        ("s3://bucket/rows.npy", "s3://bucket/rows.npy"),
        ("s3://bucket/part-?.npy", "s3://bucket/part-?.npy"),
        ("s3://bucket/a@b:c/rows.npy", "s3://bucket/a@b:c/rows.npy"),
        ("http://host:9000/a@b/rows.npy", "http://host:9000/a@b/rows.npy"),
        ("abfs://container@account/rows.npy", "abfs://container@account/rows.npy"),
        ("sftp://me:SECRET@host:22/rows.npy", "sftp://host:22/rows.npy"),
        ("sftp://me@work:SECRET@host/rows.npy", "sftp://host/rows.npy"),
        ("sftp://me:SECRET@SECRET@host/rows.npy", "sftp://host/rows.npy"),
        ("sftp://me:SECRET?a=SECRET@host/rows.npy", "sftp://host/rows.npy"),
        ("s3://KEY:SECRET/SECRET+@bucket/rows.npy", "s3://bucket/rows.npy"),
        ("https://SECRET@host/rows.npy", "https://host/rows.npy"),
        ("https://host/rows.npy?SECRET", "https://host/rows.npy"),
        ("https://host/rows.npy?to=a:b@c&sig=SECRET", "https://host/rows.npy"),
        ("https://host?to=a:b@c&sig=SECRET/rows.npy", "https://host"),
        ("s3://bucket/rows.npy?X-Amz-Signature=SECRET/a.b", "s3://bucket/rows.npy"),
        ("zip://rows.npy::https://me:SECRET@host/all.zip", "zip://rows.npy"),
    ],
)
def test_a_url_is_shown_without_credentials_and_used_with_them(url, shown):
    path = as_path(url)
    assert str(path) == shown
    assert "SECRET" not in repr([path, path.url, path.parent, path.parts])
    assert pickle.loads(pickle.dumps(path)).url.with_secrets() == url


def test_a_url_has_the_parts_of_a_path():
    path = as_path("https://host/a/rows.CSV.gz?sig=x.npy")
    assert (path.name, path.stem, format_of(path)) == ("rows.CSV.gz", "rows.CSV", ".csv")
    assert list(map(str, path.parents)) == ["https://host/a", "https://host"]
    assert as_path("s3://bucket/a/") / "b" == as_path("s3://bucket/a/b")
    assert split_name("s3://bucket/a.h5:group/rows") == (as_path("s3://bucket/a.h5"), "group/rows")
    with pytest.raises(TypeError):
        os.fspath(path)


def test_local_names_stay_local(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert as_path(f"file://{tmp_path}/rows.npy") == tmp_path / "rows.npy"
    assert as_path("C:/rows.npy") == Path("C:/rows.npy")
    assert split_name("a.h5:/group/rows") == (Path("a.h5"), "/group/rows")
    Path("notes:").mkdir()
    assert as_path("notes:/rows.npy") == Path("notes:/rows.npy")


def test_a_url_that_a_path_has_mangled_is_explained():
    with pytest.raises(ValueError, match="give it as a string") as caught:
        as_path(Path("sftp://me:SECRET@host/rows.npy"))
    assert "SECRET" not in str(caught.value)


def test_local_files_do_without_fsspec(tmp_path):
    program = (
        "import sys, numpy; from gpu_kmeans.files.paths import atomic_output; from gpu_kmeans import open_shards\n"
        "with atomic_output(sys.argv[1]) as path, path.open('wb') as file: numpy.save(file, numpy.eye(3))\n"
        "open_shards(sys.argv[1])[:]; assert 'fsspec' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", program, tmp_path / "rows.npy"], check=True)
