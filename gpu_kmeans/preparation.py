"""From a table to the matrix that a model sees, for a fit or for a fitted model."""

from __future__ import annotations

import math
import warnings
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from gpu_kmeans.datasets.loading import MAX_MAGNITUDE
from gpu_kmeans.datasets.source import RowSource, require_exact
from gpu_kmeans.features import Features
from gpu_kmeans.reporting import warn_user
from gpu_kmeans.scaling import ScaledArray
from gpu_kmeans.tables.categories import MOST_CODES, Encoded, require_encoded, sampled_value_counts
from gpu_kmeans.tables.columns import choose_categorical, choose_columns
from gpu_kmeans.tables.missing import Missing, usable_rows
from gpu_kmeans.tables.one_hot import OneHotSource
from gpu_kmeans.tables.scanning import gaps_by_row, row_blocks, scan, survey
from gpu_kmeans.tables.table import EMPTY, Table, quoted, some_names
from gpu_kmeans.tables.weights import find_weight_column, read_weights
from gpu_kmeans.text import counted

_DOMINANT_SHARE = 0.9
_MOST_NAMED_VALUES = 5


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
    encoded : dict of str to Encoded
        The codes of each categorical column, for the rows of `matrix`.
    unseen : dict of str to dict of str to int
        For each column with values that the fit never saw, the rows that have each.
    """

    table: Table
    features: Features
    matrix: np.ndarray
    kept: np.ndarray
    weights: np.ndarray | None
    left_out: dict[str, str]
    n_filled: int
    encoded: dict[str, Encoded] = field(default_factory=dict, repr=False)
    unseen: dict[str, dict[str, int]] = field(default_factory=dict)

    def possible_categories(self) -> list[str]:
        """The columns that were left out unasked, and that `categorical="auto"` would take."""
        unasked = (name for name, reason in self.left_out.items() if reason == self.table.column(name).remark)
        return [name for name, count in sampled_value_counts(self.table, unasked).items() if count > 1]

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
            "categories": {name: list(values) for name, values in self.features.categorical.items()},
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
    categorical: Sequence[str] = (),
    describe: Sequence[str] = (),
    weights: str | None = None,
    scale: bool = False,
    missing: Missing = "stop",
    held_bytes: float = 0,
) -> Prepared:
    """Choose a table's columns, deal with its gaps, encode it and scale it. `segment` describes the keywords.

    Shards and one-hot rows that take no more than `held_bytes` are read or made once, and not in every pass.
    """
    columns, described = listed(columns or ()), table.select(listed(describe))
    set_aside = dict.fromkeys(table.select(listed(exclude)), "excluded")
    weight_column = None if weights is None else find_weight_column(table, weights)
    if weight_column is not None:
        set_aside[weight_column] = "the weights"
    encoded = choose_categorical(table, listed(categorical), columns, list(set_aside), described)
    asked = table.select(columns)
    set_aside |= {name: "described" for name in described if name not in asked}
    names, left_out = choose_columns(table, columns, set_aside, list(encoded))
    _check_hold_numbers(table, names)
    widths = tuple(table.width(name) for name in names)

    values = _values(table, names, held_bytes)
    row_weights, filled_weights = (None, 0) if weight_column is None else read_weights(table, weight_column, missing)
    gaps, _, means, variances = survey(values, row_weights)
    kept = usable_rows(table, names, values, gaps, missing, n_categorical=len(encoded), can_exclude=True)
    if row_weights is not None:
        kept &= np.isfinite(row_weights)
        row_weights = row_weights[kept]
        if not row_weights.any():
            raise ValueError(f"column {weight_column!r} gives no row a weight above zero")
    if not kept.all():
        values = values[kept]
        gaps, _, means, variances = survey(values, row_weights)
    _refuse_huge_values(table, np.repeat(names, widths), kept, values, variances)
    _refuse_rounded_integers(table, np.repeat(names, widths), kept, means, variances)

    scales = tuple(_scale_for(variance) for variance in variances) if scale or encoded else None
    features = Features(tuple(names), widths, tuple(means.tolist()), scales, len(table.names))
    if scales is None:
        _warn_of_dominance(features, variances)
    encoded = {name: column.filtered(kept) for name, column in encoded.items()}
    for name, column in encoded.items():
        features = _with_categorical(features, name, column, row_weights)
    n_gaps = int(gaps.sum())
    matrix = _model_rows(features, values, encoded, n_gaps, held_bytes)
    return Prepared(table, features, matrix, kept, row_weights, left_out, n_gaps + filled_weights, encoded)


def prepare_like(
    fitted: Features,
    table: Table,
    missing: Missing = "stop",
    columns: Sequence[str] | None = None,
    held_bytes: float = 0,
) -> Prepared:
    """Prepare another table as the fit's was. Its columns are matched by name, unless `columns` lists them."""
    table, features = _matched(fitted, table, columns)
    values = _values(table, list(features.numeric), held_bytes)
    return _for_fitted(table, features, values, gaps_by_row(values), missing, held_bytes)


def one_hot_rows(fitted: Features, table: Table) -> RowSource:
    """The features of a fit with categorical columns, from another table and in its units."""
    table, features = _matched(fitted, table, None)
    encoded, _ = _encoded_like(features, table, np.ones(table.n_rows, bool))
    return OneHotSource(_values(table, list(features.numeric), 0), list(encoded.values()))


def prepare_for(
    model: Any, table: Table, columns: Sequence[str] | None = None, missing: Missing = "stop", held_bytes: float = 0
) -> Prepared:
    """Prepare a table for a fitted model. `predict_table` describes how its columns are found."""
    if hasattr(model, "features_"):
        return prepare_like(model.features_, table, missing, columns, held_bytes)
    if columns:
        names = table.select(listed(columns))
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


def listed(names: Sequence[str]) -> Sequence[str]:
    """A lone name as a list of one."""
    return [names] if isinstance(names, str) else names


def kept_columns(table: Table, keep: Sequence[str] | None) -> list[str] | None:
    """The names for `keep`, or None for all. An empty name keeps none."""
    return None if keep is None else table.select(filter(None, listed(keep)))


def _check_hold_numbers(table: Table, names: Sequence[str]) -> None:
    for name in names:
        column = table.column(name)
        if column == EMPTY:
            raise ValueError(f"column {name!r} does not hold numbers ({column.remark})")
        if not column.width and sampled_value_counts(table, [name]):
            raise ValueError(f"column {name!r} does not hold numbers ({column.remark}): name it in --categorical")


def _values(table: Table, names: Sequence[str], held_bytes: float) -> np.ndarray:
    if not names:
        return np.empty((table.n_rows, 0))
    values = table.matrix(names)
    # Scaling or filling held rows makes a copy of them, of float32 at least.
    if not isinstance(values, RowSource) or len(values) * max(values.row_bytes, 4 * values.shape[1]) > held_bytes:
        return values
    held = values[:]
    # The model refuses such a value, and only the shards can tell it which of them holds the row.
    largest = max(float(np.fmax.reduce(held, axis=None)), -float(np.fmin.reduce(held, axis=None)))
    return values if MAX_MAGNITUDE < largest < np.inf else held


def _scale_for(variance: float) -> float:
    return math.sqrt(variance) if variance > 0 else 1.0


def _with_categorical(features: Features, name: str, column: Encoded, weights: np.ndarray | None) -> Features:
    """Add a column whose features' variances add up to 1, as that of one scaled number does."""
    counts = column.counts(weights)
    shares = counts / counts.sum()
    scale = _scale_for((shares * (1 - shares)).sum())
    return replace(
        features,
        columns=(*features.columns, name),
        widths=(*features.widths, len(shares)),
        means=(*features.means, *shares.tolist()),
        scales=(*(features.scales or ()), *[scale] * len(shares)),
        categories=(*features.categories, column.values),
    )


def _model_rows(features: Features, values: Any, encoded: dict[str, Encoded], n_gaps: int, held_bytes: float) -> Any:
    """The numbers and the codes as the model sees them."""
    if not encoded:
        return features.convert(values, n_gaps)
    source = features.convert(OneHotSource(values, list(encoded.values())), n_gaps)
    if source.nbytes > held_bytes:
        return source
    held = ScaledArray(source.shape, source.dtype)
    list(scan(source, lambda rows: source.read_into(rows.start, held[rows])))
    return held


def _encoded_like(
    features: Features, table: Table, kept: np.ndarray
) -> tuple[dict[str, Encoded], dict[str, dict[str, int]]]:
    """The categorical columns under the fit's values, and the counts of other values, of which it warns."""
    encoded, unseen = {}, {}
    for name, column in require_encoded(table, list(features.categorical), MOST_CODES).items():
        column, known = column.filtered(kept), features.categorical[name]
        encoded[name] = column.recoded(known)
        if counts := column.other_than(known):
            unseen[name] = dict(counts.most_common())
            _warn_of_unseen(name, counts)
    return encoded, unseen


def _warn_of_unseen(name: str, counts: Counter[str]) -> None:
    commonest = counts.most_common(_MOST_NAMED_VALUES)
    named = ", ".join(f"{quoted(value) if value else 'a blank'} ({count:,})" for value, count in commonest)
    more = f" and {len(counts) - len(commonest):,} more" if len(counts) > len(commonest) else ""
    warn_user(
        f"column {name!r} has values that the fit never saw in {counted(counts.total(), 'row')}, "
        f"which count as none of the known ones: {named}{more}",
        UserWarning,
    )


def _refuse_huge_values(table: Table, owners: np.ndarray, kept: np.ndarray, values: Any, variances: np.ndarray) -> None:
    for feature in np.flatnonzero(~np.isfinite(variances))[:1]:
        cells = np.concatenate([values[rows][:, feature].copy() for rows in row_blocks(values)])
        largest = np.abs(np.nan_to_num(cells, posinf=0, neginf=0)).argmax()
        place = table.describe_row(int(np.flatnonzero(kept)[largest]))
        raise ValueError(
            f"column {str(owners[feature])!r}, {place} holds "
            f"{cells[largest]:g}, which is too large to square: mend it, or leave it out with --exclude"
        )


def _refuse_rounded_integers(
    table: Table, owners: np.ndarray, kept: np.ndarray, means: np.ndarray, variances: np.ndarray
) -> None:
    """Stop at integers so large beside their spread that float64's rounding would show in the SSE."""
    coarse = (np.abs(means) > 2**53) & (np.sqrt(variances) < 1e6 * np.spacing(np.abs(means)))
    for name in dict.fromkeys(owners[coarse].tolist()):
        for row in np.flatnonzero(kept)[:100].tolist():
            if (cell := str(table.cell(row, name)).strip()).lstrip("+-").isdecimal():
                require_exact(int(cell), f"column {name!r}")


def _matched(fitted: Features, table: Table, columns: Sequence[str] | None) -> tuple[Table, Features]:
    """The table with numbers expected where the fit had them, and the fit's features under this table's names."""
    if not columns and table.header is None and fitted.widths == (len(table.names),) and not fitted.categories:
        columns = table.names  # A bare matrix of embeddings has no names, and only one order.
    names = table.select(listed(columns)) if columns else _match(table, fitted.columns)
    if fitted.categories and len(names) != len(fitted.columns):
        raise ValueError(f"--columns must list {len(fitted.columns)} columns, for {some_names(fitted.columns)}")
    numeric = names[: len(names) - len(fitted.categories)]
    table = table.expecting_numbers(numeric)
    if columns and not fitted.categories:
        return table, replace(fitted, columns=tuple(names), widths=_check_widths(table, names, len(fitted.means)))
    # A name such as column_2 is only a position, which means the same only in a table of the same width.
    nameless = table.header is None or not all(table.header[table.positions[name]] for name in names)
    fitted_width = fitted.table_width or len(fitted.columns)
    if not columns and nameless and len(table.names) != fitted_width:
        raise ValueError(
            f"the table has {len(table.names)} columns where the fit's had {fitted_width}, and no names to "
            "match them by: list their positions with --columns, in the order of the fit"
        )
    for name, width in zip(numeric, fitted.widths, strict=False):
        if (found := table.width(name)) != width:
            raise ValueError(f"column {name!r} has {found} numbers in a cell, but the fit had {width}")
    return table, replace(fitted, columns=tuple(names))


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


def _for_fitted(
    table: Table, features: Features, values: np.ndarray, gaps: np.ndarray, missing: Missing, held_bytes: float = 0
) -> Prepared:
    used = set(features.columns)
    left_out = {name: "not used by the fit" for name in table.names if name not in used}
    kept = usable_rows(table, list(features.numeric), values, gaps, missing, n_categorical=len(features.categories))
    values, n_gaps = values if kept.all() else values[kept], int(gaps[kept].sum())
    encoded, unseen = _encoded_like(features, table, kept)
    matrix = _model_rows(features, values, encoded, n_gaps, held_bytes)
    return Prepared(table, features, matrix, kept, None, left_out, n_gaps, encoded, unseen)


def _warn_of_dominance(features: Features, variances: np.ndarray) -> None:
    largest = int(variances.argmax())
    if np.count_nonzero(variances) > 1 and variances[largest] > _DOMINANT_SHARE * variances.sum():
        warnings.warn(
            f"column {features.names[largest]!r} holds {variances[largest] / variances.sum():.2%} of the variance, "
            "so it decides the clusters almost alone: --scale gives every column the same say",
            stacklevel=3,
        )
