"""Where the rows of a text table begin, and whether a header names its columns."""

from __future__ import annotations

import re
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from gpu_kmeans.files.spelling import is_blank, is_number
from gpu_kmeans.files.splitting import SPACES, Record, Split

_YEARS = range(1900, 2101)
# What a spreadsheet or a program writes where a calculation failed.
_FAILED = re.compile(r"#[A-Z/0]+[!?]|[+-]?[Ii]nf")
# Fewer rows say little about the range of a column.
_FEWEST_ROWS_FOR_RANGE = 10


@dataclass(frozen=True)
class Layout:
    """`skipped` are the records above the table, and `first_line` is the number of lines before its rows."""

    header: list[str] | None
    first_line: int
    skipped: list[Record]


def find_layout(split: Split, header: bool | None) -> Layout:
    """Tell titles, the header and rows apart by what they hold in the columns that are numeric further down."""
    records = split.records
    columns = _Columns(split)
    if header is None:
        position, header = _find_start(split, columns)
    else:
        position = next(index for index, record in enumerate(records) if columns.fit(record))
    start = records[position]
    if header:
        return Layout(columns.fit(start), start.stop, records[:position])
    return Layout(None, start.start, records[:position])


def stated_size(split: Split) -> int | None:
    """The number of rows that a first line of the form `n d` would state. Only the whole file can confirm it."""
    cells = split.records[0].cells
    if split.delimiter == SPACES and len(cells) == 2 and cells[0].isdecimal() and cells[1] == str(split.width):
        return int(cells[0])
    return None


class _Columns:
    """What the later lines of the sample say about each column."""

    def __init__(self, split: Split) -> None:
        self.width = split.width
        body = split.rows[max(1, len(split.rows) // 4) :] or split.rows
        self.cells = [[cell for cell in column if not is_blank(cell)] for column in zip(*body, strict=True)]
        self.used = [index for index, cells in enumerate(self.cells) if cells]
        self.numeric = [index for index in self.used if _mostly_numbers(self.cells[index])]

    def fit(self, record: Record) -> list[str] | None:
        """The record's cells, one for each column, or None if they do not line up with the columns."""
        cells = record.cells
        if len(cells) == self.width:
            return cells
        if self.used and len(cells) > self.used[-1] and not any(cells[self.width :]):
            return (cells + [""] * self.width)[: self.width]  # They differ by trailing delimiters only.
        if len(cells) == self.width - 1 > 1 and _counts_up(self.cells[0]) and not any(map(is_number, cells)):
            return ["", *cells]  # R gives its row numbers no name.
        return None

    def count(self, record: Record) -> tuple[int, int]:
        """How many numbers, and how many words, the record has where numbers are expected."""
        held = self.held(record)
        numbers = sum(map(is_number, held))
        return numbers, len(held) - numbers

    def held(self, record: Record) -> list[str]:
        """The record's cells in the numeric columns, without those that stand for a missing value."""
        cells = self.fit(record)
        held = [cells[index] for index in self.numeric] if cells else []
        return [cell for cell in held if not is_blank(cell) and not _FAILED.fullmatch(cell)]

    def is_surely_row(self, record: Record) -> bool:
        numbers, words = self.count(record)
        # Two cells in a wider table may be export details, such as "Rows, 120".
        return numbers > 0 and not words and sum(map(bool, record.cells)) >= min(3, len(self.used))


def _find_start(split: Split, columns: _Columns) -> tuple[int, bool]:
    """The position of the table's first record, and whether that is a header."""
    records = split.records
    if not columns.numeric:
        return next(index for index, record in enumerate(records) if columns.fit(record)), True
    counts = [columns.count(record) for record in records]
    first_row = next((index for index, record in enumerate(records) if columns.is_surely_row(record)), len(records))
    worded = [index for index, (numbers, words) in enumerate(counts[:first_row]) if words > numbers]
    header: bool | None
    if worded:
        position = max(worded, key=lambda index: _header_rank(records, index, columns))
        # A number among the words may be the one sound cell of a row.
        header = all(map(_is_year, filter(is_number, columns.held(records[position])))) or None
    else:
        position, header = _find_start_without_words(records, columns)
    record = records[position]
    if header is None:
        raise ValueError(
            f"line {record.start + 1} ({preview(record, split.delimiter)}) could be column names or a row of data: "
            "give --header or --no-header, or --skip-rows for a title"
        )
    return position, header


def _find_start_without_words(records: list[Record], columns: _Columns) -> tuple[int, bool | None]:
    position = next((index for index, record in enumerate(records) if columns.held(record)), 0)
    for index, record in enumerate(records[:position]):
        cells = columns.fit(record)
        if cells and any(cells[column] for column in columns.numeric):
            return index, False  # A row of missing values.
        if cells and record.stop == records[index + 1].start and len(record.cells) == columns.width:
            return index, None  # A row with only its label, or a title that a spreadsheet padded.
    record = records[position]
    return position, None if columns.count(record)[1] else _are_numbers_names(record.cells, columns)


def _header_rank(records: list[Record], index: int, columns: _Columns) -> tuple[int, bool]:
    """A header names more of the numeric columns than a title or a row of groups, and often follows an empty line.

    Of equals the first wins, so that a dirty row under the header stays a row.
    """
    return len(set(columns.held(records[index]))), index > 0 and records[index - 1].stop < records[index].start


def _are_numbers_names(cells: list[str], columns: _Columns) -> bool | None:
    """Whether a first line of numbers names the columns, as years and pandas' 0, 1, 2 do. None if in doubt."""
    numeric = [index for index in columns.numeric if index < len(cells) and cells[index]]
    names = [cells[index] for index in numeric]
    below = [cell for index in numeric for cell in columns.cells[index]]
    any_whole_below = any(cell.lstrip("-").isdecimal() for cell in below)
    counts_from_zero = names == [str(index) for index in range(len(names))]
    no_corner = cells[0] == "" and bool(columns.cells[0])
    if counts_from_zero and ((no_corner and _counts_up(columns.cells[0])) or (len(names) > 1 and not any_whole_below)):
        return True
    if len(names) > 1 and all(map(_is_year, names)) and names == sorted(set(names)):
        # Columns that hold years further down, such as born and hired, make this line one more row.
        return 2 * sum(map(_is_year, below)) < len(below)
    if no_corner and all(cell.isdecimal() or not is_number(cell) for cell in columns.cells[0]):
        return None  # Labels or an index, which pandas gives no name.
    if names == ["0"]:
        return False if _counts_up(below) else None
    return None if _could_be_scale(names, [columns.cells[index] for index in numeric], any_whole_below) else False


def _could_be_scale(names: list[str], below: list[list[str]], any_whole_below: bool) -> bool:
    """Whether numbers run one way, as wavelengths and weeks do, and are also unlike the rows below them."""
    values, columns = _plain_values(names), [_plain_values(cells) for cells in below]
    steps = np.diff(values)
    if len(values) < max(2, len(names)) or not all(map(len, columns)) or not (all(steps > 0) or all(steps < 0)):
        return False
    if all(name.isdecimal() for name in names) and not any_whole_below:
        return True
    if (len(names) > 2 or names == ["0", "1"]) and np.allclose(steps, steps[0]):
        depth = min(map(len, columns))
        steps_below = np.diff([column[:depth] for column in columns], axis=0)
        if not np.allclose(steps_below, steps[0]):
            return True
    return all(
        len(column) >= _FEWEST_ROWS_FOR_RANGE and abs(value - np.median(column)) > 2 * np.ptp(column)
        for value, column in zip(values, columns, strict=True)
    )


def _plain_values(cells: list[str]) -> np.ndarray:
    plain = (cell for cell in cells if re.fullmatch(r"-?[0-9]+([.,][0-9]*)?([eE][+-]?[0-9]{1,2})?", cell))
    return np.array([float(cell.replace(",", ".")) for cell in plain])


def _is_year(cell: str) -> bool:
    return cell.isdecimal() and int(cell) in _YEARS


def _mostly_numbers(cells: list[str]) -> bool:
    cells = cells[-20:]
    return 2 * sum(map(is_number, cells)) >= len(cells)


def _counts_up(cells: list[str]) -> bool:
    return all(cell.isdecimal() for cell in cells) and all(int(two) == int(one) + 1 for one, two in pairwise(cells))


def preview(record: Record, delimiter: str) -> str:
    return quoted(delimiter.join(record.cells).rstrip(delimiter))


def quoted(text: str, limit: int = 50) -> str:
    """Text from a file, made short and safe for a one-line message."""
    return repr(text if len(text) <= limit else text[: limit - 3] + "...")
