"""Shards as one table, of which only a batch of rows is ever in memory."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from gpu_kmeans.backends.source import BATCH_BYTES, ConvertedSource, JoinedSource
from gpu_kmeans.files import parquet_shards
from gpu_kmeans.files.array_table import ArrayTable
from gpu_kmeans.files.arrow_table import is_text
from gpu_kmeans.files.shards import ShardNames, find_shards, naming, open_shards
from gpu_kmeans.files.table import Column, Table


class ShardTable(Table):
    """Its columns are judged by its first rows. `matrix` gives a `RowSource`, which reads the files when asked."""

    def __init__(self, names: ShardNames) -> None:
        paths = find_shards(names)
        self._rows: JoinedSource | None = None
        if paths[0].suffix.lower() == ".npy":
            self._rows = open_shards(paths)
            sizes, self._batch_rows = self._rows.sizes, self._rows.batch_rows
        else:
            self._schema, sizes, row_bytes = parquet_shards.survey(paths)
            self._batch_rows = max(1, BATCH_BYTES // row_bytes)
        ends = np.cumsum(sizes).tolist()
        self.files = [(path, slice(end - size, end)) for path, size, end in zip(paths, sizes, ends, strict=True)]
        self._head = next(self._batches(slice(0, ends[-1]), parquet_shards.HEAD_ROWS))
        super().__init__((ends[-1], len(self._head.names)), self._head.header, paths[0])

    def column(self, name: str) -> Column:
        # Numbers written as text could be read one way in one batch and another way in the next.
        text = self._rows is None and is_text(self._head.to_arrow().column(name).type)
        return Column(0, "text") if text else self._head.column(name)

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
        path, rows = next(file for file in self.files if row < file[1].stop)
        return f"row {row - rows.start + 1} of {path}"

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
                    for cells in parquet_shards.batches(path, size, start - rows.start):
                        yield parquet_shards.as_table(
                            cells[: stop - start].select(self._schema.names).cast(self._schema)
                        )
                        if (start := start + len(cells)) >= stop:
                            break
