"""The rows of totals that a spreadsheet leaves in a table, which would become clusters of their own."""

from __future__ import annotations

import re
from collections.abc import Iterator

import numpy as np
import pyarrow.compute as pc

from gpu_kmeans.tables.numbers import AmbiguousNumberError
from gpu_kmeans.tables.table import EMPTY, Table

_LABEL = (
    r"(?i)\b((sub-?)?totals?|totale|totaal|sum|summe|suma|somme|gesamt\w*|average|avg|mean|mittelwert)\b"
    r"|^all$|итого|合計"
)
# Among fewer rows, one can be the sum of the others by chance.
_FEWEST_ROWS_UNLABELLED = 6
# It allows for totals of values that were rounded for display.
_TOLERANCE = 1e-3


def find_totals(table: Table) -> list[int]:
    """The rows that sum up others: any with a label such as "Total", or else the last or the first."""
    if table.n_rows < 3:
        return []
    numeric = [name for name in table.names if table.column(name).width == 1 and not table.column(name).remark]
    if rows := _labelled_totals(table, numeric):
        return rows
    return [row for row in (table.n_rows - 1, 0) if _is_unlabelled_total(table, numeric, row)][:1]


def _columns(table: Table, names: list[str]) -> Iterator[np.ndarray]:
    for name in names:
        try:
            yield table.matrix([name])[:, 0]
        except AmbiguousNumberError:
            continue  # Reported if the column is used.


def _labelled_totals(table: Table, numeric: list[str]) -> list[int]:
    cells, labelled = table.to_arrow(), np.zeros(table.n_rows, bool)
    ends = [0, *range(max(table.n_rows - 3, 1), table.n_rows)]
    for name in table.names:
        # Totals within a table come with one at its top or its foot, which spares other tables the search.
        is_short = table.n_rows == table.sample_runs[0].stop and not table.column(name).width
        if is_short or any(re.search(_LABEL, str(table.cell(row, name))) for row in ends):
            labelled |= pc.match_substring_regex(cells[name], _LABEL).fill_null(False).to_numpy()
    rows = np.flatnonzero(labelled)
    matches = np.zeros(len(rows), int)
    for values in _columns(table, numeric) if len(rows) else ():
        known = np.isfinite(values) & ~labelled
        # Each labelled row against the rows since the one before it, and against all rows.
        sums, counts = (np.cumsum(each) for each in (np.where(known, values, 0), known))
        groups = (np.diff(sums[rows], prepend=0), np.diff(counts[rows], prepend=0))
        found = np.zeros(len(rows), bool)
        for total, count in (groups, (sums[-1], counts[-1])):
            for expected in (total, total / np.maximum(count, 1)):
                close = np.isclose(expected, values[rows], rtol=_TOLERANCE, atol=0)
                found |= close & (values[rows] != 0) & (count > 1)
        matches += found
    return rows[matches > len(numeric) // 10].tolist()  # Among many columns, one can match by chance.


def _is_unlabelled_total(table: Table, numeric: list[str], row: int) -> bool:
    """Whether a row is the sum in every column, or in one where it also dwarfs the other rows."""
    # A cell left empty among the names or the ids is as good as a label.
    labels = [name for name in table.names if table.column(name).remark and table.column(name) != EMPTY]
    nameless = any(table.cell(row, name) == "" != table.cell(1, name) for name in labels)
    if table.n_rows < _FEWEST_ROWS_UNLABELLED and not nameless:
        return False
    # Summing converts every cell, so it begins with the columns where the sample makes a sum most likely.
    sizes = {name: _relative_size(table, name, row) for name in numeric}
    matches = 0
    for name in sorted(numeric, key=sizes.__getitem__, reverse=True):
        if not matches and sizes[name] <= 1:
            return False
        for values in _columns(table, [name]):
            if not np.isfinite(values[row]) or values[row] == 0:
                continue
            others = np.nan_to_num(np.delete(values, row), posinf=0, neginf=0)
            if np.count_nonzero(others) > 1 and np.isclose(others.sum(), values[row], rtol=_TOLERANCE, atol=0):
                if nameless or (sizes[name] > 2 and np.ptp(others) > 0):
                    return True
                matches += 1
            elif sizes[name] <= 2:
                return False
    return matches > 1


def _relative_size(table: Table, name: str, row: int) -> float:
    """The size of the first or the last number, in units of the largest other one in the sample."""
    try:
        sample = np.abs(np.nan_to_num(table.sample(name), posinf=0, neginf=0))
    except AmbiguousNumberError:
        return 0
    own, others = (sample[0], sample[1:]) if row == 0 else (sample[-1], sample[:-1])
    return float(own) / float(others.max()) if others.any() else 0
