"""The rows of totals that a spreadsheet leaves in a table, which would become clusters of their own."""

from __future__ import annotations

import re
from collections.abc import Iterator

import numpy as np
import pyarrow.compute as pc

from gpu_kmeans.tables.arrow_table import ArrowTable
from gpu_kmeans.tables.column_types import is_text
from gpu_kmeans.tables.numbers import AmbiguousNumberError
from gpu_kmeans.tables.table import EMPTY, Table, quoted

_WORDS = (
    r"(sub-?)?totals?|totale|totaal|totalt|totaux|sum|summe|summa|suma|soma|somme|gesamt\w*|insgesamt|razem|celkem"
    r"|toplam|jumlah|average|avg|mean|median|mittelwert|durchschnitt|moyenne|promedio"
)
# Arrow finds the edges of words only in ASCII.
_OTHER_WORDS = "итого|всего|всього|összesen|yhteensä|σύνολο|المجموع|合計|合计|总计|小計|小计|합계"
_LABEL = rf"(?i)\b({_WORDS})\b|^all$|{_OTHER_WORDS}"
_ONLY_LABEL = re.compile(rf"(?i)\W*(grand )?({_WORDS}|{_OTHER_WORDS})\W*")
# Among fewer rows, one can be the sum of the others by chance.
_FEWEST_ROWS_UNLABELLED = 6
_FEWEST_TERMS = 3
# It allows for totals of values that were rounded for display.
_TOLERANCE = 1e-3
_FIRST_SEARCH_ROWS = 256
_MOST_PROBES = 20


def settle_totals(table: ArrowTable, totals: bool | None) -> ArrowTable:
    """The table without its rows of totals if `totals` is True. If it is None, raise a ValueError at such a row."""
    rows = [] if totals is False else find_totals(table)
    if totals:
        kept = np.ones(table.n_rows, bool)
        kept[rows or -1] = False
        return table.filter(kept)
    if not rows:
        return table
    cells = (table.cell(rows[-1], name) for name in table.names)
    line = (table.delimiter or ",").join("" if cell is None else str(cell) for cell in cells)
    place = "the last row" if rows[-1] == table.n_rows - 1 else f"row {rows[-1] + 1}"
    raise ValueError(
        f"{place} ({quoted(line)}) could hold the totals of others: "
        "give --totals to leave such rows out, or --no-totals to keep them"
    )


def find_totals(table: Table) -> list[int]:
    """The rows that sum up others, in order."""
    numeric = [name for name in table.names if table.column(name).width == 1 and not table.column(name).remark]
    if table.n_rows < 3 or not numeric:
        return []
    rows = _labelled_totals(table, numeric) or _sums_anywhere(table, numeric)
    return rows or [row for row in (table.n_rows - 1, 0) if _is_sum_at_end(table, numeric, row)][:1]


def _columns(table: Table, names: list[str]) -> Iterator[np.ndarray]:
    for name in names:
        try:
            yield table.matrix([name])[:, 0].astype(np.float64, copy=False)
        except AmbiguousNumberError:
            continue  # Reported if the column is used.


def _sample(table: Table, name: str) -> np.ndarray:
    try:
        return _finite(table.sample(name))
    except AmbiguousNumberError:
        return np.zeros(2)


def _finite(values: np.ndarray) -> np.ndarray:
    values, finite = values.astype(np.float64, copy=False), np.isfinite(values)
    return values if finite.all() else np.where(finite, values, 0)


def _are_close(sums: np.ndarray, values: np.ndarray) -> np.ndarray:
    return np.abs(sums - values) < _TOLERANCE * np.abs(values)


def _labelled_totals(table: Table, numeric: list[str]) -> list[int]:
    """The rows with a label such as "Total" whose numbers bear it out."""
    labelled, named = _find_labels(table)
    rows = np.flatnonzero(labelled)
    if not len(rows):
        return []
    matches = np.zeros(len(rows), int)
    for values in _columns(table, numeric):
        known = np.isfinite(values) & ~labelled
        if known.sum() < 2:
            continue
        # Each labelled row against the rows since the one before it, and against all rows.
        sums, counts = np.cumsum(np.where(known, values, 0)), np.cumsum(known)
        groups = (np.diff(sums[rows], prepend=0), np.diff(counts[rows], prepend=0))
        found = np.zeros(len(rows), bool)
        for total, count in (groups, (sums[-1], counts[-1])):
            mean = total / np.maximum(count, 1)
            found |= (_are_close(total, values[rows]) | _are_close(mean, values[rows])) & (count > 1)
        # A total need not add up: cells may be rounded or withheld, and rows filtered out.
        if counts[-1] >= _FEWEST_TERMS:
            found |= named[rows] & (values[rows] > max(sums[-1] * 0.9, values[known].max()))
            found |= named[rows] & _are_close(np.median(values[known]), values[rows])
        matches += found
    return rows[matches > len(numeric) // 10].tolist()  # Among many columns, one can match by chance.


def _find_labels(table: Table) -> tuple[np.ndarray, np.ndarray]:
    """Masks of the rows with a cell that has a word such as "Total", and of the end rows where that is all it has."""
    cells = table.to_arrow()
    labelled, named = np.zeros((2, table.n_rows), bool)
    ends = [0, *range(max(table.n_rows - 3, 1), table.n_rows)]
    for name in (field.name for field in cells.schema if is_text(field.type)):
        texts = [str(table.cell(row, name)) for row in ends]
        named[ends] |= [_ONLY_LABEL.fullmatch(text) is not None for text in texts]
        # Totals within a table come with one at its top or its foot, which spares other tables the search.
        is_short = table.n_rows == table.sample_runs[0].stop and not table.column(name).width
        if is_short or any(re.search(_LABEL, text) for text in texts):
            labelled |= pc.match_substring_regex(cells[name], _LABEL).fill_null(False).to_numpy()
    return labelled, named


@np.errstate(over="ignore", invalid="ignore")
def _sums_anywhere(table: Table, numeric: list[str]) -> list[int]:
    """Subtotals and a grand total, with any label or none, found by adding up."""
    # Converting every cell is slow, so one column is tried first: the most varied, which is no year or id.
    samples = {name: np.abs(_sample(table, name)) for name in numeric[-_MOST_PROBES:]}
    probe = max(samples, key=lambda name: samples[name].std() / (samples[name].mean() or 1))
    if not any(_may_hold_sum(_finite(values)) for values in _columns(table, [probe])):
        return []
    values = _finite(np.column_stack(list(_columns(table, numeric))))  # (rows, columns)
    rows = _subtotals(values)
    terms = np.delete(np.arange(table.n_rows), rows)
    if len(terms) > _FEWEST_TERMS:
        others = values[terms].sum(axis=0) - values[terms]
        others[:, np.count_nonzero(values[terms], axis=0) < 3] = np.nan
        rows += terms[_are_sums(others, values[terms])].tolist()
    return sorted(rows)


def _may_hold_sum(values: np.ndarray) -> bool:
    """Whether a value of one column outdoes those above it, and is their sum or that of all the others."""
    sizes = np.abs(values)
    records = np.flatnonzero(sizes == np.maximum.accumulate(sizes))
    sums, own = np.cumsum(values), values[records]
    return bool((_are_close(sums[records] - own, own) | _are_close(sums[-1] - own, own)).any())


def _subtotals(values: np.ndarray) -> list[int]:
    """The rows that each sum up those since the one before."""
    rows: list[int] = []
    start, size = 0, _FIRST_SEARCH_ROWS
    while True:
        window = values[start : start + size]
        sums = np.cumsum(window, axis=0) - window
        if not rows:  # A later group may have one row, but a value that only repeats is no evidence.
            sums[np.cumsum(window != 0, axis=0) < 3] = np.nan
        found = np.flatnonzero(_are_sums(sums, window))
        if len(found):
            rows.append(start + int(found[0]))
            start, size = rows[-1] + 1, _FIRST_SEARCH_ROWS
        elif start + size < len(values):
            size *= 4
        else:
            break
    # One sum of two rows may be chance, as in 10, 20, 30.
    return rows if len(rows) > 1 or (rows and rows[0] >= _FEWEST_TERMS) else []


def _are_sums(sums: np.ndarray, values: np.ndarray) -> np.ndarray:
    """For two arrays of shape (n, d), a mask of the rows that agree too well for chance."""
    sizes = np.abs(values)
    # Numbers of one digit often add up by chance.
    precise = (sizes >= 10) | ((sizes > 1) & (values != np.round(values)))
    matches = np.count_nonzero(_are_close(sums, values) & precise, axis=1)
    if values.shape[1] > 1:
        return matches >= max(2, values.shape[1] / 2)
    # A single column must also dwarf every other row.
    second = np.sort(sizes[:, 0])[-2:-1].max(initial=0)
    return (matches > 0) & (sizes[:, 0] > 2 * second)


def _is_sum_at_end(table: Table, numeric: list[str], row: int) -> bool:
    """Whether the first or last row is the sum in every column, or in one where it also dwarfs the other rows."""
    # A cell left empty among the names or the ids is as good as a label.
    labels = [name for name in table.names if table.column(name).remark and table.column(name) != EMPTY]
    nameless = any(_is_empty(table, row, name) and not _is_empty(table, 1, name) for name in labels)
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
            others = _finite(np.delete(values, row))
            if np.count_nonzero(others) > 1 and _are_close(others.sum(), values[row]):
                if nameless or (sizes[name] > 2 and np.ptp(others) > 0):
                    return True
                matches += 1
            elif sizes[name] <= 2:
                return False
    return matches > 1


def _is_empty(table: Table, row: int, name: str) -> bool:
    return table.cell(row, name) in ("", None)


def _relative_size(table: Table, name: str, row: int) -> float:
    """The size of the first or the last number, in units of the largest other one in the sample."""
    sample = np.abs(_sample(table, name))
    own, others = (sample[0], sample[1:]) if row == 0 else (sample[-1], sample[:-1])
    return float(own) / float(others.max()) if others.any() else 0
