"""Parquet files, decoded a batch at a time, however large their row groups are."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet

from gpu_kmeans.tables.shards.footer import Footer

# For each column that is read. Without it, Arrow loads a row group's column whole.
BUFFER_BYTES = 1 << 14


@contextmanager
def _opened(path: Path, whole: bool = False) -> Iterator[pyarrow.parquet.ParquetFile]:
    try:
        with pyarrow.parquet.ParquetFile(path, buffer_size=0 if whole else BUFFER_BYTES, pre_buffer=whole) as file:
            yield file
    except pa.ArrowException as error:
        raise ValueError(f"it is damaged, or not a Parquet file ({error})") from error


def read_whole(path: Path) -> pa.Table:
    with _opened(path, whole=True) as file:
        return file.read()


def read_footer(path: Path) -> Footer:
    with _opened(path) as file:
        schema, groups = file.schema_arrow, list(map(file.metadata.row_group, range(file.num_row_groups)))
    row_bytes = 1
    if group := next((each for each in groups if each.num_rows), None):
        # Counted by values, since dictionaries and runs can make the bytes on disk far fewer.
        n_values = sum(group.column(column).num_values for column in range(group.num_columns))
        row_bytes = max(4 * n_values, group.total_byte_size) // group.num_rows
    return Footer(schema, [each.num_rows for each in groups], row_bytes)


def read_batches(path: Path, size: int, start: int, columns: Sequence[str] | None) -> Iterator[pa.Table]:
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
