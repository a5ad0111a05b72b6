"""Blank and dirty cells: which rows `missing` keeps, and the errors that name a cell."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Literal, TypeAlias

import numpy as np

from gpu_kmeans.tables.numbers import is_blank
from gpu_kmeans.tables.scanning import scan
from gpu_kmeans.tables.table import Table, quoted, some_names

Missing: TypeAlias = Literal["stop", "drop", "mean"]


def usable_rows(
    table: Table,
    names: Sequence[str],
    values: Any,
    gaps: np.ndarray,
    missing: Missing,
    *,
    n_categorical: int = 0,
    can_exclude: bool = False,
) -> np.ndarray:
    """A mask of the rows to cluster, in which gaps remain only for "mean". `names` and `values` are the numbers'."""
    if missing not in ("stop", "drop", "mean"):
        raise ValueError(f"missing must be 'stop', 'drop' or 'mean', not {missing!r}")
    or_exclude = ", or leave the column out with --exclude" if can_exclude else ""
    empty = gaps == values.shape[1] + n_categorical
    if gaps.any() and not empty.all():
        _check_columns_read(table, names, values, gaps, or_exclude)
    if missing == "stop" and gaps.any():
        row = int(gaps.astype(bool).argmax())
        owners = np.repeat(names, [table.column(name).width for name in names])
        name = str(owners[np.isfinite(values[row : row + 1]).argmin()])
        if row == 0 and empty[0] and table.cell(row, name):
            raise ValueError(
                f"{describe_gap(table, row, name)}, and that row has no numbers at all: "
                "if it holds units or more column names, give --header-rows 2, or --missing drop"
            )
        count = np.count_nonzero(gaps)
        raise ValueError(
            f"{describe_gap(table, row, name)} ({count:,} {'row has' if count == 1 else 'rows have'} such a cell): "
            f"give --missing drop or --missing mean{or_exclude}"
        )
    # A row with no value at all, such as a line of units, would be made up entirely.
    kept = ~empty if missing == "mean" else (gaps == 0)
    if empty.all():
        raise ValueError(f"{describe_gap(table, 0, names[0])}, and no row has a number in {some_names(names)}")
    if not kept.any():
        raise ValueError(f"every row has a cell that is not a number: try --missing mean{or_exclude}")
    return kept


def _check_columns_read(table: Table, names: Sequence[str], values: Any, gaps: np.ndarray, or_exclude: str) -> None:
    """`missing` mends cells. Refuse a column with no number at all, unless it is one blank cell."""
    if not gaps.all():
        return
    read = np.logical_or.reduce(list(scan(values, lambda rows: np.isfinite(values[rows]).any(axis=0))))
    for name in np.repeat(names, [table.column(name).width for name in names])[~read].tolist():
        if table.n_rows > 1 or not is_blank(str(table.cell(0, name))):
            raise ValueError(
                f"{describe_gap(table, 0, name)}, and no row has a number there. "
                f"--missing does not fill a whole column: mend it{or_exclude}"
            )


def describe_gap(table: Table, row: int, name: str) -> str:
    cell = table.cell(row, name)
    place = f"column {name!r}, {table.describe_row(row)}"
    if isinstance(cell, list):
        return f"{place} has a list of {len(cell)} values where {table.column(name).width} finite numbers are expected"
    if cell is None or cell == "":
        return f"{place} is blank"
    return f"{place} holds {quoted(str(cell))}, which is {'not a finite number' if str(cell).strip() else 'blank'}"
