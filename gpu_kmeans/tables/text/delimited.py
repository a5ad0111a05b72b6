"""Delimited text. The first lines settle the layout, and Arrow parses the whole file.

Every cell is kept as text, so that ids such as 007 can be written back as they came.
"""

from __future__ import annotations

import codecs
import csv
import io
import re
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path

import chardet
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from gpu_kmeans.files.paths import is_compressed
from gpu_kmeans.tables.arrow_table import ArrowTable
from gpu_kmeans.tables.formats import check_is_text, first_bytes, open_bytes
from gpu_kmeans.tables.numbers import is_number
from gpu_kmeans.tables.table import INDEX, NoRowsError, quoted
from gpu_kmeans.tables.text.delimiter import NO_DELIMITER, SPACES, Split, choose_split
from gpu_kmeans.tables.text.header import Layout, find_layout, preview, stated_size
from gpu_kmeans.tables.totals import find_totals
from gpu_kmeans.tables.vectors import is_bracketed

_ENCODINGS = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252")
_ENCODING_BYTES = 1 << 22
_SAMPLE_LINES = 100
_MOST_SAMPLE_LINES = 5000
_BLOCK_BYTES = 4 << 20
# Each column of each block costs a few calls from Python, so wide tables take larger blocks.
_COLUMNS_PER_BLOCK = 100
_MOST_BLOCK_BYTES = 64 << 20
_SEARCH_BYTES = 1 << 16
_DELIMITER_NAMES = {"tab": "\t", "\\t": "\t", "space": SPACES, "comma": ",", "semicolon": ";", "none": NO_DELIMITER}
# Empty rows, comments, and the code fence around a table that was copied from a web page.
_NOT_A_ROW = r"^([\s,;|]*|\s*#( .*)?|```.*)$"


@dataclass(frozen=True)
class TextOptions:
    """What the reader is told about a text file. It works out whatever is None."""

    delimiter: str | None = None
    decimal: str | None = None
    header: bool | None = None
    skip_rows: int = 0
    encoding: str | None = None
    quotes: bool | None = None
    totals: bool | None = None
    header_rows: int | None = None


def read_delimited(path: Path, options: TextOptions) -> ArrowTable:
    if options.decimal not in (None, ".", ","):
        raise ValueError(f"--decimal must be . or , and not {options.decimal!r}")
    if options.header_rows is not None and (options.header_rows < 1 or options.header is False):
        raise ValueError("--header-rows must be 1 or more, and does not go with --no-header")
    head = first_bytes(path, _ENCODING_BYTES)
    encoding = (
        options.encoding or chardet.detect(head, max_bytes=_ENCODING_BYTES, include_encodings=_ENCODINGS)["encoding"]
    )
    try:
        encoding = codecs.lookup(encoding or "utf-8").name
        encoding = "utf-8" if encoding in ("ascii", "utf-8-sig") else encoding  # Arrow reads that without transcoding.
        check_is_text(head, encoding)
    except LookupError:
        raise ValueError(f"--encoding {options.encoding} is not a known text encoding") from None
    guessed = options.encoding is None and encoding == "cp1252"
    notes = ["Read the text as Windows-1252 (--encoding names another)."] if guessed else []
    try:
        return _read(path, replace(options, encoding=encoding), notes)
    except (UnicodeError, pa.ArrowInvalid, csv.Error) as error:
        if isinstance(error, UnicodeError) or "invalid UTF8" in str(error):
            raise ValueError(
                f"it is not {encoding} text: name its encoding, as in --encoding cp1252 or --encoding shift-jis"
            ) from error
        raise ValueError(f"it cannot be read as a table ({quoted(str(error), 100)})") from error


def _read(path: Path, options: TextOptions, notes: list[str]) -> ArrowTable:
    lines = _first_lines(path, options)
    split = _split(lines, options)
    layout = find_layout(split, options.header, options.header_rows)
    if layout.first_line >= len(lines) and len(lines) < _SAMPLE_LINES:
        raise NoRowsError
    unquoted = split.literal or options.quotes is False or '"' not in "".join(lines[layout.first_line :])
    if split.delimiter == SPACES and unquoted:
        cells, passed = _read_aligned(path, options, layout.first_line, split)
    else:
        if options.quotes is not False and _has_no_quotes(path, options, lines[: layout.first_line]):
            options = replace(options, quotes=False)
        cells, passed = _read_cells(path, options, layout.first_line, split)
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

    def build(rows: pa.Table) -> ArrowTable:
        remarks = dict.fromkeys(range(n_index), INDEX)
        return ArrowTable(
            rows, layout.header, path, notes, delimiter=split.delimiter, decimal=options.decimal, remarks=remarks
        )

    table = build(cells)
    totals = [] if options.totals is False else find_totals(table)
    if options.totals:
        kept = np.ones(cells.num_rows, bool)
        kept[totals or -1] = False
        return build(cells.filter(kept))
    for row in totals[-1:]:
        line = split.delimiter.join(column[row].as_py() for column in cells.columns)
        place = "the last row" if row == cells.num_rows - 1 else f"row {row + 1}"
        raise ValueError(
            f"{place} ({quoted(line)}) could hold the totals of others: "
            "give --totals to leave such rows out, or --no-totals to keep them"
        )
    return table


def _first_lines(path: Path, options: TextOptions) -> list[str]:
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


def _has_no_quotes(path: Path, options: TextOptions, above: list[str]) -> bool:
    """Whether every line break below these lines surely ends a row. Otherwise Arrow must follow the quotes to
    find out, on one core, which makes parsing half as long again."""
    if is_compressed(path) or options.encoding != "utf-8":
        return False
    with path.open("rb") as file:
        file.seek(len("".join(above).encode()))
        return not any(b'"' in block for block in iter(lambda: file.read(_SEARCH_BYTES), b""))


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


def _parse(
    path: Path, options: TextOptions, skip: int, width: int, longest: int, parsing: pyarrow.csv.ParseOptions
) -> pa.Table:
    """`longest` is the length of the longest row seen so far, since Arrow needs each row to fit in a block."""
    names = [str(index) for index in range(width)]
    block = min(_BLOCK_BYTES * (1 + width // _COLUMNS_PER_BLOCK), _MOST_BLOCK_BYTES)
    block = max(block, 4 * longest)
    reading = pyarrow.csv.ReadOptions(skip_rows=skip, column_names=names, encoding=options.encoding, block_size=block)
    converting = pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string()))
    with open_bytes(path) as stream:
        # Arrow's threads may go on reading a Python file after an error, and hang the process as it exits.
        native = stream if isinstance(stream, pa.NativeFile) else pa.BufferReader(stream.read())
        return pyarrow.csv.read_csv(native, reading, parsing, converting)


def _read_cells(path: Path, options: TextOptions, skip: int, split: Split) -> tuple[pa.Table, list[str]]:
    """The rows, and the lines among them that were passed over, in no fixed order."""
    width, delimiter = split.width, split.delimiter
    misfits: list[pyarrow.csv.InvalidRow] = []
    passed: list[str] = []

    def judge(row: pyarrow.csv.InvalidRow) -> str:
        if re.match(_NOT_A_ROW, row.text):
            passed.append(row.text)
            return "skip"
        misfits.append(row)
        return "error"

    quote = options.quotes is not False and '"'
    parsing = pyarrow.csv.ParseOptions(
        delimiter=delimiter, quote_char=quote, newlines_in_values=bool(quote), invalid_row_handler=judge
    )
    try:
        cells = _parse(path, options, skip, width, split.longest, parsing)
    except pa.ArrowInvalid:
        if not misfits:
            raise
        raise _misfit(misfits[0].text, misfits[0].actual_columns, width) from None
    if options.quotes is None:
        _check_quotes(cells, delimiter)
    return cells, passed


def _check_quotes(cells: pa.Table, delimiter: str) -> None:
    """A stray quote runs to the next one, or to the end of the file, and takes in all the rows on its way."""
    width = cells.num_columns
    for position, column in enumerate(cells.columns):
        # The least byte rules out line breaks at almost no cost.
        texts = (np.frombuffer(chunk.buffers()[2] or b"", np.uint8) for chunk in column.chunks)
        if all(text.min(initial=255) > ord("\r") for text in texts):
            continue
        broken = pc.or_(pc.match_substring(column, "\n"), pc.match_substring(column, "\r"))
        suspect = pc.and_(broken, pc.greater_equal(pc.count_substring(column, delimiter), width - 1))
        for row, cell in zip(np.flatnonzero(suspect), column.filter(suspect).to_pylist(), strict=True):
            if not is_bracketed(cell) and _holds_rows(cell, delimiter, position, width):
                raise ValueError(
                    f"the quote that opens in row {row + 1} ({quoted(cell, 24)}) seems to take in the rows below it: "
                    "give --no-quotes if quotes are plain text here, or --quotes if that is one cell"
                )


def _holds_rows(cell: str, delimiter: str, position: int, width: int) -> bool:
    """Whether a cell's lines are the end of its own row, any whole rows, and the start of another."""
    first, *below = (line.split(delimiter) for line in re.split(r"[\r\n]+", cell))
    if position and below[-1] == [""]:
        below.pop()  # The end of the file.
    return (
        bool(below)
        and len(first) >= width - position
        and len(below[-1]) > position
        and all(len(line) >= width or re.match(_NOT_A_ROW, "".join(line)) for line in below[:-1])
        and any(is_number(part) for line in (first, *below) for part in line)
    )


def _read_aligned(path: Path, options: TextOptions, skip: int, split: Split) -> tuple[pa.Table, list[str]]:
    """As `_read_cells`. Arrow's parser has no runs of spaces, so it reads whole lines and its functions cut them."""
    width = split.width
    names, passed = [str(index) for index in range(width)], []

    def cut(lines: pa.Array) -> pa.RecordBatch:
        no_rows = pc.match_substring_regex(lines, _NOT_A_ROW)
        if split.literal and no_rows.true_count:  # A word such as # begins a row, if its numbers follow.
            no_rows = pc.and_not(no_rows, pc.match_substring_regex(lines, r"^\S+( -?[0-9.]+(e[+-]?[0-9]+)?){2,} *$"))
        if no_rows.true_count:
            passed.extend(lines.filter(no_rows).to_pylist())
            lines = lines.filter(pc.invert(no_rows))
        rows = pc.ascii_split_whitespace(pc.ascii_trim_whitespace(lines))
        widths = pc.list_value_length(rows).to_numpy()
        for row in np.flatnonzero(widths != width)[:1]:
            raise _misfit(lines[row].as_py().strip(), widths[row], width)
        cells = rows.flatten()
        return pa.record_batch([cells.take(np.arange(index, len(cells), width)) for index in range(width)], names)

    whole_lines = pyarrow.csv.ParseOptions(delimiter=NO_DELIMITER, quote_char=False)
    with ThreadPoolExecutor(pa.cpu_count()) as pool:
        batches = pool.map(cut, _parse(path, options, skip, 1, split.longest, whole_lines).column(0).chunks)
        return pa.Table.from_batches(batches, pa.schema(dict.fromkeys(names, pa.string()))), passed


def _misfit(line: str, cells: int, width: int) -> ValueError:
    or_quotes = ", or --no-quotes if quotes are plain text here" if '"' in line else ""
    return ValueError(
        f"the line {quoted(line)} has {cells} {'cell' if cells == 1 else 'cells'} where the table has {width}: "
        f"mend or remove it, or give --delimiter or --skip-rows{or_quotes}"
    )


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
        if len(record.cells) != split.width and (adjoins or all(map(is_number, record.cells))):
            raise _misfit(split.delimiter.join(record.cells), len(record.cells), split.width)
    first, more = layout.skipped[0], len(layout.skipped) - 1
    return f"Skipped {preview(first, split.delimiter)}{f' and {more} more' if more else ''} above the table."
