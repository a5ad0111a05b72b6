"""Where the rows of a text table begin, and whether a header names its columns."""

from __future__ import annotations

import re
from collections import Counter
from dataclasses import dataclass

from gpu_kmeans.tables.numbers import is_blank, is_number, quantity_of
from gpu_kmeans.tables.table import quoted
from gpu_kmeans.tables.text.delimiter import NO_DELIMITER, SPACES, Record, Split, holds_numbers
from gpu_kmeans.tables.text.numeric_names import are_names, are_years, counts_up, lacks_unit

# What a spreadsheet or a program writes where a calculation failed.
_FAILED = re.compile(r"#[A-Z/0]+[!?]|[+-]?[Ii]nf")
_JUDGED_ROWS = 20


@dataclass(frozen=True)
class Layout:
    """`skipped` are the records above the table, and `first_line` is the number of lines before its rows.

    The header marks the first `n_index` columns as the rows' names.
    """

    header: list[str] | None
    first_line: int
    skipped: list[Record]
    n_index: int = 0


def find_layout(split: Split, header: bool | None, header_rows: int | None = None) -> Layout:
    """Tell titles, the header and rows apart by what they hold in the columns that are numeric further down."""
    records = split.records
    told = header or header_rows is not None
    columns = _Columns(split, told)
    if header is None and not told:
        position, header = _find_start(split, columns)
    else:
        position, header = next(index for index, record in enumerate(records) if columns.fit(record)), told
    if not header:
        return Layout(None, records[position].start, records[:position])
    if header_rows is None:
        top, bottom = _find_levels(split, position, columns)
    else:
        top, bottom = position, position + header_rows
    levels = [columns.fit(record) or [] for record in records[top:bottom]]
    if len(levels) < bottom - top or not all(levels):
        raise ValueError(f"its first {header_rows} lines do not all have {split.width} cells: see --header-rows")

    names, n_index = _join_levels(levels, columns), int(columns.lacks_corner(records[top]))
    # Under several levels, pandas gives the names of the index a line of their own.
    if len(levels) > 1 and bottom < len(records) and (index := _index_names(records[bottom], levels, columns)):
        names, n_index, bottom = index + names[len(index) :], len(index), bottom + 1
    return Layout(names, records[bottom - 1].stop, records[:top], n_index)


def stated_size(split: Split) -> tuple[int, int] | None:
    """The rows and numbers a row that a first line `n d` would state. Only the whole file can confirm it."""
    cells = split.records[0].cells
    if split.delimiter != SPACES or len(cells) != 2 or not all(cell.isdecimal() and len(cell) < 20 for cell in cells):
        return None
    # word2vec does not count the word that begins a row.
    widths = (split.width, split.width - 1) if split.width > 2 else (split.width,)
    return (int(cells[0]), int(cells[1])) if int(cells[1]) in widths else None


class _Columns:
    """What the later lines of the sample say about each column. `told` says that there is a header."""

    def __init__(self, split: Split, told: bool) -> None:
        self.split, self.width, self.told = split, split.width, told
        body = split.rows[max(1, len(split.rows) // 4) :] or split.rows
        self.cells = _filled_columns(body, self.width)
        self.used = [index for index, cells in enumerate(self.cells) if cells]
        self.numeric = [index for index in self.used if _mostly_numbers(self.cells[index][-_JUDGED_ROWS:])]

    def below(self, record: Record) -> list[list[str]]:
        """The filled cells of each column, in the rows under this record."""
        rows = [other.cells for other in self.split.records if other.start > record.start]
        return _filled_columns([row for row in rows if len(row) == self.width], self.width)

    def fit(self, record: Record) -> list[str] | None:
        """The record's cells, one for each column, or None if they do not line up with the columns."""
        cells = record.cells
        if len(cells) == self.width:
            return cells
        if self.used and len(cells) > self.used[-1] and not any(cells[self.width :]):
            return (cells + [""] * self.width)[: self.width]  # They differ by trailing delimiters only.
        return ["", *cells] if self.lacks_corner(record) else None

    def lacks_corner(self, record: Record) -> bool:
        """Whether this is a header one cell short, as R writes it above rows that begin with their names."""
        if len(record.cells) != self.width - 1 or not all(record.cells) or self.width - 1 not in self.used:
            return False
        first = next(other for other in self.split.records if len(other.cells) == self.width)
        labels = [row[0] for row in self.split.rows]
        if record.stop != first.start or len(set(labels)) < len(labels):
            return False
        verdict = self.are_names(first)
        if verdict:
            return False  # A title above the header.
        if (self.told and self.width > 2) or (record.opens_with_quote and first.opens_with_quote):
            return True
        if verdict is None:
            return False
        if not all(map(is_number, labels)):
            # Above labelled rows, one word is as likely a title, and `n d` is the size of word vectors.
            return self.width > 2 and not self.split.literal and len(set(map(is_number, record.cells))) == 1
        if any(map(is_number, record.cells)):
            return False
        if self.width == 2:
            return self.split.delimiter != "," and labels[0] == "1" and len(labels) > 2 and counts_up(labels)
        # Between spaces, a title can have any number of words.
        return counts_up(labels) or (self.split.delimiter != SPACES and all(map(str.isdecimal, labels)))

    def count(self, record: Record) -> tuple[int, int]:
        """How many numbers, and how many words, the record has where numbers are expected."""
        held = self.held(record)
        numbers = sum(self.is_number(index, cell) for index, cell in held.items())
        return numbers, len(held) - numbers

    def is_number(self, index: int, cell: str) -> bool:
        """A name such as `24h` or `2020 sales` is a number only in a column whose cells have such units too."""
        quantity = quantity_of(cell)
        if quantity is None:
            return holds_numbers(cell)
        others = map(quantity_of, self.cells[index][-_JUDGED_ROWS:])
        return not quantity.unit.name or any(other and other.unit.name for other in others)

    def held(self, record: Record) -> dict[int, str]:
        """The record's cells in the numeric columns, without those that stand for a missing value."""
        cells = self.fit(record)
        held = {index: cells[index] for index in self.numeric} if cells else {}
        return {index: cell for index, cell in held.items() if not is_blank(cell) and not _FAILED.fullmatch(cell)}

    def is_surely_row(self, record: Record) -> bool:
        numbers, words = self.count(record)
        # Two cells in a wider table may be export details, such as "Rows, 120".
        return numbers > 0 and not words and sum(map(bool, record.cells)) >= min(3, len(self.used))

    def are_names(self, record: Record) -> bool | None:
        """Whether a record that holds some numbers names the columns. None if in doubt."""
        held = self.held(record)
        numbers = [index for index, cell in held.items() if self.is_number(index, cell)]
        if held and not numbers:
            return True
        below = self.below(record)
        if len(numbers) == len(held):
            return are_names(self.fit(record) or record.cells, below, numbers)
        # A number among the words may be the one sound cell of a row.
        numbers = [index for index in numbers if not lacks_unit(held[index], below[index])]
        rest = [cell for index in numbers for cell in below[index]]
        return not numbers or are_years([held[index] for index in numbers], rest) or None

    def holds_years(self, record: Record) -> bool:
        """Whether a record has years where the rows below it have other numbers."""
        held = self.held(record)
        return bool(held) and are_years(list(held.values()), [cell for at in held for cell in self.cells[at][-5:]])

    def tells_apart(self, cells: list[str]) -> bool:
        """Whether a header gives each numeric column its own name. The first may be an index, which has none."""
        names = [cells[index] for index in self.numeric if any(cells[: index + 1])]
        return bool(names) and all(names) and len(set(names)) == len(names)


def _find_start(split: Split, columns: _Columns) -> tuple[int, bool]:
    """The position of the table's first record, and whether that is a header."""
    records = split.records
    if not columns.numeric:
        return next(index for index, record in enumerate(records) if columns.fit(record)), True
    first_row = next((index for index, record in enumerate(records) if columns.is_surely_row(record)), len(records))
    counts = map(columns.count, records[:first_row])
    worded = [index for index, (numbers, words) in enumerate(counts) if words > numbers]
    if worded:
        position = max(worded, key=lambda index: _header_rank(records, index, columns))
        header = columns.are_names(records[position])
        # Words that stand apart from a line of years may be its title.
        for below in records[first_row:][:1]:
            if records[first_row - 1].stop < below.start and columns.holds_years(below):
                position, header = first_row, columns.are_names(below) or None
    else:
        position, header = _find_start_without_words(records, columns)
    record = records[position]
    if header is None:
        raise ValueError(
            f"line {record.start + 1} ({preview(record, split.delimiter)}) could be column names or a row of data: "
            "give --header or --no-header, or --skip-rows for a title"
        )
    if columns.lacks_corner(record) and not record.opens_with_quote and _may_be_cut_numbers(split):
        raise ValueError(
            f"line {record.start + 1} ({preview(record, ',')}) is a cell short of the rows: give --header if they "
            "begin with their names, or put numbers that hold a comma between quotes"
        )
    return position, header


def _find_start_without_words(records: list[Record], columns: _Columns) -> tuple[int, bool | None]:
    position = next((index for index, record in enumerate(records) if columns.held(record)), 0)
    size = stated_size(columns.split)
    may_be_size = position == 0 and size is not None and size[0] >= len(records) - 1
    header = False if may_be_size else columns.are_names(records[position])
    for index, record in enumerate(records[:position] if not header else ()):
        cells = columns.fit(record)
        if cells and any(cells[column] for column in columns.numeric):
            return index, False  # A row of missing values.
        if cells and record.stop == records[index + 1].start and len(record.cells) == columns.width:
            return index, None  # A row with only its label, or a title that a spreadsheet padded.
    return position, header


def _header_rank(records: list[Record], index: int, columns: _Columns) -> tuple[int, bool]:
    """A header names more of the numeric columns than a title or a row of groups, and often follows an empty line.

    Of equals the first wins, so that a dirty row under the header stays a row.
    """
    named = len(set(columns.held(records[index]).values()))
    return named, index > 0 and records[index - 1].stop < records[index].start


def _find_levels(split: Split, position: int, columns: _Columns) -> tuple[int, int]:
    """The run of records around `position` that together name the columns, as the bounds of a slice."""
    records = split.records

    def adjoin(upper: int) -> bool:
        pair = records[upper : upper + 2]
        return len(pair) == 2 and pair[0].stop == pair[1].start and all(len(one.cells) == split.width for one in pair)

    top, bottom = position, position + 1
    # A title fills one cell, and a level of groups has a cell above numbers.
    while top and adjoin(top - 1) and any(records[top - 1].cells[index] for index in columns.numeric if index):
        top -= 1
    while adjoin(bottom - 1) and bottom + 1 < len(records):
        record, levels = records[bottom], [each.cells for each in records[top:bottom]]
        numbers, words = columns.count(record)
        unnamed = not columns.tells_apart(_joined(levels))
        followed = bool(_index_names(records[bottom + 1], [*levels, record.cells], columns))
        if numbers + words < max(len(columns.numeric) - 1, 1):
            break
        if words > numbers:
            # A row of dirty cells would have its label.
            is_level = unnamed or followed or (not record.cells[0] and bool(columns.cells[0]))
        else:
            no_corner = not record.cells[0] and not levels[0][0]
            expected = unnamed or no_corner or followed
            verdict = columns.are_names(record) if expected or columns.holds_years(record) else False
            is_level = (expected and bool(verdict)) or (followed and (unnamed or verdict is None))
            if not is_level and (verdict or (expected and verdict is None)):
                raise ValueError(
                    f"line {record.start + 1} ({preview(record, split.delimiter)}) could be more column names or a "
                    f"row of data: give --header-rows {len(levels) + 1} or --header-rows {len(levels)}"
                )
        if not is_level:
            break
        bottom += 1
    return top, bottom


def _joined(levels: list[list[str]]) -> list[str]:
    return ["_".join(filter(None, parts)) for parts in zip(*levels, strict=True)]


def _join_levels(levels: list[list[str]], columns: _Columns) -> list[str]:
    """The lowest level's names if they are enough, and otherwise names such as `price_mean`."""
    if columns.tells_apart(levels[-1]):
        return [next(filter(None, reversed(parts)), "") for parts in zip(*levels, strict=True)]
    return _joined(levels)


def _index_names(record: Record, levels: list[list[str]], columns: _Columns) -> list[str]:
    """The words that begin an otherwise empty line, under a corner of the header that is at least partly empty."""
    names = [cell for cell in record.cells if cell]
    is_corner = len(names) < len(record.cells) == columns.width and record.cells[: len(names)] == names
    if not is_corner or any(map(is_number, names)) or all(level[0] for level in levels):
        return []
    return names


def _may_be_cut_numbers(split: Split) -> bool:
    """Whether two columns side by side would also make one of numbers with a comma, as 1,50 does."""
    pairs = ([f"{row[at]},{row[at + 1]}" for row in split.rows] for at in range(split.width - 1))
    return split.delimiter == "," and any(all(map(is_number, cells)) for cells in pairs)


def _filled_columns(rows: list[list[str]], width: int) -> list[list[str]]:
    return [[row[index] for row in rows if not is_blank(row[index])] for index in range(width)]


def _mostly_numbers(cells: list[str]) -> bool:
    counts = Counter(map(holds_numbers, cells))
    return counts[True] >= counts[False]


def preview(record: Record, delimiter: str) -> str:
    return quoted(delimiter.join(record.cells).rstrip(delimiter).replace(NO_DELIMITER, ""))
