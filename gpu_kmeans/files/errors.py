"""Errors while a file is read: they name it, and one that changes meanwhile is an error."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from gpu_kmeans.files.downloads import ChangedError
from gpu_kmeans.files.paths import FilePath
from gpu_kmeans.files.remote import RemotePath


@contextmanager
def unchanged(path: FilePath, stamp: tuple[int, object] | None = None) -> Iterator[None]:
    """Raise a ValueError if the file is written to during the block, or has been since it had `stamp`."""
    stamp = stamp or stamp_of(path)

    def check() -> None:
        if stamp_of(path) != stamp:
            raise ChangedError

    check()
    try:
        yield
    finally:
        check()  # also after an error, which a half-written file explains


@contextmanager
def naming(path: FilePath) -> Iterator[None]:
    """Name the file in whatever goes wrong with it."""
    try:
        yield
    except ValueError as error:
        cause = _failed_request(error, path) if isinstance(path, RemotePath) else None
        if isinstance(cause, OSError):
            raise cause from None
        raise ValueError(f"{path}: {cause or error}") from error
    except OSError as error:
        if error.errno is None:
            raise ValueError(f"{path}: it is damaged, or not what its name says ({error})") from error
        raise OSError(error.errno, error.strerror, str(path)) from error


def _failed_request(error: BaseException | None, path: RemotePath) -> BaseException | None:
    """The store's error behind another. `zipfile`, for one, takes any failed read for damage."""
    while error is not None:
        if isinstance(error, ChangedError) or (isinstance(error, OSError) and error.filename == str(path)):
            return error
        error = error.__context__
    return None


def stamp_of(path: FilePath) -> tuple[int, object]:
    """The size and the time of the last write. A remote path keeps its first, and checks each range as it comes."""
    if isinstance(path, RemotePath):
        return path.stat().st_size, path.stat().version
    status = path.stat()
    return status.st_size, status.st_mtime_ns
