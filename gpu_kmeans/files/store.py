"""Every request to an object store, through fsspec. A passing error is retried, and a lasting one names the object."""

from __future__ import annotations

import errno
import glob
import os
import time
from collections.abc import Callable
from dataclasses import replace
from datetime import datetime
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from gpu_kmeans.files.urls import Url, redacted_within

T = TypeVar("T")

RETRY_SECONDS = (0.25, 0.5, 1, 2, 4, 8)
# Some stores' libraries retry too, so a request that has been failing for this long is not made again.
PATIENCE_SECONDS = 30
# What stores call the mark that changes with an object's content, the surest first.
_VERSION_FIELDS = ("generation", "ETag", "etag", "Last-Modified", "last_modified", "mtime", "modify", "created")
_EXTRAS = {"s3": "s3", "s3a": "s3", "gs": "gcs", "gcs": "gcs"}
_LASTING = {
    FileNotFoundError: errno.ENOENT,
    PermissionError: errno.EACCES,
    IsADirectoryError: errno.EISDIR,
    NotADirectoryError: errno.ENOTDIR,
    NotImplementedError: errno.ENOTSUP,
    ValueError: errno.EINVAL,
}


class Entry(NamedTuple):
    """What a store says of an object or a folder."""

    is_file: bool
    st_size: int
    version: str | None  # None if the store has no such mark


def describe(url: Url) -> Entry | None:
    """None if there is nothing at `url`."""

    def ask(system: Any, key: str) -> Entry:
        details = system.info(key)
        if details["type"] == "file" and details["size"] is None:  # a web server need not say
            details["size"] = len(system.cat_file(key))
        return _entry(details)

    try:
        return _request(url, ask)
    except FileNotFoundError:
        return None


def search(folder: Url, pattern: str) -> dict[Url, Entry]:
    """What matches a glob below the folder."""
    if folder.is_web:  # fsspec would follow the links on a page
        return {}

    def ask(system: Any, key: str) -> dict[Url, Entry]:
        system.invalidate_cache()  # or the folders below this one could keep their earlier listings
        prefix = key.rstrip("/") + "/"
        found = system.glob(glob.escape(prefix) + pattern, detail=True)
        # A name that ends in a slash is the empty object that a store's console makes for a folder.
        names = [name for name in found if name.startswith(prefix) and not name.endswith("/")]
        return {replace(folder, key=f"{folder.key}/{name[len(prefix) :]}"): _entry(found[name]) for name in names}

    try:
        return _request(folder, ask)
    except FileNotFoundError:
        return {}


def download(url: Url, start: int, stop: int, size: int) -> bytes:
    """A range of an object of `size` bytes. It may be of another length if the object has changed."""
    content = _request(url, lambda system, key: system.cat_file(key, start=start, end=stop))
    return content[start:stop] if len(content) == size else content  # a plain web server ignores ranges


def upload(file: Path, url: Url) -> None:
    """An object store shows the new object once it is whole, and the old one until then."""
    _request(url, lambda system, key: system.put_file(str(file), key))


def delete(url: Url) -> None:
    _request(url, lambda system, key: system.rm_file(key))


def _entry(details: dict[str, Any]) -> Entry:
    mark = next((details[name] for name in _VERSION_FIELDS if details.get(name)), None)
    # A listing and a look-up may spell one mark differently.
    version = None if mark is None else str(mark.timestamp() if isinstance(mark, datetime) else mark).strip('"')
    return Entry(details["type"] != "directory", details.get("size") or 0, version)


def _request(url: Url, ask: Callable[[Any, str], T]) -> T:
    """`ask(file system, key)`, made again while it fails in a way that may pass."""
    pauses, first_failure = list(RETRY_SECONDS), None
    while True:
        try:
            system, key = _connect(url)
            system.invalidate_cache(key)  # fsspec would answer from an earlier listing
            return ask(system, key)
        except ImportError:
            raise
        except Exception as error:  # each store's library has its own kinds
            number = _lasting_errno(error)
            first_failure = first_failure or time.monotonic()
            if number or not pauses or time.monotonic() - first_failure > PATIENCE_SECONDS:
                failure = OSError(number or errno.EIO, _reason(error, number, url), str(url))
                break
        time.sleep(pauses.pop(0))
    raise failure  # out here, so that no traceback leads to the library's own error, which may quote the URL


def _connect(url: Url) -> tuple[Any, str]:
    import fsspec  # local files do without it

    for protocol in url.scheme.split("::"):
        try:
            fsspec.get_filesystem_class(protocol)
        except ValueError:
            raise NotImplementedError(f"fsspec knows no {protocol}://") from None
        except ImportError as error:
            cure = f'run pip install ".[{_EXTRAS[protocol]}]" in the clone' if protocol in _EXTRAS else error
            raise ImportError(f"{url} needs a package that is missing: {cure}") from None
    return fsspec.url_to_fs(url.with_secrets())


def _lasting_errno(error: BaseException) -> int | None:
    """The number of an error that would only come again. None for one that may pass."""
    cause = error.__cause__ or error  # fsspec reports every failure of a web server as a missing file
    status = getattr(cause, "status", None) or getattr(cause, "code", None)
    if isinstance(status, int) and 400 <= status < 600:
        if status in (408, 429) or status >= 500:
            return None
        return {401: errno.EACCES, 403: errno.EACCES, 404: errno.ENOENT}.get(status, errno.EINVAL)
    if isinstance(error, FileNotFoundError) and type(cause).__module__.startswith("aiohttp"):
        return None
    if isinstance(error, OSError) and error.errno == errno.EINVAL:
        return errno.EINVAL
    if "Credential" in type(error).__name__:
        return errno.EACCES
    return next((number for kind, number in _LASTING.items() if isinstance(error, kind)), None)


def _reason(error: BaseException, number: int | None, url: Url) -> str:
    """The library's words may quote any part of the URL, in any encoding, so they go if it holds secrets."""
    if isinstance(error, FileNotFoundError):
        error = error.__cause__ or error
    words = str(getattr(error, "strerror", None) or error)
    # A redirect can lead to a signed URL, and an endpoint or a proxy can have a login.
    if url.has_secrets or not words or "?" in words or redacted_within(words) != words:
        words = f"{type(error).__name__} {getattr(error, 'status', '')}".strip()
    return f"{os.strerror(number) if number else 'The store keeps failing'} ({words})"
