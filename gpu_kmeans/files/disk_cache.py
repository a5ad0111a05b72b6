"""Local disk for what has been downloaded. Its files have no names, so even a killed process leaves none behind."""

from __future__ import annotations

import mmap
import os
import shutil
import tempfile
import threading
import weakref
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

# This much of the disk stays free, or a tenth of it if that is less.
RESERVE_BYTES = 1 << 33
# Objects share a file up to this size, since one each would take too many descriptors. It is freed with its last.
FILE_BYTES = 1 << 34


def scratch_folder() -> str | None:
    """The folder for temporary files, unless it is in memory, as /tmp often is. None if there is no other."""
    with suppress(OSError):  # a read-only container may have none
        for folder in (tempfile.gettempdir(), "/var/tmp"):
            if os.access(folder, os.W_OK) and not _is_in_memory(Path(folder).resolve()):
                return folder
    return None


def _is_in_memory(folder: Path) -> bool:
    try:
        lines = Path("/proc/self/mounts").read_text(errors="replace").splitlines()
    except OSError:
        return False
    kinds = {Path(mount): kind for _, mount, kind, *_ in map(str.split, lines)}
    return next((kinds[each] for each in (folder, *folder.parents) if each in kinds), None) in ("tmpfs", "ramfs")


class CacheFile:
    """A temporary file that any thread may read and write."""

    def __init__(self, folder: str) -> None:
        self.folder, self.size = folder, 0
        self._file = tempfile.TemporaryFile(dir=folder, buffering=0)  # noqa: SIM115
        self._position_lock = threading.Lock()  # for Windows, which reads and writes only at the file's position
        weakref.finalize(self, self._file.close)

    def write(self, offset: int, content: bytes) -> int:
        if hasattr(os, "pwrite"):
            return os.pwrite(self._file.fileno(), content, offset)
        with self._position_lock:
            self._file.seek(offset)
            return self._file.write(content)

    def read_into(self, offset: int, out: memoryview) -> int:
        if hasattr(os, "preadv"):
            return os.preadv(self._file.fileno(), [out], offset)
        with self._position_lock:
            self._file.seek(offset)
            return self._file.readinto(out)

    def map(self, offset: int, n_bytes: int) -> mmap.mmap:
        return mmap.mmap(self._file.fileno(), n_bytes, access=mmap.ACCESS_READ, offset=offset)


class Slot(NamedTuple):
    """An object's part of a sparse `CacheFile`. It takes room only where it is written."""

    file: CacheFile
    offset: int

    def keep(self, start: int, content: bytes) -> bool:
        """Whether there was room."""
        with suppress(OSError):
            if has_room(self.file.folder, len(content)):
                return self.file.write(self.offset + start, content) == len(content)
        return False


class DiskCache:
    """Gives out slots. A file lives only as long as one of its slots is held."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._latest: weakref.ref[CacheFile] | None = None

    def slot(self, n_bytes: int) -> Slot | None:
        """None if there is no disk."""
        with self._lock:
            file = None if self._latest is None else self._latest()
            if file is None or file.size >= FILE_BYTES:
                if (folder := scratch_folder()) is None:
                    return None
                try:
                    file = CacheFile(folder)
                except OSError:
                    return None
                self._latest = weakref.ref(file)
            slot = Slot(file, file.size)
            file.size += n_bytes + -n_bytes % mmap.ALLOCATIONGRANULARITY  # where a mapping can start
        return slot


def has_room(folder: str, n_bytes: int) -> bool:
    usage = shutil.disk_usage(folder)
    return usage.free - n_bytes >= min(RESERVE_BYTES, usage.total // 10)
