"""Writing rows as `.xlsx` with XlsxWriter. Every cell is written by its type, so text is never a formula or a link."""

from __future__ import annotations

import datetime
import math
from collections.abc import Iterable, Sequence
from contextlib import suppress
from decimal import Decimal
from tempfile import TemporaryDirectory
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import xlsxwriter
import xlsxwriter.exceptions

from gpu_kmeans.tables.numbers import AmbiguousNumberError
from gpu_kmeans.tables.table import Table

_MOST_ROWS, _MOST_COLUMNS, _MOST_CHARACTERS = 1_048_575, 16_384, 32_767  # a sheet's limits, under its header
_MOST_EXACT = 10**15  # Excel keeps 15 digits
_FIRST_YEAR = 1901  # Excel's calendar is wrong or absent before
_BATCH_CELLS = 1 << 16
_COLUMN_WIDTH = 18  # A date in a narrower column shows as ####.
_PLAIN_NUMBER = r"^\s*-?(0|[1-9][0-9]{0,14})([.,][0-9]+)?([eE][+-][0-9]+)?\s*$"
_CODE = r"^\s*(0[0-9]+|[0-9]{16,})\s*$"  # As a number it would lose digits.
_TIME_FORMATS = {datetime.date: "yyyy-mm-dd", datetime.datetime: "yyyy-mm-dd hh:mm:ss", datetime.time: "hh:mm:ss"}
_DURATION_FORMAT, _DAY = "[h]:mm:ss", datetime.timedelta(days=1)


def check_sheet_size(n_rows: int, n_columns: int) -> None:
    if n_rows > _MOST_ROWS:
        raise ValueError(f"a sheet holds {_MOST_ROWS:,} rows, and there are {n_rows:,}: write .csv or .parquet")
    if n_columns > _MOST_COLUMNS:
        raise ValueError(f"a sheet holds {_MOST_COLUMNS:,} columns, and there are {n_columns:,}: see --keep")


def numbers_or_text(table: Table, name: str) -> pa.Array:
    """A text column whose plain numbers become numbers. Cells such as `$5`, and columns of codes, stay text."""
    cells = table.to_arrow().column(name).combine_chunks()
    if pc.any(pc.match_substring_regex(cells, _CODE)).as_py():
        return cells
    with suppress(AmbiguousNumberError):
        numbers = table.matrix([name])[:, 0]
        plain = pc.match_substring_regex(cells, _PLAIN_NUMBER).fill_null(False).to_numpy(zero_copy_only=False)
        is_number = pa.array((plain & np.isfinite(numbers)).astype(np.int8))
        return pa.UnionArray.from_sparse(is_number, [cells, pa.array(numbers)])
    return cells


def write_sheet(stream: BinaryIO, header: Sequence[str], parts: Iterable[pa.Table]) -> None:
    # The rows wait in a temporary file, which the library leaves behind after an error.
    with TemporaryDirectory() as folder:
        book = xlsxwriter.Workbook(stream, {"constant_memory": True, "tmpdir": folder, "use_zip64": True})
        try:
            _fill(_Sheet(book, header), parts)
        finally:
            _close(book)


def _close(book: xlsxwriter.Workbook) -> None:
    try:
        book.close()
    except xlsxwriter.exceptions.FileCreateError as error:  # which wraps an OSError, such as a full disk
        raise error.args[0] from None


def _fill(sheet: _Sheet, parts: Iterable[pa.Table]) -> None:
    for part in parts:
        for batch in part.to_batches(max(1, _BATCH_CELLS // part.num_columns)):
            for cells in zip(*map(_as_objects, batch.columns), strict=True):
                sheet.append(cells)


def _as_objects(column: pa.Array) -> list[Any]:
    if column.type in (pa.float16(), pa.float32()):  # by way of text, or 0.1 would show as 0.100000001490116
        column = column.cast(pa.float32()).cast(pa.string()).cast(pa.float64())
    elif pa.types.is_timestamp(column.type):  # Python has no nanoseconds
        column = column.cast(pa.timestamp("us", column.type.tz), safe=False)
    return column.to_pylist()


class _Sheet:
    def __init__(self, book: xlsxwriter.Workbook, header: Sequence[str]) -> None:
        self._sheet, self._header, self._row = book.add_worksheet(), header, 0
        self._time_formats = {kind: book.add_format({"num_format": text}) for kind, text in _TIME_FORMATS.items()}
        self._duration_format = book.add_format({"num_format": _DURATION_FORMAT})
        self._sheet.set_column(0, len(header) - 1, _COLUMN_WIDTH)
        self._sheet.set_row(0, None, book.add_format({"bold": True}))
        self._sheet.freeze_panes(1, 0)
        self.append(header)

    def append(self, cells: Sequence[Any]) -> None:
        for column, cell in enumerate(cells):
            if isinstance(cell, float) and math.isfinite(cell):
                self._sheet.write_number(self._row, column, cell)
            elif isinstance(cell, bool):
                self._sheet.write_boolean(self._row, column, cell)
            elif isinstance(cell, int | Decimal) and -_MOST_EXACT < cell < _MOST_EXACT:
                self._sheet.write_number(self._row, column, cell)
            elif isinstance(cell, datetime.timedelta) and cell.days >= 0:  # Excel shows a negative one as ####
                self._sheet.write_number(self._row, column, cell / _DAY, self._duration_format)
            elif style := self._time_format(cell):
                self._sheet.write_datetime(self._row, column, cell, style)
            elif cell is not None and cell == cell and cell != "":  # NaN is blank too
                self._write_text(column, str(cell))
        self._row += 1

    def _time_format(self, cell: Any) -> Any:
        """None unless the cell is a date or a time that a sheet can hold. It has no time zones."""
        if getattr(cell, "tzinfo", None) or getattr(cell, "year", _FIRST_YEAR) < _FIRST_YEAR:
            return None
        return self._time_formats.get(type(cell))

    def _write_text(self, column: int, text: str) -> None:
        if len(text) > _MOST_CHARACTERS:
            raise ValueError(
                f"a sheet's cell holds {_MOST_CHARACTERS:,} characters, and {self._header[column]!r} has "
                f"{len(text):,} in row {self._row}: leave it out with --keep, or write .csv or .parquet"
            )
        if text.startswith("<r>") and text.endswith("</r>"):
            # XlsxWriter would copy this into the file as markup. In three runs it is escaped.
            self._sheet.write_rich_string(self._row, column, text[0], text[1], text[2:])
        else:
            self._sheet.write_string(self._row, column, text)
