"""The columns and scaling of a fit, which a model keeps so that it can take new rows."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from gpu_kmeans.datasets.source import ConvertedSource, RowSource
from gpu_kmeans.scaling import ScaledArray, ScaledSource
from gpu_kmeans.tables.scanning import scan
from gpu_kmeans.tables.table import feature_names


@dataclass(frozen=True)
class Features:
    """The columns and scaling of a fit, which a model from `segment` holds as `features_`.

    The model sees `(value - mean) / scale`, or the values themselves if `scales` is None.

    Attributes
    ----------
    columns : tuple of str
        The table's columns that were clustered, in order.
    widths : tuple of int
        For each column, the numbers in a cell: 1, or the length of an embedding. They add up to `n_features`.
    means : tuple of float, of length n_features
        Each feature's weighted mean, which also fills blank cells under `missing="mean"`.
    scales : tuple of float, of length n_features, or None
        Each feature's standard deviation, or 1 for a constant one. None if the fit was not scaled.
    table_width : int or None
        The number of columns that the fit's table had, used or not.
    names : list of str, of length n_features
        A name for each feature.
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
        """The inverse of `to_dict`. It raises a ValueError at a value of the wrong kind."""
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

    def convert(self, values: Any, n_gaps: int) -> Any:
        """Give rows as the model sees them: blank cells filled with the means, and scaled if the fit was.

        Parameters
        ----------
        values : ndarray or RowSource of shape (n_rows, n_features)
            Rows in the table's units.
        n_gaps : int
            How many of the values are not finite.

        Returns
        -------
        rows : ndarray or RowSource of shape (n_rows, n_features)
            `values` itself if there is nothing to do. A `RowSource` converts its rows as they are read.
        """
        if self.scales is None and not n_gaps:
            return values
        if isinstance(values, RowSource):
            return (ConvertedSource if self.scales is None else ScaledSource)(values, self._convert_rows)
        return self._convert_rows(values)

    def _convert_rows(self, values: np.ndarray) -> np.ndarray:
        kind = np.ndarray if self.scales is None else ScaledArray
        result = kind(values.shape, np.result_type(values.dtype, np.float32))
        means = np.array(self.means)

        def convert_block(rows: slice) -> None:
            finite = np.isfinite(block := values[rows])
            block = block if finite.all() else np.where(finite, block, means)
            result[rows] = block if self.scales is None else (block - means) / self.scales

        list(scan(values, convert_block))
        return result

    def original_units(self, centers: np.ndarray) -> np.ndarray:
        """Undo the scaling.

        Parameters
        ----------
        centers : ndarray of shape (n, n_features)
            Points in the model's units, such as its `cluster_centers_`.

        Returns
        -------
        centers : ndarray of shape (n, n_features)
            The same points in the table's units.
        """
        return centers if self.scales is None else np.asarray(centers) * np.array(self.scales) + np.array(self.means)


def for_prepared_rows(model: Any) -> Any:
    """A view of `model` without its table's columns and scaling, for rows that have been through them."""
    view = object.__new__(type(model))
    vars(view).update(
        {name: value for name, value in vars(model).items() if name not in ("features_", "feature_names_in_")}
    )
    return view
