"""How a finished file gets its name: by a rename on a disk, by one copy on a mounted bucket, by an upload."""

from __future__ import annotations

import errno
import os
import secrets
import shutil
import tempfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from typing import NamedTuple

from gpu_kmeans.files.disk_cache import scratch_folder
from gpu_kmeans.files.remote import RemotePath

_COPY_BYTES = 1 << 20


class Abilities(NamedTuple):
    """What a folder allows. A mounted bucket may allow neither."""

    edits: bool  # changing a file in place
    renames: bool

    @property
    def is_like_a_disk(self) -> bool:
        return self.edits and self.renames


@contextmanager
def replacing(target: Path | RemotePath) -> Iterator[Path]:
    """A local file to write in any way, whose content `target` gets if the block succeeds."""
    if isinstance(target, RemotePath):
        with _staging() as temporary:
            yield temporary
            target.upload(temporary)
        return
    abilities = abilities_at(target)
    with _renaming(target) if abilities.renames else nullcontext(target) as destination:
        if abilities.is_like_a_disk:
            yield destination
            _flush(destination, os.O_WRONLY)  # or a power cut could leave the new name on an empty file
        else:
            with _staging() as temporary:
                yield temporary
                _copy(temporary, destination)


def try_writing(target: Path | RemotePath) -> None:
    """Raise the OSError that writing would. Only a trial tells: permissions say nothing of a bucket's policy."""
    if isinstance(target, Path):
        abilities_at(target)
        return
    trial = target.with_name(_temporary_name(target))
    with _staging() as empty:
        trial.upload(empty)
    with suppress(PermissionError):  # a role may be allowed to write and not to delete
        trial.unlink(missing_ok=True)


def abilities_at(target: Path) -> Abilities:
    """Found by trial, on a file beside `target`."""
    trial, renamed = (target.with_name(_temporary_name(target)) for _ in range(2))

    def edit() -> None:
        with trial.open("r+b", buffering=0) as file:
            file.write(b"1")

    try:
        trial.write_bytes(b"0")
        abilities = Abilities(_is_allowed(edit), _is_allowed(lambda: trial.replace(renamed)))
        if not abilities.renames and target.exists():  # a mount may refuse to overwrite as well
            trial.write_bytes(b"2")
        return abilities
    finally:
        for path in (trial, renamed):
            with suppress(OSError):
                path.unlink()


def _is_allowed(operation: Callable[[], object]) -> bool:
    try:
        operation()
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            raise
        return False
    return True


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
