"""Stores that the tests make themselves: an S3 server and a web server on loopback, and fsspec's memory."""

import errno
import io
import itertools
import os
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from types import SimpleNamespace
from zlib import crc32

import fsspec
import pytest

from benchmarks.s3_server import pointed_at, s3_server, why_unavailable
from gpu_kmeans.files import downloads, store
from tests.datasets.conftest import windows_of  # noqa: F401
from tests.storage.conftest import always_saving  # noqa: F401
from tests.storage.test_kills import start  # noqa: F401

_numbers = itertools.count()


class Bucket:
    """An empty bucket, which a test reaches behind the product's back."""

    def __init__(self, system, scheme):
        self.system, self.name = system, f"bucket-{next(_numbers)}"
        self.url = f"{scheme}://{self.name}"
        system.mkdir(self.name)

    def put(self, key, content):
        self.system.pipe_file(f"{self.name}/{key}", content)
        return f"{self.url}/{key}"

    def put_folder(self, folder, key):
        for path in folder.rglob("*"):
            if path.is_file():
                self.put(f"{key}/{path.relative_to(folder).as_posix()}", path.read_bytes())
        return f"{self.url}/{key}"

    def get(self, key):
        return self.system.cat_file(f"{self.name}/{key}")

    def delete(self, key):
        self.system.rm_file(f"{self.name}/{key}")

    def names(self):
        return [name.partition(f"{self.name}/")[2] for name in self.system.find(self.name)]


@pytest.fixture(scope="session")
def s3_endpoint():
    if reason := why_unavailable():
        pytest.skip(reason)
    with s3_server() as endpoint:
        yield endpoint


@pytest.fixture(scope="module")
def s3_system(s3_endpoint):
    with pointed_at(s3_endpoint) as system:
        yield system


@pytest.fixture
def s3(s3_system):
    return Bucket(s3_system, "s3")


@pytest.fixture
def memory():
    bucket = Bucket(fsspec.filesystem("memory"), "memory")
    yield bucket
    bucket.system.rm(bucket.name, recursive=True)


@pytest.fixture(params=["memory", "s3"])
def bucket(request):
    return request.getfixturevalue(request.param)


@pytest.fixture(autouse=True)
def quick_retries(monkeypatch):
    monkeypatch.setattr(store, "RETRY_SECONDS", (0, 0, 0))


@pytest.fixture
def small_ranges(monkeypatch):
    """So that small objects take many requests."""
    sizes = {"RANGE_BYTES": 1 << 14, "LEAST_RANGE_BYTES": 1 << 10, "AHEAD_BYTES": 1 << 16, "MEMORY_BYTES": 1 << 17}
    for name, size in (sizes | {"SMALL_BYTES": 1 << 11}).items():
        monkeypatch.setattr(downloads, name, size)


@pytest.fixture
def fetched(monkeypatch):
    """The (name, start, stop) of every range that is asked for."""
    found, download = [], store.download

    def note(url, low, high, size):
        found.append((url.key.rpartition("/")[2], low, high))
        return download(url, low, high, size)

    monkeypatch.setattr(store, "download", note)
    return found


@pytest.fixture
def web(monkeypatch):
    """A server of `files` that ignores ranges. It first answers with each status in `failures`."""
    pytest.importorskip("aiohttp")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    site = SimpleNamespace(files={}, failures=[], asked=[])

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            site.asked.append(self.path)
            content = site.files.get(self.path.partition("?")[0][1:])
            if site.failures or content is None:
                return self.send_error(site.failures.pop(0) if site.failures else 404)
            self.send_response(200)
            self.send_header("Content-Length", len(content))
            self.send_header("ETag", crc32(content))
            self.end_headers()
            if self.command == "GET":
                self.wfile.write(content)

        do_HEAD = do_GET

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        site.host = f"127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield site
        server.shutdown()


@pytest.fixture
def mount(tmp_path, monkeypatch):
    """A folder with a mounted bucket's limits: a file is written once, from its start, and never renamed."""
    folder, open_path, replace = tmp_path / "mount", Path.open, os.replace
    folder.mkdir()

    class Forwards(io.FileIO):
        def seek(self, *_):
            raise OSError(errno.EINVAL, "out-of-order write")

    def limited_open(path, mode="r", *arguments, **options):
        if not path.is_relative_to(folder) or mode in ("r", "rb"):
            return open_path(path, mode, *arguments, **options)
        if mode != "wb":
            raise PermissionError(errno.EPERM, "Operation not permitted")
        return Forwards(path, mode)

    def limited_replace(source, target):
        if Path(target).is_relative_to(folder):
            raise OSError(errno.ENOSYS, "Function not implemented")
        replace(source, target)

    monkeypatch.setattr(Path, "open", limited_open)
    for name in ("replace", "rename"):
        monkeypatch.setattr(os, name, limited_replace)
    return folder
