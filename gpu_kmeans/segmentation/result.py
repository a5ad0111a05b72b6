"""`Segmentation`: a model with the rows of a table, and what a person can ask of them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from gpu_kmeans.files.paths import PathLike, as_path, check_output, format_of
from gpu_kmeans.inputs.exchange import to_numpy
from gpu_kmeans.preparation import Prepared
from gpu_kmeans.profiles.columns import WHOLE
from gpu_kmeans.profiles.drift import Drift
from gpu_kmeans.profiles.examples import nearest_examples
from gpu_kmeans.profiles.grouping import Grouping, clustered_columns, described_column, embedding_columns
from gpu_kmeans.profiles.profile import Profile
from gpu_kmeans.tables.categories import Encoded
from gpu_kmeans.tables.columns import RESULT_COLUMNS
from gpu_kmeans.tables.writing import write_table

if TYPE_CHECKING:
    from gpu_kmeans.estimators.choosing import KChoice

_EXAMPLES_OF_EMBEDDINGS = 3


@dataclass(frozen=True)
class Reporting:
    """What is to be shown and written beside the clusters: the cells of `describe`, `examples` and `keep`.

    `runners_up` are the kept rows' next nearest clusters and their costs, both (n_kept, nearest - 1).
    """

    described: Mapping[str, np.ndarray | Encoded]
    examples: int | None
    keep: Sequence[str] | None
    runners_up: tuple[np.ndarray, np.ndarray] | None = None


def check_holds_runners_up(path: PathLike) -> None:
    if format_of(path := as_path(path)) == ".npy":
        raise ValueError(f"cannot write {path}: a .npy file holds the labels alone, so --nearest does not go with it")


def _check_no_earlier_results(path: PathLike, names: Sequence[str]) -> None:
    """Beside an earlier run's `cluster`, a row's own would be named `cluster_2`, and pass for its second nearest."""
    if taken := [name for name in RESULT_COLUMNS if name in names]:
        raise ValueError(
            f"cannot write {as_path(path)} with --nearest: the table has a column {taken[0]!r} already, "
            "so choose the others with --keep"
        )


def distances_of(model: Any, costs: np.ndarray) -> np.ndarray:
    """Costs are squared distances, but 1 - cosine for that metric."""
    return costs if model.metric == "cosine" else np.sqrt(costs)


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
    choice : KChoice or None
        The scores behind a k of "auto".
    drift : Drift or None
        New rows beside those of the fit, if the model holds what they were like.
    """

    model: Any
    prepared: Prepared
    _assignment: tuple[np.ndarray, ...] = field(repr=False)  # the labels and costs of the rows that were kept
    _reporting: Reporting = field(repr=False)
    is_fit: bool = True
    choice: KChoice | None = field(default=None, repr=False)

    @property
    def labels(self) -> np.ndarray:
        """The cluster of each row of the table, or -1 for a row that was dropped."""
        return self._for_every_row(self._assignment[0], -1)

    @property
    def distances(self) -> np.ndarray:
        """Each row's distance to its centre in the model's units, or NaN for a row that was dropped."""
        return self._for_every_row(self._kept_distances, np.nan)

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
        if self.model.metric == "cosine":
            means, _ = self._grouping.moments(self.prepared.matrix)
            centers = np.nan_to_num(means[:WHOLE])
        else:
            centers = to_numpy(self.model.cluster_centers_).astype(np.float64)
        return self.prepared.features.original_units(centers)

    @cached_property
    def drift(self) -> Drift | None:
        """New rows beside those of the fit. None for the fit itself, or if the model does not hold its figures."""
        fit = self.prepared.features.baseline
        if self.is_fit or fit is None or len(fit.sizes) != len(self.sizes):  # as after a tree's `cut`
            return None
        return Drift.measure(fit, self.prepared, self._assignment[0], self._kept_distances)

    def profile(self) -> Profile:
        """Describe the clusters beside the whole table, in its own units.

        Returns
        -------
        profile : Profile
            Each cluster's size, its means and commonest values, what sets it apart, and its examples. Print it, show
            it in a notebook, or call its `to_arrow()` or `to_dict()`.
        """
        prepared, grouping, count = self.prepared, self._grouping, self._reporting.examples
        if count is None:
            count = _EXAMPLES_OF_EMBEDDINGS if embedding_columns(prepared) else 0
        described = [described_column(name, cells, grouping) for name, cells in self._reporting.described.items()]
        clustered = [
            each for each in clustered_columns(prepared, grouping) if each.name not in self._reporting.described
        ]
        examples = nearest_examples(prepared, grouping.labels, self._kept_distances, grouping.k, count)
        return Profile(self.sizes, described + clustered, examples)

    def summary(self) -> dict[str, Any]:
        """Give the result as plain values, ready for JSON.

        Returns
        -------
        summary : dict
            The columns and rows used, `k`, `sse`, `sizes` and `profile`. A fit adds `n_iter`, `device`, `centers`
            and any `choice`. A prediction adds `drift`, `unseen`, `labels` and `distances`. A dropped row has None.
        """
        summary = self.prepared.summary() | {"k": len(self.sizes), "sse": self.sse, "sizes": self.sizes.tolist()}
        summary["profile"] = self.profile().to_dict()
        if not self.is_fit:
            summary |= {"drift": None if self.drift is None else self.drift.to_dict(), "unseen": self.prepared.unseen}
            labels, distances = self._for_writing(*self._assignment)
            return summary | {"labels": labels.to_pylist(), "distances": distances.to_pylist()}
        if self.choice is not None:
            summary["choice"] = self.choice.to_dict()
        model = self.model
        return summary | {"n_iter": int(model.n_iter_), "device": model.device_, "centers": self.centers.tolist()}

    def save_model(self, path: PathLike) -> None:
        """Save the model with its columns, encoding and scaling, and without the rows' labels.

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

    def plot_profile(self, path: PathLike) -> None:
        """Draw the clusters against the columns that tell them apart into a picture file. It needs the `plot` extra.

        Parameters
        ----------
        path : str or path-like
            Its extension gives the format, such as `.png`, `.svg` or `.pdf`.
        """
        from gpu_kmeans import plot

        check_output(path, self.prepared.table.paths)
        plot.save(plot.profile(self.profile()), path)

    def write(self, path: PathLike) -> None:
        """Write the table's rows, in order, with their cluster and distance. `keep` has chosen the columns.

        Parameters
        ----------
        path : str or path-like
            A file other than the table's own. Its extension gives the format, such as `.csv` or `.parquet`.
        """
        table = self.prepared.table
        numeric = [table.find(name) for name in self.prepared.features.numeric]
        results = dict(zip(RESULT_COLUMNS, self._for_writing(*self._assignment), strict=True))
        if self._reporting.runners_up is not None:
            check_holds_runners_up(path)
            _check_no_earlier_results(path, table.names if self._reporting.keep is None else self._reporting.keep)
            clusters, costs = self._reporting.runners_up
            for rank, ranked in enumerate(zip(clusters.T, costs.T, strict=True), start=2):
                results |= zip((f"{name}_{rank}" for name in RESULT_COLUMNS), self._for_writing(*ranked), strict=True)
        write_table(path, table, results, numeric, self._reporting.keep)

    def _for_writing(self, labels: np.ndarray, costs: np.ndarray) -> list[pa.Array]:
        """Labels and distances, with nulls for the rows that were dropped."""
        columns = (labels, distances_of(self.model, costs))
        return [pa.array(self._for_every_row(values, 0), mask=~self.prepared.kept) for values in columns]

    def _for_every_row(self, values: np.ndarray, dropped: float) -> np.ndarray:
        result = np.full(len(self.prepared.kept), dropped, values.dtype)
        result[self.prepared.kept] = values
        return result

    @cached_property
    def _grouping(self) -> Grouping:
        labels, weights = self._assignment[0], self.prepared.weights
        return Grouping(labels, np.ones(len(labels)) if weights is None else weights, len(self.sizes))

    @property
    def _kept_distances(self) -> np.ndarray:
        return distances_of(self.model, self._assignment[1])
