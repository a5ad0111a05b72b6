"""Which columns of a table are measurements to cluster, and why the others are not."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from itertools import pairwise

from gpu_kmeans.tables.categories import (
    FEW_VALUES,
    Encoded,
    encode_columns,
    require_encoded,
    sampled_value_counts,
)
from gpu_kmeans.tables.column_names import ColumnName
from gpu_kmeans.tables.identifiers import check_possible_labels, why_label
from gpu_kmeans.tables.table import EMPTY, Column, Table

RESULT_COLUMNS = ("cluster", "distance")

_LONGEST_WORD = 30
_AUTO = "auto"


def choose_categorical(
    table: Table, wanted: Sequence[str], columns: Sequence[str], barred: Sequence[str], described: Sequence[str]
) -> dict[str, Encoded]:
    """The columns to one-hot encode, in the table's order. None is `barred`.

    "auto" in `wanted` stands for those of words with few values: among `columns` if any are listed, and otherwise
    among all that are not `described`.
    """
    items = [part for item in wanted for part in ([item] if item in table.positions else item.split(","))]
    named = [name for name in table.select(item for item in items if item.strip() != _AUTO) if name not in barred]
    chosen = require_encoded(table, named)
    if _AUTO in map(str.strip, items):
        offered = table.select(columns) or [name for name in table.names if name not in described]
        possible = sampled_value_counts(table, (name for name in offered if name not in (*barred, *named)))
        encoded = encode_columns(table, list(possible), FEW_VALUES)
        chosen |= {name: column for name, column in encoded.items() if len(column.values) > 1}
    return {name: chosen[name] for name in table.names if name in chosen}


def choose_columns(
    table: Table,
    columns: Sequence[str] | None = None,
    set_aside: Mapping[str, str] | None = None,
    categorical: Sequence[str] = (),
) -> tuple[list[str], dict[str, str]]:
    """The numeric columns to cluster, and for each other one but the `categorical` the reason why it is left out.

    `set_aside` gives the reasons that are known already.
    """
    reasons = dict.fromkeys(categorical, "") | dict(set_aside or {})
    if columns:
        used = [name for name in table.select(columns) if name not in reasons]
        reasons = {name: "not asked for" for name in table.names if name not in used} | reasons
    else:
        for pair in pairwise(table.names) if len(table.names) > len(RESULT_COLUMNS) else ():
            # A result whose name was taken has a number after it.
            if tuple(re.sub(r"_\d+$", "", name) for name in pair) == RESULT_COLUMNS:
                reasons = dict.fromkeys(pair, "results of an earlier run") | reasons
        used = _choose_unasked(table, reasons)
    if not used and not categorical:
        found = "; ".join(f"{name!r}: {reason}" for name, reason in list(reasons.items())[:4])
        raise ValueError(
            f"there is no column of numbers to cluster ({found}): see --columns, --categorical and --delimiter"
        )
    return used, {name: reasons[name] for name in table.names if name in reasons and name not in categorical}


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
