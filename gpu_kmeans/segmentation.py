"""`segment`: cluster the rows of a table, and give the answer in the table's own terms."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from numbers import Integral
from typing import Any

import numpy as np
import pyarrow as pa
import scipy.sparse

import gpu_kmeans
from gpu_kmeans.columns import RESULT_COLUMNS
from gpu_kmeans.features import Missing, Prepared, prepare, row_blocks
from gpu_kmeans.files.paths import PathLike
from gpu_kmeans.files.reading import as_table
from gpu_kmeans.files.writing import write_table


@dataclass(frozen=True)
class Segmentation:
    """A fitted model together with the rows of a table, which need not be the rows that it was fitted on."""

    model: Any
    prepared: Prepared

    @cached_property
    def _assignment(self) -> tuple[np.ndarray, np.ndarray]:
        return self.model.assign(self.prepared.matrix)

    @property
    def labels(self) -> np.ndarray:
        """The cluster of each row of the table, or -1 for a row that was dropped."""
        return self._for_every_row(self._assignment[0], -1)

    @property
    def distances(self) -> np.ndarray:
        """Each row's distance to its centre in the model's units, or NaN for a row that was dropped."""
        costs = self._assignment[1]
        return self._for_every_row(costs if self._is_cosine else np.sqrt(costs), np.nan)

    @property
    def sizes(self) -> np.ndarray:
        return np.bincount(self._assignment[0], minlength=len(self.model.cluster_centers_))

    @cached_property
    def centers(self) -> np.ndarray:
        """The centres in the table's units. A cosine centre is only a direction, so its rows' mean stands for it."""
        centers = self._mean_rows() if self._is_cosine else self.model.cluster_centers_
        return self.prepared.features.original_units(np.asarray(centers, np.float64))

    def summary(self) -> dict[str, Any]:
        """The fit as plain values, ready for JSON."""
        prepared = self.prepared
        n_rows, n_features = prepared.matrix.shape
        return {
            "n_rows": n_rows,
            "n_features": n_features,
            "k": len(self.centers),
            "sse": float(self.model.inertia_),
            "n_iter": int(self.model.n_iter_),
            "device": self.model.device_,
            "centers": self.centers.tolist(),
            "sizes": self.sizes.tolist(),
            "columns": list(prepared.features.columns),
            "left_out": prepared.left_out,
            "scaled": prepared.features.scales is not None,
            "n_dropped": prepared.table.n_rows - n_rows,
            "n_filled": prepared.n_filled,
        }

    def write(self, path: PathLike) -> None:
        """Write the table's rows, in order, with their cluster and distance."""
        table, dropped = self.prepared.table, ~self.prepared.kept
        results = [pa.array(values, mask=dropped) for values in (self.labels, self.distances)]
        numeric = [table.find(name) for name in self.prepared.features.columns]
        write_table(path, table, dict(zip(RESULT_COLUMNS, results, strict=True)), numeric)

    @property
    def _is_cosine(self) -> bool:
        return getattr(self.model, "metric", None) == "cosine"

    def _for_every_row(self, values: np.ndarray, dropped: float) -> np.ndarray:
        result = np.full(len(self.prepared.kept), dropped, values.dtype)
        result[self.prepared.kept] = values
        return result

    def _mean_rows(self) -> np.ndarray:
        matrix, labels = self.prepared.matrix, self._assignment[0]
        weights = np.ones(len(labels)) if self.prepared.weights is None else self.prepared.weights
        shape = (len(self.model.cluster_centers_), len(labels))
        membership = scipy.sparse.csc_array((weights, (labels, np.arange(len(labels)))), shape=shape)
        sums = sum(membership[:, rows] @ matrix[rows].astype(np.float64) for rows in row_blocks(matrix))
        mass = membership.sum(axis=1)[:, None]
        return sums / np.where(mass > 0, mass, 1)


def segment(
    source: Any,
    model: Any,
    *,
    columns: Sequence[str] | None = None,
    exclude: Sequence[str] = (),
    weights: str | None = None,
    scale: bool = False,
    missing: Missing = "stop",
) -> Segmentation:
    """Cluster the rows of a table.

    Parameters
    ----------
    source : a file name, the result of `read_table`, a DataFrame, an Arrow table or a NumPy array.
    model : an estimator of this package, which is fitted in place, or the number of clusters for a `KMeans`.
    columns : names, or positions from 1 as text. By default, every numeric column that is not an id.
    exclude : columns to leave out.
    weights : the column that holds each row's weight.
    scale : whether to bring every feature to mean 0 and variance 1 first.
    missing : for a cell that is no number, "stop" with a ValueError, "drop" its row, or use its column's "mean".
    """
    if isinstance(model, Integral):
        model = gpu_kmeans.KMeans(int(model), random_state=0)
    table = as_table(source)
    prepared = prepare(table, columns=columns, exclude=exclude, weights=weights, scale=scale, missing=missing)
    if len(prepared.matrix) < model.n_clusters:
        raise ValueError(f"cannot make {model.n_clusters} clusters of {len(prepared.matrix)} rows: lower k")
    return Segmentation(model.fit(prepared.matrix, sample_weight=prepared.weights), prepared)
