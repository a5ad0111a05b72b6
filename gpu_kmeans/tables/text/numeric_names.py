"""Whether a first line of numbers names the columns, as years, wavelengths and pandas' 0, 1, 2 do.

The line is a row only if it is like the rows below it. It is a header only on clear signs, and otherwise in doubt.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from gpu_kmeans.tables.numbers import quantity_of

_YEARS = range(1900, 2101)
_COMMON_NAME = re.compile(
    r"(?i)(.* )?(name|id|label|code|sample|item|product|category|class|type|group|country|region|district|state|date)"
)
# Fewer rows say little about the range of a column.
_FEWEST_ROWS_FOR_RANGE = 10
_FEWEST_ROWS_FOR_DECIMALS = 3


def are_names(cells: Sequence[str], below: Sequence[list[str]], numeric: Sequence[int]) -> bool | None:
    """None if in doubt. `below` has the filled cells of each column, and `numeric` lists the columns of numbers."""
    numeric = [index for index in numeric if cells[index] and below[index]]
    if not numeric:
        return False
    names, columns = [cells[index] for index in numeric], [below[index] for index in numeric]
    rest = [cell for column in columns for cell in column]
    only_fractions_below = not any(map(_is_whole, rest))
    no_corner = cells[0] == "" and bool(below[0])
    counts_from_zero = names == [str(index) for index in range(len(names))]
    if counts_from_zero and ((no_corner and counts_up(below[0])) or (len(names) > 1 and only_fractions_below)):
        return True

    labels = [index for index, cell in enumerate(cells) if index not in numeric and cell and below[index]]
    odd_label = any(_is_unlike(cells[index], below[index]) for index in labels)
    whole = all(map(_is_whole, names))
    odd_format = whole and only_fractions_below
    odd_unit = all(map(lacks_unit, names, columns))
    far = all(map(_is_far, names, columns))
    if are_years(names, rest):
        regular = len(names) > 1 and set(np.diff(_values(names))) in ({1}, {-1}, {5}, {10})
        if regular or 2 * odd_label + no_corner + odd_format + odd_unit + far + (len(names) > 1) > 1:
            return True
        if labels or no_corner or odd_format or odd_unit or far or len(names) > 1:
            return None
    if no_corner and all(cell.isdecimal() or quantity_of(cell) is None for cell in below[0]):
        return None  # Labels or an index, which pandas gives no name.
    if names == ["0"] and not labels:
        return False if counts_up(rest) else None
    steps = np.diff(_values(names))
    one_way = all(steps > 0) or all(steps < 0)
    if odd_unit or (odd_label and (whole or all(map(_is_outside, names, columns)) or (one_way and len(names) > 2))):
        return None
    if len(set(names)) < len(names) or not (one_way or labels or far):
        return False
    if odd_format and (len(rest) >= _FEWEST_ROWS_FOR_DECIMALS or len(names) > 1):
        return None
    if far and (one_way or whole or bool(labels)):
        return None
    return None if _is_scale(names, columns) else False


def are_years(names: Sequence[str], below: Sequence[str]) -> bool:
    """Columns that hold years further down, such as born and hired, make a line of years one more row."""
    return all(map(_is_year, names)) and 2 * sum(map(_is_year, below)) < len(below)


def counts_up(cells: Sequence[str]) -> bool:
    return all(cell.isdecimal() for cell in cells) and all(int(two) == int(one) + 1 for one, two in pairwise(cells))


def _is_unlike(label: str, below: list[str]) -> bool:
    """Whether a cell of a text column lacks what all the others share: digits, a capital, a length or a few values."""
    if len(below) < 2 or label in below:
        return False
    if _COMMON_NAME.fullmatch(label):
        return True
    if 5 * len(set(below)) <= len(below):
        return True
    if {len(cell) for cell in below} <= {1, 2} and len(label) > 2:
        return True
    traits = (lambda cell: any(map(str.isdecimal, cell)), lambda cell: cell[0].isupper(), str.isupper)
    return any(all(map(trait, below)) and not trait(label) for trait in traits)


def lacks_unit(name: str, below: list[str]) -> bool:
    """Whether a number has another unit than any of those below it."""
    own, *others = (quantity.unit if (quantity := quantity_of(cell)) else None for cell in (name, *below[:20]))
    return len(others) > 1 and own not in others and None not in others and name.strip("0.,") != ""


def _is_far(name: str, below: list[str]) -> bool:
    """Whether a number lies well outside its column. The fewer the rows, the farther it must be."""
    value, column = _values([name]), _values(below)
    if not len(value) or len(column) < 2:
        return False
    if len(column) >= _FEWEST_ROWS_FOR_RANGE:
        return _is_outside(name, below)
    return bool(abs(value[0]) > 20 * np.abs(column).max() > 0)


def _is_outside(name: str, below: list[str]) -> bool:
    value, column = _values([name]), _values(below)
    return bool(len(value) and len(column) and abs(value[0] - np.median(column)) > 2 * np.ptp(column))


def _is_scale(names: list[str], below: list[list[str]]) -> bool:
    """Whether numbers go in even steps, as wavelengths and weeks do, while the rows below them do not."""
    steps, columns = np.diff(_values(names)), [_values(cells) for cells in below]
    if len(steps) != len(names) - 1 or not (len(names) > 2 or names == ["0", "1"]) or not all(map(len, columns)):
        return False
    depth = min(map(len, columns))
    steps_below = np.diff([column[:depth] for column in columns], axis=0)
    return bool(steps[0] and np.allclose(steps, steps[0]) and not np.allclose(steps_below, steps[0]))


def _values(cells: Sequence[str]) -> np.ndarray:
    plain = (cell for cell in cells if re.fullmatch(r"-?[0-9]{1,99}([.,][0-9]*)?([eE][+-]?[0-9]{1,2})?", cell))
    return np.array([float(cell.replace(",", ".")) for cell in plain])


def _is_whole(cell: str) -> bool:
    return cell.lstrip("-").isdecimal() or not re.search("[.,]", cell)


def _is_year(cell: str) -> bool:
    return len(cell) == 4 and cell.isdecimal() and int(cell) in _YEARS
