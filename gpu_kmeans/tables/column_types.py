"""What a column holds, judged by a sample of its cells.

A column is numbers, vectors or Booleans if one reading explains its cells. It is text if it is words, dates, phone
numbers or codes. One that looks like measurements and has no such reading is in doubt, and is never left out unasked.
"""

from __future__ import annotations

import re
from collections import Counter
from dataclasses import replace
from typing import Literal, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gpu_kmeans.tables import vectors
from gpu_kmeans.tables.numbers import ANY_NUMBER, NumberStyle, commoner_mark, filled, is_number, quantity_of
from gpu_kmeans.tables.table import EMPTY, Column, quoted
from gpu_kmeans.tables.units import PLAIN, Quantity

Reading: TypeAlias = NumberStyle | Literal["vectors", "booleans"] | None

TRUE_WORDS = ("true", "yes", "t", "y", "wahr", "vrai", "verdadero", "verdadeiro", "vero")
FALSE_WORDS = ("false", "no", "f", "n", "falsch", "faux", "falso")
BOOLEANS = Column(1, "true or false")
# Capitals that are units even when they touch a whole number. Others make a code, such as the seat 12A.
_CAPITAL_UNITS = {"K", "M", "W", "V", "L", "KB", "MB", "GB", "TB", "KG", "KM", "HP"}
_MOST_UNITS = 8  # More kinds of word after a number are names, as in addresses and postcodes.
MOST_PLACEHOLDERS = 2
_JUDGED_CELLS, _JUDGED_CHARACTERS = 100, 200
# Dates, times, intervals and addresses on the web.
_NOT_MEASUREMENT = re.compile(
    r"(?<![0-9.])[0-9]{1,4}([-/.]) ?[0-9]{1,2}\1 ?[0-9]{1,4}|(?<![0-9])[0-9]{1,2}:[0-5][0-9](?![0-9])|[年月]|://| uhr$"
    r"|[0-9]\.[0-9]{3}\.[0-9]{3}[-/]"  # Tax numbers.
    r"|\b(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)|^(\([^][]*\]|\[[^()]*\))$",
    re.IGNORECASE,
)
_CODE = re.compile(r"[\w\s/:.#()+@*\u2010-\u2015-]+|[0-9]+(,\s*[0-9]+)+|[{][0-9A-Fa-f-]+[}]")
# A decimal number in a range, a pair or a call, or after a short sign or word. Or several units, as in 1h 30m.
_MEASUREMENT = re.compile(
    r"[0-9][.,][0-9]+ ?[-/(x\u2013] ?[0-9]|[0-9] ?[-/(:x\u2013] ?-?[0-9]+[.,][0-9]|\(-?[0-9]+[.,][0-9]"
    r"|^\S{1,6} [0-9]+[.,][0-9]+$|^([0-9]+ ?(?:[dhms]|hrs?|min|sec|ft|in|lbs?|oz|st)\b ?){2,}$|^[0-9]+h[0-9]+m"
    r"|^-?[0-9]+[.,][0-9]+[ *]|^[0-9]{1,3}(_[0-9]{3})+$|^[0-9]+ [0-9]/[0-9]{1,2}$|^\d+$"
)
# Decimals in a list or a call, among any number of letters: {"values": [0.1, 0.2]} and Decimal('1.5').
_WRAPPED_DECIMALS = re.compile(r"[:(=] ?\[ *-?[0-9]+\.[0-9]+,? +-?[0-9]+\.[0-9]|^\w+\('-?[0-9]+\.[0-9]")
# An amount of money after a few letters, as in Q12.50 and N1,200.
_PREFIXED_AMOUNT = re.compile(r"(\D{1,5}?) ?-?(?:[0-9]+[.,][0-9]{2}|[0-9]{1,3}(?:[.,][0-9]{3})+(?:[.,][0-9]{2})?)")
_BOUND = r"\W{0,2}[0-9]+(?:,[0-9]{3})*[kK%]?"
_RANGE = re.compile(rf"{_BOUND} ?(?:[-\u2013]|to) ?{_BOUND}")
_OPEN_RANGE = re.compile(rf"(?i)(?:[<>≤≥]=?|under|over|less than|more than) ?{_BOUND}|{_BOUND}(?:\+| or more)")
_ONE_NUMBER = re.compile(r"(\D{0,8})[0-9]+(?:[.,][0-9]+)*(\D{0,8})")

_NUMBER_AND_REST = re.compile(r"-?[0-9]+(?:[.,][0-9]+)?( [^A-Z0-9].*| [A-Z]/.*|[*+]|/(?:5|10|100))")
# Three groups of three between spaces may be a phone number.
_GROUPED = "[0-9][.,'\u2019][0-9]{3}|^[0-9]{1,2}[ \u00a0\u202f][0-9]{3}"
_OCTET = "(25[0-5]|2[0-4][0-9]|1[0-9][0-9]|[1-9]?[0-9])"
# Labels that would pass for numbers, if all cells of a column have the form.
_LABEL_FORMS = {
    r"^\+[0-9 ]{9,}$": "phone numbers",
    rf"^{_OCTET}(\.{_OCTET}){{3}}$": "network addresses",
    r"^(0[1-9]|1[0-2])\.(19|20)[0-9][0-9]$": "dates",
}


def is_text(kind: pa.DataType) -> bool:
    return pa.types.is_string(kind) or pa.types.is_large_string(kind)


def judge_typed(sample: pa.Array) -> Column:
    kind = sample.type
    if sample.null_count == len(sample):
        return EMPTY if vectors.is_numeric(kind) or pa.types.is_null(kind) else Column(0, EMPTY.remark)
    if vectors.is_numeric(kind):
        return Column(1)
    if pa.types.is_boolean(kind):
        return BOOLEANS
    if vectors.is_vector(kind):
        return _judge_vectors(sample, pa.types.is_floating(vectors.element_type(kind)))
    if pa.types.is_temporal(kind):
        return Column(0, "dates or times")
    return Column(0, f"{kind} values", doubtful=_holds_floats(kind) or _lists_decimals_as_text(sample))


def _lists_decimals_as_text(sample: pa.Array) -> bool:
    if not vectors.is_list(sample.type) or not is_text(sample.type.value_type):
        return False
    texts = sample.flatten()
    return 2 * pc.match_substring_regex(texts, r"^-?[0-9]*\.[0-9]+([eE][+-]?[0-9]+)?$").true_count > len(texts)


def _holds_floats(kind: pa.DataType) -> bool:
    inner = (kind.field(index).type for index in range(kind.num_fields))
    return pa.types.is_floating(kind) or any(map(_holds_floats, inner))


def _judge_vectors(sample: pa.Array, fractional: bool) -> Column:
    lengths = vectors.vector_lengths(sample.drop_null())
    usual, count = Counter(lengths.tolist()).most_common(1)[0]
    if usual and 2 * count > len(lengths):
        return Column(usual)
    # Whole numbers in lists of any length are tokens or codes.
    return Column(0, "lists of different lengths", doubtful=fractional)


def judge_text(sample: pa.Array) -> tuple[Column, Reading]:
    """What a column of text holds, and how `read_text` is to read it."""
    if style := NumberStyle.of_bare(sample):
        return _numbers(sample, style)
    cells = filled(sample).drop_null()
    if not len(cells):
        return EMPTY, NumberStyle()
    others = cells.filter(pc.invert(pc.match_substring_regex(pc.utf8_trim_whitespace(cells), ANY_NUMBER.pattern)))
    texts = [text.strip() for text in others.to_pylist()]
    words = {text.lower() for text in texts}
    if (
        2 * len(texts) > len(cells)
        and words <= {*TRUE_WORDS, *FALSE_WORDS}
        and words not in ({"t"}, {"f"}, {"y"}, {"n"})
    ):
        return BOOLEANS, "booleans"
    quantities = _quantities(texts)
    n_plain = len(cells) - len(texts)
    if 2 * (n_plain + len(quantities)) >= len(cells):
        return _judge_quantities(cells, quantities)
    # Numbers among a word or two that stand for a missing value, however often.
    if n_plain > 2 and len(words) <= MOST_PLACEHOLDERS and len(pc.unique(cells)) - len(words) > 2:
        return _judge_quantities(cells, quantities)
    return _judge_words(texts[:: -(-len(texts) // _JUDGED_CELLS)])


def read_text(cells: pa.Array, reading: Reading, width: int) -> np.ndarray:
    """Text cells as rows of shape (n, width), with NaN where `reading` does not explain one."""
    if isinstance(reading, NumberStyle):
        return reading.parse(cells)[:, None]
    if reading == "vectors":
        return vectors.vector_matrix(vectors.parse_vectors(cells), width)
    words = pc.utf8_lower(pc.utf8_trim_whitespace(cells))
    true, false = (pc.is_in(words, pa.array(each)) for each in ((*TRUE_WORDS, "1"), (*FALSE_WORDS, "0")))
    return vectors.to_floats(pc.if_else(pc.or_(true, false), true, None))[:, None]


def _quantities(texts: list[str]) -> list[Quantity]:
    """The cells that are numbers in a spelling of their own, without the codes and names that begin with digits."""
    found = [quantity for text in texts if (quantity := quantity_of(text))]
    names = {quantity.unit.name for quantity in found} - {""}
    # Streets have capitals too, but do not repeat as "Years" and "Months" do.
    proper = all(name.istitle() and len(name) > 2 for name in names) and (len(names) > 3 or len(found) < 3 * len(names))
    if len(names) > _MOST_UNITS or (len(names) > 1 and proper):
        return [quantity for quantity in found if not quantity.unit.name]
    # One letter after numbers of several lengths is a unit, as in 5C and 21C.
    if len(names) == 1 and len({len(quantity.digits) for quantity in found}) > 1:
        return found
    return [quantity for quantity in found if not _is_code(quantity, len(names) > 1)]


def _is_code(quantity: Quantity, varied: bool) -> bool:
    currency, name = quantity.unit
    capitals = name.isalpha() and name.isupper() and name not in _CAPITAL_UNITS
    return capitals and (quantity.attached or varied) and not currency and quantity.digits.isdecimal()


def _judge_quantities(cells: pa.Array, quantities: list[Quantity]) -> tuple[Column, Reading]:
    """`quantities` are those of the cells that are more than digits. A few cells in another spelling are dirty."""

    def many(count: int) -> bool:
        return count > 1 and 10 * count >= len(cells)

    units = Counter(quantity.unit for quantity in quantities if quantity.unit != PLAIN)
    unit, count = units.most_common(1)[0] if units else (PLAIN, 0)
    if len(units) > 1 and (many(units.total() - count) or 2 * count <= units.total()):
        listed = " and ".join(quoted(str(each)) for each, _ in units.most_common(2))
        return Column(0, f"numbers in several units, such as {listed}", doubtful=True), None
    if unit.name:
        bare = pc.match_substring_regex(cells, r"^\s*[-+]?[0-9.,]*[1-9][0-9.,]*\s*$").true_count
        if many(bare) and many(count):
            return Column(0, f"numbers with and without {quoted(str(unit))}", doubtful=True), None
        unit = unit if count > bare else PLAIN
    style = NumberStyle(unit=unit)
    marks = style.count_marks(cells)
    if many(min(marks.values())):
        return Column(0, "numbers with decimal points and with decimal commas", doubtful=True), None
    return _numbers(cells, replace(style, mark=commoner_mark(marks)))


def _numbers(cells: pa.Array, style: NumberStyle) -> tuple[Column, Reading]:
    if style.mark is None and _are_padded(cells):
        return Column(1, "codes with leading zeros"), style
    first = str(cells[0].as_py())
    for form, remark in _LABEL_FORMS.items():
        if re.match(form, first) and not pc.match_substring_regex(cells, form).false_count:
            return Column(1, remark), style
    grouped = not style.bare and pc.match_substring_regex(cells, _GROUPED).true_count > 0
    return Column(1, formatted=style.unit != PLAIN or grouped), style


def _are_padded(cells: pa.Array) -> bool:
    """Whether zeros bring the cells to one length. A stray 012 among other numbers is only a spelling."""
    if not pc.any(pc.match_substring_regex(cells, "^0[0-9]{2,}$")).as_py():
        return False
    return 10 * pc.mode(pc.utf8_length(cells))[0]["count"].as_py() > 9 * len(cells)


def _judge_words(texts: list[str]) -> tuple[Column, Reading]:
    """A column in which few cells are single numbers."""
    lists = [text for text in texts if vectors.is_text_vector(text)]
    if 2 * len(lists) >= len(texts):
        column = _judge_vectors(vectors.parse_vectors(pa.array(lists)), "." in "".join(lists))
        if column.width and not all(map(vectors.is_bracketed, lists)):
            column = Column(column.width, f"several numbers in a cell, such as {quoted(lists[0], 24)}", doubtful=True)
        return column, "vectors" if column.width else None
    if _are_ranges(texts):
        return Column(0, f"ranges, such as {quoted(texts[0], 24)}"), None
    unread = [text for text in texts if _looks_measured(text)]
    amounts = [match for match in map(_PREFIXED_AMOUNT.fullmatch, texts) if match]
    if len(amounts) > len(unread) and len({match[1] for match in amounts}) == 1:
        unread = [match[0] for match in amounts]
    # Numbers that all have the same words after them, as in "3 out of 5", have a unit of a kind that is not read.
    rests = {match and match[1] for match in map(_NUMBER_AND_REST.fullmatch, texts)}
    if len(rests) == 1 and None not in rests and not re.search("[0-9]{4}", str(rests)):
        unread = [text for text in texts if not _NOT_MEASUREMENT.search(text)]
    if 2 * len(unread) >= len(texts):
        return Column(0, f"cells such as {quoted(unread[0], 24)}", doubtful=True), None
    forms = {match and match.groups() for match in map(_ONE_NUMBER.fullmatch, texts)}
    numbered = len(forms) == 1 and None not in forms
    if not any(re.match(r"\W*[0-9]", text) for text in texts):
        return Column(0, "text", numbered=numbered), None
    return Column(0, f"text, such as {quoted(min(texts, key=is_number), 24)}", numbered=numbered), None


def _are_ranges(texts: list[str]) -> bool:
    """Whether the cells are classes, as ages of 18-25 and incomes of $0-$25,000 are in a survey."""
    ranges = sum(_RANGE.fullmatch(text) is not None for text in texts)
    bounds = sum(_OPEN_RANGE.fullmatch(text) is not None for text in texts)
    return (ranges > 0 or len(set(texts)) == 2) and 2 * (ranges + bounds) > len(texts)


def _looks_measured(text: str) -> bool:
    """Whether a cell is mostly digits, and yet no date, time, phone number or code."""
    text = text[:_JUDGED_CHARACTERS]
    digits, letters = sum(map(str.isdecimal, text)), sum(map(str.isalpha, text))
    if _WRAPPED_DECIMALS.search(text):
        return True
    if not digits or _NOT_MEASUREMENT.search(text):
        return False
    if _MEASUREMENT.search(text):
        return letters <= digits + len("np.float")
    return digits > letters and not _CODE.fullmatch(text)
