"""Clustering the rows of a table, with the answer in the table's own terms."""

from __future__ import annotations

import os
from collections.abc import Iterable, Sequence
from contextlib import nullcontext
from dataclasses import InitVar, dataclass, field
from functools import cached_property
from numbers import Integral
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
import scipy.sparse
from sklearn.utils.validation import check_is_fitted

from gpu_kmeans.backends.free_memory import held_bytes
from gpu_kmeans.estimators.choosing import choose_k
from gpu_kmeans.estimators.kmeans import KMeans
from gpu_kmeans.estimators.loading import load
from gpu_kmeans.features import for_prepared_rows
from gpu_kmeans.files.paths import PathLike, check_output
from gpu_kmeans.inputs.checks import parse_bytes
from gpu_kmeans.inputs.exchange import to_numpy
from gpu_kmeans.preparation import Prepared, prepare, prepare_for
from gpu_kmeans.scaling import refuse_scaled
from gpu_kmeans.tables.columns import RESULT_COLUMNS
from gpu_kmeans.tables.missing import Missing
from gpu_kmeans.tables.reading import as_table
from gpu_kmeans.tables.scanning import row_blocks
from gpu_kmeans.tables.writing import write_table

if TYPE_CHECKING:
    from gpu_kmeans.estimators.choosing import KChoice


@dataclass(frozen=True)
class Segmentation:
    """A fitted model together with the rows of a table, from `segment` or `predict_table`.

    Attributes
    ----------
    model : KMeans, BisectingKMeans or MiniBatchKMeans
        The fitted estimator.
    prepared : Prepared
        The columns and rows that were used.
    is_fit : bool
        Whether the model was fitted on these rows.
    labels, distances : ndarray of shape (n_rows,)
        Each row's cluster, and its distance to that centre. A dropped row has -1 and NaN.
    sizes : ndarray of shape (n_clusters,)
        The rows in each cluster.
    centers : ndarray of shape (n_clusters, n_features)
        The centres in the table's units.
    sse : float
        The SSE of these rows, in the model's units.
    """

    model: Any
    prepared: Prepared
    is_fit: bool = True
    assignment: InitVar[Any] = None  # labels and costs, if they are known
    _assignment: tuple[np.ndarray, np.ndarray] = field(init=False, repr=False)

    def __post_init__(self, assignment: Any) -> None:
        # At once, so that an error comes before any output.
        assignment = assignment or for_prepared_rows(self.model).assign(self.prepared.matrix)
        object.__setattr__(self, "_assignment", assignment)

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
        """The number of rows in each cluster."""
        return np.bincount(self._assignment[0], minlength=len(self.model.cluster_centers_))

    @property
    def sse(self) -> float:
        """The SSE of these rows, in the model's units."""
        costs, weights = self._assignment[1], self.prepared.weights
        return float((costs if weights is None else costs * weights).sum())  # BLAS's order depends on its threads

    @cached_property
    def centers(self) -> np.ndarray:
        """The centres in the table's units. A cosine centre is only a direction, so its rows' mean stands for it."""
        centers = self._mean_rows() if self._is_cosine else to_numpy(self.model.cluster_centers_)
        return self.prepared.features.original_units(np.asarray(centers, np.float64))

    def summary(self) -> dict[str, Any]:
        """Give the result as plain values, ready for JSON.

        Returns
        -------
        summary : dict
            The columns and rows used, `k`, `sse` and `sizes`. A fit adds `n_iter`, `device` and `centers`. A prediction
            adds `labels` and `distances`, with None for a dropped row.
        """
        summary = self.prepared.summary() | {"k": len(self.sizes), "sse": self.sse, "sizes": self.sizes.tolist()}
        if not self.is_fit:
            return summary | dict(zip(("labels", "distances"), map(pa.Array.to_pylist, self._results()), strict=True))
        model = self.model
        return summary | {"n_iter": int(model.n_iter_), "device": model.device_, "centers": self.centers.tolist()}

    def save_model(self, path: PathLike) -> None:
        """Save the model with its columns and scaling, and without the rows' labels.

        Parameters
        ----------
        path : str or path-like
            A file for `gpu_kmeans.load` or `predict_table`, other than the table's own.
        """
        check_output(path, self.prepared.table.paths)
        self.model.save(path, features=self.prepared.features, labels=False)

    def plot(self, path: PathLike) -> None:
        """Draw the rows and centres into a picture file. It needs the `plot` extra.

        Parameters
        ----------
        path : str or path-like
            Its extension gives the format, such as `.png`, `.svg` or `.pdf`.
        """
        from gpu_kmeans import plot

        check_output(path, self.prepared.table.paths)
        plot.save(plot.clusters(self.model, self.prepared.matrix, features=self.prepared.features), path)

    def write(self, path: PathLike) -> None:
        """Write the table's rows, in order, with their cluster and distance.

        Parameters
        ----------
        path : str or path-like
            A file other than the table's own. Its extension gives the format, such as `.csv` or `.parquet`.
        """
        table = self.prepared.table
        numeric = [table.find(name) for name in self.prepared.features.columns]
        write_table(path, table, dict(zip(RESULT_COLUMNS, self._results(), strict=True)), numeric)

    def _results(self) -> list[pa.Array]:
        return [pa.array(values, mask=~self.prepared.kept) for values in (self.labels, self.distances)]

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
    totals: bool | None = None,
    client: Any = None,
) -> Segmentation:
    """Cluster the rows of a table, and answer in the table's own terms.

    Parameters
    ----------
    source : str, path-like, list of them, Table, DataFrame, Arrow table or ndarray
        A file, shards, the result of `read_table`, or a table in memory.
    model : int or estimator
        An estimator of this package, which is fitted in place, or k for `KMeans(k, algorithm="auto", random_state=0)`.
        It gets the columns and scaling as `features_`, which `save` keeps. It then takes rows in the table's units.
    columns : sequence of str, optional
        Names, or positions from 1 as text. By default, every numeric column that is not an id.
    exclude : sequence of str, default=()
        Columns to leave out.
    weights : str, optional
        The column that holds each row's weight.
    scale : bool, default=False
        Whether to bring every feature to mean 0 and variance 1 first.
    missing : {"stop", "drop", "mean"}, default="stop"
        For a cell that is no number: raise a ValueError, drop its row, or use its column's mean.
    totals : bool, optional
        Whether to leave out the rows that sum up others, as in `read_table`. By default such a row is an error.
    client : distributed.Client, optional
        A Dask client, whose workers then do the work.

    Returns
    -------
    result : Segmentation
        The `model`, each row's label, and the centres in the table's units.

    Examples
    --------
    >>> import pandas as pd
    >>> from gpu_kmeans import segment
    >>> table = pd.DataFrame({"name": list("abcd"), "age": [21, 20, 60, 64], "pay": [1e3, 2e3, 8e3, 9e3]})
    >>> sorted(segment(table, 2, scale=True).centers.round(1).tolist())
    [[20.5, 1500.0], [62.0, 8500.0]]
    """
    if isinstance(model, Integral):
        model = KMeans(int(model), algorithm="auto", random_state=0)
    table, held = as_table(source, totals), _held_bytes(model.memory_limit, client)
    prepared = prepare(
        table, columns=columns, exclude=exclude, weights=weights, scale=scale, missing=missing, held_bytes=held
    )
    if len(prepared.matrix) < model.n_clusters:
        raise ValueError(f"cannot make {model.n_clusters} clusters of {len(prepared.matrix)} rows: lower k")
    prepared.check_directions(getattr(model, "metric", None))
    rows = prepared.matrix if client is None else client.persist(_as_blocks(prepared, client))
    with nullcontext() if client is None else client.as_current():
        model.fit(rows, sample_weight=prepared.weights)
    if (assignment := None if client is None else _assign_on(client, model, rows)) is not None:
        model.labels_ = assignment[0]
    model.features_ = prepared.features
    return Segmentation(model, prepared, assignment=assignment)


def _held_bytes(memory_limit: int | str | None, client: Any = None) -> float:
    """How much of the shards to hold at once: nothing if a cluster's workers are to read them."""
    return held_bytes(parse_bytes(memory_limit)) if client is None else 0


def _as_blocks(prepared: Prepared, client: Any) -> Any:
    from gpu_kmeans.distributed.dask_tables import as_blocks  # Dask is an extra

    return as_blocks(prepared.matrix, client)


def _assign_on(client: Any, model: Any, rows: Any) -> tuple[np.ndarray, ...]:
    return tuple(client.compute(list(for_prepared_rows(model).assign(rows)), sync=True))


def predict_table(
    model: Any,
    source: Any,
    *,
    columns: Sequence[str] | None = None,
    missing: Missing = "stop",
    totals: bool | None = None,
    client: Any = None,
) -> Segmentation:
    """Give each row of a table its cluster under a fitted model, scaled as the fit's rows were.

    Parameters
    ----------
    model : estimator, str or path-like
        A fitted estimator of this package, or the name of a saved one.
    source : str, path-like, list of them, Table, DataFrame, Arrow table or ndarray
        A file, shards, the result of `read_table`, or a table in memory.
    columns : sequence of str, optional
        The table's columns in the order of the fit. By default they are matched by name, or for a model that knows
        no names, chosen as `segment` would.
    missing : {"stop", "drop", "mean"}, default="stop"
        For a cell that is no number: raise a ValueError, drop its row, or use its column's mean.
        The mean is the fit's if the model came from `segment`, else this table's.
    totals : bool, optional
        Whether to leave out the rows that sum up others, as in `read_table`. By default such a row is an error.
    client : distributed.Client, optional
        A Dask client, whose workers then do the work.

    Returns
    -------
    result : Segmentation
        Each row's label and distance.
    """
    model = load(model) if isinstance(model, str | os.PathLike) else model
    check_is_fitted(model)
    if hasattr(model, "features_") and model.features_.scales is not None:
        refuse_scaled(source, model.cluster_centers_)
    prepared = prepare_for(model, as_table(source, totals), columns, missing, _held_bytes(model.memory_limit, client))
    prepared.check_directions(getattr(model, "metric", None))
    assignment = None if client is None else _assign_on(client, model, _as_blocks(prepared, client))
    return Segmentation(model, prepared, is_fit=False, assignment=assignment)


def choose_k_table(
    source: Any,
    ks: Iterable[int] | None = None,
    *,
    columns: Sequence[str] | None = None,
    exclude: Sequence[str] = (),
    weights: str | None = None,
    scale: bool = False,
    missing: Missing = "stop",
    totals: bool | None = None,
    **parameters: Any,
) -> tuple[KChoice, Prepared]:
    """Run `choose_k` on a table, prepared as by `segment`.

    Parameters
    ----------
    source : str, path-like, list of them, Table, DataFrame, Arrow table or ndarray
        A file, shards, the result of `read_table`, or a table in memory.
    ks : iterable of int, optional
        The numbers of clusters to try. By default 1 to 12.
    columns : sequence of str, optional
        Names, or positions from 1 as text. By default, every numeric column that is not an id.
    exclude : sequence of str, default=()
        Columns to leave out.
    weights : str, optional
        The column that holds each row's weight.
    scale : bool, default=False
        Whether to bring every feature to mean 0 and variance 1 first.
    missing : {"stop", "drop", "mean"}, default="stop"
        For a cell that is no number: raise a ValueError, drop its row, or use its column's mean.
    totals : bool, optional
        Whether to leave out the rows that sum up others, as in `read_table`. By default such a row is an error.
    **parameters
        For `choose_k`. `random_state` is 0 unless it is given.

    Returns
    -------
    choice : KChoice
        The scores and centres at each k, in scaled units with `scale`.
    prepared : Prepared
        The columns and rows that were used.
    """
    table, held = as_table(source, totals), _held_bytes(parameters.get("memory_limit"))
    prepared = prepare(
        table, columns=columns, exclude=exclude, weights=weights, scale=scale, missing=missing, held_bytes=held
    )
    prepared.check_directions(parameters.get("metric"))
    parameters = {"random_state": 0} | parameters
    return choose_k(prepared.matrix, ks, sample_weight=prepared.weights, **parameters), prepared
