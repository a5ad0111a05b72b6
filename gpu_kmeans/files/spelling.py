"""Numbers as people spell them: decimal commas, thousands marks, currency signs and blanks."""

from __future__ import annotations

import re
import unicodedata
from collections import Counter
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

BLANKS = ("", "-", "--", ".", "?", "na", "n/a", "#n/a", "<na>", "nan", "null", "none", "\\n")

_OTHER_MARK = {".": ",", ",": "."}
_GROUPING = " '\u2019"
_UNIT = "[$€£¥₹%]"
# Typographic minus signs, accountants' brackets and a trailing minus.
_NEGATIVES = (("[\u2212\u2013]", "-"), (r"^\((.+)\)$", r"-\1"), (r"^([^-]+)-$", r"-\1"))


def _pattern(mark: str) -> str:
    """A regular expression for a number with this decimal mark, valid in both Python and Arrow."""
    grouped = f"[1-9][0-9]{{0,2}}(?:[{_OTHER_MARK[mark]}{_GROUPING}][0-9]{{3}})+"
    return rf"^[+-]?(?:(?:[0-9]+|{grouped})(?:[{mark}][0-9]*)?|[{mark}][0-9]+)(?:[eE][+-]?[0-9]+)?$"


_PATTERNS = {mark: _pattern(mark) for mark in _OTHER_MARK}
_ANY_NUMBER = re.compile("|".join(_PATTERNS.values()))
_DECORATION = re.compile(rf"{_UNIT}|^[(\u2212\u2013]|[)-]$")


def is_number(cell: str) -> bool:
    """Whether one cell is a number in some spelling. For a few lines only: columns go through `NumberStyle`."""
    return _ANY_NUMBER.match(_DECORATION.sub("", unicodedata.normalize("NFKC", cell)).strip()) is not None


def is_blank(cell: str) -> bool:
    return cell.strip().lower() in BLANKS


def filled(cells: pa.Array) -> pa.Array:
    """The text cells that are not blank."""
    return cells.filter(pc.invert(pc.is_in(pc.utf8_lower(pc.utf8_trim_whitespace(cells)), pa.array(BLANKS))))


class AmbiguousNumberError(ValueError):
    """A cell such as 1,234, with nothing near it to say which mark is the decimal one."""


@dataclass(frozen=True)
class NumberStyle:
    """How one column spells its numbers.

    `mark` is the decimal mark, or None where nothing has shown it yet. Until it is shown, a point is taken as
    decimal, except with `doubt_points`. `unit` is a currency or percent sign that the cells carry.
    `bare` says that they are expected to need no trimming.
    """

    mark: str | None = None
    unit: str | None = None
    doubt_points: bool = False
    bare: bool = False

    @classmethod
    def of_bare(cls, sample: pa.Array) -> NumberStyle | None:
        """The style of a sample of bare numbers, else None. It spares wide tables many regular expressions."""
        values = _try_floats(sample)
        if values is None or np.isnan(values).all():
            return None
        if not holds_any(sample, b"."):
            return cls(bare=True)
        # A point that cannot be a thousands mark is the decimal one.
        shown = any(not re.match(_PATTERNS[","], cell) and "." in cell for cell in sample[:5].drop_null().to_pylist())
        return cls(".", bare=True) if shown else None

    @classmethod
    def of(cls, sample: pa.Array) -> NumberStyle:
        """The style that a sample of filled cells shows by itself."""
        signs = Counter(re.findall(_UNIT, "".join(sample.to_pylist()))).most_common(1)
        unit = signs[0][0] if signs and 2 * signs[0][1] > len(sample) else None
        return cls(_shown_mark(_tidy(sample, unit)), unit)

    def count_numbers(self, cells: pa.Array) -> int:
        """How many cells are numbers under either decimal mark."""
        return _count(pc.match_substring_regex(_tidy(cells, self.unit), _ANY_NUMBER.pattern))

    def parse(self, cells: pa.Array) -> np.ndarray:
        """Text cells as float64, with NaN for each that is no number."""
        plain = self._parse_plain(cells)
        if plain is not None:
            return plain
        cells = _tidy(cells, self.unit)
        mark = self.mark or _shown_mark(cells) or self._assumed_mark(cells)
        cells = pc.if_else(pc.match_substring_regex(cells, _PATTERNS[mark]), cells, None)
        digits = pc.replace_substring_regex(cells, f"[{_OTHER_MARK[mark]}{_GROUPING}]", "")
        return _to_floats(pc.replace_substring(digits, ",", "."))

    def _parse_plain(self, cells: pa.Array) -> np.ndarray | None:
        """The quick way, for a block in which every cell is an unadorned number, a word or empty."""
        if self.mark == "," or (self.mark is None and self.doubt_points):
            if holds_any(cells, b"."):
                return None
            if self.mark == ",":
                cells = _commas_to_points(cells)
        # Arrow is slow to reject cells, so the cast is not tried on those that are likely to fail.
        if self.bare and (values := _try_floats(cells)) is not None:
            return values
        if holds_any(cells, b" \t"):
            cells = pc.ascii_trim_whitespace(cells)
        return _try_floats(_without_words(cells))

    def _assumed_mark(self, cells: pa.Array) -> str:
        numbers = cells.filter(pc.match_substring_regex(cells, _ANY_NUMBER.pattern))
        doubtful = numbers.filter(pc.match_substring_regex(numbers, "[.,]" if self.doubt_points else ","))
        if len(doubtful):
            raise AmbiguousNumberError(doubtful[0].as_py())
        return "."


def bytes_of(cells: pa.Array) -> tuple[np.ndarray, np.ndarray]:
    """The cells' text end to end, without a copy, and the edges of the cells in it."""
    _, offsets, text = cells.buffers()
    if not text or not len(cells):
        return np.empty(0, np.uint8), np.zeros(len(cells) + 1, np.int32)
    width = np.int64 if pa.types.is_large_string(cells.type) else np.int32
    edges: np.ndarray = np.frombuffer(offsets, width, cells.offset + len(cells) + 1)[cells.offset :]
    return np.frombuffer(text, np.uint8)[edges[0] : edges[-1]], edges - edges[0] if edges[0] else edges


def holds_any(cells: pa.Array, characters: bytes) -> bool:
    """Whether the text may hold one of these ASCII characters: one scan of its bytes, not one a cell."""
    content = bytes_of(cells)[0].tobytes()
    return any(character in content for character in characters)


def _commas_to_points(cells: pa.Array) -> pa.Array:
    # Every cell keeps its length, so the offsets can be reused.
    validity, offsets, text = cells.buffers()
    codes = np.frombuffer(text, np.uint8)
    replaced = pa.py_buffer(codes + (codes == ord(",")).view(np.uint8) * (ord(".") - ord(",")))
    return pa.Array.from_buffers(cells.type, len(cells), [validity, offsets, replaced], offset=cells.offset)


def _without_words(cells: pa.Array) -> pa.Array:
    """Nulls for the cells that are empty or begin as no number does, such as NA: one byte of each cell tells."""
    text, edges = bytes_of(cells)
    if not len(text):
        return pa.nulls(len(cells), cells.type)
    first = text.take(edges[:-1], mode="clip")
    unfit = (edges[1:] == edges[:-1]) | ((first > ord("9")) & (first <= ord("z")))
    if not unfit.any():
        return cells
    known = ~unfit & cells.is_valid().to_numpy(zero_copy_only=False) if cells.null_count else ~unfit
    buffers = np.packbits(known, bitorder="little"), edges, text
    return pa.Array.from_buffers(cells.type, len(cells), list(map(pa.py_buffer, buffers)))


def _to_floats(cells: pa.Array) -> np.ndarray:
    return cells.cast(pa.float64()).to_numpy(zero_copy_only=False)


def _try_floats(cells: pa.Array) -> np.ndarray | None:
    try:
        return _to_floats(cells)
    except pa.ArrowInvalid:
        return None


def _count(mask: pa.Array) -> int:
    return pc.sum(mask).as_py() or 0


def _tidy(cells: pa.Array, unit: str | None) -> pa.Array:
    # NFKC turns no-break spaces and full-width digits into plain ones.
    cells = pc.utf8_normalize(cells, "NFKC")
    if unit:
        cells = pc.replace_substring_regex(cells, f" *[{unit}] *", "")
    cells = pc.utf8_trim_whitespace(cells)
    for pattern, replacement in _NEGATIVES:
        cells = pc.replace_substring_regex(cells, pattern, replacement)
    return cells


def _shown_mark(cells: pa.Array) -> str | None:
    """The decimal mark under which more cells are numbers, if there is one."""
    points, commas = (_count(pc.match_substring_regex(cells, _PATTERNS[mark])) for mark in ".,")
    return None if points == commas else "." if points > commas else ","
