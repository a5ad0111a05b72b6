"""The way from blocks on a cluster into a fit. Each block is checked and loaded by its own worker."""

import zlib
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from functools import wraps
from typing import Any, NamedTuple, TypeVar, cast

import numpy as np
from scipy.sparse import csr_array

from gpu_kmeans.backends.work import assignment_work
from gpu_kmeans.datasets.base import BaseDataset
from gpu_kmeans.datasets.loading import MetricArgument, count_values, is_compressed, load_dataset
from gpu_kmeans.datasets.local import LocalDataset
from gpu_kmeans.datasets.part import Part
from gpu_kmeans.distributed.cluster import Cluster, ShuffledRowsError, WorkerCache, checked, placed
from gpu_kmeans.distributed.loading import load_distributed
from gpu_kmeans.inputs.checks import (
    backend_for,
    check_rows,
    check_weights,
    parse_bytes,
    refuse_tiny_values,
    require_rows,
)
from gpu_kmeans.inputs.checksums import row_checksums
from gpu_kmeans.inputs.exchange import Unwrapped, device_name, is_dask, to_numpy

Method = TypeVar("Method", bound=Callable[..., Any])

# Blocks may mix sparse and dense rows. They all become sparse if they store less than this share of their values.
SPARSE_SHARE = 0.25


def is_distributed(X: Any) -> bool:
    return is_dask(X) or issubclass(type(X), Cluster)  # unlike isinstance, this is cached


def block_by_block(method: Method) -> Method:
    """Send a fitted model's method to the function of its name in `dask_queries`, if `X` is Dask's."""

    @wraps(method)
    def query(model: Any, X: Any, *arguments: Any, **options: Any) -> Any:
        if not is_dask(X):
            return method(model, X, *arguments, **options)
        from gpu_kmeans.distributed import dask_queries

        return getattr(dask_queries, method.__name__)(model, X, *arguments, **options)

    return cast(Method, query)


@contextmanager
def fitting_on_cluster(model: Any, X: Any, sample_weight: Any) -> Iterator[BaseDataset]:
    """The dataset for a fit. After it, a model of Dask's data gets lazy labels."""
    if callable(model.init):
        raise TypeError("A function as init needs all the rows in one process. Give the starting centers instead.")
    cluster = X
    if is_dask(X):
        from gpu_kmeans.distributed import dask_cluster, dask_queries

        dask_cluster.check_columns(X, model, reset=True)
        cluster = dask_cluster.DaskCluster(X, sample_weight)
    with closing(cluster):
        data = _load(model, cluster)
        model.n_features_in_ = data.n_features
        with data.backend.device.activate():
            yield data
    if is_dask(X):
        try:
            model.labels_ = dask_queries.predict(model, X)
        except ShuffledRowsError:  # the centres are sound, so only reading the labels is an error
            vars(model).pop("labels_", None)
            model._fitted_on_shuffled_rows = True


class _Survey(NamedTuple):
    n_rows: int
    n_features: int = 0
    n_stored: int = 0
    double: bool = False
    fingerprint: int = 0


def _survey(number: int, block: Any, cache: WorkerCache) -> _Survey | Exception:
    try:
        values, weights = block
        return _measure(check_rows(values), weights) if values.shape[0] else _Survey(0)
    except ValueError as refusal:
        return placed(refusal, number, np.nan)


def _measure(rows: Unwrapped, weights: Any) -> _Survey:
    """The fingerprint covers every value and weight, so that a block that comes back different is always noticed."""
    values = rows.array
    fingerprint = zlib.crc32(row_checksums(rows).tobytes())
    if weights is not None:
        fingerprint = zlib.crc32(np.asarray(to_numpy(weights), np.float64).tobytes(), fingerprint)
    return _Survey(values.shape[0], values.shape[1], count_values(values), values.dtype == np.float64, fingerprint)


def _load(model: Any, cluster: Cluster) -> BaseDataset:
    limit = parse_bytes(model.memory_limit)
    surveys = checked(cluster.sweep(_survey))
    sizes = np.array([survey.n_rows for survey in surveys], np.int64)
    n_rows, n_stored = int(sizes.sum()), sum(survey.n_stored for survey in surveys)
    require_rows(n_rows, model.n_clusters)
    first = int(np.flatnonzero(sizes)[0])
    width = surveys[first].n_features
    for number, survey in enumerate(surveys):
        if survey.n_rows and survey.n_features != width:
            raise ValueError(f"Block {number} has {survey.n_features} features, but block {first} has {width}.")
    precision = np.dtype(np.float64 if any(survey.double for survey in surveys) else np.float32)
    k = int(model.n_clusters)
    work = assignment_work(n_rows, n_stored // n_rows, k)
    sparse = n_stored < SPARSE_SHARE * n_rows * width
    device = device_name(model.device)
    loader = _Loader(np.array(surveys, np.int64), precision, sparse, model.metric, device, limit, work, k)
    data = load_distributed(cluster, loader, sizes, width, precision, model.metric)
    refuse_tiny_values(data)
    return data


@dataclass(frozen=True)
class _Loader:
    surveys: np.ndarray
    precision: np.dtype
    sparse: bool
    metric: MetricArgument
    device: str
    memory_limit: int | None
    work: int
    k: int

    def __call__(self, number: int, block: Any) -> Part | None:
        if _survey(number, block, {}) != tuple(self.surveys[number]):
            raise ValueError(
                f"Block {number} was computed again during the fit, and came out different. "
                "Give data whose partitions and order are repeatable, such as files."
            )
        try:
            return Part(self._load(*block), np.zeros(1, int)) if self.surveys[number, 0] else None
        except ValueError as refusal:
            raise placed(refusal, number, self.surveys[:number, 0].sum()) from None

    def _load(self, values: Any, weights: Any) -> LocalDataset:
        rows = check_rows(values)
        backend = backend_for(rows, self.k, self.device, work=self.work)
        on_host = backend.device.xp is np
        values = rows.array.get() if on_host and rows.device is not None else rows.array
        if self.sparse != is_compressed(values):
            values = csr_array(values) if self.sparse else values.toarray()
        with backend.device.activate():
            weights = check_weights(weights, values.shape[0], on_host)
            weightless = weights is not None and not weights.any()  # which only the whole must not be
            options: dict[str, Any] = {"metric": self.metric, "memory_limit": self.memory_limit}
            options |= {"weights": None if weightless else weights, "bfloat16": rows.bfloat16, "n_clusters": self.k}
            data = load_dataset(backend, values, self.precision, **options)
            return (
                replace(data, block=replace(data.block, weights=backend.device.upload(weights))) if weightless else data
            )
