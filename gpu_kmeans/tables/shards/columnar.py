"""Parquet and Arrow files as shards, of which only the chosen columns are read."""

from __future__ import annotations

import threading
import warnings
from collections.abc import Collection, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from types import ModuleType

import numpy as np
import pyarrow as pa
import pyarrow.compute

from gpu_kmeans.backends.staging import READERS
from gpu_kmeans.datasets.source import require_exact, stored_type
from gpu_kmeans.files.errors import naming
from gpu_kmeans.files.paths import FilePath
from gpu_kmeans.files.remote import RemotePath, map_files, read_ahead
from gpu_kmeans.tables.arrow_table import ArrowTable
from gpu_kmeans.tables.column_types import is_text
from gpu_kmeans.tables.columns import choose_columns
from gpu_kmeans.tables.folders import PARTITION, partition_columns
from gpu_kmeans.tables.shards import ipc, parquet
from gpu_kmeans.tables.shards.file_shard import FileShard, FileShards
from gpu_kmeans.tables.shards.footer import Footer
from gpu_kmeans.tables.suffixes import shard_format
from gpu_kmeans.tables.table import feature_names, some_names
from gpu_kmeans.tables.vectors import element_type

HEAD_ROWS = 1000


def _reader(path: FilePath) -> ModuleType:
    """Both have the same four functions. Hive's Parquet files have no extension."""
    return ipc if shard_format(path) == "Arrow" else parquet


def read_footer(path: FilePath) -> Footer:
    return _reader(path).read_footer(path)


def _named_footer(path: FilePath) -> Footer:
    with naming(path):
        return read_footer(path)


def read_columns_ahead(paths: Sequence[FilePath], columns: Sequence[str] | None) -> None:
    """Say that a pass over these columns of the files comes next."""
    remote = [path for path in paths if isinstance(path, RemotePath)]
    read_ahead((path, start, stop) for path in remote for start, stop in _reader(path).extents(path, columns))


def read_columnar(paths: Sequence[FilePath], source: FilePath) -> ArrowTable:
    """One file, or all those of the folder `source`, whole."""
    parts, added = [], set()
    for path, partitions in zip(paths, [{}] if source.is_file() else partition_columns(paths), strict=True):
        cells = _reader(path).read_whole(path)
        added |= set(partitions) - set(cells.column_names)
        parts.append(_with_partitions(cells, partitions))
    cells = parts[0] if len(parts) == 1 else pa.concat_tables(parts, promote_options="permissive")
    return as_table(cells, added, source)


def _with_partitions(cells: pa.Table, partitions: Mapping[str, pa.Scalar]) -> pa.Table:
    for name, value in partitions.items():
        if name not in cells.column_names:
            cells = cells.append_column(name, pa.repeat(value, cells.num_rows))
    return cells


def batches(
    path: FilePath,
    size: int,
    start: int = 0,
    columns: Sequence[str] | None = None,
    partitions: Mapping[str, pa.Scalar] | None = None,
) -> Iterator[pa.Table]:
    """The rows from `start` on, at most `size` at a time."""
    for cells in _reader(path).read_batches(path, size, start, columns):
        yield _with_partitions(cells, partitions or {})


def survey(paths: Sequence[FilePath]) -> tuple[pa.Schema, list[int], int]:
    """From the footers: a schema that every file's columns fit, each file's rows, and the most bytes of a mean row."""
    schema, sizes, row_bytes = None, [], 1
    for path, footer in zip(paths, map_files(_named_footer, paths), strict=True):
        with naming(path):
            own = footer.schema
            sizes.append(sum(footer.group_rows))
            if not sizes[-1]:
                continue
            if schema is not None and (odd := set(own.names) ^ set(schema.names)):
                raise ValueError(f"it differs from the shards before it in having or lacking the column {min(odd)!r}")
            try:
                schema = pa.unify_schemas([own] if schema is None else [schema, own], promote_options="permissive")
            except pa.ArrowException as error:
                raise ValueError(f"its columns do not go with those of the shards before it ({error})") from None
            row_bytes = max(row_bytes, footer.row_bytes)
    if schema is None:
        raise ValueError("None of the shards has any rows.")
    return schema, sizes, row_bytes


def as_table(
    cells: pa.Table, partitions: Collection[str] = (), path: FilePath | None = None, header: Sequence[str] | None = None
) -> ArrowTable:
    remarks = {position: PARTITION for position, name in enumerate(cells.column_names) if name in partitions}
    return ArrowTable(cells, header or cells.column_names, path, remarks=remarks)


def _chosen_columns(head: ArrowTable) -> list[str]:
    names, left_out = choose_columns(head)
    if left_out:
        warnings.warn(f"open_shards leaves out {some_names(list(left_out))}: give it columns to choose", stacklevel=1)
    return names


class Cursor:
    """Where the last read ended. A set of shards shares one, so that one file is open and one batch is held."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.path: FilePath | None = None
        self.start, self.rows = 0, np.empty((0, 0))
        self.rest: Iterator[pa.Table] = iter(())

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return Cursor, ()


class ColumnarShard(FileShard):
    """Some `columns` of a file. Without any, those that hold its measurements."""

    sequential = True

    def __init__(
        self, path: FilePath, columns: Sequence[str] | None, cursor: Cursor, partitions: Mapping[str, pa.Scalar]
    ) -> None:
        self.columns, self._cursor = columns, cursor
        self._partitions = {} if columns is None else partitions  # they are never chosen unasked
        super().__init__(path)

    def _read_header(self) -> tuple[tuple[int, int], np.dtype]:
        sizes = read_footer(self.path).group_rows
        self.group_ends = np.cumsum(sizes, dtype=np.int64)
        if not sum(sizes):
            return (0, 0), np.dtype(np.float64)
        head = as_table(next(batches(self.path, HEAD_ROWS, partitions=self._partitions)))
        names = _chosen_columns(head) if self.columns is None else [head.find(name) for name in self.columns]
        kinds = head.to_arrow().select(names).schema.types
        for name, kind in zip(names, kinds, strict=True):
            if is_text(kind) or not head.column(name).width:
                raise ValueError(f"column {name!r} does not hold numbers ({head.column(name).remark or 'text'})")
        self.columns, self._fields = names, [(head.header or head.names)[head.positions[name]] for name in names]
        self.feature_names = feature_names(names, [head.column(name).width for name in names])
        rows, values = head.matrix(names), {element_type(kind) for kind in kinds}
        fields = zip(self._fields, kinds, strict=True)
        self._wide_integers = [field for field, kind in fields if element_type(kind) in (pa.int64(), pa.uint64())]
        narrow = values in ({pa.int8()}, {pa.uint8()})
        return (sum(sizes), rows.shape[1]), stored_type(values.pop().to_pandas_dtype() if narrow else rows.dtype)

    def extents(self) -> list[tuple[int, int]]:
        with self.reading():
            return _reader(self.path).extents(self.path, self._fields)

    def check_exact(self) -> None:
        if not self._wide_integers:
            return
        with self.reading():
            for cells in batches(self.path, self.batch_rows, 0, self._wide_integers, self._partitions):
                for name in self._wide_integers:
                    column = cells[name]
                    while hasattr(column.type, "value_field"):
                        column = pyarrow.compute.list_flatten(column)
                    if pa.types.is_integer(column.type):
                        require_exact(column.drop_null().to_numpy(), f"column {name!r}")

    def read_into(self, start: int, out: np.ndarray) -> None:
        # Whole row groups need nothing of the last read and leave nothing for the next, so any thread may take them.
        whole = (start == 0 or start in self.group_ends) and start + len(out) in self.group_ends
        cursor = Cursor() if whole else self._cursor
        with cursor.lock, self.reading():
            groups = np.searchsorted(self.group_ends, [cursor.start + len(cursor.rows), start], side="right")
            if cursor.path is not self.path or start < cursor.start or groups[0] < groups[1]:
                cursor.start, cursor.rows = start, cursor.rows[:0]
                cursor.rest = batches(self.path, self.batch_rows, start, self._fields, self._partitions)
            cursor.path = None  # should this read fail, the next starts afresh
            while len(out):
                while start >= cursor.start + len(cursor.rows):
                    cursor.start += len(cursor.rows)
                    cursor.rows = self._numbers(next(cursor.rest), cursor.start)
                part = cursor.rows[start - cursor.start :][: len(out)]
                out[: len(part)] = part
                start, out = start + len(part), out[len(part) :]
            cursor.path = self.path

    def _numbers(self, cells: pa.Table, start: int) -> np.ndarray:
        table = as_table(cells.select(self._fields))
        if sum(table.column(name).width for name in table.names) != self.shape[1]:
            raise ValueError(f"from row {start} on, most rows do not have {self.shape[1]} numbers")
        rows = table.matrix(table.names)
        if self.dtype.kind != "f" and np.isnan(rows).any():  # integers have no NaN to stand for a gap
            raise ValueError(f"row {start + np.isnan(rows).any(axis=1).argmax()} has missing values")
        return rows


class ColumnarShards(FileShards):
    """The first file with any rows decides the columns, which the others must have under the same names."""

    def __init__(self, paths: Sequence[FilePath], columns: Sequence[str] | None) -> None:
        cursor, partitions, edges = Cursor(), partition_columns(paths), [0]
        columns = [columns] if isinstance(columns, str) else columns
        shards: list[ColumnarShard] = []
        while len(shards) < len(paths) and not (shards and len(shards[-1])):
            shards.append(ColumnarShard(paths[len(shards)], columns, cursor, partitions[len(shards)]))
        chosen, rest = shards[-1].columns, slice(len(shards), None)
        shards += map_files(lambda path, own: ColumnarShard(path, chosen, cursor, own), paths[rest], partitions[rest])
        for shard in shards:
            edges += (edges[-1] + shard.group_ends).tolist()
        super().__init__(shards, list(map(str, paths)))
        self._edges = np.array(edges)

    def read_into(self, start: int, out: np.ndarray) -> None:
        """The whole row groups of a long read are shared out among threads. Its two ends are read here, in order."""
        edges = self._edges[(self._edges >= start) & (self._edges <= start + len(out))] - start
        count = min(pa.cpu_count(), READERS, len(out) // self.batch_rows, len(edges) - 1)
        read = super().read_into
        if count < 2:
            return read(start, out)
        cuts = edges[np.arange(count + 1) * (len(edges) - 1) // count].tolist()
        with ThreadPoolExecutor(count) as pool:
            middle = pool.map(lambda run: read(start + run[0], out[slice(*run)]), pairwise(cuts))
            read(start, out[: cuts[0]])
            read(start + cuts[-1], out[cuts[-1] :])
            list(middle)
