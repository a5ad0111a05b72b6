"""An object's bytes, fetched in parallel ranges, ahead of their reader, and only once while the disk has room."""

from __future__ import annotations

import errno
import io
import mmap
import os
import threading
from bisect import bisect_right
from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import Future
from itertools import accumulate
from typing import Any

from gpu_kmeans.files import store
from gpu_kmeans.files.disk_cache import DiskCache, Slot, has_room
from gpu_kmeans.files.urls import Url

# A request fetches one range. By `python -m benchmarks stores`, ranges of half this size made a pass a sixth slower.
RANGE_BYTES, LEAST_RANGE_BYTES = 1 << 24, 1 << 16
# An object up to this size is fetched whole, since a request for its header alone would take nearly as long.
SMALL_BYTES = 1 << 22
# The most requests that run at once, and the most bytes that are fetched ahead of a reader.
REQUESTS, AHEAD_BYTES = 16, 1 << 27
# Without room on the disk, the latest ranges stay in memory. It must hold more than those that are fetched ahead.
MEMORY_BYTES = 2 * AHEAD_BYTES


class ChangedError(ValueError):
    def __str__(self) -> str:
        return "it has changed since it was opened"


class _Shared:
    """What the downloads of a process share."""

    def __init__(self) -> None:
        self.lock, self.requests, self.disk = threading.Lock(), threading.Semaphore(REQUESTS), DiskCache()
        self._in_memory: deque[Range] = deque()
        self._memory_bytes = 0

    def hold_in_memory(self, arrived: Range) -> None:
        with self.lock:
            self._in_memory.append(arrived)
            self._memory_bytes += arrived.stop - arrived.start
            while self._memory_bytes > MEMORY_BYTES:
                oldest = self._in_memory.popleft()
                self._memory_bytes -= oldest.stop - oldest.start
                oldest.content = None


_shared = _Shared()
if hasattr(os, "register_at_fork"):  # a child has none of the threads that hold the locks
    os.register_at_fork(after_in_child=_shared.__init__)  # type: ignore[misc]


def check_version(url: Url, entry: store.Entry) -> None:
    now = store.describe(url)
    if now is None:
        raise FileNotFoundError(errno.ENOENT, "It has been deleted since it was opened", str(url))
    if now != entry:
        raise ChangedError


class Range:
    """The bytes that one request fetches."""

    def __init__(self, url: Url, entry: store.Entry, slot: Slot | None, start: int, stop: int) -> None:
        self._url, self._entry, self._slot, self.start, self.stop = url, entry, slot, start, stop
        self.content: Future[bytes | Slot] | None = None
        self._following: Sequence[Range] = ()
        self._has_read_ahead = False

    def precede(self, following: Sequence[Range]) -> None:
        """Fetch those ranges once this one is read."""
        self._following, self._has_read_ahead = following, False

    def begin(self) -> Future[bytes | Slot]:
        with _shared.lock:
            if (content := self.content) is None:
                content = self.content = Future()
                self._has_read_ahead = False
                # A daemon, unlike a pool's threads, does not hold up the exit for bytes that nobody will read.
                threading.Thread(target=self._run, args=[content], name="gpu_kmeans_download", daemon=True).start()
        return content

    def read_into(self, offset: int, out: memoryview) -> None:
        """`offset` counts from the start of this range."""
        arrival = self.begin()
        if not self._has_read_ahead:
            self._has_read_ahead = True
            for later in self._following:
                later.begin()
        content = arrival.result()
        if isinstance(content, bytes):
            out[:] = memoryview(content)[offset : offset + len(out)]
        elif content.file.read_into(content.offset + self.start + offset, out) != len(out):
            raise OSError(errno.EIO, "Its copy on the local disk is cut short", str(self._url))

    def _run(self, result: Future[bytes | Slot]) -> None:
        try:
            with _shared.requests:
                content = self._fetch()
                if self._slot is not None and self._slot.keep(self.start, content):
                    return result.set_result(self._slot)
            _shared.hold_in_memory(self)
            result.set_result(content)
        except Exception as error:
            self.content = None  # a later read tries again
            result.set_exception(error)

    def _fetch(self) -> bytes:
        """If the object is still the one that was opened, so were the bytes that came before that answer."""
        try:
            content = store.download(self._url, self.start, self.stop, self._entry.st_size)
        except OSError as error:
            if error.errno != errno.EIO:  # a range may lie beyond the end of a new object
                check_version(self._url, self._entry)
            raise
        check_version(self._url, self._entry)
        if len(content) != self.stop - self.start:
            raise OSError(errno.EIO, "The store sent another range of it than was asked for", str(self._url))
        return content


class WholeRange(Range):
    """All of an object. One answer cannot mix two versions, so the first needs no second request to check it."""

    _is_first_fetch = True

    def _fetch(self) -> bytes:
        if self._is_first_fetch:
            self._is_first_fetch = False
            content = store.download(self._url, 0, self.stop + 1, self.stop)  # one more byte shows if it has grown
            if len(content) == self.stop:
                return content
        return super()._fetch()


class Download:
    """One version of an object. Its ranges do not overlap, and are made as reads and plans first cover them.

    With `is_copy`, another process may have read the object already, and this one must get the same bytes.
    """

    def __init__(self, url: Url, entry: store.Entry, *, is_copy: bool = False) -> None:
        self._is_copy = is_copy
        self._url, self._entry, self.size, self.process = url, entry, entry.st_size, os.getpid()
        self._ranges: list[Range] = []
        self._lock = threading.Lock()
        self._slot: Slot | None = None

    def ranges(self, start: int, stop: int, *, padded: bool = False) -> list[Range]:
        """Those that cover these bytes. With `padded`, a new one may go on beyond them."""
        found, stop = [], min(stop, self.size)
        with self._lock:
            if not self._ranges:
                self._slot = _shared.disk.slot(self.size)
                if 0 < self.size <= SMALL_BYTES and self._has_room(self.size):
                    kind = Range if self._is_copy else WholeRange
                    self._ranges.append(kind(self._url, self._entry, self._slot, 0, self.size))
            at = bisect_right(self._ranges, start, key=lambda each: each.stop)
            while start < stop:
                gap_end = self._ranges[at].start if at < len(self._ranges) else self.size
                if start < gap_end:
                    wanted = max(stop, start + self._least_bytes(at, start)) if padded else stop
                    end = min(wanted, start + RANGE_BYTES, gap_end)
                    self._ranges.insert(at, Range(self._url, self._entry, self._slot, start, end))
                found.append(self._ranges[at])
                start, at = self._ranges[at].stop, at + 1
        return found

    def _has_room(self, n_bytes: int) -> bool:
        return self._slot is not None and has_room(self._slot.file.folder, n_bytes)

    def _least_bytes(self, at: int, start: int) -> int:
        """Small reads that follow one another get ranges that double."""
        follows = at > 0 and self._ranges[at - 1].stop == start
        return max(LEAST_RANGE_BYTES, 2 * (start - self._ranges[at - 1].start) if follows else 0)

    def read_into(self, start: int, out: memoryview) -> int:
        """Fill `out`, or as much of it as the object has bytes for. Returns how many those are."""
        stop = max(start, min(start + len(out), self.size))
        for each in _in_parallel(self.ranges(start, stop, padded=True)):
            low, high = max(start, each.start), min(stop, each.stop)
            each.read_into(low - each.start, out[low - start : high - start])
        return stop - start

    def mapped(self) -> mmap.mmap | None:
        """The whole object, or None if the disk has no room for it."""
        ranges = self.ranges(0, self.size)
        absent = sum(each.stop - each.start for each in ranges if each.content is None)
        if not ranges or self._slot is None or (absent and not self._has_room(absent)):
            return None
        if any(isinstance(each.begin().result(), bytes) for each in _in_parallel(ranges)):
            return None
        return self._slot.file.map(self._slot.offset, self.size)

    def check_unchanged(self) -> None:
        check_version(self._url, self._entry)


def ahead_of(ranges: Sequence[Range], first: int) -> Sequence[Range]:
    """Those from number `first` on that may be fetched together."""
    near = ranges[first : first + REQUESTS]
    return near[: bisect_right(list(accumulate(each.stop - each.start for each in near)), AHEAD_BYTES)]


def _in_parallel(ranges: Sequence[Range]) -> Iterator[Range]:
    """Each in turn, while those after it are being fetched."""
    for number, each in enumerate(ranges):
        for near in ahead_of(ranges, number):
            near.begin()
        yield each


class DownloadReader(io.RawIOBase):
    """A download as a file."""

    def __init__(self, download: Download) -> None:
        self._download, self._position = download, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        position = offset + (0, self._position, self._download.size)[whence]
        if position < 0:
            raise OSError(errno.EINVAL, os.strerror(errno.EINVAL))
        self._position = position
        return position

    def readinto(self, buffer: Any) -> int:
        count = self._download.read_into(self._position, memoryview(buffer).cast("B"))
        self._position += count
        return count

    def readall(self) -> bytes:
        return self.read(max(0, self._download.size - self._position))
