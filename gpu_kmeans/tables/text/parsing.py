"""Parsing the rows of a text file with Arrow, once its delimiter and header are known."""

from __future__ import annotations

import re
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from gpu_kmeans.files.paths import FilePath, is_compressed
from gpu_kmeans.tables.formats import open_bytes
from gpu_kmeans.tables.numbers import is_number
from gpu_kmeans.tables.table import quoted
from gpu_kmeans.tables.text.delimiter import NO_DELIMITER, SPACES, Split
from gpu_kmeans.tables.text.options import TextOptions
from gpu_kmeans.tables.vectors import is_bracketed

_BLOCK_BYTES = 4 << 20
# Each column of each block costs a few calls from Python, so wide tables take larger blocks.
_COLUMNS_PER_BLOCK = 100
_MOST_BLOCK_BYTES = 64 << 20
_SEARCH_BYTES = 1 << 16
# Empty rows, comments, and the code fence around a table that was copied from a web page.
_NOT_A_ROW = r"^([\s,;|]*|\s*#( .*)?|```.*)$"


def read_rows(
    path: FilePath, options: TextOptions, split: Split, lines: list[str], skip: int
) -> tuple[pa.Table, list[str]]:
    """The rows below the first `skip` lines, and the lines among them that are no rows, in no fixed order.

    `lines` is the top of the file, and `split` is those lines cut into cells.
    """
    unquoted = split.literal or options.quotes is False or '"' not in "".join(lines[skip:])
    if split.delimiter == SPACES and unquoted:
        return _read_aligned(path, options, skip, split)
    if options.quotes is not False and _has_no_quotes(path, options, lines[:skip]):
        options = replace(options, quotes=False)
    return _read_cells(path, options, skip, split)


def _has_no_quotes(path: FilePath, options: TextOptions, above: list[str]) -> bool:
    """Whether every line break below these lines surely ends a row. Otherwise Arrow must follow the quotes to
    find out, on one core, which makes parsing half as long again."""
    if is_compressed(path) or options.encoding != "utf-8":
        return False
    with path.open("rb") as file:
        file.seek(len("".join(above).encode()))
        return not any(b'"' in block for block in iter(lambda: file.read(_SEARCH_BYTES), b""))


def _parse(
    path: FilePath, options: TextOptions, skip: int, width: int, longest: int, parsing: pyarrow.csv.ParseOptions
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


def _read_cells(path: FilePath, options: TextOptions, skip: int, split: Split) -> tuple[pa.Table, list[str]]:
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
        raise width_error(misfits[0].text, misfits[0].actual_columns, width) from None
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


def _read_aligned(path: FilePath, options: TextOptions, skip: int, split: Split) -> tuple[pa.Table, list[str]]:
    """Arrow's parser has no runs of spaces, so it reads whole lines and its functions cut them."""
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
            raise width_error(lines[row].as_py().strip(), widths[row], width)
        cells = rows.flatten()
        return pa.record_batch([cells.take(np.arange(index, len(cells), width)) for index in range(width)], names)

    whole_lines = pyarrow.csv.ParseOptions(delimiter=NO_DELIMITER, quote_char=False)
    with ThreadPoolExecutor(pa.cpu_count()) as pool:
        batches = pool.map(cut, _parse(path, options, skip, 1, split.longest, whole_lines).column(0).chunks)
        return pa.Table.from_batches(batches, pa.schema(dict.fromkeys(names, pa.string()))), passed


def width_error(line: str, cells: int, width: int) -> ValueError:
    or_quotes = ", or --no-quotes if quotes are plain text here" if '"' in line else ""
    return ValueError(
        f"the line {quoted(line)} has {cells} {'cell' if cells == 1 else 'cells'} where the table has {width}: "
        f"mend or remove it, or give --delimiter or --skip-rows{or_quotes}"
    )
