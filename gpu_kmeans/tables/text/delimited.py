"""Delimited text. The first lines settle the layout, and Arrow parses the whole file.

Every cell is kept as text, so that ids such as 007 can be written back as they came.
"""

from __future__ import annotations

import csv
import io
import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import islice

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from gpu_kmeans.files.paths import FilePath
from gpu_kmeans.tables.arrow_table import ArrowTable
from gpu_kmeans.tables.formats import open_bytes
from gpu_kmeans.tables.numbers import is_number
from gpu_kmeans.tables.table import INDEX, NoRowsError, quoted
from gpu_kmeans.tables.text.delimiter import NO_DELIMITER, SPACES, Split, choose_split
from gpu_kmeans.tables.text.encoding import WESTERN, find_encoding
from gpu_kmeans.tables.text.header import Layout, find_layout, preview, stated_size
from gpu_kmeans.tables.text.options import TextOptions
from gpu_kmeans.tables.text.parsing import read_rows, width_error
from gpu_kmeans.tables.totals import settle_totals

_SAMPLE_LINES = 100
_MOST_SAMPLE_LINES = 5000
_DELIMITER_NAMES = {"tab": "\t", "\\t": "\t", "space": SPACES, "comma": ",", "semicolon": ";", "none": NO_DELIMITER}


def read_delimited(path: FilePath, options: TextOptions) -> ArrowTable:
    if options.decimal not in (None, ".", ","):
        raise ValueError(f"--decimal must be . or , and not {options.decimal!r}")
    if options.header_rows is not None and (options.header_rows < 1 or options.header is False):
        raise ValueError("--header-rows must be 1 or more, and does not go with --no-header")
    encoding = find_encoding(path, options.encoding)
    guessed = options.encoding is None and encoding == WESTERN
    notes = ["Read the text as Windows-1252 (--encoding names another)."] if guessed else []
    try:
        return _read(path, replace(options, encoding=encoding), notes)
    except (UnicodeError, pa.ArrowInvalid, csv.Error) as error:
        if isinstance(error, UnicodeError) or "invalid UTF8" in str(error):
            raise ValueError(
                f"it is not {encoding} text: name its encoding, as in --encoding cp1252 or --encoding shift-jis"
            ) from error
        raise ValueError(f"it cannot be read as a table ({quoted(str(error), 100)})") from error


def _read(path: FilePath, options: TextOptions, notes: list[str]) -> ArrowTable:
    lines = _first_lines(path, options)
    split = _split(lines, options)
    layout = find_layout(split, options.header, options.header_rows)
    if layout.first_line >= len(lines) and len(lines) < _SAMPLE_LINES:
        raise NoRowsError
    cells, passed = read_rows(path, options, split, lines, layout.first_line)
    n_read, cells = cells.num_rows, _without_empty_rows(cells)

    # These may be rows of missing values, so the rows below them no longer line up with their source.
    if n_empty := n_read - cells.num_rows:
        notes.append(f"Left out {n_empty:,} {'row' if n_empty == 1 else 'rows'} of only empty cells.")
    if comments := [line.strip() for line in passed if "#" in line]:
        which = f"{len(comments):,} lines for comments, such as" if len(comments) > 1 else "this line for a comment:"
        notes.append(f"Took {which} {quoted(min(comments))}.")
    n_index = layout.n_index
    if options.header is None and layout.header is None and (size := _size_line(split, layout, cells.num_rows)):
        cells, n_index = cells if layout.skipped else cells.slice(1), split.width - size[1]
        notes.append(f"Took {preview(split.records[0], SPACES)} for the table's size (--no-header makes it a row).")
    elif layout.skipped:
        notes.append(_describe_skipped(split, layout))
    if layout.header and all(is_number(name) for name in layout.header[1:] or layout.header):
        notes.append(f"Took line {layout.first_line} for column names (--no-header makes it a row).")

    if layout.header:
        _check_header_once(cells, layout.header)
    remarks = dict.fromkeys(range(n_index), INDEX)
    table = ArrowTable(
        cells, layout.header, path, notes, delimiter=split.delimiter, decimal=options.decimal, remarks=remarks
    )
    return settle_totals(table, options.totals)


def _check_header_once(cells: pa.Table, header: list[str]) -> None:
    """Files that were joined repeat their header, which passes for a row if it has years or other numbers."""
    words = [position for position, name in enumerate(header) if not is_number(name)]
    if not 0 < len(words) < len(header):
        return
    same = pc.equal(cells.column(words[0]), header[words[0]])
    for position, name in enumerate(header):
        if not pc.any(same).as_py():
            return
        same = pc.and_(same, pc.equal(cells.column(position), name))
    if (row := pc.index(same, True).as_py()) >= 0:
        raise ValueError(f"row {row + 1} repeats the header: remove it, or name the files that were joined")


def _first_lines(path: FilePath, options: TextOptions) -> list[str]:
    """The top of the file, with the lines to skip made empty so that the others keep their numbers."""
    with open_bytes(path) as stream:
        text = io.TextIOWrapper(stream, encoding=options.encoding, newline="")
        skipped = ["" for _ in islice(text, options.skip_rows)]
        return skipped + [line.removeprefix("\ufeff") for line in _whole_cells(text)]


def _whole_cells(lines: Iterable[str]) -> Iterator[str]:
    """The first lines, where those inside a bracketed cell do not count: NumPy prints a vector on many."""
    count, inside = 0, False
    for line in islice(lines, _MOST_SAMPLE_LINES):
        yield line
        if '"' in line:
            inside = re.search(r'"(array\(|tensor\()?\[[^"]*$', line) is not None
        count += not inside
        if count == _SAMPLE_LINES:
            return


def _split(lines: list[str], options: TextOptions) -> Split:
    quotes = options.quotes is not False
    if options.delimiter is None:
        split = choose_split(lines, options.decimal, quotes)
    else:
        delimiter = _DELIMITER_NAMES.get(options.delimiter, options.delimiter)
        if len(delimiter) != 1 or not delimiter.isascii() or delimiter in '"\r\n':
            raise ValueError(f"--delimiter must be one character, tab, space or none, and not {delimiter!r}")
        split = Split.of(lines, delimiter, quotes)
    if not split.records:
        raise NoRowsError
    return split


def _without_empty_rows(cells: pa.Table) -> pa.Table:
    empty = True
    for column in cells.columns:
        empty = pc.and_(empty, pc.or_(pc.equal(column, ""), pc.ascii_is_space(column)))
        if not pc.any(empty).as_py():
            return cells
    return cells.filter(pc.invert(empty))


def _size_line(split: Split, layout: Layout, n_rows: int) -> tuple[int, int] | None:
    """The `n d` that the file begins with, if that is its size. Above two columns the line has been read as a row."""
    size = stated_size(split)
    return size if size and len(layout.skipped) <= 1 and size[0] == n_rows - (not layout.skipped) else None


def _describe_skipped(split: Split, layout: Layout) -> str:
    # Without a header to end the titles, these may be a damaged row, a wrong size, or names that do not line up.
    for record in layout.skipped if layout.header is None else ():
        adjoins = split.delimiter != SPACES and record.stop == layout.first_line and sum(map(bool, record.cells)) > 1
        numbers = sum(map(is_number, record.cells))
        # Between spaces, a row whose name has another number of words still ends in a row's numbers.
        is_row = numbers >= max(2, sum(map(is_number, split.rows[-1]))) and is_number(record.cells[-1])
        if len(record.cells) != split.width and (adjoins or is_row or numbers == len(record.cells)):
            raise width_error(split.delimiter.join(record.cells), len(record.cells), split.width)
    first, more = layout.skipped[0], len(layout.skipped) - 1
    return f"Skipped {preview(first, split.delimiter)}{f' and {more} more' if more else ''} above the table."
