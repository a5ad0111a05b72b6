"""Which delimiter the first lines of a text table use."""

from __future__ import annotations

import csv
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property

from gpu_kmeans.tables.numbers import is_number, quantity_of
from gpu_kmeans.tables.table import quoted
from gpu_kmeans.tables.vectors import is_text_vector

SPACES = " "
"""The delimiter that stands for any run of spaces and tabs."""
NO_DELIMITER = "\x1f"
"""The delimiter of a file with one column: a character that no text holds."""

_DELIMITERS = "\t;,|"
_JUDGED_CELLS = 50  # A line's first cells say enough, and lines of embeddings have thousands.


@dataclass(frozen=True)
class Record:
    """The cells on lines `start` to `stop` of the file, counted from 0 as in a slice."""

    start: int
    stop: int
    cells: list[str]
    opens_with_quote: bool = False


@dataclass(frozen=True)
class Split:
    """The first lines of a file as one delimiter cuts them, without the empty ones.

    In a `literal` file, `"` and `#` are text like any other.
    """

    delimiter: str
    records: list[Record]
    literal: bool = False

    @classmethod
    def of(cls, lines: list[str], delimiter: str, quotes: bool = True) -> Split:
        if delimiter == SPACES:
            # NumPy writes the column names as a comment, whose sign would count as a cell.
            lines = [line.removeprefix("# ").replace("\t", " ").strip() for line in lines]
        reader = csv.reader(
            lines, delimiter=delimiter, skipinitialspace=True, quoting=csv.QUOTE_MINIMAL if quotes else csv.QUOTE_NONE
        )
        records, start = [], 0
        with _field_size_limit(sum(map(len, lines))):
            for cells in reader:
                if any(trimmed := [cell.strip() for cell in cells]):
                    records.append(Record(start, reader.line_num, trimmed, lines[start].startswith('"')))
                start = reader.line_num
        return cls(delimiter, records)

    @cached_property
    def width(self) -> int:
        """The usual number of cells in a line. Lines with numbers count first, as titles seldom have any."""
        with_numbers = [record for record in self.records if any(map(holds_numbers, record.cells))]
        widths = Counter(len(record.cells) for record in with_numbers or self.records)
        return max(widths, key=lambda width: (widths[width], width), default=0)

    @cached_property
    def rows(self) -> list[list[str]]:
        return [record.cells for record in self.records if len(record.cells) == self.width]

    @property
    def longest(self) -> int:
        """The characters in the longest record."""
        return max(sum(map(len, record.cells)) + len(record.cells) for record in self.records)

    @cached_property
    def digits(self) -> int:
        """The characters that end up in numbers: a wrong delimiter cuts numbers up or glues them together."""
        return sum(len(cell) for row in self.rows for cell in row[:_JUDGED_CELLS] if holds_numbers(cell))

    @cached_property
    def numeric_rows(self) -> int:
        return sum(all(map(is_number, row[:_JUDGED_CELLS])) for row in self.rows)

    @cached_property
    def lines(self) -> set[int]:
        """The numbers of the lines that fit, from the table's top down. A title that fits by chance is not one."""
        fitting = [len(record.cells) == self.width for record in self.records]
        numeric = (at for at, record in enumerate(self.records) if fitting[at] and any(map(is_number, record.cells)))
        top = next(numeric, 0)
        while top and fitting[top - 1]:
            top -= 1
        records = (record for record in self.records[top:] if len(record.cells) == self.width)
        return {line for record in records for line in range(record.start, record.stop)}

    def explains_more_than(self, other: Split) -> bool:
        """Whether it fits every line that the other does, and also the header that the other leaves over."""
        return self.lines > other.lines and min(self.lines) < min(other.lines, default=0)


@contextmanager
def _field_size_limit(size: int) -> Iterator[None]:
    before = csv.field_size_limit(max(size, csv.field_size_limit()))
    try:
        yield
    finally:
        csv.field_size_limit(before)


def holds_numbers(cell: str) -> bool:
    return is_number(cell) or (cell[:1] in "[{at" and is_text_vector(cell))


def choose_split(lines: list[str], decimal: str | None, quotes: bool = True) -> Split:
    """Cut the lines at the delimiter that explains them all, and of several such, finds the most numbers."""
    told = re.fullmatch(r'"?sep=(.)"?[\r\n]*', lines[0]) if lines else None
    if told:
        return Split.of(lines, told[1], quotes)
    if words := _word_vectors(lines):
        return words
    text = "".join(lines)
    # Commas that all stand between digits are the decimal ones that the user named.
    only_decimal = decimal == "," and not re.search(r"[^0-9],|,[^0-9]", text)
    possible = [mark for mark in _DELIMITERS if mark in text and not (mark == "," and only_decimal)]
    splits = [split for split in (Split.of(lines, mark, quotes) for mark in possible) if split.width > 1]
    spaces = Split.of(lines, SPACES, quotes)
    best = max(splits, key=lambda split: (split.digits, len(split.rows)), default=spaces)
    for other in splits:
        if other.explains_more_than(best):
            if other.delimiter == ",":  # The line above may be a title, and the commas decimal ones.
                line = quoted(lines[min(best.lines)].strip())
                raise ValueError(f"{line} could be cut at {best.delimiter!r} or at ',': give --delimiter")
            best = other
    if splits and not best.explains_more_than(spaces) and _spaces_fit_better(spaces, best):
        best = spaces
    return _or_one_column(best, Split.of(lines, NO_DELIMITER, quotes), decimal)


def _word_vectors(lines: list[str]) -> Split | None:
    """The text of word2vec and GloVe: a word and its numbers on each line. Any sign can be a word, even a quote."""
    records = []
    for number, line in enumerate(lines):
        cells = line.rstrip(" \r\n").split(" ")
        if cells != [""]:
            if not all(re.fullmatch(r"-?[0-9.]+(e[+-]?[0-9]+)?", cell) for cell in cells[1:_JUDGED_CELLS]):
                return None
            records.append(Record(number, number + 1, cells))
    split = Split(SPACES, records, literal=True)
    words = [row[0] for row in split.rows]
    if split.width < 3 or len(words) < len(records) - 1 or 2 * sum(map(is_number, words)) >= len(words):
        return None
    # R quotes every label, and dates and sentences in a wider table can end in numbers too.
    return (
        None if 2 * sum(len(word) > 1 and bool(re.search('["\t,;|]', word)) for word in words) > len(words) else split
    )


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


def _or_one_column(split: Split, whole: Split, decimal: str | None) -> Split:
    """Where every line is also one number, as `12,5`, `$1,200` and `12 kg` are, the delimiter may be part of it."""
    if split.delimiter not in (",", SPACES) or len(whole.records) < 2:
        return split
    first, *rest = (record.cells[0] for record in whole.records)
    named = not is_number(first)
    cells = rest if named else [first, *rest]
    numbers = [quantity for cell in cells if (quantity := quantity_of(cell))]
    cut = [number for number in numbers if split.delimiter in number.digits]
    if split.width == 1 and not cut:
        return split
    n_names = len(split.records[0].cells) if named else 0
    several_names = n_names > 1 and (split.delimiter == "," or n_names == split.width)
    if _are_prices([first, *rest] if several_names else cells):
        raise ValueError(f"{quoted(cells[0])} could be one price or two cells: give --delimiter none or --delimiter ,")
    if len(numbers) < len(cells) or (several_names and cut):
        return split
    if not cut:
        return whole
    # A name above the lines, a unit, or digits after a cut that begin with zero all speak for one column.
    titled = named and whole.records[0].stop == whole.records[1].start
    if not titled and not any(any(number.unit) or re.search("[, ]0[0-9]", number.digits) for number in cut):
        return split
    if decimal is not None:
        return whole
    example = next(cell for cell, number in zip(cells, numbers, strict=True) if number in cut)
    raise ValueError(
        f"{quoted(example)} could be one number or two: give --decimal , or --decimal . for one column, "
        f"or --delimiter {'space' if split.delimiter == SPACES else ','} for two"
    )


def _are_prices(lines: list[str]) -> bool:
    """Whether each line is the same unknown currency and an amount with cents, as `Lek 1,50` is."""
    matches = [re.fullmatch(r"([^\d,]{1,5}[ .])[0-9.]+,[0-9]{2}", line) for line in lines]
    prefixes = {match and match[1] for match in matches}
    return len(prefixes) == 1 and None not in prefixes and not is_number(lines[0])
