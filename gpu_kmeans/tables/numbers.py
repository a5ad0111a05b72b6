"""Numbers as people spell them: decimal commas, thousands marks, units and blanks."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gpu_kmeans.tables.strings import commas_to_points, has_one_point_each, holds_any, without_words
from gpu_kmeans.tables.units import PLAIN, Quantity, Unit, split_quantity

BLANKS = ("", "-", "--", ".", "?", "na", "n/a", "n.a.", "#n/a", "<na>", "nan", "null", "none", "\\n")

_OTHER_MARK = {".": ",", ",": "."}
_GROUPING = " '\u2019"
# Typographic ones, and the one after the apostrophe that keeps -5 kg from being a formula in our own output.
_MINUS_SIGNS = "[\u2212\u2013]|^'-"
# How a spreadsheet's accounting format shows zero when it has no currency sign.
_PADDED_ZERO = " -   "
_RESPELLINGS = (
    (r"([0-9])[.,]--?$", r"\1"),  # A price with no cents.
    (r"^\((.+)\)$", r"-\1"),  # Accountants' negatives.
    (r"^([^-]+)-$", r"-\1"),
    (r"(\.[0-9]+)[dD]([+-][0-9])", r"\1e\2"),  # Fortran's exponent.
)


def _pattern(mark: str) -> str:
    """A regular expression for a number with this decimal mark, valid in both Python and Arrow."""
    grouped = f"[1-9][0-9]{{0,2}}(?:[{_OTHER_MARK[mark]}{_GROUPING}][0-9]{{3}})+"
    if mark == ".":
        grouped += "|[1-9][0-9]?(?:,[0-9]{2})+,[0-9]{3}"  # India's lakhs and crores.
    return rf"^[+-]?(?:(?:[0-9]+|{grouped})(?:[{mark}][0-9]*)?|[{mark}][0-9]+)(?:[eE][+-]?[0-9]+)?$"


_PATTERNS = {mark: _pattern(mark) for mark in _OTHER_MARK}
ANY_NUMBER = re.compile("|".join(_PATTERNS.values()))


def quantity_of(cell: str) -> Quantity | None:
    """The parts of a cell that is a number in some spelling. For a few cells: columns go through `NumberStyle`."""
    if ANY_NUMBER.match(cell):
        return Quantity(cell, PLAIN, True)
    found = split_quantity(re.sub(_MINUS_SIGNS, "-", unicodedata.normalize("NFKC", cell).strip()))
    if found is None:
        return None
    if found.digits.startswith("-"):
        return found._replace(digits="0") if found.unit.currency else None  # The accounting format's zero.
    return found if ANY_NUMBER.match(re.sub("[dD]", "e", found.digits)) else None


def is_number(cell: str) -> bool:
    return ANY_NUMBER.match(cell) is not None or quantity_of(cell) is not None


def is_blank(cell: str) -> bool:
    return cell.strip().lower() in BLANKS


def filled(cells: pa.Array) -> pa.Array:
    """The text cells that are not blank."""
    blank = pc.is_in(pc.utf8_lower(pc.utf8_trim_whitespace(cells)), pa.array(BLANKS))
    return cells.filter(pc.or_(pc.invert(blank), pc.equal(cells, _PADDED_ZERO)))


class AmbiguousNumberError(ValueError):
    """A cell such as 1,234, with nothing near it to say which mark is the decimal one."""


@dataclass(frozen=True)
class NumberStyle:
    """How one column spells its numbers.

    `mark` is the decimal mark, or None where the sample does not show it and `settle_mark` must. `unit` is what
    the cells carry beside their digits. `bare` says that they are expected to need no trimming.
    """

    mark: str | None = None
    unit: Unit = PLAIN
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

    def count_marks(self, cells: pa.Array) -> dict[str, int]:
        """For each decimal mark, how many cells are numbers under it alone."""
        cells = self._tidy(cells)
        points, commas = (pc.match_substring_regex(cells, _PATTERNS[mark]) for mark in ".,")
        return {".": _count(pc.and_not(points, commas)), ",": _count(pc.and_not(commas, points))}

    def settle_mark(self, column: pa.ChunkedArray, of_others: str | None, delimiter: str | None) -> str:
        """The decimal mark of a whole column whose sample shows none. `of_others` is that of the other columns."""
        if not any(holds_any(chunk, b".,") for chunk in column.chunks):
            return of_others or "."
        # Semicolons come from the countries where 1.234 is over a thousand, and prices seldom have three decimals.
        doubt_points = delimiter == ";" or bool(self.unit.currency)
        if of_others != "," and not doubt_points and all(map(has_one_point_each, column.chunks)):
            return "."
        counts = [self.count_marks(chunk) for chunk in column.chunks if holds_any(chunk, b".,")]
        if shown := commoner_mark({mark: sum(count[mark] for count in counts) for mark in ".,"}):
            return shown
        cells = self._tidy(column)
        numbers = cells.filter(pc.match_substring_regex(cells, ANY_NUMBER.pattern))
        doubtful = numbers.filter(pc.match_substring_regex(numbers, "[.,]"))
        if not len(doubtful):
            return of_others or "."
        example = doubtful[0].as_py()
        own = "," if "," in example else "."
        mixed = _any_match(numbers, "^[+-]?[1-9][0-9]{0,2}$")
        # No program writes 950 without decimals and 12.500 with two needless ones. Prices that were copied from a
        # shop, such as Rp 12.500, keep its spelling whatever the other columns have.
        contradicts = (mixed and _any_match(doubtful, "0$")) or bool(self.unit.currency)
        if of_others is not None and not (contradicts and of_others == own):
            return of_others
        if own == "," or doubt_points or contradicts or (mixed and delimiter != ","):
            raise AmbiguousNumberError(example)
        return "."

    def parse(self, cells: pa.Array) -> np.ndarray:
        """Text cells as float64, with NaN for each that is no number."""
        plain = self._parse_plain(cells) if self.unit == PLAIN else None
        if plain is not None:
            return plain
        mark, tidy = self.mark or ".", self._tidy(cells)
        digits = pc.if_else(pc.match_substring_regex(tidy, _PATTERNS[mark]), tidy, None)
        digits = pc.replace_substring_regex(digits, f"[{_OTHER_MARK[mark]}{_GROUPING}]", "")
        values = _to_floats(pc.replace_substring(digits, ",", "."))
        if not self.unit.name:
            return values
        # Beside 45% or 3k, a bare 0.5 is not in the column's unit.
        named = pc.match_substring(pc.utf8_normalize(cells, "NFKC"), self.unit.name).fill_null(False)
        return np.where(named.to_numpy(zero_copy_only=False) | (values == 0), values, np.nan)

    def _parse_plain(self, cells: pa.Array) -> np.ndarray | None:
        """The quick way, for a block in which every cell is an unadorned number, a word or empty."""
        if self.mark == ",":
            if holds_any(cells, b"."):
                return None
            cells = commas_to_points(cells)
        # Arrow is slow to reject cells, so the cast is not tried on those that are likely to fail.
        if self.bare and (values := _try_floats(cells)) is not None:
            return values
        if holds_any(cells, b" \t"):
            cells = pc.ascii_trim_whitespace(cells)
        return _try_floats(without_words(cells))

    def _tidy(self, cells: pa.Array) -> pa.Array:
        """The cells without their unit, and with every sign in front."""
        cells = pc.if_else(pc.equal(cells, _PADDED_ZERO), "0", cells)
        # NFKC turns no-break spaces and full-width digits into plain ones.
        cells = pc.utf8_trim_whitespace(pc.utf8_normalize(cells, "NFKC"))
        steps = [(_MINUS_SIGNS, "-")]
        if currency := self.unit.currency:
            steps.append((rf"^(\Q{currency}\E *-(\?\?)?|- *\Q{currency}\E)$", "0"))
        for pattern, replacement in (*steps, *self.unit.patterns, *_RESPELLINGS):
            cells = pc.replace_substring_regex(cells, pattern, replacement)
        return cells


def commoner_mark(counts: dict[str, int]) -> str | None:
    return None if counts["."] == counts[","] else max(counts, key=counts.__getitem__)


def shared_mark(marks: Iterable[str | None]) -> str | None:
    """The one decimal mark that some columns show, if they agree."""
    shown = set(filter(None, marks))
    return shown.pop() if len(shown) == 1 else None


def _to_floats(cells: pa.Array) -> np.ndarray:
    return cells.cast(pa.float64()).to_numpy(zero_copy_only=False)


def _try_floats(cells: pa.Array) -> np.ndarray | None:
    try:
        return _to_floats(cells)
    except pa.ArrowInvalid:
        return None


def _count(mask: pa.Array) -> int:
    return pc.sum(mask).as_py() or 0


def _any_match(cells: pa.Array, pattern: str) -> bool:
    return _count(pc.match_substring_regex(cells, pattern)) > 0
