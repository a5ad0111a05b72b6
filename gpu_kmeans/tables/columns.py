"""Which columns of a table are measurements to cluster, and why the others are not."""

from __future__ import annotations

import re
from collections.abc import Sequence
from itertools import pairwise

from gpu_kmeans.tables.column_names import ColumnName
from gpu_kmeans.tables.identifiers import check_possible_labels, why_label
from gpu_kmeans.tables.table import EMPTY, Column, Table

RESULT_COLUMNS = ("cluster", "distance")

_LONGEST_WORD = 30


def choose_columns(
    table: Table, columns: Sequence[str] | None = None, exclude: Sequence[str] = (), weights: str | None = None
) -> tuple[list[str], dict[str, str]]:
    """The names to cluster, and for each other column the reason why it is left out."""
    reasons = dict.fromkeys(table.select(exclude), "excluded")
    if weights is not None:
        reasons[weights] = "the weights"
    if columns:
        used = [name for name in table.select(columns) if name not in reasons]
        reasons = {name: "not asked for" for name in table.names if name not in used} | reasons
    else:
        for pair in pairwise(table.names) if len(table.names) > len(RESULT_COLUMNS) else ():
            # A result whose name was taken has a number after it.
            if tuple(re.sub(r"_\d+$", "", name) for name in pair) == RESULT_COLUMNS:
                reasons = dict.fromkeys(pair, "results of an earlier run") | reasons
        used = _choose_unasked(table, reasons)
    if not used:
        found = "; ".join(f"{name!r}: {reason}" for name, reason in list(reasons.items())[:4])
        raise ValueError(f"there is no column of numbers to cluster ({found}): see --columns and --delimiter")
    return used, {name: reasons[name] for name in table.names if name in reasons}


def _choose_unasked(table: Table, reasons: dict[str, str]) -> list[str]:
    """Every numeric column that is no label, adding the others to `reasons`."""
    columns = {name: table.column(name) for name in table.names if name not in reasons}
    embeddings = [name for name, column in columns.items() if column.width > 1 and not column.remark]
    if len(embeddings) > 1:
        raise ValueError(f"{', '.join(map(repr, embeddings))} all hold embeddings: choose with --columns")
    reasons.update({name: column.remark for name, column in columns.items() if column.remark})
    numeric = [name for name in columns if name not in reasons]
    if embeddings:
        reasons.update({name: "beside the embeddings" for name in numeric if name not in embeddings})
        return embeddings
    _check_none_doubtful(table, columns)
    labels = {name: reason for name in numeric if (reason := why_label(table, name))}
    # A bare list of whole numbers has nothing else that could be meant.
    if table.header is not None or len(labels) < len(numeric):
        reasons.update(labels)
    used = [name for name in numeric if name not in reasons]
    check_possible_labels(table, used)
    return used


def _check_none_doubtful(table: Table, columns: dict[str, Column]) -> None:
    """Stop at a column that looks like the data and would be left out."""
    for name, column in columns.items():
        called = ColumnName.of(name)
        unread_vectors = not column.width and column.remark != EMPTY.remark and called.is_vectors
        unread_amounts = column.numbered and called.is_quantity
        if column.doubtful or unread_amounts or (unread_vectors and len(str(table.cell(0, name))) > _LONGEST_WORD):
            cure = "name it in --columns to cluster it" if column.width else "write it as plain numbers"
            raise ValueError(
                f"column {name!r} looks like data, but holds {column.remark}: {cure}, or leave it out with --exclude"
            )
