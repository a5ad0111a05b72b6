"""What a fitted estimator answers about rows."""

import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from numbers import Integral
from typing import Any, TypeAlias

import numpy as np
from sklearn.base import TransformerMixin
from sklearn.utils.validation import check_is_fitted

from gpu_kmeans.algorithms.representatives import nearest_rows
from gpu_kmeans.backends.block import Array
from gpu_kmeans.datasets.loading import MetricArgument
from gpu_kmeans.datasets.local import LocalDataset
from gpu_kmeans.datasets.protocol import Dataset
from gpu_kmeans.datasets.source import RowSource
from gpu_kmeans.distributed.fitting import block_by_block
from gpu_kmeans.inputs.checks import (
    as_directions,
    check_rows,
    host_centers,
    model_centers,
    opened,
    parse_bytes,
)
from gpu_kmeans.inputs.exchange import Unwrapped, device_name, is_dask, to_numpy
from gpu_kmeans.inputs.gradients import costs_with_gradients, distances_with_gradients, wants_gradients
from gpu_kmeans.inputs.in_place import Labelled, label_in_place
from gpu_kmeans.inputs.parts import pairwise_for_host, parts_of
from gpu_kmeans.inputs.table_models import fitted_columns, scaled_rows
from gpu_kmeans.scaling import refuse_scaled

Query: TypeAlias = tuple[LocalDataset, Array, Unwrapped]  # the rows loaded, the centres there, and the rows as given


class QueryMixin(TransformerMixin):
    """The methods that use fitted centres. A subclass with its own rule for labels overrides `_label`.

    `set_output` reaches `transform` only if the class that defines it is a `TransformerMixin`.
    """

    cluster_centers_: Any
    features_: Any
    metric: MetricArgument
    device: str
    memory_limit: int | str | None

    @block_by_block
    def predict(self, X: Any) -> Any:
        """Find each row's cluster.

        That is its nearest centre, and the first of any that tie. A `BisectingKMeans` follows its tree instead.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Anything that `fit` takes. A model of a table takes that table's columns, in their own units.

        Returns
        -------
        labels : array of shape (n_samples,), int32, or int64 for a tensor
            Of the same kind as `X`, and lazy for Dask's.
        """
        if found := self._label_in_place(X):
            return found.labels
        return self._for_each_row(X, lambda data, centers: [self._label(data, centers)])[0]

    @block_by_block
    def assign(self, X: Any) -> tuple[Any, Any]:
        """Find each row's cluster and its cost there, without the full table of `transform`.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Anything that `fit` takes. A model of a table takes that table's columns, in their own units.

        Returns
        -------
        labels : array of shape (n_samples,), int32, or int64 for a tensor
            As from `predict`.
        costs : array of shape (n_samples,), float64
            The squared distance to that centre, or 1 - cosine for that metric. A tensor's gradients flow through it.
        """
        if found := self._label_in_place(X):
            return found.labels, found.costs()
        labels, costs = self._for_each_row(X, self._labels_and_costs)
        if wants_gradients(self, X):
            costs = costs_with_gradients(self, X, labels, costs)
        return labels, costs

    @block_by_block
    def transform(self, X: Any) -> Any:
        """Find each row's distance to each centre. A tensor's gradients flow through the result.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Anything that `fit` takes. A model of a table takes that table's columns, in their own units.

        Returns
        -------
        distances : array of shape (n_samples, n_clusters)
            Unsquared, or 1 - cosine for that metric. Of the same kind as `X`, and lazy for Dask's.
        """
        with self._querying(X) as (data, centers, rows):
            for_host = rows.kind.device is None
            distances = rows.kind.wrap(pairwise_for_host(data, centers) if for_host else data.pairwise(centers))
        return distances_with_gradients(self, X, distances) if wants_gradients(self, X) else distances

    @block_by_block
    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Rate the centres on `X`. Higher is better.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Anything that `fit` takes. A model of a table takes that table's columns, in their own units.
        y : ignored
            Present for scikit-learn's pipelines.
        sample_weight : array-like of shape (n_samples,), optional
            Each row's weight, which must not be negative. By default, 1.

        Returns
        -------
        score : float
            The weighted sum of the costs of `assign`, negated.
        """
        if sample_weight is None and (found := self._label_in_place(X)):
            return -found.sse()
        with self._querying(X, sample_weight) as (data, centers, _):
            return -float(data.sse(centers, self._label(data, centers))[0])

    def nearest(self, X: Any, m: int) -> tuple[Any, Any]:
        """Find each row's `m` nearest centres, without the full table of `transform`.

        Distance alone decides, also for a model whose `predict` follows a tree or adds prices.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Anything that `fit` takes. A model of a table takes that table's columns, in their own units.
        m : int
            From 1 to the number of centres.

        Returns
        -------
        clusters : array of shape (n_samples, m)
            Nearest first, and the lower number first of two that tie. Of the kind and type of `predict`'s labels.
        costs : array of shape (n_samples, m), float64
            The squared distances to them, or 1 - cosine for that metric. A tensor's gradients flow through them.

        Examples
        --------
        >>> from gpu_kmeans import KMeans
        >>> clusters, costs = KMeans.from_centers([[0.0], [4.0], [9.0]]).nearest([[7.0]], 2)
        >>> clusters.tolist(), costs.tolist()
        ([[2, 1]], [[4.0, 9.0]])
        """
        check_is_fitted(self)
        _check_count(m, len(self.cluster_centers_), "centres")
        if is_dask(X):
            from gpu_kmeans.distributed import dask_queries

            return dask_queries.nearest(self, X, int(m))
        clusters, costs = self._for_each_row(X, lambda data, centers: list(data.nearest_centers(centers, int(m))))
        if wants_gradients(self, X):
            ranks = [costs_with_gradients(self, X, clusters[:, rank], costs[:, rank]) for rank in range(m)]
            costs = sys.modules["torch"].stack(ranks, dim=1)
        return clusters, costs

    def representatives(self, X: Any, m: int) -> Any:
        """Find the `m` rows that lie nearest to each centre. They need not be in its cluster.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Anything that `fit` takes, except Dask's. A model of a table takes that table's columns.
        m : int
            From 1 to the number of rows.

        Returns
        -------
        rows : array of shape (n_clusters, m), int64
            Their numbers in `X`, nearest first by the distances of `transform`. Of the same kind as `X`.

        Examples
        --------
        >>> from gpu_kmeans import KMeans
        >>> KMeans.from_centers([[0.0], [9.0]]).representatives([[7.0], [1.0], [8.0]], 2).tolist()
        [[1, 0], [2, 0]]
        """
        if is_dask(X):
            raise TypeError("representatives does not take Dask's data. Give it the files, or X.compute().")
        rows = self._check_query(X)
        _check_count(m, rows.array.shape[0], "rows")
        with self._open_to_query(rows) as (data, centers, _):
            return rows.kind.wrap(nearest_rows(data, centers, int(m)))

    def to_sklearn(self, dtype: Any = None) -> Any:
        """Give a fitted scikit-learn model with the same centres, for tools that take only those, such as skl2onnx.

        Parameters
        ----------
        dtype : {np.float32, np.float64}, optional
            The type of its centres, by default that of `cluster_centers_`. scikit-learn predicts on float32 rows only
            with float32 centres, and on rows of any other type only with float64 ones.

        Returns
        -------
        model : sklearn.cluster.KMeans or sklearn.pipeline.Pipeline
            A pipeline if rows must first be scaled as in a table's fit, or normalised for the cosine.

        Raises
        ------
        ValueError
            If scikit-learn cannot give this model's labels: by a tree, with prices, or under a function as metric.
        """
        from gpu_kmeans.estimators.conversion import as_sklearn  # imports much of scikit-learn

        check_is_fitted(self)
        if not self._labels_by_nearest():
            raise ValueError(
                f"scikit-learn would give each row its nearest centre, which a {type(self).__name__} need not. "
                "If that will do, use KMeans.from_centers(model.cluster_centers_).to_sklearn()."
            )
        return as_sklearn(self, dtype)

    def _label_in_place(self, X: Any) -> Labelled | None:
        """The short way, if a label is the nearest centre, with no names, scaling or limit to attend to."""
        fitted = vars(self)
        if "cluster_centers_" not in fitted or "features_" in fitted or "feature_names_in_" in fitted:
            return None
        if self.metric != "euclidean" or not self._labels_by_nearest() or self.memory_limit is not None:
            return None
        return label_in_place(X, self.cluster_centers_, self.device)

    @classmethod
    def _labels_by_nearest(cls) -> bool:
        return cls._label is QueryMixin._label

    def _label(self, data: Dataset, centers: Array) -> Array:
        return data.nearest(centers)

    def _labels_and_costs(self, data: Dataset, centers: Array) -> list[Array]:
        labels = self._label(data, centers)
        return [labels, data.costs(centers, labels)]

    def _open(self, rows: Unwrapped, k: int, device: str, **options: Any) -> AbstractContextManager[LocalDataset]:
        return opened(rows, k, metric=self.metric, device=device, memory_limit=self.memory_limit, **options)

    def _for_each_row(self, X: Any, query: Callable[[LocalDataset, Array], list[Array]]) -> tuple[Any, ...]:
        """`query`'s arrays, of the caller's kind. Files go part by part, so one reading serves every array."""

        def answer(some: Unwrapped) -> tuple[Any, ...]:
            with self._open_to_query(some) as (data, centers, _):
                return tuple(map(some.kind.wrap, query(data, centers)))

        rows = self._check_query(X)
        parts = parts_of(rows.array, parse_bytes(self.memory_limit)) if isinstance(rows.array, RowSource) else []
        if len(parts) > 1:
            columns = zip(*(answer(replace(rows, array=part)) for part in parts), strict=True)
            return tuple(rows.kind.wrap(np.concatenate(list(map(to_numpy, column)))) for column in columns)
        return answer(rows)

    def _querying(self, X: Any, sample_weight: Any = None, *, summed: bool = False) -> AbstractContextManager[Query]:
        return self._open_to_query(self._check_query(X), sample_weight, summed=summed)

    def _check_query(self, X: Any) -> Unwrapped:
        check_is_fitted(self)
        if not hasattr(self, "features_"):
            return check_rows(X, self, reset=False)
        if self.features_.scales is not None:
            refuse_scaled(X, self.cluster_centers_)
        return scaled_rows(self.features_, check_rows(fitted_columns(self.features_, X), self, reset=False))

    @contextmanager
    def _open_to_query(self, rows: Unwrapped, sample_weight: Any = None, *, summed: bool = False) -> Iterator[Query]:
        if hasattr(self, "inertia_"):
            fitted = model_centers(self.cluster_centers_)
        else:  # never fitted, so centres on a device need the checks too
            fitted = model_centers(host_centers(self.cluster_centers_, "cluster_centers_"))
        if fitted.shape[1:] != rows.array.shape[1:]:
            raise ValueError(f"X has {rows.array.shape[1]} features, but cluster_centers_ has shape {fitted.shape}.")
        # A model that came out of a pickle runs wherever it can.
        device = device_name(self.device)
        if device != "cpu" and device == self.__dict__.get("_unpickled_on"):
            device = "auto"
        options = {"sample_weight": sample_weight, "model_precision": fitted.dtype, "summed": summed}
        with self._open(rows, len(fitted), device, **options) as data:
            centers = data.backend.device.upload(to_numpy(fitted) if data.xp is np else fitted)
            centers = data.block.to_float64(centers)
            if self.metric == "cosine":
                centers = as_directions(centers, data)
            yield data, centers[None], rows


def _check_count(m: Any, most: int, things: str) -> None:
    if isinstance(m, bool) or not isinstance(m, Integral) or not 1 <= int(m) <= most:
        raise ValueError(f"m must be a whole number from 1 to {most:,}, the number of {things}, not {m!r}.")
