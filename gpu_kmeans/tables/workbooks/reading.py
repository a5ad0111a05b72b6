"""A sheet as a table, read by calamine. Titles, headers and totals are found as in delimited text."""

from __future__ import annotations

import datetime
import re
from collections.abc import Sequence
from functools import partial
from itertools import islice
from typing import Any

import numpy as np
import pyarrow as pa
import python_calamine

from gpu_kmeans.files.paths import FilePath
from gpu_kmeans.tables.arrow_table import ArrowTable
from gpu_kmeans.tables.table import INDEX, NoRowsError, some_names
from gpu_kmeans.tables.text.delimiter import Record, Split, holds_numbers
from gpu_kmeans.tables.text.header import Layout, find_layout, preview
from gpu_kmeans.tables.text.options import TextOptions
from gpu_kmeans.tables.totals import settle_totals

_SAMPLE_ROWS = 100
_DELIMITER = "\t"  # for messages, and so that no rule about commas or spaces applies


class SheetTable(ArrowTable):
    """The `mixed` columns have cells of several types, such as numbers and "n/a", and hold them all as text."""

    mixed: frozenset[str] = frozenset()


def read_sheet(path: FilePath, sheet: str | int | None, options: TextOptions) -> SheetTable:
    """The sheet of this name or position from 1, or else the only visible one that has numbers."""
    rows = _read_rows(path, sheet)
    layout = _find_layout(rows, options)
    body = [row for row in rows[layout.first_line :] if not _is_empty(row)]
    if not body:
        raise NoRowsError
    notes = []
    if layout.skipped:
        more = f" and {len(layout.skipped) - 1} more" if len(layout.skipped) > 1 else ""
        notes.append(f"Skipped {preview(layout.skipped[0], ' ')}{more} above the table.")
    if n_empty := len(rows) - layout.first_line - len(body):
        notes.append(f"Left out {n_empty:,} {'row' if n_empty == 1 else 'rows'} of only empty cells.")

    names, columns, mixed = [], [], []
    for name, cells in zip(layout.header or [""] * len(body[0]), zip(*body, strict=True), strict=True):
        column, is_mixed = _column(cells, options.decimal or ".")
        if name or column.null_count < len(column):  # not a margin
            names.append(name)
            columns.append(column)
            mixed.append(is_mixed)
    header, remarks = layout.header and names, dict.fromkeys(range(layout.n_index), INDEX)
    make_table = partial(SheetTable, header=header, path=path, notes=notes, decimal=options.decimal, remarks=remarks)
    table = make_table(pa.table(columns, names=names))
    if (kept := settle_totals(table, options.totals)) is not table:
        table = make_table(kept.to_arrow())
    table.mixed = frozenset(name for name, is_mixed in zip(table.names, mixed, strict=True) if is_mixed)
    return table


def _read_rows(path: FilePath, sheet: str | int | None) -> list[list[Any]]:
    """Every row from the sheet's first, all of one length, with "" for an empty cell or a failed formula."""
    try:
        with path.open("rb") as file:
            book = python_calamine.CalamineWorkbook.from_filelike(file)
        chosen = _only_sheet(book) if sheet is None else _load(book, _sheet_name(book.sheet_names, sheet))
        return chosen.to_python(skip_empty_area=False)
    except python_calamine.CalamineError as error:
        raise ValueError(f"it is damaged, has a password, or is not a workbook ({error})") from error


def _load(book: python_calamine.CalamineWorkbook, name: str) -> python_calamine.CalamineSheet:
    return book.get_sheet_by_name(name, load_merged_cells=False)


def _only_sheet(book: python_calamine.CalamineWorkbook) -> python_calamine.CalamineSheet:
    visible = [
        _load(book, about.name)
        for about in book.sheets_metadata
        if about.visible == python_calamine.SheetVisibleEnum.Visible
        and about.typ == python_calamine.SheetTypeEnum.WorkSheet
    ]
    filled = [sheet for sheet in visible if sheet.height]
    if not filled:
        raise NoRowsError
    tables = filled if len(filled) == 1 else list(filter(_has_numbers, filled))  # the others are notes
    if len(tables) != 1:
        raise ValueError(f"it has the sheets {some_names([sheet.name for sheet in filled])}: pick one with --sheet")
    return tables[0]


def _has_numbers(sheet: python_calamine.CalamineSheet) -> bool:
    return any(holds_numbers(str(cell)) for row in sheet.iter_rows() for cell in row)


def _sheet_name(names: Sequence[str], wanted: str | int) -> str:
    """A name comes before a position, since sheets are often named after years."""
    if isinstance(wanted, str):
        for name in names:
            if name.strip().casefold() == wanted.strip().casefold():
                return name
    if str(wanted).isdecimal() and 1 <= int(wanted) <= len(names):
        return names[int(wanted) - 1]
    raise ValueError(f"it has no sheet {wanted!r}: the sheets, from 1, are {some_names(names)}")


def _find_layout(rows: list[list[Any]], options: TextOptions) -> Layout:
    filled = ((at, row) for at, row in enumerate(rows) if at >= options.skip_rows and not _is_empty(row))
    records = [
        Record(at, at + 1, [_as_text(cell, ".").strip() for cell in row]) for at, row in islice(filled, _SAMPLE_ROWS)
    ]
    if not records:
        raise NoRowsError
    return find_layout(Split(_DELIMITER, records), options.header, options.header_rows)


def _is_empty(row: list[Any]) -> bool:
    return isinstance(row[-1], str) and all(isinstance(cell, str) and not cell.strip() for cell in row)


def _column(cells: Sequence[Any], decimal: str) -> tuple[pa.Array, bool]:
    """The cells in the type that they share. If they share none, they become text, and the flag is True."""
    kinds = set(map(type, cells))
    if str in kinds:
        cells = [None if cell == "" else cell for cell in cells]
        kinds = set(map(type, cells)) - {type(None)}
    if kinds and kinds <= {int, float}:
        numbers = np.fromiter(cells, np.float64, len(cells))
        # A sheet stores every number as a float, ids too.
        is_whole = (np.isnan(numbers) | ((numbers == np.trunc(numbers)) & (abs(numbers) <= 2**53))).all()
        return pa.array(numbers, from_pandas=True).cast(pa.int64() if is_whole else pa.float64()), False
    if kinds == {datetime.date, datetime.datetime}:  # midnight comes as a date
        return pa.array([cell and datetime.datetime.fromisoformat(cell.isoformat()) for cell in cells]), False
    if len(kinds) <= 1:
        return pa.array(cells, None if kinds else pa.string()), False
    return pa.array([None if cell is None else _as_text(cell, decimal) for cell in cells], pa.string()), True


def _as_text(cell: Any, decimal: str) -> str:
    if not isinstance(cell, float):
        return str(cell)
    text = repr(cell).removesuffix(".0")
    if re.fullmatch(r"-?[1-9][0-9]{0,2}\.[0-9]{3}", text):
        text += "0"  # or it could be read as thousands
    return text.replace(".", decimal)
