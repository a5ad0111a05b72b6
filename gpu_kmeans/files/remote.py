"""A path in an object store."""

from __future__ import annotations

import errno
import io
import os
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import Any, Literal, TypeVar

from gpu_kmeans.files import downloads, store
from gpu_kmeans.files.downloads import Download, DownloadReader
from gpu_kmeans.files.urls import Url

T = TypeVar("T")


class RemotePath:
    """A URL with the methods of a `Path` that this package uses. As text it has no credentials.

    It stands for the version of the object that it first saw, and keeps what it has read of that. It is no
    `os.PathLike`, so nothing can take it for a local file.
    """

    def __init__(self, url: Url, entry: store.Entry | None = None, is_copy: bool = False) -> None:
        self.url, self._entry = url, entry
        self._download: Download | None = None if entry is None else Download(url, entry, is_copy=is_copy)

    def __reduce__(self) -> tuple[type, tuple[Url, store.Entry | None, bool]]:
        return RemotePath, (self.url, self._entry, True)

    def __str__(self) -> str:
        return str(self.url)

    def __repr__(self) -> str:
        return f"RemotePath({str(self)!r})"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, RemotePath) and self.url == other.url

    def __hash__(self) -> int:
        return hash(self.url)

    def __truediv__(self, name: str) -> RemotePath:
        return self.with_key(f"{self.url.key}/{name}" if self.url.key else name)

    @property
    def parts(self) -> tuple[str, ...]:
        return (f"{self.url.scheme}://", *filter(None, self.url.key.split("/")))

    @property
    def name(self) -> str:
        return self.url.key.rpartition("/")[2]

    @property
    def stem(self) -> str:
        return PurePosixPath(self.name).stem

    @property
    def suffix(self) -> str:
        return PurePosixPath(self.name).suffix

    @property
    def parent(self) -> RemotePath:
        return self.with_key(self.url.key.rpartition("/")[0])

    @property
    def parents(self) -> list[RemotePath]:
        """Up to the bucket."""
        return [self.parent, *self.parent.parents] if self.parent.url.key else []

    def with_key(self, key: str) -> RemotePath:
        return RemotePath(replace(self.url, key=key))

    def with_name(self, name: str) -> RemotePath:
        return self.parent / name

    def with_suffix(self, suffix: str) -> RemotePath:
        return self.with_name(self.stem + suffix)

    def resolve(self) -> RemotePath:
        return self

    absolute = expanduser = resolve

    def exists(self) -> bool:
        return self._look_up() is not None

    def is_file(self) -> bool:
        return self.exists() and self.stat().is_file

    def is_dir(self) -> bool:
        return self.exists() and not self.stat().is_file

    def stat(self) -> store.Entry:
        if (entry := self._look_up()) is None:
            raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), str(self))
        return entry

    def _look_up(self) -> store.Entry | None:
        if self._entry is None:
            self._entry = store.describe(self.url)
        return self._entry

    def glob(self, pattern: str) -> list[RemotePath]:
        return [RemotePath(url, entry) for url, entry in store.search(self.url, pattern).items()]

    def rglob(self, pattern: str) -> list[RemotePath]:
        return self.glob(f"**/{pattern}")

    @property
    def download(self) -> Download:
        if not self.stat().is_file:
            raise IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR), str(self))
        if self._download is None:
            self._download = Download(self.url, self.stat())
        elif self._download.process != os.getpid():  # a fork has lost the threads
            self._download = Download(self.url, self.stat(), is_copy=True)
        return self._download

    def open(self, mode: Literal["rb"]) -> io.BufferedReader:
        return io.BufferedReader(DownloadReader(self.download))

    def read_bytes(self) -> bytes:
        with self.open("rb") as file:
            return file.read()

    def upload(self, file: Path) -> None:
        """Make this the content of a local file."""
        self._entry = self._download = None
        store.upload(file, self.url)

    def unlink(self, missing_ok: Literal[True]) -> None:
        self._entry = self._download = None
        with suppress(FileNotFoundError):
            store.delete(self.url)


def read_ahead(extents: Iterable[tuple[Path | RemotePath, int, int]]) -> None:
    """Say which bytes will be read, in order, as (file, start, stop). Reading any then fetches the next as well."""
    remote = ((path, start, stop) for path, start, stop in extents if isinstance(path, RemotePath))
    ranges = list(dict.fromkeys(each for path, start, stop in remote for each in path.download.ranges(start, stop)))
    for number, each in enumerate(ranges):
        each.precede(downloads.ahead_of(ranges, number + 1))


def read_whole_ahead(paths: Iterable[Path | RemotePath]) -> None:
    """`read_ahead` for files that will be read from start to end."""
    read_ahead((path, 0, path.stat().st_size) for path in paths if isinstance(path, RemotePath) and path.is_file())


def map_files(function: Callable[..., T], paths: Sequence[Any], *others: Iterable[Any]) -> list[T]:
    """`map`, in threads if any of the paths is remote, since a request spends most of its time waiting."""
    if len(paths) < 2 or not any(isinstance(path, RemotePath) for path in paths):
        return list(map(function, paths, *others))
    with ThreadPoolExecutor(downloads.REQUESTS) as pool:
        return list(pool.map(function, paths, *others))
