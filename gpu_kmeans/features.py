"""The columns, encoding and scaling of a fit, which a model keeps so that it can take new rows."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from itertools import accumulate
from typing import Any

import numpy as np

from gpu_kmeans.datasets.source import ConvertedSource, RowSource
from gpu_kmeans.scaling import ScaledArray, ScaledSource
from gpu_kmeans.tables.scanning import scan
from gpu_kmeans.tables.table import feature_names


@dataclass(frozen=True)
class Baseline:
    """How the rows of a fit fell into its clusters, which new rows are compared with.

    Attributes
    ----------
    sizes : tuple of int, of length n_clusters
        The rows in each cluster.
    distances : tuple of float, of length n_clusters
        Their mean distance to its centre, or 0 if there are none.
    radius : float
        99% of the rows lay within this distance of their centre.
    weighted : bool
        Whether the fit had weights, which enter the features' means and none of these figures.
    """

    sizes: tuple[int, ...]
    distances: tuple[float, ...]
    radius: float
    weighted: bool = False

    @classmethod
    def from_dict(cls, saved: Mapping[str, Any]) -> Baseline:
        """From a saved model. It raises a ValueError at a value of the wrong kind."""
        sizes, distances, radius = tuple(saved["sizes"]), tuple(saved["distances"]), saved["radius"]
        if not (
            all(isinstance(size, int) and 0 <= size < 2**53 for size in sizes)
            and all(_is_finite(distance) and distance >= 0 for distance in (*distances, radius))
            and len(sizes) == len(distances)
            and any(sizes)
        ):
            raise ValueError("its clusters' sizes and distances hold values of the wrong kind")
        return cls(sizes, distances, radius, bool(saved.get("weighted")))


@dataclass(frozen=True)
class Features:
    """The columns and scaling of a fit, which a model from `segment` holds as `features_`.

    The model sees `(value - mean) / scale`, or the values themselves if `scales` is None. A categorical column has a
    feature for each of its values, which is 1 in the rows of that value and 0 in the others.

    Attributes
    ----------
    columns : tuple of str
        The table's columns that were clustered, in order: the numeric ones, then the categorical ones.
    widths : tuple of int
        For each column, its features: 1, the length of an embedding, or its values. They add up to `n_features`.
    means : tuple of float, of length n_features
        Each feature's weighted mean, which also fills blank cells under `missing="mean"`.
    scales : tuple of float, of length n_features, or None
        Each feature's standard deviation, or 1 for a constant one. None if the fit was not scaled. The features of a
        categorical column share one scale, at which their variances add up to 1.
    table_width : int or None
        The number of columns that the fit's table had, used or not.
    categories : tuple of tuple of str
        The values of each categorical column. A blank cell is the value "".
    baseline : Baseline or None
        The clusters' sizes and distances in the fit.
    names : list of str, of length n_features
        A name for each feature.
    """

    columns: tuple[str, ...]
    widths: tuple[int, ...]
    means: tuple[float, ...]
    scales: tuple[float, ...] | None = None
    table_width: int | None = None
    categories: tuple[tuple[str, ...], ...] = ()
    baseline: Baseline | None = None

    @property
    def numeric(self) -> dict[str, int]:
        """The numeric columns, and their widths."""
        count = len(self.columns) - len(self.categories)
        return dict(zip(self.columns[:count], self.widths, strict=False))

    @property
    def categorical(self) -> dict[str, tuple[str, ...]]:
        """The categorical columns, and their values."""
        return dict(zip(self.columns[len(self.columns) - len(self.categories) :], self.categories, strict=True))

    @property
    def slices(self) -> dict[str, slice]:
        """Where each column's features are in a row."""
        bounds = zip(self.columns, self.widths, accumulate(self.widths), strict=True)
        return {name: slice(end - width, end) for name, width, end in bounds}

    @property
    def names(self) -> list[str]:
        """A name for each feature: `income`, `embedding[0]`, `embedding[1]`, `region=north`."""
        one_hot = [f"{name}={value}" for name, values in self.categorical.items() for value in values]
        return feature_names(self.numeric, self.numeric.values()) + one_hot

    def scaled_type(self, dtype: np.dtype) -> np.dtype:
        """The type in which the model sees rows of this type. One-hot features make rows wide, so they are float32."""
        return np.dtype(np.float32) if self.categories else np.result_type(dtype, np.float32)

    def to_dict(self) -> dict[str, Any]:
        """Plain lists, ready for JSON."""
        return {key: list(value) if isinstance(value, tuple) else value for key, value in asdict(self).items()}

    @classmethod
    def from_dict(cls, saved: Mapping[str, Any]) -> Features:
        """The inverse of `to_dict`. It raises a ValueError at a value of the wrong kind."""
        scales = None if saved["scales"] is None else tuple(saved["scales"])
        columns, widths, means = (tuple(saved[key]) for key in ("columns", "widths", "means"))
        table_width = saved.get("table_width")
        categories = tuple(map(tuple, saved.get("categories", ())))
        baseline = None if saved.get("baseline") is None else Baseline.from_dict(saved["baseline"])
        if not (
            all(isinstance(name, str) for name in columns)
            and all(isinstance(width, int) and 0 < width <= len(means) for width in widths)
            and all(map(_is_finite, (*means, *(scales or ()))))
            and (scales is None or (len(scales) == len(means) and all(scale > 0 for scale in scales)))
            and isinstance(table_width, int | None)
            and all(isinstance(value, str) for values in categories for value in values)
            and (not categories or (scales and tuple(map(len, categories)) == widths[-len(categories) :]))
        ):
            raise ValueError("its columns and scaling hold values of the wrong kind")
        return cls(columns, widths, means, scales, table_width, categories, baseline)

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
        result = kind(values.shape, self.scaled_type(values.dtype))
        means, scales = np.array(self.means), np.array(self.scales)

        def convert_block(rows: slice) -> None:
            finite = np.isfinite(block := values[rows])
            block = block if finite.all() else np.where(finite, block, means)
            result[rows] = block if self.scales is None else (block - means) / scales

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
            The same points in the table's units. A centre's one-hot feature is then the share of that value.
        """
        return centers if self.scales is None else np.asarray(centers) * np.array(self.scales) + np.array(self.means)


def _is_finite(value: object) -> bool:
    return isinstance(value, int | float) and math.isfinite(value)


def for_prepared_rows(model: Any) -> Any:
    """A view of `model` without its table's columns and scaling, for rows that have been through them."""
    view = object.__new__(type(model))
    vars(view).update(
        {name: value for name, value in vars(model).items() if name not in ("features_", "feature_names_in_")}
    )
    return view
