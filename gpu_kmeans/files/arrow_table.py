"""A table held by Arrow: typed columns from Parquet or a DataFrame, or the text cells of a delimited file."""

from __future__ import annotations

import copy
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import accumulate
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gpu_kmeans.files.layout import quoted
from gpu_kmeans.files.spelling import AmbiguousNumberError, NumberStyle, filled, is_blank, is_number
from gpu_kmeans.files.table import EMPTY, Column, Table


class ArrowTable(Table):
    def __init__(
        self,
        cells: pa.Table,
        header: Sequence[str] | None,
        path: Path | None = None,
        notes: Sequence[str] = (),
        *,
        delimiter: str | None = None,
        decimal: str | None = None,
    ) -> None:
        super().__init__(cells.shape, header, path, notes)
        self.delimiter = delimiter
        self._cells = pa.table([_decoded(column) for column in cells.columns], names=list(self.names))
        self._cells = self._cells.replace_schema_metadata(cells.schema.metadata)
        self._samples = {name: self._take_sample(name) for name in self.names}
        self._columns: dict[str, Column] = {}
        self._styles: dict[str, NumberStyle] = {}
        for name, sample in self._samples.items():
            self._columns[name] = self._judge_text(name) if is_text(sample.type) else _judge_typed(sample)
        for name in (cells.schema.pandas_metadata or {}).get("index_columns", ()):
            if isinstance(name, str) and name in self._columns:
                self._columns[name] = replace(self._columns[name], remark="an index")
        # The decimal mark of the whole file settles a column that shows none of its own.
        marks = {style.mark for style in self._styles.values() if style.mark}
        shared_mark = decimal or (marks.pop() if len(marks) == 1 else None)
        self.decimal = shared_mark or "."
        # Semicolons come from the countries where 1.234 is over a thousand.
        self._styles = {
            name: replace(style, mark=decimal or style.mark or shared_mark, doubt_points=delimiter == ";")
            for name, style in self._styles.items()
        }

    def column(self, name: str) -> Column:
        return self._columns[name]

    def matrix(self, names: Sequence[str]) -> np.ndarray:
        cells = self._cells.select(list(names))
        edges = [0, *accumulate(self.column(name).width for name in names)]
        matrix = np.empty((self.n_rows, edges[-1]), np.result_type(*map(_float_type, cells.schema.types)))
        batches = cells.to_batches()

        def convert(batch: pa.RecordBatch, start: int) -> None:
            block = matrix[start : start + batch.num_rows]
            for index, name in enumerate(names):
                block[:, edges[index] : edges[index + 1]] = self._numbers(name, batch.column(index))

        starts = [0, *accumulate(batch.num_rows for batch in batches)]
        with ThreadPoolExecutor(pa.cpu_count()) as pool:
            list((pool.map if len(batches) > 1 else map)(convert, batches, starts))
        return matrix

    def sample(self, name: str) -> np.ndarray:
        return self._numbers(name, self._samples[name])[:, 0]

    def cell(self, row: int, name: str) -> object:
        return self._cells.column(name)[row].as_py()

    def to_arrow(self) -> pa.Table:
        return self._cells

    def expecting_numbers(self, names: Iterable[str]) -> Table:
        texts = [name for name in names if name not in self._styles and is_text(self._samples[name].type)]
        shown = self.decimal if any(style.mark for style in self._styles.values()) else None
        table = copy.copy(self)
        table._columns = self._columns | dict.fromkeys(texts, Column(1))
        table._styles = self._styles | dict.fromkeys(texts, NumberStyle(shown, doubt_points=self.delimiter == ";"))
        return table

    def _take_sample(self, name: str) -> pa.Array:
        column = self._cells.column(name)
        sample = pa.concat_arrays([chunk for run in self.sample_runs for chunk in column[run].chunks])
        if len(sample) == self.n_rows or _is_filled(sample[0].as_py()) or len(_filled(sample)):
            return sample
        # A column that is nearly empty is judged by the cells that it does have.
        return pa.concat_arrays([_filled(chunk)[: len(sample)] for chunk in column.chunks])

    def _judge_text(self, name: str) -> Column:
        cells = self._samples[name]
        style = NumberStyle.of_bare(cells)
        if style is None:
            cells = _filled(cells)
            if not len(cells):
                self._styles[name] = NumberStyle()
                return EMPTY
            style = NumberStyle.of(cells)
            if 2 * style.count_numbers(cells) < len(cells):
                return Column(0, _describe_text(cells))
        self._styles[name] = style
        return Column(1, "codes with leading zeros" if style.mark is None and _are_padded(cells) else None)

    def _numbers(self, name: str, cells: pa.Array) -> np.ndarray:
        """One block of a numeric column, with a row for each cell."""
        if _is_list(cells.type):
            return _embeddings(cells, self.column(name).width)
        if not is_text(cells.type):
            return _floats(cells)[:, None]
        try:
            return self._styles[name].parse(cells)[:, None]
        except AmbiguousNumberError as error:
            raise AmbiguousNumberError(
                f"column {name!r} holds {quoted(str(error))}, which could have decimals or thousands: "
                "name the decimal mark with --decimal . or --decimal ,"
            ) from None


def is_text(kind: pa.DataType) -> bool:
    return pa.types.is_string(kind) or pa.types.is_large_string(kind)


def _is_list(kind: pa.DataType) -> bool:
    return pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind)


def _is_numeric(kind: pa.DataType) -> bool:
    return pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind)


def _decoded(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Categories and string views as plain values, which every Arrow function takes."""
    if pa.types.is_dictionary(column.type):
        return column.cast(column.type.value_type)
    return column.cast(pa.large_string()) if pa.types.is_string_view(column.type) else column


def _is_filled(cell: object) -> bool:
    return cell is not None and not is_blank(str(cell))


def _filled(cells: pa.Array) -> pa.Array:
    return (filled(cells) if is_text(cells.type) else cells).drop_null()


def _are_padded(cells: pa.Array) -> bool:
    """Whether zeros bring the cells to one length. A stray 012 among other numbers is only a spelling."""
    if not pc.any(pc.match_substring_regex(cells, "^0[0-9]{2,}$")).as_py():
        return False
    return 10 * pc.mode(pc.utf8_length(cells))[0]["count"].as_py() > 9 * len(cells)


def _describe_text(cells: pa.Array) -> str:
    """Text that a person may have meant as numbers, such as 12 kg, gets an example."""
    if not pc.any(pc.match_substring_regex(cells, r"^\W*[0-9]")).as_py():
        return "text"
    example = min(cells.to_pylist(), key=is_number)
    return f"text, such as {quoted(example.strip(), 24)}"


def _judge_typed(sample: pa.Array) -> Column:
    kind = sample.type
    if sample.null_count == len(sample):
        return EMPTY if _is_numeric(kind) or pa.types.is_null(kind) else Column(0, EMPTY.remark)
    if _is_numeric(kind):
        return Column(1)
    if pa.types.is_boolean(kind):
        return Column(1, "true or false")
    if _is_list(kind) and _is_numeric(kind.value_type):
        lengths = pc.list_value_length(sample.drop_null())
        usual = pc.mode(lengths)[0].as_py()
        if usual["mode"] and 2 * usual["count"] > len(lengths):
            return Column(usual["mode"])
        return Column(0, "lists of different lengths")
    return Column(0, "dates or times" if pa.types.is_temporal(kind) else f"{kind} values")


def _float_type(kind: pa.DataType) -> np.dtype:
    """Narrow floats stay narrow, since embeddings are large."""
    kind = kind.value_type if _is_list(kind) else kind
    return np.dtype(f"float{kind.bit_width}" if pa.types.is_floating(kind) else "float64")


def _floats(cells: pa.Array) -> np.ndarray:
    if not pa.types.is_floating(cells.type):
        cells = cells.cast(pa.float64(), safe=False)
    return cells.to_numpy(zero_copy_only=False)


def _embeddings(cells: pa.Array, width: int) -> np.ndarray:
    """A list column as a matrix. A list that is absent or has another length becomes a row of NaN."""
    whole = pc.equal(pc.list_value_length(cells), width).fill_null(False)
    if whole.false_count == 0:
        return _floats(cells.flatten()).reshape(-1, width)
    rows = np.full((len(cells), width), np.nan, _float_type(cells.type))
    rows[whole.to_numpy(zero_copy_only=False)] = _embeddings(cells.filter(whole), width)
    return rows
