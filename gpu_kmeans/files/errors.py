"""Errors while a file is read: they name it, and one that changes meanwhile is an error."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def unchanged(path: Path, stamp: tuple[int, int] | None = None) -> Iterator[None]:
    """Raise a ValueError if the file is written to during the block, or has been since it had `stamp`."""
    stamp = stamp or stamp_of(path)

    def check() -> None:
        if stamp_of(path) != stamp:
            raise ValueError("it has changed since it was opened")

    check()
    try:
        yield
    finally:
        check()  # also after an error, which a half-written file explains


@contextmanager
def naming(path: Path) -> Iterator[None]:
    """Name the file in whatever goes wrong with it."""
    try:
        yield
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from error
    except OSError as error:
        if error.errno is None:
            raise ValueError(f"{path}: it is damaged, or not what its name says ({error})") from error
        raise OSError(error.errno, error.strerror, str(path)) from error


def stamp_of(path: Path) -> tuple[int, int]:
    """The size and the time of the last write."""
    status = path.stat()
    return status.st_size, status.st_mtime_ns
