"""Which delimiter the first lines of a text table use."""

from __future__ import annotations

import csv
import re
from collections import Counter
from dataclasses import dataclass
from functools import cached_property

from gpu_kmeans.files.spelling import is_number

SPACES = " "
"""The delimiter that stands for any run of spaces and tabs."""

_DELIMITERS = "\t;,|"
_JUDGED_CELLS = 50  # A line's first cells say enough, and lines of embeddings have thousands.


@dataclass(frozen=True)
class Record:
    """The cells on lines `start` to `stop` of the file, counted from 0 as in a slice."""

    start: int
    stop: int
    cells: list[str]


@dataclass(frozen=True)
class Split:
    """The first lines of a file as one delimiter cuts them, without the empty ones."""

    delimiter: str
    records: list[Record]

    @classmethod
    def of(cls, lines: list[str], delimiter: str, quotes: bool = True) -> Split:
        if delimiter == SPACES:
            # NumPy writes the column names as a comment, whose sign would count as a cell.
            lines = [line.removeprefix("# ").replace("\t", " ").strip() for line in lines]
        reader = csv.reader(
            lines, delimiter=delimiter, skipinitialspace=True, quoting=csv.QUOTE_MINIMAL if quotes else csv.QUOTE_NONE
        )
        records, start = [], 0
        for cells in reader:
            if any(cell.strip() for cell in cells):
                records.append(Record(start, reader.line_num, [cell.strip() for cell in cells]))
            start = reader.line_num
        return cls(delimiter, records)

    @cached_property
    def width(self) -> int:
        """The usual number of cells in a line. Lines with numbers count first, as titles seldom have any."""
        with_numbers = [record for record in self.records if any(map(is_number, record.cells))]
        widths = Counter(len(record.cells) for record in with_numbers or self.records)
        return max(widths, key=lambda width: (widths[width], width), default=0)

    @cached_property
    def rows(self) -> list[list[str]]:
        return [record.cells for record in self.records if len(record.cells) == self.width]

    @cached_property
    def digits(self) -> int:
        """The characters that end up in numbers: a wrong delimiter cuts numbers up or glues them together."""
        return sum(len(cell) for row in self.rows for cell in row[:_JUDGED_CELLS] if is_number(cell))

    @cached_property
    def numeric_rows(self) -> int:
        return sum(all(map(is_number, row[:_JUDGED_CELLS])) for row in self.rows)


def choose_split(lines: list[str], decimal: str | None, quotes: bool = True) -> Split:
    """Cut the lines at the delimiter that makes the most sense of them."""
    told = re.fullmatch(r'"?sep=(.)"?[\r\n]*', lines[0]) if lines else None
    if told:
        return Split.of(lines, told[1], quotes)
    text = "".join(lines)
    # A comma can be both the decimal mark and the delimiter only between quotes.
    possible = [mark for mark in _DELIMITERS if mark in text and (mark != decimal or '"' in text)]
    splits = [split for split in (Split.of(lines, mark, quotes) for mark in possible) if split.width > 1]
    spaces = Split.of(lines, SPACES, quotes)
    if not splits:
        return spaces
    best = max(splits, key=lambda split: (split.digits, len(split.rows)))
    if _spaces_fit_better(spaces, best):
        return spaces
    if best.delimiter == "," and decimal is None and _could_be_one_column(best):
        raise ValueError(
            f"{','.join(best.rows[0])!r} could be one number or two: "
            "give --decimal , for one column, or --delimiter , for two"
        )
    return best


def _spaces_fit_better(spaces: Split, other: Split) -> bool:
    # Spaces are common inside cells, so they need clear evidence.
    if 2 * len(other.rows) < len(spaces.rows) and other.digits < spaces.digits:
        return True
    if spaces.width < 2:
        return False
    more_regular = len(spaces.rows) > len(other.rows) and other.delimiter == ","
    return spaces.numeric_rows > other.numeric_rows or (
        spaces.digits > other.digits and (more_regular or not other.digits)
    )


def _could_be_one_column(split: Split) -> bool:
    """One name above lines like 12,5: a column with decimal commas, or a title above two columns."""
    name, *rest = split.records
    return (
        len(name.cells) == 1
        and split.width == 2
        and rest[0].start == name.stop
        and all(re.fullmatch(r"-?\d+(,\d+)?", ",".join(record.cells)) for record in rest)
    )
