"""From a table to the matrix that a model sees, for a fit or for a fitted model."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gpu_kmeans.datasets.loading import MAX_MAGNITUDE
from gpu_kmeans.datasets.source import RowSource, require_exact
from gpu_kmeans.features import Features
from gpu_kmeans.tables.columns import choose_columns
from gpu_kmeans.tables.missing import Missing, usable_rows
from gpu_kmeans.tables.scanning import gaps_by_row, row_blocks, survey
from gpu_kmeans.tables.table import EMPTY, Table, some_names
from gpu_kmeans.tables.weights import find_weight_column, read_weights

_DOMINANT_SHARE = 0.9


@dataclass(frozen=True)
class Prepared:
    """A table ready for a model.

    Attributes
    ----------
    table : Table
        The table as it was read.
    features : Features
        The columns that are used, and their scaling.
    matrix : ndarray of shape (n_kept, n_features)
        The rows in the model's units. For large shards it is a `RowSource`, which reads rows as they are needed.
    kept : ndarray of bool, of shape (n_rows,)
        Which rows of the table are in `matrix`.
    weights : ndarray of shape (n_kept,), or None
        The weights of those rows.
    left_out : dict of str to str
        The reason for each column that is not used.
    n_filled : int
        How many values were replaced by a mean.
    """

    table: Table
    features: Features
    matrix: np.ndarray
    kept: np.ndarray
    weights: np.ndarray | None
    left_out: dict[str, str]
    n_filled: int

    def check_directions(self, metric: object) -> None:
        """Refuse a row that cosine cannot place. The model would too, but does not know the row's number."""
        for rows in row_blocks(self.matrix) if metric == "cosine" else ():
            for zero in np.flatnonzero(~self.matrix[rows].any(axis=1))[:1]:
                row = np.flatnonzero(self.kept)[rows.start + zero] + 1
                when = "" if self.features.scales is None else " once scaled"
                raise ValueError(f"row {row} is all zeros{when}, so it has no direction for --metric cosine")

    def summary(self) -> dict[str, Any]:
        """The rows and columns that were used, ready for JSON."""
        n_rows, n_features = self.matrix.shape
        return {
            "n_rows": n_rows,
            "n_features": n_features,
            "columns": list(self.features.columns),
            "left_out": self.left_out,
            "scaled": self.features.scales is not None,
            "n_dropped": self.table.n_rows - n_rows,
            "n_filled": self.n_filled,
        }


def prepare(
    table: Table,
    *,
    columns: Sequence[str] | None = None,
    exclude: Sequence[str] = (),
    weights: str | None = None,
    scale: bool = False,
    missing: Missing = "stop",
    held_bytes: float = 0,
) -> Prepared:
    """Choose a table's columns, deal with its gaps and scale it. `segment` describes the keywords.

    Shards whose numbers take no more than `held_bytes` are read once, and not in every pass.
    """
    weight_column = None if weights is None else find_weight_column(table, weights)
    names, left_out = choose_columns(table, _listed(columns or ()), _listed(exclude), weight_column)
    widths = tuple(table.width(name) for name in names)
    for name in names:
        if table.column(name) == EMPTY:
            raise ValueError(f"column {name!r} does not hold numbers ({EMPTY.remark})")
    values = _values(table, names, held_bytes)
    row_weights, filled_weights = (None, 0) if weight_column is None else read_weights(table, weight_column, missing)
    gaps, _, means, variances = survey(values, row_weights)
    kept = usable_rows(table, names, values, gaps, missing, can_exclude=True)
    if row_weights is not None:
        kept &= np.isfinite(row_weights)
        row_weights = row_weights[kept]
        if not row_weights.any():
            raise ValueError(f"column {weight_column!r} gives no row a weight above zero")
    if not kept.all():
        values = values[kept]
        gaps, _, means, variances = survey(values, row_weights)

    for feature in np.flatnonzero(~np.isfinite(variances))[:1]:
        cells = np.concatenate([values[rows][:, feature].copy() for rows in row_blocks(values)])
        largest = np.abs(np.nan_to_num(cells, posinf=0, neginf=0)).argmax()
        place = table.describe_row(int(np.flatnonzero(kept)[largest]))
        raise ValueError(
            f"column {str(np.repeat(names, widths)[feature])!r}, {place} holds "
            f"{cells[largest]:g}, which is too large to square: mend it, or leave it out with --exclude"
        )
    _refuse_rounded_integers(table, np.repeat(names, widths), kept, means, variances)
    spreads = np.where(variances > 0, np.sqrt(variances), 1.0)
    scales = tuple(spreads.tolist()) if scale else None
    features = Features(tuple(names), widths, tuple(means.tolist()), scales, len(table.names))
    if not scale:
        _warn_of_dominance(features, variances)
    n_gaps = int(gaps.sum())
    matrix = features.convert(values, n_gaps)
    return Prepared(table, features, matrix, kept, row_weights, left_out, n_gaps + filled_weights)


def prepare_like(
    fitted: Features,
    table: Table,
    missing: Missing = "stop",
    columns: Sequence[str] | None = None,
    held_bytes: float = 0,
) -> Prepared:
    """Prepare another table as the fit's was. Its columns are matched by name, unless `columns` lists them."""
    if not columns and table.header is None and fitted.widths == (len(table.names),):
        columns = table.names  # A bare matrix of embeddings has no names, and only one order.
    names = table.select(_listed(columns)) if columns else _match(table, fitted.columns)
    table = table.expecting_numbers(names)
    if columns:
        widths = _check_widths(table, names, len(fitted.means))
    else:
        widths, fitted_width = fitted.widths, fitted.table_width or len(fitted.columns)
        # A name such as column_2 is only a position, which means the same only in a table of the same width.
        nameless = table.header is None or not all(table.header[table.positions[name]] for name in names)
        if nameless and len(table.names) != fitted_width:
            raise ValueError(
                f"the table has {len(table.names)} columns where the fit's had {fitted_width}, and no names to "
                "match them by: list their positions with --columns, in the order of the fit"
            )
        for name, width in zip(names, widths, strict=True):
            if (found := table.width(name)) != width:
                raise ValueError(f"column {name!r} has {found} numbers in a cell, but the fit had {width}")
    values = _values(table, names, held_bytes)
    features = replace(fitted, columns=tuple(names), widths=widths)
    return _for_fitted(table, features, values, gaps_by_row(values), missing)


def prepare_for(
    model: Any, table: Table, columns: Sequence[str] | None = None, missing: Missing = "stop", held_bytes: float = 0
) -> Prepared:
    """Prepare a table for a fitted model. `predict_table` describes how its columns are found."""
    if hasattr(model, "features_"):
        return prepare_like(model.features_, table, missing, columns, held_bytes)
    if columns:
        names = table.select(_listed(columns))
    elif hasattr(model, "feature_names_in_"):
        names = _match(table, model.feature_names_in_)
    elif table.header is None and sum(table.column(name).width for name in table.names) == model.n_features_in_:
        names = [name for name in table.names if table.column(name).width]  # The model needs every one.
    else:
        names, _ = choose_columns(table)
    table = table.expecting_numbers(names)
    widths = _check_widths(table, names, model.n_features_in_)
    values = _values(table, names, held_bytes)
    # The means of the fit's own rows are not known, so this table's fill any gaps.
    gaps, masses, means, _ = survey(values)
    prepared = _for_fitted(table, Features(tuple(names), widths, tuple(means.tolist())), values, gaps, missing)
    if blank := np.repeat(names, widths)[masses == 0].tolist():
        raise ValueError(f"column {blank[0]!r} has no number to take a mean of, and the model holds no means")
    return prepared


def _values(table: Table, names: Sequence[str], held_bytes: float) -> np.ndarray:
    values = table.matrix(names)
    # Scaling or filling held rows makes a copy of them, of float32 at least.
    if not isinstance(values, RowSource) or len(values) * max(values.row_bytes, 4 * values.shape[1]) > held_bytes:
        return values
    held = values[:]
    # The model refuses such a value, and only the shards can tell it which of them holds the row.
    largest = max(float(np.fmax.reduce(held, axis=None)), -float(np.fmin.reduce(held, axis=None)))
    return values if MAX_MAGNITUDE < largest < np.inf else held


def _refuse_rounded_integers(
    table: Table, owners: np.ndarray, kept: np.ndarray, means: np.ndarray, variances: np.ndarray
) -> None:
    """Stop at integers so large beside their spread that float64's rounding would show in the SSE."""
    coarse = (np.abs(means) > 2**53) & (np.sqrt(variances) < 1e6 * np.spacing(np.abs(means)))
    for name in dict.fromkeys(owners[coarse].tolist()):
        for row in np.flatnonzero(kept)[:100].tolist():
            if (cell := str(table.cell(row, name)).strip()).lstrip("+-").isdecimal():
                require_exact(int(cell), f"column {name!r}")


def _listed(names: Sequence[str]) -> Sequence[str]:
    return [names] if isinstance(names, str) else names


def _match(table: Table, fitted: Sequence[str]) -> list[str]:
    try:
        return [table.find(name) for name in fitted]
    except ValueError as error:
        raise ValueError(
            f"the model needs {some_names(fitted)}, but {error} (--columns lists the columns to use in their place)"
        ) from None


def _check_widths(table: Table, names: Sequence[str], n_features: int) -> tuple[int, ...]:
    widths = tuple(table.width(name) for name in names)
    if sum(widths) != n_features:
        raise ValueError(
            f"the model takes {n_features} numbers a row, but gets {sum(widths)} from {some_names(names)}: "
            "list the columns with --columns, in the order of the fit"
        )
    return widths


def _for_fitted(table: Table, features: Features, values: np.ndarray, gaps: np.ndarray, missing: Missing) -> Prepared:
    used = set(features.columns)
    left_out = {name: "not used by the fit" for name in table.names if name not in used}
    kept = usable_rows(table, features.columns, values, gaps, missing)
    values, n_gaps = values if kept.all() else values[kept], int(gaps[kept].sum())
    return Prepared(table, features, features.convert(values, n_gaps), kept, None, left_out, n_gaps)


def _warn_of_dominance(features: Features, variances: np.ndarray) -> None:
    largest = int(variances.argmax())
    if np.count_nonzero(variances) > 1 and variances[largest] > _DOMINANT_SHARE * variances.sum():
        warnings.warn(
            f"column {features.names[largest]!r} holds {variances[largest] / variances.sum():.2%} of the variance, "
            "so it decides the clusters almost alone: --scale gives every column the same say",
            stacklevel=3,
        )
