"""Parquet files, decoded a batch at a time, however large their row groups are."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import pyarrow as pa
import pyarrow.parquet

from gpu_kmeans.files.downloads import LEAST_RANGE_BYTES
from gpu_kmeans.files.paths import FilePath
from gpu_kmeans.files.remote import RemotePath
from gpu_kmeans.tables.shards.footer import Footer

# For each column that is read. Without it, Arrow loads a row group's column whole.
BUFFER_BYTES = 1 << 14


@contextmanager
def _opened(path: FilePath, whole: bool = False) -> Iterator[pyarrow.parquet.ParquetFile]:
    try:
        with (
            _source(path, whole) as source,
            pyarrow.parquet.ParquetFile(source, buffer_size=0 if whole else BUFFER_BYTES, pre_buffer=whole) as file,
        ):
            yield file
    except pa.ArrowException as error:
        raise ValueError(f"it is damaged, or not a Parquet file ({error})") from error


def _source(path: FilePath, whole: bool) -> AbstractContextManager[Any]:
    """A whole file is read by Arrow's own threads, which must not call Python: that can hang the process's exit."""
    if not isinstance(path, RemotePath):
        return nullcontext(path)
    return pa.BufferReader(path.read_bytes()) if whole else path.open("rb")


def extents(path: FilePath, columns: Sequence[str] | None) -> list[tuple[int, int]]:
    """Where the chunks of these columns lie. Two that are close together count as one, which saves a request."""
    with _opened(path) as file:
        footer, leaves = file.metadata, file.reader.column_paths
    wanted = [at for at, names in enumerate(leaves) if columns is None or names[0] in columns]
    found: list[tuple[int, int]] = []
    for group in map(footer.row_group, range(footer.num_row_groups)):
        for chunk in map(group.column, wanted):
            start = chunk.dictionary_page_offset or chunk.data_page_offset
            stop = start + chunk.total_compressed_size
            if found and 0 <= start - found[-1][1] < LEAST_RANGE_BYTES:
                start = found.pop()[0]
            found.append((start, stop))
    return found


def read_whole(path: FilePath) -> pa.Table:
    with _opened(path, whole=True) as file:
        return file.read()


def read_footer(path: FilePath) -> Footer:
    with _opened(path) as file:
        schema, groups = file.schema_arrow, list(map(file.metadata.row_group, range(file.num_row_groups)))
    row_bytes = 1
    if group := next((each for each in groups if each.num_rows), None):
        # Counted by values, since dictionaries and runs can make the bytes on disk far fewer.
        n_values = sum(group.column(column).num_values for column in range(group.num_columns))
        row_bytes = max(4 * n_values, group.total_byte_size) // group.num_rows
    return Footer(schema, [each.num_rows for each in groups], row_bytes)


def read_batches(path: FilePath, size: int, start: int, columns: Sequence[str] | None) -> Iterator[pa.Table]:
    """The rows from `start` on. Those before it in its row group have to be decoded too."""
    with _opened(path) as file:
        for group in range(file.num_row_groups):
            if start >= (count := file.metadata.row_group(group).num_rows):
                start -= count
                continue
            # One group at a time, since Arrow holds on to what it has read until its reader ends.
            for batch in file.iter_batches(size, [group], columns, use_threads=False):
                if start < len(batch):
                    yield pa.table(batch.slice(start))
                start = max(0, start - len(batch))
