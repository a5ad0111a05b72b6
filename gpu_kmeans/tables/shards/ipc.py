"""Arrow's IPC files and streams. Feather is the former, and Hugging Face's datasets are the latter."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from itertools import islice
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import pyarrow as pa
import pyarrow.ipc

from gpu_kmeans.files.downloads import Download
from gpu_kmeans.files.errors import stamp_of
from gpu_kmeans.files.paths import FilePath
from gpu_kmeans.files.remote import RemotePath
from gpu_kmeans.tables.shards.footer import Footer

_FILE_MAGIC = b"ARROW1"
# A cache that held the paths would keep their downloads on the disk.
_remote_footers: WeakKeyDictionary[Download, Footer] = WeakKeyDictionary()


@contextmanager
def _opened(path: FilePath, mapped: bool = True) -> Iterator[pa.NativeFile]:
    """One record batch may hold all of a file's rows, and only a mapping gives a part of it."""
    try:
        with _source(path, mapped) as source:
            yield source
    except pa.ArrowException as error:
        raise ValueError(f"it is damaged, or not an Arrow or Feather 2 file ({error})") from error


def _source(path: FilePath, mapped: bool) -> pa.NativeFile:
    if not isinstance(path, RemotePath):
        return pa.memory_map(str(path)) if mapped else pa.OSFile(str(path))
    content = path.download.mapped() if mapped else path.read_bytes()
    return pa.PythonFile(path.open("rb"), "r") if content is None else pa.BufferReader(pa.py_buffer(content))


def extents(path: FilePath, columns: Sequence[str] | None) -> list[tuple[int, int]]:
    """The whole file, since nothing lists where its columns lie."""
    return [(0, path.stat().st_size)]


def _reader(source: pa.NativeFile, fields: Sequence[int] = ()) -> Any:
    """A reader of the columns at these positions, or of all."""
    source.seek(0)
    is_file = source.read(len(_FILE_MAGIC)) == _FILE_MAGIC
    source.seek(0)
    options = pyarrow.ipc.IpcReadOptions(included_fields=list(fields))
    return (pyarrow.ipc.open_file if is_file else pyarrow.ipc.open_stream)(source, options=options)


def _record_batches(reader: Any, first: int = 0) -> Iterator[pa.RecordBatch]:
    if isinstance(reader, pyarrow.ipc.RecordBatchFileReader):
        return map(reader.get_batch, range(first, reader.num_record_batches))
    return islice(reader, first, None)


def read_whole(path: FilePath) -> pa.Table:
    with _opened(path, mapped=False) as source:
        cells = _reader(source).read_all()
        cells.validate(full=True)  # Arrow trusts a file's offsets, and a damaged one would end the process.
        return cells


def read_footer(path: FilePath) -> Footer:
    if not isinstance(path, RemotePath):
        return _local_footer(path.absolute(), stamp_of(path))
    if path.download not in _remote_footers:
        _remote_footers[path.download] = _count_rows(path)
    return _remote_footers[path.download]


@lru_cache(maxsize=1024)
def _local_footer(path: FilePath, stamp: object) -> Footer:
    return _count_rows(path)


def _count_rows(path: FilePath) -> Footer:
    """The format lists no counts, so this goes through the batches, with the column that is least work to inflate."""
    with _opened(path) as source:
        reader = _reader(source)
        first = next(filter(len, _record_batches(reader)), None)
        if first is None or not first.num_columns:
            return Footer(reader.schema, [], 1)
        sizes = [column.nbytes for column in first.columns]
        counts = list(map(len, _record_batches(_reader(source, [int(np.argmin(sizes))]))))
        return Footer(reader.schema, counts, max(4 * len(sizes), sum(sizes) // len(first)))


def read_batches(path: FilePath, size: int, start: int, columns: Sequence[str] | None) -> Iterator[pa.Table]:
    """The rows from `start` on, `size` at a time, however the file's own batches are cut."""
    footer = read_footer(path)
    starts = np.cumsum([0, *footer.group_rows])
    first = int(np.searchsorted(starts, start, side="right")) - 1
    fields = [] if columns is None else [at for at, name in enumerate(footer.schema.names) if name in columns] or [0]
    skip, held, n_held = start - int(starts[first]), [], 0
    with _opened(path) as source:
        for batch in _record_batches(_reader(source, fields), first):
            rest, skip = batch.slice(skip), 0
            while len(rest):
                held.append(piece := rest.slice(0, size - n_held))
                rest, n_held = rest.slice(len(piece)), n_held + len(piece)
                if n_held == size:
                    yield _joined(held)
                    held, n_held = [], 0
        if held:
            yield _joined(held)


def _joined(batches: list[pa.RecordBatch]) -> pa.Table:
    cells = pa.Table.from_batches(batches)
    cells.validate(full=True)
    return cells
