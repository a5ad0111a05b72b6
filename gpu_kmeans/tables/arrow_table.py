"""A table held by Arrow: typed columns from Parquet or a DataFrame, or the text cells of a delimited file."""

from __future__ import annotations

import copy
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from itertools import accumulate

import numpy as np
import pyarrow as pa

from gpu_kmeans.files.paths import FilePath
from gpu_kmeans.tables.column_types import MOST_PLACEHOLDERS, Reading, is_text, judge_text, judge_typed, read_text
from gpu_kmeans.tables.numbers import AmbiguousNumberError, NumberStyle, filled, is_blank, is_number, shared_mark
from gpu_kmeans.tables.table import INDEX, Column, Table, quoted
from gpu_kmeans.tables.vectors import float_type, is_vector, to_floats, vector_matrix


class ArrowTable(Table):
    def __init__(
        self,
        cells: pa.Table,
        header: Sequence[str] | None,
        path: FilePath | None = None,
        notes: Sequence[str] = (),
        *,
        delimiter: str | None = None,
        decimal: str | None = None,
        remarks: Mapping[int, str] | None = None,
    ) -> None:
        super().__init__(cells.shape, header, path, notes)
        self.delimiter, self.remarks = delimiter, remarks or {}
        self._cells = pa.table([_decoded(column) for column in cells.columns], names=list(self.names))
        self._cells = self._cells.replace_schema_metadata(cells.schema.metadata)
        if any("[ns" in str(kind) and not pa.types.is_timestamp(kind) for kind in cells.schema.types):
            _load_pandas()
        self._samples = {name: self._take_sample(name) for name in self.names}
        self._columns: dict[str, Column] = {}
        self._readings: dict[str, Reading] = {}
        self._sample_numbers: dict[str, np.ndarray] = {}
        # The last column of text that was converted alone, as the search for totals does. The next matrix reuses it.
        self._converted: dict[str, np.ndarray] = {}
        for name, sample in self._samples.items():
            judged = judge_text(sample) if is_text(sample.type) else (judge_typed(sample), None)
            self._columns[name], self._readings[name] = judged

        indexes = (cells.schema.pandas_metadata or {}).get("index_columns", ())
        labels = {name: INDEX for name in indexes if isinstance(name, str) and name in self._columns}
        labels |= {self.names[position]: remark for position, remark in self.remarks.items()}
        for name, remark in labels.items():
            self._columns[name] = replace(self._columns[name], remark=remark, doubtful=False)

        styles = {name: style for name, style in self._readings.items() if isinstance(style, NumberStyle)}
        self._told_mark = decimal
        self._shown_mark = shared_mark(style.mark for style in styles.values())
        self.decimal = decimal or self._shown_mark or "."

    def column(self, name: str) -> Column:
        return self._columns[name]

    def matrix(self, names: Sequence[str]) -> np.ndarray:
        cells = self._cells.select(list(names))
        edges = [0, *accumulate(self.column(name).width for name in names)]
        matrix = np.empty((self.n_rows, edges[-1]), np.result_type(*map(float_type, cells.schema.types)))
        batches, converted = cells.to_batches(), self._converted

        def convert(batch: pa.RecordBatch, start: int) -> None:
            block = matrix[start : start + batch.num_rows]
            for index, name in enumerate(names):
                if name in converted:
                    numbers = converted[name][start : start + batch.num_rows]
                else:
                    numbers = self._numbers(name, batch.column(index))
                block[:, edges[index] : edges[index + 1]] = numbers

        starts = [0, *accumulate(batch.num_rows for batch in batches)]
        with ThreadPoolExecutor(pa.cpu_count()) as pool:
            each = pool.map if len(batches) > 1 else map
            list(each(self._reading, names))  # Once for a column, and not in every thread.
            list(each(convert, batches, starts))
        alone = matrix.shape[1] == 1 and is_text(cells.schema.types[0])
        self._converted = {names[0]: matrix.copy()} if alone else {}
        return matrix

    def sample(self, name: str) -> np.ndarray:
        if name not in self._sample_numbers:
            self._sample_numbers[name] = self._numbers(name, self._samples[name])[:, 0]
        return self._sample_numbers[name]

    def cell(self, row: int, name: str) -> object:
        return python_value(self._cells.column(name)[row])

    def to_arrow(self) -> pa.Table:
        return self._cells

    def parts(self, rows: slice, names: Sequence[str] | None = None) -> Iterator[Table]:
        part = copy.copy(self)
        part._cells, part._converted = self._cells[rows], {}
        part.n_rows = part._cells.num_rows
        yield part

    def filter(self, kept: np.ndarray) -> ArrowTable:
        """The rows of a mask, with their columns judged afresh."""
        return ArrowTable(
            self._cells.filter(kept),
            self.header,
            self.path,
            self.notes,
            delimiter=self.delimiter,
            decimal=self._told_mark,
            remarks=self.remarks,
        )

    def expecting_numbers(self, names: Iterable[str]) -> Table:
        unread = [name for name in names if not self.column(name).width and not self.column(name).doubtful]
        # Many different words are a spelling that is not understood, and not gaps.
        texts = [name for name in unread if is_text(self._samples[name].type) and self._has_few_words(name)]
        table = copy.copy(self)
        table._columns = self._columns | dict.fromkeys(texts, Column(1))
        table._readings = self._readings | dict.fromkeys(texts, NumberStyle())
        return table

    def _has_few_words(self, name: str) -> bool:
        words = [cell for cell in _filled(self._samples[name]).unique().to_pylist() if not is_number(cell)]
        return len(words) <= MOST_PLACEHOLDERS

    def _take_sample(self, name: str) -> pa.Array:
        column = self._cells.column(name)
        sample = pa.concat_arrays([chunk for run in self.sample_runs for chunk in column[run].chunks])
        if len(sample) == self.n_rows or _is_filled(python_value(sample[0])) or len(_filled(sample)):
            return sample
        # A column that is nearly empty is judged by the cells that it does have.
        return pa.concat_arrays([_filled(chunk)[: len(sample)] for chunk in column.chunks])

    def _reading(self, name: str) -> Reading:
        """How a column's text is read. All its cells settle a decimal mark that its sample does not show."""
        style = self._readings[name]
        if not isinstance(style, NumberStyle) or (style.mark and self._told_mark in (None, style.mark)):
            return style
        try:
            mark = self._told_mark or style.settle_mark(self._cells.column(name), self._shown_mark, self.delimiter)
        except AmbiguousNumberError as error:
            raise AmbiguousNumberError(
                f"column {name!r} holds {quoted(str(error))}, which could have decimals or thousands: "
                "name the decimal mark with --decimal . or --decimal ,"
            ) from None
        self._readings[name] = style = replace(style, mark=mark)
        return style

    def _numbers(self, name: str, cells: pa.Array) -> np.ndarray:
        """One block of a numeric column, with a row for each cell."""
        if is_text(cells.type):
            return read_text(cells, self._reading(name), self.column(name).width)
        return vector_matrix(cells, self.column(name).width) if is_vector(cells.type) else to_floats(cells)[:, None]


def python_value(cell: pa.Scalar) -> object:
    """Nanoseconds become text, as Python's own types cannot hold them."""
    return (cell.cast(pa.string()) if getattr(cell.type, "unit", None) == "ns" else cell).as_py()


def _load_pandas() -> None:
    """Arrow spells nanoseconds in durations and lists through pandas, which the command line starts without."""
    with suppress(ImportError):
        pa.array([0]).to_pandas()


def _decoded(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Categories and string views as plain values, which every Arrow function takes."""
    if pa.types.is_dictionary(column.type):
        chunks = [_decoded(pa.chunked_array([chunk.dictionary])).take(chunk.indices) for chunk in column.chunks]
        return pa.chunked_array([piece for chunk in chunks for piece in chunk.chunks])
    return column.cast(pa.large_string()) if pa.types.is_string_view(column.type) else column


def _is_filled(cell: object) -> bool:
    return cell is not None and not is_blank(str(cell))


def _filled(cells: pa.Array) -> pa.Array:
    return (filled(cells) if is_text(cells.type) else cells).drop_null()
