"""A table's columns, grouped by cluster."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import scipy.sparse

from gpu_kmeans.preparation import Prepared
from gpu_kmeans.profiles.columns import WHOLE, CategoricalColumn, NumericColumn, affirmative
from gpu_kmeans.tables.categories import BLANK, Encoded, require_encoded
from gpu_kmeans.tables.column_names import ColumnName
from gpu_kmeans.tables.identifiers import why_label
from gpu_kmeans.tables.scanning import scan
from gpu_kmeans.tables.table import EMPTY, Table

# More numbers in a cell, or more nameless columns, are an embedding, whose coordinates tell a person nothing.
_MOST_IN_A_CELL, _MOST_NAMELESS = 4, 30


@dataclass(frozen=True)
class Grouping:
    """Each row's cluster, of `k`, and its weight: both (n_rows,)."""

    labels: np.ndarray
    weights: np.ndarray
    k: int

    def moments(self, values: Any, features: Any = slice(None)) -> tuple[np.ndarray, np.ndarray]:
        """Of some features' finite values: the means, (k + 1, d) with the whole table's last, and its deviations."""
        # Measuring from the first row keeps a large offset out of the squares.
        first = np.nan_to_num(np.asarray(values[:1][0, features], np.float64), posinf=0, neginf=0)

        def measure(rows: slice) -> tuple[np.ndarray, ...]:
            block = np.asarray(values[rows][:, features]) - first
            finite, weights = np.isfinite(block), self.weights[rows]
            block[~finite] = 0
            row_starts = np.arange(len(block) + 1)
            members = scipy.sparse.csc_array((weights, self.labels[rows], row_starts), shape=(self.k, len(block)))
            masses = members @ (np.ones((len(block), 1)) if finite.all() else finite.astype(np.float64))
            return members @ block, masses, np.einsum("i,ij,ij->j", weights, block, block)

        sums, masses, squares = np.zeros((self.k, len(first))), np.zeros((self.k, len(first))), np.zeros(len(first))
        for own_sums, own_masses, own_squares in scan(values, measure):
            sums += own_sums
            masses += own_masses
            squares += own_squares
        with np.errstate(invalid="ignore"):
            means = _with_total(sums) / _with_total(masses)
            variances = squares / masses.sum(axis=0) - means[WHOLE] ** 2
        return first + means, np.sqrt(np.fmax(variances, 0))

    def shares(self, column: Encoded) -> np.ndarray:
        """Each value's share of each cluster and then of the whole table: (k + 1, n_values)."""
        width = len(column.values) + 1  # the first place takes the rows with none of the values
        cells = self.labels.astype(np.intp) * width + column.codes + 1
        counts = _with_total(np.bincount(cells, self.weights, self.k * width).reshape(self.k, width))
        with np.errstate(invalid="ignore"):
            return counts[:, 1:] / counts.sum(axis=1, keepdims=True)


def embedding_columns(prepared: Prepared) -> list[str]:
    numeric = prepared.features.numeric
    if prepared.table.header is None and len(numeric) > _MOST_NAMELESS:
        return list(numeric)
    return [name for name, width in numeric.items() if width > _MOST_IN_A_CELL]


def clustered_columns(prepared: Prepared, grouping: Grouping) -> list[NumericColumn | CategoricalColumn]:
    """The columns of the fit, in the table's units, without embeddings."""
    features, embeddings = prepared.features, set(embedding_columns(prepared))
    slices, names = features.slices, features.names
    shown = [slices[name] for name in features.numeric if name not in embeddings]
    positions = [position for run in shown for position in range(run.start, run.stop)]
    columns: list[NumericColumn | CategoricalColumn] = []
    if positions:
        means, spreads = grouping.moments(prepared.matrix, positions)
        if features.scales is not None:
            scales, offsets = np.take(features.scales, positions), np.take(features.means, positions)
            means, spreads = means * scales + offsets, spreads * scales
            # The scaled rows are rounded, so a mean of zeros would come back as 4e-09.
            means[np.abs(means) < np.finfo(prepared.matrix.dtype).eps * np.abs(offsets)] = 0
        columns += map(NumericColumn, [names[position] for position in positions], means.T, spreads.tolist())
    for name, column in prepared.encoded.items():
        columns.append(CategoricalColumn(name, column.values, grouping.shares(column)))
    return columns


def read_described(table: Table, names: Sequence[str], kept: np.ndarray) -> dict[str, np.ndarray | Encoded]:
    """The kept rows of columns to describe: numbers of shape (n, 1), or codes. It raises at one that is neither."""
    numeric = [name for name in names if _holds_numbers(table, name)]
    for name in numeric:
        if table.width(name) > 1:
            raise ValueError(f"--describe takes columns with one value in a cell, and {name!r} has {table.width(name)}")
    encoded = require_encoded(table, [name for name in names if name not in numeric])
    return {name: encoded[name].filtered(kept) if name in encoded else table.matrix([name])[kept] for name in names}


def described_column(name: str, cells: np.ndarray | Encoded, grouping: Grouping) -> NumericColumn | CategoricalColumn:
    """A mean, the rate of one of two values, or the commonest of more. A mean and a rate pass over blank cells."""
    if not isinstance(cells, Encoded):
        means, spreads = grouping.moments(cells)
        return NumericColumn(name, means[:, 0], float(spreads[0]), described=True)
    values = [value for value in cells.values if value != BLANK]
    if len(values) not in (1, 2):
        return CategoricalColumn(name, cells.values, grouping.shares(cells), described=True)
    cells = cells.recoded(values)
    shares = replace(grouping, weights=grouping.weights * (cells.codes >= 0)).shares(cells)
    (rate_of,) = affirmative(values) or [int(shares[WHOLE].argmin())]
    return CategoricalColumn(name, cells.values, shares, described=True, rate_of=rate_of)


def _holds_numbers(table: Table, name: str) -> bool:
    """Numbers that cannot be read count too, so that they give their error and are not taken for categories."""
    column = table.column(name)
    if column.doubtful or column.width != 1:
        return column.doubtful or column.width > 1
    # Booleans, codes such as 00123, and ids such as a zip have no mean that says anything.
    is_id = ColumnName.of(name).is_id and why_label(table, name) is not None
    return column.remark in (None, EMPTY.remark) and not is_id


def _with_total(rows: np.ndarray) -> np.ndarray:
    return np.vstack([rows, rows.sum(axis=0)])
