"""What `ProductQuantizer` and `ResidualQuantizer` share."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted

from gpu_kmeans.backends.block import Array, runs_of
from gpu_kmeans.backends.select import import_cupy
from gpu_kmeans.datasets.errors import RowError
from gpu_kmeans.datasets.loading import is_compressed
from gpu_kmeans.datasets.local import LocalDataset
from gpu_kmeans.estimators.base import BaseKMeans
from gpu_kmeans.inputs.checks import check_rows, model_centers, opened, parse_bytes, unwrap_numbers
from gpu_kmeans.inputs.exchange import Kind, Unwrapped, device_name, own_device, to_numpy
from gpu_kmeans.storage.archive import FileOrName
from gpu_kmeans.storage.model_file import write_model

# `encode` takes so many values at a time from the host, where they then stay in the cache, and from a device.
HOST_VALUES, DEVICE_VALUES = 1 << 21, 1 << 26
VALUE_BYTES = 64  # at most, for each of those values and the work on it

_SHARED = ("n_clusters", "max_iter", "device", "memory_limit", "random_state")


class BaseQuantizer(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator, ABC):
    """A row's code has one number for each codebook."""

    n_clusters: int
    device: str
    memory_limit: int | str | None
    random_state: Any
    codebooks_: Any

    _parameter_constraints: ClassVar[dict[str, list[Any]]] = {
        name: BaseKMeans._parameter_constraints[name] for name in _SHARED
    }

    def fit(self, X: Any, y: Any = None) -> Self:
        """Train the codebooks on every row of `X`. A fit that fails leaves the estimator as it was.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            A dense array of NumPy, CuPy or PyTorch, a DataFrame, a column of vectors, or the names of shards.
        y : ignored
            Present for scikit-learn's pipelines.

        Returns
        -------
        self : object
            The fitted estimator.
        """
        self._validate_params()
        fresh = type(self)(**self.get_params(deep=False))
        rows = fresh._check_rows(X, at_least=self.n_clusters)
        with fresh._working_on(rows):
            fresh._fit(rows, check_random_state(self.random_state))
        for name in ("feature_names_in_", "prices_", "_unpickled_on"):  # which the new fit may lack
            self.__dict__.pop(name, None)
        self.__dict__.update(vars(fresh))
        return self

    def encode(self, X: Any) -> Any:
        """Find each row's code. `transform` does the same.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Anything that `fit` takes.

        Returns
        -------
        codes : array of shape (n_samples, n_codebooks)
            Of the same kind as `X`. uint8 for up to 256 clusters, uint16 for up to 65,536, and else uint32.
        """
        codebooks = self._host_codebooks()
        rows = self._check_rows(X, reset=False)
        n_rows, n_features = rows.array.shape
        n_values = HOST_VALUES if rows.device is None else DEVICE_VALUES
        if (limit := parse_bytes(self.memory_limit)) is not None:
            n_values = min(n_values, limit // VALUE_BYTES)
        with self._working_on(rows):
            codes = empty_codes(rows, *codebooks.shape[:2])
            for run in runs_of(n_rows, max(1, n_values // n_features)):
                self._encode(replace(rows, array=rows.array[run]), codebooks, codes[run])
            return rows.kind.wrap(codes)

    def decode(self, codes: Any) -> Any:
        """Rebuild rows from their codes. `inverse_transform` does the same.

        Parameters
        ----------
        codes : array-like of shape (n_samples, n_codebooks)
            Integers from 0 to `n_clusters - 1`.

        Returns
        -------
        X : array of shape (n_samples, n_features)
            Of the same kind as `codes`, and of the type of `codebooks_`.
        """
        codebooks = self._host_codebooks()
        count, k = codebooks.shape[:2]
        given = unwrap_numbers(codes, "codes")
        numbers = np.asarray(given.array) if given.device is None else given.array
        if given.bfloat16 or numbers.dtype.kind not in "iu":
            raise ValueError("codes must hold integers, as those from encode do.")
        if numbers.ndim != 2 or numbers.shape[1] != count:
            raise ValueError(f"codes must have shape (rows, {count}), not {numbers.shape}.")
        with given.kind.streams(), own_device(numbers):
            if numbers.size and not 0 <= int(numbers.min()) <= int(numbers.max()) < k:
                raise ValueError(f"codes must be from 0 to {k - 1}, not {int(numbers.min())} to {int(numbers.max())}.")
            return given.kind.wrap(self._decode(numbers.astype(np.int32), beside(given, codebooks)))

    def transform(self, X: Any) -> Any:
        """`encode`, under the name that scikit-learn's pipelines call.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Anything that `fit` takes.
        """
        return self.encode(X)

    def inverse_transform(self, X: Any) -> Any:
        """`decode`, under the name that scikit-learn's pipelines call.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_codebooks)
            The codes.
        """
        return self.decode(X)

    def save(self, path: FileOrName) -> None:
        """Write the fitted model to a file for `gpu_kmeans.load`, whole or not at all. It holds no pickle.

        Parameters
        ----------
        path : str, path-like or binary file
            A file of any name, or its URL. One that exists is replaced.
        """
        write_model(self, path)

    @abstractmethod
    def _fit(self, rows: Unwrapped, generator: np.random.RandomState) -> None:
        """Set the fitted attributes."""

    @abstractmethod
    def _encode(self, rows: Unwrapped, codebooks: np.ndarray, out: Array) -> None:
        """Fill `out` with the codes of a few rows, which are in memory."""

    @abstractmethod
    def _decode(self, codes: Array, codebooks: Array) -> Array:
        """Both arrays are on one device."""

    def _check_rows(self, X: Any, **options: Any) -> Unwrapped:
        if is_compressed(X):
            raise TypeError(f"{type(self).__name__} takes dense rows, not a sparse matrix. Use X.toarray().")
        return check_rows(X, self, **options)

    def _host_codebooks(self) -> np.ndarray:
        """Checked, since users may have set them by hand."""
        check_is_fitted(self)
        codebooks = to_numpy(self.codebooks_)
        if codebooks.ndim != 3:
            raise ValueError(f"codebooks_ must have three dimensions, not the shape {codebooks.shape}.")
        return model_centers(codebooks.reshape(-1, codebooks.shape[2])).reshape(codebooks.shape)

    def _open(self, rows: Unwrapped, k: int, **options: Any) -> AbstractContextManager[LocalDataset]:
        device = device_name(self.device)
        if device != "cpu" and device == vars(self).get("_unpickled_on"):  # a stored model runs wherever it can
            device = "auto"
        return opened(rows, k, device=device, memory_limit=self.memory_limit, **options)

    @contextmanager
    def _working_on(self, rows: Unwrapped) -> Iterator[None]:
        """A bad value is met in a piece of a row, or in a run of the rows. Loading them whole names its place."""
        try:
            with rows.kind.streams(), own_device(rows.array):
                yield
        except RowError:
            try:
                with self._open(rows, 1):
                    pass
            except RowError as error:
                raise error from None
            raise

    @property
    def _n_features_out(self) -> int:
        return len(self.codebooks_)

    __copy__, __deepcopy__ = BaseKMeans.__copy__, BaseKMeans.__deepcopy__

    def __getstate__(self) -> dict[str, Any]:
        """Pickles hold NumPy arrays, so that they load without CuPy or PyTorch."""
        state = dict(super().__getstate__()) | {"device": device_name(self.device)}
        if "codebooks_" in state:
            state["_unpickled_on"] = state["device"]
        return {name: to_numpy(value) if hasattr(value, "__dlpack__") else value for name, value in state.items()}

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = []
        return tags


def beside(rows: Unwrapped, array: Array) -> Array:
    """`array` on the device of `rows`, or on the host if they are."""
    return (Kind() if rows.device is None else Kind("cupy", rows.device)).wrap(array)


def empty_codes(rows: Unwrapped, n_codebooks: int, k: int) -> Array:
    """Room for the rows' codes, beside them and in the narrowest type."""
    shape, dtype = (rows.array.shape[0], n_codebooks), np.min_scalar_type(k - 1)
    return np.empty(shape, dtype) if rows.device is None else import_cupy().empty(shape, dtype)
