"""What the estimators share: common parameters, seeding and fitted attributes."""

import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from functools import cache
from numbers import Integral, Real
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, ClusterMixin, TransformerMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_random_state
from sklearn.utils._param_validation import Interval, StrOptions

from gpu_kmeans.algorithms.empty_clusters import used_clusters
from gpu_kmeans.algorithms.restarts import Seeding
from gpu_kmeans.algorithms.seeding import SEEDINGS
from gpu_kmeans.backends.block import Array
from gpu_kmeans.datasets.local import LocalDataset
from gpu_kmeans.datasets.protocol import Dataset
from gpu_kmeans.distributed.cluster import ShuffledRowsError
from gpu_kmeans.distributed.fitting import fitting_on_cluster, is_distributed
from gpu_kmeans.estimators.queries import QueryMixin
from gpu_kmeans.inputs.checks import (
    check_rows,
)
from gpu_kmeans.inputs.exchange import Unwrapped, deep_copy, device_name, is_dask, to_numpy, unwrap
from gpu_kmeans.inputs.starts import supplied_seeding
from gpu_kmeans.reporting import warn_user
from gpu_kmeans.storage.archive import FileOrName
from gpu_kmeans.storage.checkpoint import Fit, fit_resumably
from gpu_kmeans.storage.fingerprint import ClusterFingerprint, LocalFingerprint
from gpu_kmeans.storage.model_file import write_model

if TYPE_CHECKING:
    from gpu_kmeans.features import Features

POSITIVE_INTEGER = Interval(Integral, 1, None, closed="left")
NOT_NEGATIVE = Interval(Real, 0, None, closed="left")


class _Spare(threading.local):
    def __init__(self) -> None:
        self.generator = np.random.RandomState(0)


_SPARE = _Spare()


class BaseKMeans(QueryMixin, ClassNamePrefixFeaturesOutMixin, TransformerMixin, ClusterMixin, BaseEstimator):
    """The methods that all the clustering estimators share."""

    n_clusters: int
    init: Any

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
        labels : array of shape (n_samples,), int32, or int64 for a tensor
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

    def save(self, path: FileOrName, *, features: "Features | None" = None, labels: bool = True) -> None:
        """Write the fitted model to a file for `gpu_kmeans.load`, whole or not at all. It holds no pickle.

        Parameters
        ----------
        path : str, path-like or binary file
            A file or URL of any name, which is replaced if it exists, or a file object, which stays open.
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

    def _generator_for_one_fit(self) -> np.random.RandomState:
        """`check_random_state`, for a fit that keeps no generator. Seeding one takes a tenth of making one."""
        if not isinstance(self.random_state, Integral) or callable(self.init) or callable(self.metric):
            return check_random_state(self.random_state)
        _SPARE.generator.seed(int(self.random_state))
        return _SPARE.generator

    def _open_to_fit(self, rows: Unwrapped, sample_weight: Any) -> AbstractContextManager[LocalDataset]:
        options = {"sample_weight": sample_weight, "extra_row_bytes": self._extra_row_bytes()}
        return self._open(rows, self.n_clusters, self.device, **options)

    def _extra_row_bytes(self) -> int:
        """What a fit holds for each row beyond Lloyd's state."""
        return 0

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
                fit(stack.enter_context(load()), rows, self._generator_for_one_fit())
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

    def _keep(
        self, data: Dataset, rows: Unwrapped, centers: Array, labels: Array, sse: float, used: np.ndarray | None = None
    ) -> None:
        """Set the attributes that every fit has. `used` is `used_clusters` in any order, if it is known."""
        used = used_clusters(data, labels, len(centers)) if used is None else used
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

    def __copy__(self) -> Self:
        """Unlike a pickle, a copy keeps its kind of arrays and their device."""
        twin = object.__new__(type(self))
        twin.__dict__.update(vars(self))
        return twin

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        twin = memo[id(self)] = object.__new__(type(self))
        twin.__dict__.update({name: deep_copy(value, memo) for name, value in vars(self).items()})
        return twin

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
