"""How a finished file gets its name: by a rename on a disk, by one copy on a mounted bucket, by an upload."""

from __future__ import annotations

import errno
import os
import secrets
import shutil
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from gpu_kmeans.files.disk_cache import scratch_folder
from gpu_kmeans.files.remote import RemotePath

_COPY_BYTES = 1 << 20


@contextmanager
def replacing(target: Path | RemotePath) -> Iterator[Path]:
    """A local file to write in any way, whose content `target` gets if the block succeeds."""
    if isinstance(target, RemotePath):
        with _staging() as temporary:
            yield temporary
            target.upload(temporary)
    elif is_like_a_disk(target):
        with _renaming(target) as temporary:
            yield temporary
    else:
        with _staging() as temporary:
            yield temporary
            _copy(temporary, target)


def try_writing(target: Path | RemotePath) -> None:
    """Raise the OSError that writing would. Only a trial tells: permissions say nothing of a bucket's policy."""
    if isinstance(target, Path):
        is_like_a_disk(target)
        return
    trial = target.with_name(_temporary_name(target))
    with _staging() as empty:
        trial.upload(empty)
    with suppress(PermissionError):  # a role may be allowed to write and not to delete
        trial.unlink(missing_ok=True)


def is_like_a_disk(target: Path) -> bool:
    """Whether a file beside `target` can be changed in place and renamed, which most mounted buckets refuse."""
    trial, renamed = (target.with_name(_temporary_name(target)) for _ in range(2))
    try:
        trial.write_bytes(b"0")
        try:
            with trial.open("r+b", buffering=0) as file:
                file.write(b"1")
            trial.replace(renamed)
        except OSError as error:
            if error.errno in (errno.ENOSPC, errno.EDQUOT):
                raise
            if target.exists():  # a mount may refuse to overwrite as well
                trial.write_bytes(b"2")
            return False
        return True
    finally:
        for path in (trial, renamed):
            with suppress(OSError):
                path.unlink()


def remove_leftovers(target: Path) -> None:
    """Remove what killed writers of `target` have left. No other process may be writing it."""
    target = target.resolve()
    for leftover in target.parent.glob(f"{_temporary_prefix(target)}*.tmp"):
        leftover.unlink(missing_ok=True)


@contextmanager
def _renaming(target: Path) -> Iterator[Path]:
    # In the same folder, because only a rename within one file system is atomic.
    temporary = target.with_name(_temporary_name(target))
    try:
        temporary.touch(exist_ok=False)
        if target.exists():
            with suppress(OSError):  # a mounted bucket has no modes to set
                shutil.copymode(target, temporary)
        yield temporary
        _flush(temporary, os.O_WRONLY)  # or a power cut could leave the new name on an empty file
        temporary.replace(target)
        with suppress(OSError):  # Windows and some network file systems cannot flush a folder
            _flush(target.parent, os.O_RDONLY)
    finally:
        temporary.unlink(missing_ok=True)


@contextmanager
def _staging() -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="gpu-kmeans-", dir=scratch_folder()) as folder:
        temporary = Path(folder, "output.tmp")
        temporary.touch()
        yield temporary


def _copy(source: Path, target: Path) -> None:
    """Forwards, and through one descriptor. The mount uploads the file as it is closed."""
    is_new = not target.exists()
    try:
        with source.open("rb") as content, target.open("wb") as file:
            shutil.copyfileobj(content, file, _COPY_BYTES)
            file.flush()
            os.fsync(file.fileno())
    except BaseException:
        if is_new:  # otherwise the mount may still have the old object
            with suppress(OSError):
                target.unlink()
        raise


def _temporary_name(target: Path | RemotePath) -> str:
    return f"{_temporary_prefix(target)}{secrets.token_hex(6)}.tmp"


def _temporary_prefix(target: Path | RemotePath) -> str:
    return f".gpu-kmeans-{zlib.crc32(os.fsencode(target.name)):08x}-"


def _flush(path: Path, mode: int) -> None:
    descriptor = os.open(path, mode)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
