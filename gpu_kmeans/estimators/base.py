"""What the estimators share: common parameters, seeding, fitted attributes and the use of fitted centres."""

import os
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import replace
from functools import cache
from numbers import Integral, Real
from typing import TYPE_CHECKING, Any, ClassVar, Self, TypeAlias

import numpy as np
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, ClusterMixin, TransformerMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_random_state
from sklearn.utils._param_validation import Interval, StrOptions
from sklearn.utils.validation import check_is_fitted

from gpu_kmeans.algorithms.empty_clusters import used_clusters
from gpu_kmeans.algorithms.restarts import Seeding
from gpu_kmeans.algorithms.seeding import SEEDINGS
from gpu_kmeans.backends.block import Array
from gpu_kmeans.datasets.loading import MetricArgument
from gpu_kmeans.datasets.local import LocalDataset
from gpu_kmeans.datasets.protocol import Dataset
from gpu_kmeans.datasets.source import RowSource
from gpu_kmeans.distributed.cluster import ShuffledRowsError
from gpu_kmeans.distributed.fitting import block_by_block, fitting_on_cluster, is_distributed
from gpu_kmeans.inputs.checks import (
    as_directions,
    check_rows,
    host_centers,
    model_centers,
    opened,
    parse_bytes,
)
from gpu_kmeans.inputs.exchange import Unwrapped, device_name, is_dask, to_numpy, unwrap
from gpu_kmeans.inputs.gradients import costs_with_gradients, distances_with_gradients, wants_gradients
from gpu_kmeans.inputs.in_place import nearest_in_place
from gpu_kmeans.inputs.parts import pairwise_for_host, parts_of
from gpu_kmeans.inputs.starts import supplied_seeding
from gpu_kmeans.inputs.table_models import fitted_columns, scaled_rows
from gpu_kmeans.reporting import warn_user
from gpu_kmeans.scaling import refuse_scaled
from gpu_kmeans.storage.checkpoint import Fit, fit_resumably
from gpu_kmeans.storage.fingerprint import ClusterFingerprint, LocalFingerprint
from gpu_kmeans.storage.model_file import write_model

if TYPE_CHECKING:
    from gpu_kmeans.features import Features

POSITIVE_INTEGER = Interval(Integral, 1, None, closed="left")
NOT_NEGATIVE = Interval(Real, 0, None, closed="left")

Query: TypeAlias = tuple[LocalDataset, Array, Unwrapped]  # the rows loaded, the centres there, and the rows as given


class BaseKMeans(ClassNamePrefixFeaturesOutMixin, TransformerMixin, ClusterMixin, BaseEstimator):
    """The methods that `KMeans`, `BisectingKMeans` and `MiniBatchKMeans` share."""

    n_clusters: int
    init: Any
    metric: MetricArgument
    device: str
    memory_limit: int | str | None

    _parameter_constraints: ClassVar[dict[str, list[Any]]] = {
        "n_clusters": [POSITIVE_INTEGER],
        "init": [StrOptions(set(SEEDINGS)), callable, "array-like"],
        "n_init": [StrOptions({"auto"}), POSITIVE_INTEGER],
        "max_iter": [POSITIVE_INTEGER],
        "tol": [NOT_NEGATIVE],
        "metric": [StrOptions({"euclidean", "cosine"}), callable],
        "device": [object],  # a name, or a device of PyTorch or CuPy; choosing the backend checks it
        "memory_limit": [POSITIVE_INTEGER, str, None],
        "verbose": ["verbose"],
        "random_state": ["random_state"],
    }

    def fit_predict(self, X: Any, y: Any = None, sample_weight: Any = None) -> Any:
        """Fit, and return each row's cluster.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            An array of NumPy, CuPy or PyTorch, a sparse matrix, a DataFrame, a column of vectors, or the names of
            `.npy` or Parquet shards.
        y : ignored
            Present for scikit-learn's pipelines.
        sample_weight : array-like of shape (n_samples,), optional
            Each row's weight, which must not be negative. By default, 1.

        Returns
        -------
        labels : array of shape (n_samples,), int32
            The fitted `labels_`.
        """
        return self.fit(X, sample_weight=sample_weight).labels_

    def fit_transform(self, X: Any, y: Any = None, sample_weight: Any = None) -> Any:
        """Fit, and return each row's distance to each centre.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            An array of NumPy, CuPy or PyTorch, a sparse matrix, a DataFrame, a column of vectors, or the names of
            `.npy` or Parquet shards.
        y : ignored
            Present for scikit-learn's pipelines.
        sample_weight : array-like of shape (n_samples,), optional
            Each row's weight, which must not be negative. By default, 1.

        Returns
        -------
        distances : array of shape (n_samples, n_clusters)
            Unsquared, or 1 - cosine for that metric. Of the same kind as `X`, and lazy for Dask's.
        """
        return self.fit(X, sample_weight=sample_weight).transform(X)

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
        labels : array of shape (n_samples,), int32
            Of the same kind as `X`, and lazy for Dask's.
        """
        if self._is_plain_model() and (labels := nearest_in_place(X, self.cluster_centers_, self.device)) is not None:
            return labels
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
        labels : array of shape (n_samples,), int32
            As from `predict`.
        costs : array of shape (n_samples,), float64
            The squared distance to that centre, or 1 - cosine for that metric. A tensor's gradients flow through it.
        """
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
        with self._querying(X, sample_weight) as (data, centers, _):
            return -float(data.sse(centers, self._label(data, centers))[0])

    def save(self, path: str | os.PathLike[str], *, features: "Features | None" = None, labels: bool = True) -> None:
        """Write the fitted model to a file for `gpu_kmeans.load`, whole or not at all. It holds no pickle.

        Parameters
        ----------
        path : str or path-like
            A local file of any name. One that exists is replaced.
        features : Features, optional
            A table's columns and scaling, to save in place of the model's `features_`.
        labels : bool, default=True
            False leaves out `labels_`, the only part that grows with the rows. Lazy labels are never saved.
        """
        write_model(self, path, features=features, labels=labels)

    @classmethod
    @cache
    def _get_param_names(cls) -> list[str]:
        """scikit-learn reads the signature anew in every fit, which small ones notice."""
        return super()._get_param_names()

    def _is_plain_model(self) -> bool:
        """Whether a label is the nearest fitted centre, with no names, scaling or limit to attend to."""
        fitted = vars(self)
        is_plain = "inertia_" in fitted and "features_" not in fitted and "feature_names_in_" not in fitted
        is_nearest = self.metric == "euclidean" and type(self)._label is BaseKMeans._label
        return is_plain and is_nearest and self.memory_limit is None

    def _label(self, data: Dataset, centers: Array) -> Array:
        return data.nearest(centers)

    def _labels_and_costs(self, data: Dataset, centers: Array) -> list[Array]:
        labels = self._label(data, centers)
        return [labels, data.costs(centers, labels)]

    def _open(self, rows: Unwrapped, k: int, device: str, **options: Any) -> AbstractContextManager[LocalDataset]:
        return opened(rows, k, metric=self.metric, device=device, memory_limit=self.memory_limit, **options)

    def _open_to_fit(self, rows: Unwrapped, sample_weight: Any) -> AbstractContextManager[LocalDataset]:
        return self._open(rows, self.n_clusters, self.device, sample_weight=sample_weight)

    @contextmanager
    def _fitting(self, X: Any, sample_weight: Any) -> Iterator[tuple[LocalDataset, Unwrapped]]:
        with self._attempting():
            rows = check_rows(X, self, at_least=self.n_clusters)
            with self._open_to_fit(rows, sample_weight) as data:
                yield data, rows

    def _fit_by(self, fit: Fit, X: Any, sample_weight: Any) -> Self:
        """Call `fit` on the loaded data, under the estimator's `checkpoint` if it has one."""
        with self._attempting(), ExitStack() as stack:
            loaded, rows = None, unwrap(None)
            if is_distributed(X):
                loaded = stack.enter_context(fitting_on_cluster(self, X, sample_weight))
            else:
                rows = check_rows(X, self, at_least=self.n_clusters)

            def load() -> AbstractContextManager[Dataset]:
                return self._open_to_fit(rows, sample_weight) if loaded is None else nullcontext(loaded)

            if self.checkpoint is None:
                fit(stack.enter_context(load()), rows, check_random_state(self.random_state))
            else:
                fingerprint = (
                    LocalFingerprint(self, rows, sample_weight) if loaded is None else ClusterFingerprint(self, loaded)
                )
                fit_resumably(self, fit, rows, fingerprint, load)
        return self

    @contextmanager
    def _attempting(self) -> Iterator[None]:
        """Check the parameters. A fit that fails leaves the estimator as it was."""
        self._validate_params()
        before = dict(vars(self))
        try:
            self.__dict__.pop("features_", None)  # an earlier table's columns and scaling do not describe X
            self.__dict__.pop("_fitted_on_shuffled_rows", None)
            yield
        except BaseException:
            self.__dict__ = before
            raise

    def _for_each_row(self, X: Any, query: Callable[[Dataset, Array], list[Array]]) -> tuple[Any, ...]:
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

    def _seeding(self, data: Dataset, rows: Unwrapped) -> Seeding:
        """`init` as a function that seeds each segment."""
        if isinstance(self.init, str):
            return SEEDINGS[self.init]
        return supplied_seeding(self.init, data, rows)

    def _count_runs(self, n_init: int | str, auto: int) -> int:
        """How many times to seed, given what "auto" would mean for a random `init`."""
        if isinstance(self.init, str) or callable(self.init):
            return auto if isinstance(n_init, str) else n_init
        if n_init not in ("auto", 1):
            warn_user(
                "Explicit initial center position passed: performing only one init in "
                f"{type(self).__name__} instead of n_init={n_init}.",
                RuntimeWarning,
            )
        return 1

    def _keep(self, data: Dataset, rows: Unwrapped, centers: Array, labels: Array, sse: float) -> None:
        """Set the attributes that every fit has."""
        used = used_clusters(data, labels, len(centers))
        if not used.all():
            warn_user(
                f"Number of distinct clusters ({int(used.sum())}) found smaller than n_clusters ({len(centers)}). "
                "Possibly due to duplicate points in X.",
                ConvergenceWarning,
            )
        self.cluster_centers_ = rows.kind.wrap(data.to_precision(centers))
        if not data.distributed:  # there they are lazy
            self.labels_ = rows.kind.wrap(labels)
        self.inertia_ = sse
        self.device_ = data.device_name
        self.__dict__.pop("_unpickled_on", None)

    @property
    def _n_features_out(self) -> int:
        return len(self.cluster_centers_)

    def __getattr__(self, name: str) -> Any:
        if name == "labels_" and "_fitted_on_shuffled_rows" in vars(self):
            raise ShuffledRowsError("The fit's X", "labels_")
        return object.__getattribute__(self, name)

    def __getstate__(self) -> dict[str, Any]:
        """Pickles hold NumPy arrays, so that they load without CuPy or PyTorch."""
        state = dict(super().__getstate__())
        if is_dask(state.get("labels_")):  # they would take the data along
            del state["labels_"]
        state["device"] = device_name(self.device)
        if "device_" in state:
            state["_unpickled_on"] = state["device"]
        return {name: to_numpy(value) if hasattr(value, "__dlpack__") else value for name, value in state.items()}

    def _get_params_html(self, *args: Any, **options: Any) -> Any:
        """For Jupyter. scikit-learn compares each parameter with its default by NumPy, which a CuPy array refuses."""
        shown: Any = object.__new__(type(self))
        vars(shown).update(vars(self))
        if hasattr(self.init, "__cuda_array_interface__"):
            shown.init = to_numpy(self.init)
        return super(BaseKMeans, shown)._get_params_html(*args, **options)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags
