"""What the rest of the package needs from a table, whichever file it came from."""

from __future__ import annotations

import difflib
import re
import unicodedata
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from types import MappingProxyType

import numpy as np
import pyarrow as pa

from gpu_kmeans.files.paths import FilePath

_SAMPLE_RUNS = 10
_SAMPLE_RUN_ROWS = 100


@dataclass(frozen=True)
class Column:
    """What a column holds, judged by rows from all through the table.

    `width` is how many numbers a cell gives: 1, the length of an embedding, or 0 if the column is not numeric.
    `remark` says what it holds where that is a reason not to cluster it unasked. An `EMPTY` column has width 1,
    since in a few new rows for a saved model it is only a run of missing values.
    A `doubtful` column looks like measurements, so it is not left out unasked either. `formatted` numbers have a
    unit or thousands marks, which ids never do. `numbered` text has a number and the same letters in each cell, as
    in `R120` or `Room 12`, so that only its name can say whether it is data.
    """

    width: int
    remark: str | None = None
    doubtful: bool = False
    formatted: bool = False
    numbered: bool = False


EMPTY = Column(1, "empty")
INDEX = "an index"


class NoRowsError(ValueError):
    def __init__(self, message: str = "it has no rows") -> None:
        super().__init__(message)


class Table(ABC):
    """Rows under column names.

    `header` holds the names as the file has them, or is None if it has none. `names` makes them distinct and
    calls a nameless column `column_3`. `notes` say what the reader passed over. `delimiter` and `decimal` are a
    text file's conventions, for writing it back. `remarks` give, by position, the reasons to leave out the columns
    that the file's form marks as labels.
    """

    delimiter: str | None = None
    decimal = "."
    remarks: Mapping[int, str] = MappingProxyType({})

    def __init__(
        self, shape: tuple[int, int], header: Sequence[str] | None, path: FilePath | None, notes: Sequence[str] = ()
    ) -> None:
        self.n_rows, n_columns = shape
        if not self.n_rows or not n_columns:
            raise NoRowsError
        self.header = header
        self.names = distinct_names(header or [""] * n_columns)
        self.path = path
        self.notes = tuple(notes)
        self.positions = {name: position for position, name in enumerate(self.names)}

    @abstractmethod
    def column(self, name: str) -> Column: ...

    @abstractmethod
    def matrix(self, names: Sequence[str]) -> np.ndarray:
        """These columns side by side as numbers, NaN where a cell is none. It may be a read-only view."""

    @abstractmethod
    def sample(self, name: str) -> np.ndarray:
        """The numbers of one column in the rows of `sample_runs`."""

    @abstractmethod
    def cell(self, row: int, name: str) -> object: ...

    @abstractmethod
    def to_arrow(self) -> pa.Table:
        """Every cell as the file has it, under `names`."""

    def width(self, name: str) -> int:
        """How many numbers a cell of this column gives. Raise a ValueError if it gives none."""
        column = self.column(name)
        if not column.width:
            what = "numbers that can be read" if column.doubtful else "numbers"
            raise ValueError(f"column {name!r} does not hold {what} ({column.remark})")
        return column.width

    def expecting_numbers(self, names: Iterable[str]) -> Table:
        """This table with a word or two in these columns taken for dirty cells, however few are numbers."""
        return self

    @cached_property
    def files(self) -> list[tuple[FilePath, slice]]:
        """Each file that the table came from, and the rows that it gave."""
        return [] if self.path is None else [(self.path, slice(0, self.n_rows))]

    @property
    def paths(self) -> list[FilePath]:
        return [path for path, _ in self.files]

    def parts(self, rows: slice, names: Sequence[str] | None = None) -> Iterator[Table]:
        """All the rows, or those of one file, as tables that fit in memory. Only `names` need be in them."""
        yield self

    def describe_row(self, row: int) -> str:
        return self._describe_row_in_file(row) if len(self.files) > 1 else f"row {row + 1}"

    def _describe_row_in_file(self, row: int) -> str:
        path, rows = next(file for file in self.files if row < file[1].stop)
        return f"row {row - rows.start + 1} of {path}"

    @cached_property
    def sample_runs(self) -> list[slice]:
        """Runs of rows spread over the table, or all of a short one."""
        if self.n_rows <= _SAMPLE_RUNS * _SAMPLE_RUN_ROWS:
            return [slice(0, self.n_rows)]
        starts = np.linspace(0, self.n_rows - _SAMPLE_RUN_ROWS, _SAMPLE_RUNS, dtype=int).tolist()
        return [slice(start, start + _SAMPLE_RUN_ROWS) for start in starts]

    def find(self, name: str) -> str:
        """The table's own spelling of a column name, which may differ in case or spacing."""
        if name in self.positions:
            return name
        alike = [own for own in self.names if _folded(own) == _folded(name)]
        if len(alike) == 1:
            return alike[0]
        close = alike or difflib.get_close_matches(name, self.names, n=1)
        hint = f"did you mean {close[0]!r}?" if close else f"the columns are {some_names(self.names)}"
        raise ValueError(f"there is no column {name!r}: {hint}")

    def select(self, wanted: Iterable[str]) -> list[str]:
        """Names for what a person typed: names, positions from 1 and ranges such as 2-5, joined by commas or not."""
        names: list[str] = []
        for item in wanted:
            for part in [item] if item in self.positions else item.split(","):
                span = re.fullmatch(r"(\d+)(?:-(\d+))?", part.strip())
                first, last = (int(span[1]), int(span[2] or span[1])) if span else (0, 0)
                if part not in self.positions and 1 <= first <= last <= len(self.names):
                    names += self.names[first - 1 : last]
                else:
                    names.append(self.find(part))
        return list(dict.fromkeys(names))


def distinct_names(header: Iterable[str]) -> tuple[str, ...]:
    names: dict[str, None] = {}
    for position, given in enumerate(header, start=1):
        name = stem = given.strip() or f"column_{position}"
        copy = 1
        while name in names:
            copy += 1
            name = f"{stem}_{copy}"
        names[name] = None
    return tuple(names)


def some_names(names: Sequence[str]) -> str:
    """As many names as a message has room for."""
    return ", ".join(map(repr, names[:8])) + (", ..." if len(names) > 8 else "")


def quoted(text: str, limit: int = 50) -> str:
    """Text from a file, made short and safe for a one-line message."""
    return repr(text if len(text) <= limit else text[: limit - 3] + "...")


def file_rows(paths: Sequence[FilePath], sizes: Sequence[int]) -> list[tuple[FilePath, slice]]:
    """`Table.files` for files of so many rows."""
    ends = np.cumsum(sizes).tolist()
    return [(path, slice(end - size, end)) for path, size, end in zip(paths, sizes, ends, strict=True)]


def _folded(name: str) -> str:
    # NumPy writes a comment sign before the first name.
    return " ".join(unicodedata.normalize("NFKC", name).casefold().removeprefix("# ").split())


def feature_names(columns: Iterable[str], widths: Iterable[int]) -> list[str]:
    """A name for each number in a row: `income`, `embedding[0]`, `embedding[1]`."""
    pairs = zip(columns, widths, strict=True)
    return [name if width == 1 else f"{name}[{index}]" for name, width in pairs for index in range(width)]
