"""Shards as one table, of which only a batch of rows is ever in memory."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from gpu_kmeans.datasets.source import BATCH_BYTES, ConvertedSource, JoinedSource
from gpu_kmeans.files.errors import naming
from gpu_kmeans.files.paths import FilePath
from gpu_kmeans.tables.array_table import ArrayTable
from gpu_kmeans.tables.column_types import is_text
from gpu_kmeans.tables.folders import partition_columns
from gpu_kmeans.tables.identifiers import why_label
from gpu_kmeans.tables.shards import columnar
from gpu_kmeans.tables.shards.finding import ShardNames, find_arrays
from gpu_kmeans.tables.shards.opening import open_arrays, open_shards
from gpu_kmeans.tables.suffixes import is_columnar
from gpu_kmeans.tables.table import EMPTY, Column, Table, file_rows

_SEARCH_ROWS = 1 << 14


class ShardTable(Table):
    """Its columns are judged by its first rows. `matrix` gives a `RowSource`, which reads the files when asked."""

    def __init__(self, names: ShardNames) -> None:
        arrays = find_arrays(names)
        paths = [path for path, _ in arrays]
        self._rows: JoinedSource | None = None
        if not is_columnar(paths[0]):
            self._rows = open_arrays(arrays)
            sizes, self._batch_rows = self._rows.sizes, self._rows.batch_rows
        else:
            stored, sizes, row_bytes = columnar.survey(paths)
            self._batch_rows = max(1, BATCH_BYTES // row_bytes)
            self._partitions = dict(zip(paths, partition_columns(paths), strict=True))
            self._added = {
                name: value for name, value in self._partitions[paths[0]].items() if name not in stored.names
            }
            fields = [pa.field(name, value.type) for name, value in self._added.items()]
            self._schema = pa.schema([*stored, *fields], stored.metadata)
        self.files = file_rows(paths, sizes)
        self._head = next(self._batches(slice(0, sum(sizes)), columnar.HEAD_ROWS))
        super().__init__((sum(sizes), len(self._head.names)), self._head.header, paths[0])
        self._columns: dict[str, Column] = {}

    def column(self, name: str) -> Column:
        if self._rows is not None:
            return self._head.column(name)
        if name not in self._columns:
            self._columns[name] = self._judge(name)
        return self._columns[name]

    def _judge(self, name: str) -> Column:
        column, field = self._head.column(name), self._schema.field(self.positions[name])
        if column.remark == EMPTY.remark:  # so far, but its values may begin further down
            later = (part for path in self.paths for part in columnar.batches(path, _SEARCH_ROWS, 0, [field.name]))
            filled = (cells for part in later if len(cells := part.drop_null()))
            column = next((columnar.as_table(cells).column(name) for cells in filled), column)
        if not is_text(self._head.to_arrow().column(name).type) or not column.width:
            return column
        # Numbers written as text could be read one way in one batch and another way in the next.
        if column.remark or why_label(self._head, name):
            return Column(0, column.remark or "text", doubtful=column.doubtful)
        return Column(0, "numbers stored as text, which shards cannot have", doubtful=True)

    def matrix(self, names: Sequence[str]) -> Any:
        source: Any = self._rows
        if source is None:
            source = open_shards(self.paths, columns=names)
        elif tuple(names) != self.names:
            chosen = [self.positions[name] for name in names]
            source = ConvertedSource(source, partial(np.take, indices=chosen, axis=1))
        return source[:] if source.shape[1] == 1 else source  # one number a row is no more than the labels

    def sample(self, name: str) -> np.ndarray:
        return self._head.sample(name)

    def cell(self, row: int, name: str) -> object:
        if row < self._head.n_rows:
            return self._head.cell(row, name)
        return next(self._batches(slice(row, row + 1), self._batch_rows)).cell(0, name)

    def describe_row(self, row: int) -> str:
        return self._describe_row_in_file(row)

    def to_arrow(self) -> pa.Table:
        return pa.concat_tables(part.to_arrow() for part in self.parts(slice(0, self.n_rows)))

    def parts(self, rows: slice, names: Sequence[str] | None = None) -> Iterator[Table]:
        """With `names`, Parquet and Arrow give those columns alone, and the others are not read."""
        if self._rows is None:
            paths = [path for path, own in self.files if own.start < rows.stop and rows.start < own.stop]
            fields = [self._schema.names[self.positions[name]] for name in names] if names else None
            columnar.read_columns_ahead(paths, fields)
        return self._batches(rows, self._batch_rows, names)

    def _batches(self, wanted: slice, size: int, names: Sequence[str] | None = None) -> Iterator[Table]:
        for path, rows in self.files:
            start, stop = max(wanted.start, rows.start), min(wanted.stop, rows.stop)
            if self._rows is not None:
                yield from (ArrayTable(self._rows[at : min(at + size, stop)]) for at in range(start, stop, size))
            elif start < stop:
                with naming(path):
                    yield from self._column_batches(path, start - rows.start, stop - start, size, names)

    def _column_batches(
        self, path: FilePath, start: int, count: int, size: int, names: Sequence[str] | None
    ) -> Iterator[Table]:
        schema = self._schema
        if names:
            schema = pa.schema([schema.field(self.positions[name]) for name in names], schema.metadata)
        for cells in columnar.batches(path, size, start, schema.names if names else None, self._partitions[path]):
            own = cells.slice(0, min(count, len(cells))).select(schema.names).cast(schema)
            yield columnar.as_table(own, self._added, header=names or None)
            if (count := count - len(cells)) <= 0:
                break
