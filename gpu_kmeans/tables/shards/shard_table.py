"""Shards as one table, of which only a batch of rows is ever in memory."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from gpu_kmeans.datasets.source import BATCH_BYTES, ConvertedSource, JoinedSource
from gpu_kmeans.files.errors import naming
from gpu_kmeans.tables.array_table import ArrayTable
from gpu_kmeans.tables.column_types import is_text
from gpu_kmeans.tables.folders import partition_columns
from gpu_kmeans.tables.identifiers import why_label
from gpu_kmeans.tables.shards import parquet
from gpu_kmeans.tables.shards.finding import ShardNames, find_shards
from gpu_kmeans.tables.shards.opening import open_shards
from gpu_kmeans.tables.table import EMPTY, Column, Table, file_rows

_SEARCH_ROWS = 1 << 14


class ShardTable(Table):
    """Its columns are judged by its first rows. `matrix` gives a `RowSource`, which reads the files when asked."""

    def __init__(self, names: ShardNames) -> None:
        paths = find_shards(names)
        self._rows: JoinedSource | None = None
        if paths[0].suffix.lower() == ".npy":
            self._rows = open_shards(paths)
            sizes, self._batch_rows = self._rows.sizes, self._rows.batch_rows
        else:
            stored, sizes, row_bytes = parquet.survey(paths)
            self._batch_rows = max(1, BATCH_BYTES // row_bytes)
            self._partitions = dict(zip(paths, partition_columns(paths), strict=True))
            self._added = {
                name: value for name, value in self._partitions[paths[0]].items() if name not in stored.names
            }
            fields = [pa.field(name, value.type) for name, value in self._added.items()]
            self._schema = pa.schema([*stored, *fields], stored.metadata)
        self.files = file_rows(paths, sizes)
        self._head = next(self._batches(slice(0, sum(sizes)), parquet.HEAD_ROWS))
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
            later = (part for path in self.paths for part in parquet.batches(path, _SEARCH_ROWS, 0, [field.name]))
            filled = (cells for part in later if len(cells := part.drop_null()))
            column = next((parquet.as_table(cells).column(name) for cells in filled), column)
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
        return next(self.parts(slice(row, row + 1))).cell(0, name)

    def describe_row(self, row: int) -> str:
        return self._describe_row_in_file(row)

    def to_arrow(self) -> pa.Table:
        return pa.concat_tables(part.to_arrow() for part in self.parts(slice(0, self.n_rows)))

    def parts(self, rows: slice) -> Iterator[Table]:
        return self._batches(rows, self._batch_rows)

    def _batches(self, wanted: slice, size: int) -> Iterator[Table]:
        for path, rows in self.files:
            start, stop = max(wanted.start, rows.start), min(wanted.stop, rows.stop)
            if self._rows is not None:
                yield from (ArrayTable(self._rows[at : min(at + size, stop)]) for at in range(start, stop, size))
            elif start < stop:
                with naming(path):
                    for cells in parquet.batches(path, size, start - rows.start, None, self._partitions[path]):
                        own = cells[: stop - start].select(self._schema.names).cast(self._schema)
                        yield parquet.as_table(own, self._added)
                        if (start := start + len(cells)) >= stop:
                            break
