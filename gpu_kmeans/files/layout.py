"""Where the rows of a text table begin, and whether a header names its columns."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import pairwise

from gpu_kmeans.files.spelling import is_blank, is_number
from gpu_kmeans.files.splitting import SPACES, Record, Split

_YEARS = range(1900, 2101)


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
        cells = self.fit(record)
        held = [cells[index] for index in self.numeric if not is_blank(cells[index])] if cells else []
        numbers = sum(map(is_number, held))
        return numbers, len(held) - numbers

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
    if worded:
        return max(worded, key=lambda index: _header_rank(records, index)), True
    position = next(index for index, (numbers, _) in enumerate(counts) if numbers)
    record = records[position]
    header = None if counts[position][1] else _are_numbers_names(record.cells, columns)
    if header is None:
        raise ValueError(
            f"line {record.start + 1} ({preview(record, split.delimiter)}) could be column names or a row of data: "
            "give --header or --no-header, or --skip-rows for a title"
        )
    return position, header


def _header_rank(records: list[Record], index: int) -> tuple[int, bool]:
    """A header has more different words than a title or a row of group names, and often follows an empty line."""
    record = records[index]
    return len({cell for cell in record.cells if cell and not is_number(cell)}), index > 0 and records[
        index - 1
    ].stop < record.start


def _are_numbers_names(cells: list[str], columns: _Columns) -> bool | None:
    """Whether a first line of numbers names the columns, as years and pandas' 0, 1, 2 do. None if in doubt."""
    numeric = [index for index in columns.numeric if index < len(cells) and cells[index]]
    names = [cells[index] for index in numeric]
    below = [cell for index in numeric for cell in columns.cells[index]]
    if not all(name.isdecimal() for name in names):
        return False
    if names == [str(index) for index in range(len(names))]:
        if cells[0] == "" and _counts_up(columns.cells[0]):
            return True
        if len(names) > 1 and not any(cell.lstrip("-").isdecimal() for cell in below):
            return True
        return None if len(names) > 2 and not _counts_up([columns.cells[index][0] for index in numeric]) else False
    years = [int(name) for name in names]
    if len(years) > 1 and all(year in _YEARS for year in years) and years == sorted(set(years)):
        # Columns that hold years further down, such as born and hired, make this line one more row.
        return 2 * sum(cell.isdecimal() and int(cell) in _YEARS for cell in below) < len(below)
    return False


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
