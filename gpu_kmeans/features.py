"""From a table to the matrix that a model sees, in a way that can be repeated on a new table."""

from __future__ import annotations

import math
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any, Literal, TypeAlias

import numpy as np

from gpu_kmeans.datasets.loading import MAX_MAGNITUDE
from gpu_kmeans.datasets.source import ConvertedSource, RowSource, require_exact
from gpu_kmeans.scaling import ScaledArray, ScaledSource
from gpu_kmeans.tables.columns import choose_columns
from gpu_kmeans.tables.numbers import is_blank
from gpu_kmeans.tables.scanning import gaps_by_row, row_blocks, scan, survey
from gpu_kmeans.tables.table import EMPTY, Table, feature_names, quoted, some_names

Missing: TypeAlias = Literal["stop", "drop", "mean"]

_DOMINANT_SHARE = 0.9


@dataclass(frozen=True)
class Features:
    """The columns and scaling of a fit.

    `widths` has an entry for each column: 1, or the length of an embedding. `means` and `scales` have one for
    each feature. The model sees `(value - mean) / scale`, or the values themselves if `scales` is None.
    `table_width` is the number of columns that the fit's table had, used or not.
    """

    columns: tuple[str, ...]
    widths: tuple[int, ...]
    means: tuple[float, ...]
    scales: tuple[float, ...] | None = None
    table_width: int | None = None

    @property
    def names(self) -> list[str]:
        """A name for each feature: `income`, `embedding[0]`, `embedding[1]`."""
        return feature_names(self.columns, self.widths)

    def to_dict(self) -> dict[str, Any]:
        """Plain lists, ready for JSON."""
        return {key: list(value) if isinstance(value, tuple) else value for key, value in asdict(self).items()}

    @classmethod
    def from_dict(cls, saved: Mapping[str, Any]) -> Features:
        scales = None if saved["scales"] is None else tuple(saved["scales"])
        columns, widths, means = (tuple(saved[key]) for key in ("columns", "widths", "means"))
        table_width = saved.get("table_width")
        if not (
            all(isinstance(name, str) for name in columns)
            and all(isinstance(width, int) and 0 < width <= len(means) for width in widths)
            and all(isinstance(value, int | float) and math.isfinite(value) for value in (*means, *(scales or ())))
            and (scales is None or (len(scales) == len(means) and all(scale > 0 for scale in scales)))
            and isinstance(table_width, int | None)
        ):
            raise ValueError("its columns and scaling hold values of the wrong kind")
        return cls(columns, widths, means, scales, table_width)

    def apply(
        self, table: Table, missing: Missing = "stop", columns: Sequence[str] | None = None, held_bytes: float = 0
    ) -> Prepared:
        """Prepare another table in the same way. Its columns are matched by name, unless `columns` lists them."""
        if not columns and table.header is None and self.widths == (len(table.names),):
            columns = table.names  # A bare matrix of embeddings has no names, and only one order.
        names = table.select(_listed(columns)) if columns else _match(table, self.columns)
        table = table.expecting_numbers(names)
        if columns:
            widths = _check_widths(table, names, len(self.means))
        else:
            widths, fitted_width = self.widths, self.table_width or len(self.columns)
            # A name such as column_2 is only a position, which means the same only in a table of the same width.
            nameless = table.header is None or not all(table.header[table.positions[name]] for name in names)
            if nameless and len(table.names) != fitted_width:
                raise ValueError(
                    f"the table has {len(table.names)} columns where the fit's had {fitted_width}, and no names to "
                    "match them by: list their positions with --columns, in the order of the fit"
                )
            for name, width in zip(names, widths, strict=True):
                if (found := _width(table, name)) != width:
                    raise ValueError(f"column {name!r} has {found} numbers in a cell, but the fit had {width}")
        values = _values(table, names, held_bytes)
        features = replace(self, columns=tuple(names), widths=widths)
        return _for_fitted(table, features, values, gaps_by_row(values), missing)

    def _prepared(self, values: Any, n_gaps: int) -> Any:
        if self.scales is None and not n_gaps:
            return values
        if isinstance(values, RowSource):
            return (ConvertedSource if self.scales is None else ScaledSource)(values, self._convert)
        return self._convert(values)

    def _convert(self, values: np.ndarray) -> np.ndarray:
        kind = np.ndarray if self.scales is None else ScaledArray
        result = kind(values.shape, np.result_type(values.dtype, np.float32))
        means = np.array(self.means)

        def convert(rows: slice) -> None:
            finite = np.isfinite(block := values[rows])
            block = block if finite.all() else np.where(finite, block, means)
            result[rows] = block if self.scales is None else (block - means) / self.scales

        list(scan(values, convert))
        return result

    def original_units(self, centers: np.ndarray) -> np.ndarray:
        return centers if self.scales is None else np.asarray(centers) * np.array(self.scales) + np.array(self.means)


@dataclass(frozen=True)
class Prepared:
    """A table ready for a model.

    `matrix` and `weights` have a row for each true entry of `kept`. `left_out` gives the reason for each column
    that is not used, and `n_filled` counts the values that were replaced by a mean. For large shards, `matrix`
    is a `RowSource`, which reads and prepares rows as they are needed.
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
    weight_column = None if weights is None else _weight_column(table, weights)
    names, left_out = choose_columns(table, _listed(columns or ()), _listed(exclude), weight_column)
    widths = tuple(_width(table, name) for name in names)
    for name in names:
        if table.column(name) == EMPTY:
            raise ValueError(f"column {name!r} does not hold numbers ({EMPTY.remark})")
    values = _values(table, names, held_bytes)
    row_weights, filled_weights = (None, 0) if weight_column is None else _read_weights(table, weight_column, missing)
    gaps, _, means, variances = survey(values, row_weights)
    kept = _usable_rows(table, names, values, gaps, missing, can_exclude=True)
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
    matrix = features._prepared(values, n_gaps)
    return Prepared(table, features, matrix, kept, row_weights, left_out, n_gaps + filled_weights)


def prepare_for(
    model: Any, table: Table, columns: Sequence[str] | None = None, missing: Missing = "stop", held_bytes: float = 0
) -> Prepared:
    """Prepare a table for a fitted model. `predict_table` describes how its columns are found."""
    if hasattr(model, "features_"):
        return model.features_.apply(table, missing, columns, held_bytes)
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


def _width(table: Table, name: str) -> int:
    column = table.column(name)
    if not column.width:
        raise ValueError(
            f"column {name!r} does not hold numbers{' that can be read' * column.doubtful} ({column.remark})"
        )
    return column.width


def _match(table: Table, fitted: Sequence[str]) -> list[str]:
    try:
        return [table.find(name) for name in fitted]
    except ValueError as error:
        raise ValueError(
            f"the model needs {some_names(fitted)}, but {error} (--columns lists the columns to use in their place)"
        ) from None


def _check_widths(table: Table, names: Sequence[str], n_features: int) -> tuple[int, ...]:
    widths = tuple(_width(table, name) for name in names)
    if sum(widths) != n_features:
        raise ValueError(
            f"the model takes {n_features} numbers a row, but gets {sum(widths)} from {some_names(names)}: "
            "list the columns with --columns, in the order of the fit"
        )
    return widths


def _for_fitted(table: Table, features: Features, values: np.ndarray, gaps: np.ndarray, missing: Missing) -> Prepared:
    used = set(features.columns)
    left_out = {name: "not used by the fit" for name in table.names if name not in used}
    kept = _usable_rows(table, features.columns, values, gaps, missing)
    values, n_gaps = values if kept.all() else values[kept], int(gaps[kept].sum())
    return Prepared(table, features, features._prepared(values, n_gaps), kept, None, left_out, n_gaps)


def _usable_rows(
    table: Table, names: Sequence[str], values: Any, gaps: np.ndarray, missing: Missing, *, can_exclude: bool = False
) -> np.ndarray:
    """A mask of the rows to cluster, in which gaps remain only for "mean"."""
    if missing not in ("stop", "drop", "mean"):
        raise ValueError(f"missing must be 'stop', 'drop' or 'mean', not {missing!r}")
    or_exclude = ", or leave the column out with --exclude" if can_exclude else ""
    if gaps.any() and not (gaps == values.shape[1]).all():
        _check_columns_read(table, names, values, gaps, or_exclude)
    if missing == "stop" and gaps.any():
        row = int(gaps.astype(bool).argmax())
        owners = np.repeat(names, [table.column(name).width for name in names])
        name = str(owners[np.isfinite(values[row : row + 1]).argmin()])
        if row == 0 and gaps[0] == values.shape[1] and table.cell(row, name):
            raise ValueError(
                f"{_describe_gap(table, row, name)}, and that row has no numbers at all: "
                "if it holds units or more column names, give --header-rows 2, or --missing drop"
            )
        count = np.count_nonzero(gaps)
        raise ValueError(
            f"{_describe_gap(table, row, name)} ({count:,} {'row has' if count == 1 else 'rows have'} such a cell): "
            f"give --missing drop or --missing mean{or_exclude}"
        )
    # A row with no number at all, such as a line of units, would be made up entirely.
    kept = (gaps < values.shape[1]) if missing == "mean" else (gaps == 0)
    if not kept.any() and (gaps == values.shape[1]).all():
        raise ValueError(f"{_describe_gap(table, 0, names[0])}, and no row has a number in {some_names(names)}")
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
                f"{_describe_gap(table, 0, name)}, and no row has a number there. "
                f"--missing does not fill a whole column: mend it{or_exclude}"
            )


def _describe_gap(table: Table, row: int, name: str) -> str:
    cell = table.cell(row, name)
    place = f"column {name!r}, {table.describe_row(row)}"
    if isinstance(cell, list):
        return f"{place} has a list of {len(cell)} values where {table.column(name).width} finite numbers are expected"
    if cell is None or cell == "":
        return f"{place} is blank"
    return f"{place} holds {quoted(str(cell))}, which is {'not a finite number' if str(cell).strip() else 'blank'}"


def _weight_column(table: Table, weights: str) -> str:
    names = table.select([weights])
    if len(names) != 1 or _width(table, names[0]) != 1:
        raise ValueError(f"--weights takes one column with one number in a cell, not {weights!r}")
    return names[0]


def _read_weights(table: Table, name: str, missing: Missing) -> tuple[np.ndarray, int]:
    """The weights, and how many of them were filled in."""
    weights = table.matrix([name])[:, 0].astype(np.float64)
    for row in np.flatnonzero(weights < 0)[:1].tolist():
        place = f"column {name!r}, {table.describe_row(row)}"
        raise ValueError(f"{place} holds {weights[row]:g}, but a weight cannot be negative")
    known = np.isfinite(weights)
    if missing == "stop" and not known.all():
        raise ValueError(f"{_describe_gap(table, int(known.argmin()), name)}: give --missing drop or --missing mean")
    if missing == "mean" and known.any():
        return np.where(known, weights, weights[known].mean()), int((~known).sum())
    return weights, 0


def _warn_of_dominance(features: Features, variances: np.ndarray) -> None:
    largest = int(variances.argmax())
    if np.count_nonzero(variances) > 1 and variances[largest] > _DOMINANT_SHARE * variances.sum():
        warnings.warn(
            f"column {features.names[largest]!r} holds {variances[largest] / variances.sum():.2%} of the variance, "
            "so it decides the clusters almost alone: --scale gives every column the same say",
            stacklevel=3,
        )


def for_prepared_rows(model: Any) -> Any:
    """A view of `model` without its table's columns and scaling, for rows that have been through them."""
    view = object.__new__(type(model))
    vars(view).update(
        {name: value for name, value in vars(model).items() if name not in ("features_", "feature_names_in_")}
    )
    return view
