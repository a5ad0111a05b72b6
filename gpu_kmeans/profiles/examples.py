"""Each cluster's rows nearest to its centre, by their id and text."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gpu_kmeans.preparation import Prepared
from gpu_kmeans.profiles.grouping import embedding_columns
from gpu_kmeans.tables.arrow_table import python_value
from gpu_kmeans.tables.categories import sampled_value_counts
from gpu_kmeans.tables.column_names import ColumnName
from gpu_kmeans.tables.table import INDEX, Table


class Example(NamedTuple):
    """`row` counts the table's rows from 0. `id` and `text` are None if the table has no such column."""

    row: int
    distance: float
    id: str | None
    text: str | None

    @property
    def name(self) -> str:
        return self.id or f"row {self.row + 1}"


def nearest_examples(
    prepared: Prepared, labels: np.ndarray, distances: np.ndarray, k: int, count: int
) -> list[list[Example]]:
    """Up to `count` of each cluster's own rows, nearest first. `labels` and `distances` are those of the kept rows."""
    if not count:
        return [[] for _ in range(k)]
    order = np.lexsort((distances, labels))
    ranks = np.arange(len(order)) - np.searchsorted(labels[order], np.arange(k))[labels[order]]
    chosen = order[ranks < count]
    rows = np.flatnonzero(prepared.kept)[chosen]

    table, id_column = prepared.table, _id_column(prepared)
    worded = [name for name in prepared.left_out if name != id_column and _is_text(table, name)]
    # A column of a few values, such as a region, does not tell one row from another.
    few_valued = {} if embedding_columns(prepared) else sampled_value_counts(table, worded)
    worded = [name for name in worded if name not in few_valued]
    cells = _cells(table, rows, [*worded, *([id_column] if id_column else [])])
    text_column = max(worded, key=lambda name: sum(len(cell or "") for cell in cells[name]), default=None)
    ids, texts = (cells[name] if name else [None] * len(rows) for name in (id_column, text_column))

    examples: list[list[Example]] = [[] for _ in range(k)]
    found = map(Example, rows.tolist(), distances[chosen].tolist(), ids, texts)
    for label, example in zip(labels[chosen].tolist(), found, strict=True):
        examples[label].append(example)
    return examples


def _id_column(prepared: Prepared) -> str | None:
    """The first column that is an id by its name, or else a DataFrame's index or a run of row numbers."""
    left_out = prepared.left_out
    named = [name for name in left_out if ColumnName.of(name).is_id or ColumnName.of(name).is_key]
    counting = [name for name, reason in left_out.items() if reason in (INDEX, "consecutive numbers")]
    return next((name for name in named + counting if prepared.table.column(name).width <= 1), None)


def _is_text(table: Table, name: str) -> bool:
    return (table.column(name).remark or "").startswith("text")


def _cells(table: Table, rows: np.ndarray, names: Sequence[str]) -> dict[str, list[str | None]]:
    """These rows of some columns as text, in one pass."""
    cells: dict[str, list[str | None]] = {name: [None] * len(rows) for name in names}
    start = 0
    for part in table.parts(slice(0, table.n_rows), names) if names else ():
        places = np.flatnonzero((rows >= start) & (rows < start + part.n_rows))
        for name in names:
            column = part.to_arrow().column(name)
            for place in places.tolist():  # `take` would first join the column's chunks
                value = python_value(column[int(rows[place]) - start])
                cells[name][place] = None if value is None else str(value)
        start += part.n_rows
    return cells
