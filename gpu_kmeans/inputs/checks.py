"""Checks on what users pass, and its way into a dataset."""

import re
import reprlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_array, validate_data

from gpu_kmeans.backends.block import Array, Block
from gpu_kmeans.backends.protocol import Backend
from gpu_kmeans.backends.select import leave_full_card, select_backend
from gpu_kmeans.backends.sparse_block import SparseBlock
from gpu_kmeans.backends.work import assignment_work
from gpu_kmeans.datasets.base import BaseDataset
from gpu_kmeans.datasets.loading import (
    MAX_MAGNITUDE,
    MetricArgument,
    count_values,
    is_compressed,
    load_dataset,
    refuse_direction,
)
from gpu_kmeans.datasets.local import LocalDataset
from gpu_kmeans.datasets.placement import ROW_STATE_BYTES, SMALL_BYTES, has_room
from gpu_kmeans.datasets.protocol import Dataset
from gpu_kmeans.datasets.source import STORED_TYPES, ArraySource, RowSource, is_mapped, require_exact, stored_type
from gpu_kmeans.inputs.device_frames import header_of, is_device_frame
from gpu_kmeans.inputs.exchange import Unwrapped, device_name, own_device, to_numpy, unwrap
from gpu_kmeans.inputs.numeric import as_numbers, column_names, without_pandas_index
from gpu_kmeans.tables.shards.opening import as_source

# Rounding a unit vector to float32 changes its squared length by half of this at most.
_UNIT_TOLERANCE = 2 * float(np.finfo(np.float32).eps)


def check_rows(X: Any, estimator: BaseEstimator | None = None, *, reset: bool = True, at_least: int = 1) -> Unwrapped:
    """`X` as a (rows, features) array, CSR matrix or row source of a stored type. Loading checks its values.

    With `reset`, the estimator records the features' names and count. Without, they must match those of its fit.
    """
    fitted_names = None if reset else fitted_names_of(estimator)
    if not hasattr(estimator, "features_"):  # which has chosen its columns by name
        X = without_pandas_index(X)
    rows = named_rows(X, fitted_names)
    given = _unwrap_compressed(rows) if is_compressed(rows) else unwrap_numbers(rows, "X")
    if is_device_frame(X):
        X = header_of(X)
    has_names = column_names(given.array if given.device is None else X) is not None
    array = _as_matrix(given, estimator)
    require_rows(array.shape[0], at_least)
    if estimator is not None and reset:
        _record_features(estimator, X if has_names else array, array)
    elif estimator is not None:
        _compare_features(estimator, X, array, has_names, fitted_names)
    return replace(given, array=array)


def _as_matrix(given: Unwrapped, estimator: BaseEstimator | None) -> Any:
    """The rows with two dimensions and a stored type. The estimator is only named in errors."""
    array = given.array
    if isinstance(array, RowSource):
        array.check_unchanged()
        array.check_exact()
    if _converts_in_parts(given):
        array = ArraySource(array, None if given.bfloat16 else stored_type(array.dtype))
    if given.device is None and not given.bfloat16 and not isinstance(array, RowSource) and not _is_plain(array):
        checks = {"accept_sparse": "csr", "ensure_all_finite": False, "estimator": estimator, "input_name": "X"}
        return check_array(array, dtype=STORED_TYPES, **checks)
    if array.ndim != 2 or 0 in array.shape:
        raise ValueError(f"X must be a 2D array with at least 1 sample and 1 feature, not of shape {array.shape}.")
    if array.dtype.kind not in "biuf":
        raise ValueError(f"X must hold real numbers, not {array.dtype}.")
    if given.bfloat16 or array.dtype in STORED_TYPES:
        return array
    with own_device(array):
        return array.astype(np.float64)


def _record_features(estimator: Any, X: Any, array: Any) -> None:
    """Set `n_features_in_`, and `feature_names_in_` from a DataFrame `X` or from the columns of Parquet shards."""
    if type(X) is np.ndarray:  # scikit-learn's search for names takes a twentieth of a small fit
        vars(estimator).pop("feature_names_in_", None)
        estimator.n_features_in_ = array.shape[1]
        return
    validate_data(estimator, X, reset=True, skip_check_array=True)
    names = array.feature_names if isinstance(array, RowSource) else None
    if len(_columns_of(names) or ()) > 1:  # a lone column cannot be out of order
        estimator.feature_names_in_ = np.array(names, object)


def _compare_features(estimator: Any, X: Any, array: Any, has_names: bool, fitted_names: list[str] | None) -> None:
    """Raise unless `array`, the checked form of `X`, has the features of the fit."""
    names = array.feature_names if isinstance(array, RowSource) else None
    if names and fitted_names:
        # Shards that were given by name have been opened by the fit's columns.
        if len(names) != len(fitted_names) or (isinstance(X, RowSource) and names != fitted_names):
            raise ValueError(f"X has the features {reprlib.repr(names)}, but the fit had {reprlib.repr(fitted_names)}.")
    elif (features := getattr(estimator, "features_", None)) is not None:
        if array.shape[1] != len(features.means):  # any names have been matched already
            raise ValueError(f"X has {array.shape[1]} features, but the fit had {reprlib.repr(features.names)}.")
    elif has_names or fitted_names or array.shape[1] != getattr(estimator, "n_features_in_", None):
        validate_data(estimator, X if has_names else array, reset=False, skip_check_array=True)


def named_rows(X: Any, fitted_names: list[str] | None) -> Any:
    """`X` opened if it names files or lists matrices, with the columns of the fit where those are known."""
    rows = as_source(X, _columns_of(fitted_names))
    return X if rows is None else rows


def unwrap_numbers(values: Any, name: str) -> Unwrapped:
    """As `unwrap`, with the checks that rows, weights and centres share."""
    given = unwrap(values)
    if given.device is None:
        return replace(given, array=as_numbers(given.array, name))
    with given.kind.streams(), given.array.device:
        require_exact(given.array, name)
    return given


def _is_plain(array: Any) -> bool:
    """Whether scikit-learn's check would return this as it is. That takes as long as labelling 5,000 rows."""
    return type(array) is np.ndarray and array.ndim == 2 and array.size > 0 and array.dtype in STORED_TYPES


def fitted_names_of(estimator: Any) -> list[str] | None:
    if hasattr(estimator, "features_"):
        return estimator.features_.names
    return list(estimator.feature_names_in_) if hasattr(estimator, "feature_names_in_") else None


def _columns_of(names: list[str] | None) -> list[str] | None:
    """The columns behind feature names, of which an embedding has many."""
    if not names:
        return None
    return list(dict.fromkeys(re.sub(r"\[\d+\]$", "", name) for name in names))


def _converts_in_parts(given: Unwrapped) -> bool:
    """Whether this is a memmap, or a large host array that might not fit once widened."""
    array = given.array
    if not isinstance(array, np.ndarray) or np.ma.isMaskedArray(array):
        return False
    widens = not given.bfloat16 and array.dtype not in STORED_TYPES and 8 * array.size > SMALL_BYTES
    return array.ndim == 2 and array.dtype.kind in "biuf" and (widens or is_mapped(array))


def require_rows(n_rows: int, n_clusters: int) -> None:
    if n_rows < n_clusters:
        raise ValueError(f"n_samples={n_rows} should be >= n_clusters={n_clusters}.")


def _unwrap_compressed(matrix: Any) -> Unwrapped:
    with own_device(getattr(matrix, "data", None)):
        matrix = matrix.tocsr()
        _require_columns(matrix.indices, matrix.shape[-1])
        if not matrix.has_canonical_format:
            matrix = matrix.copy()
            matrix.sum_duplicates()
    return replace(unwrap_numbers(matrix.data, "X"), array=matrix)


def _require_columns(columns: Array, n_features: int) -> None:
    """SciPy's constructor does not look at them, and kernels write to the places that they name."""
    for column in (int(columns.min()), int(columns.max())) if len(columns) else ():
        if not 0 <= column < n_features:
            raise ValueError(f"X has a value in column {column}, but its columns are 0 to {n_features - 1}.")


def check_weights(sample_weight: Any, n_rows: int, on_host: bool) -> Array | None:
    """One float64 a row, left on the GPU if it is there and the fit is too."""
    if sample_weight is None:
        return None
    given = unwrap_numbers(sample_weight, "sample_weight")
    if given.device is not None and not on_host and not given.bfloat16:
        with own_device(given.array):
            weights = given.array.astype(np.float64, copy=False)
    else:
        weights = to_numpy(sample_weight) if given.device is not None or given.bfloat16 else given.array
        weights = np.full(n_rows, weights) if np.isscalar(weights) else weights
        checks = {"ensure_2d": False, "ensure_all_finite": False, "input_name": "sample_weight"}
        weights = check_array(weights, dtype=np.float64, **checks)
    if weights.shape != (n_rows,):
        raise ValueError(f"sample_weight has shape {weights.shape}, expected one weight for each row: {(n_rows,)}.")
    return weights


def check_centers(centers: Any, k: int, data: Dataset) -> Array:
    """Starting centres that a user supplied, as (k, features) centres of `data`."""
    limit = min(MAX_MAGNITUDE, float(np.finfo(data.precision).max))
    if (points := _sound_on_device(centers, k, data, limit)) is not None:
        return data.as_centers(points)
    points = host_centers(centers, "init").astype(np.float64)
    expected = {"clusters": k, "features of the data": data.n_features}
    for size, (what, wanted) in zip(points.shape, expected.items(), strict=True):
        if size != wanted:
            raise ValueError(
                f"The shape of the initial centers {points.shape} does not match the number of {what} {wanted}."
            )
    if np.abs(points).max() > limit:
        raise ValueError(f"init holds a value beyond {limit:g}, the limit for {data.precision} centers.")
    if data.metric.spherical and (lengths := np.abs(points).max(axis=1)).min() < 1 / MAX_MAGNITUDE:
        refuse_direction(int(lengths.argmin()), "init", all_zeros=not lengths.min())
    return data.as_centers(points)


def _sound_on_device(centers: Any, k: int, data: Dataset, limit: float) -> Array | None:
    """Float centres that are on the data's card and pass every check there. None leaves them to the host's checks."""
    if not isinstance(data, LocalDataset) or data.xp is np or isinstance(data.block, SparseBlock):
        return None
    given = unwrap(centers)
    if f"cuda:{given.device}" != data.device_name or given.array.shape != (k, data.n_features):
        return None
    if given.array.dtype not in (np.float32, np.float64) or data.metric.spherical or data.block.tiny:
        return None
    points = data.xp.ascontiguousarray(given.array)
    magnitudes = data.backend.magnitudes(Block(data.xp, points, points.dtype, np.array([0, k])))
    return points if magnitudes.largest <= limit else None


def host_centers(centers: Any, name: str) -> np.ndarray:
    """Centres that a user supplied, as a finite (k, features) NumPy array of float32 or float64."""
    if is_compressed(centers):
        with own_device(getattr(centers, "data", None)):
            centers = centers.toarray()
    given = unwrap_numbers(centers, name)
    points = to_numpy(centers if given.bfloat16 else given.array)
    if _is_plain(points) and points.dtype in (np.float32, np.float64) and np.isfinite(points).all():
        return points
    return check_array(points, dtype=[np.float64, np.float32], input_name=name)


def model_centers(centers: Any) -> Array:
    """A model's `cluster_centers_` as a NumPy or CuPy array. Users may have set them by hand."""
    if _is_plain(centers) and centers.dtype in (np.float32, np.float64) and can_be_squared(centers):
        return centers
    given = unwrap(centers)
    if given.device is not None and given.array.dtype.kind == "f":
        return given.array
    points = host_centers(centers, "cluster_centers_")
    if not can_be_squared(points):
        raise ValueError(f"cluster_centers_ holds a value beyond {MAX_MAGNITUDE:g}, too large to square.")
    return points


def can_be_squared(points: np.ndarray) -> bool:
    return float(points.min()) >= -MAX_MAGNITUDE and float(points.max()) <= MAX_MAGNITUDE  # False for NaN


def as_directions(centers: Array, data: Dataset) -> Array:
    """A cosine model's (k, features) centres at unit length. Those of a fit have it, and keep their bits."""
    squared_lengths = (centers * centers).sum(axis=1, keepdims=True)
    is_unit = abs(squared_lengths - 1) <= _UNIT_TOLERANCE
    if is_unit.all():
        return centers
    return data.xp.where(is_unit, centers, data.as_centers(centers))


def parse_bytes(limit: int | str | None) -> int | None:
    """A size such as 256_000_000, "256MB" or "1.5 GiB"."""
    if not isinstance(limit, str):
        return limit
    match = re.fullmatch(r"\s*(\d+\.?\d*)\s*(?:([kmgt])(i?))?b?\s*", limit.lower())
    if match is None:
        raise ValueError(f"memory_limit must be a number of bytes or a size such as '256MB', not {limit!r}.")
    number, prefix, binary = match.groups()
    base = 1024 if binary else 1000
    power = "kmgt".index(prefix) + 1 if prefix else 0
    return int(float(number) * base**power)


def backend_for(rows: Unwrapped, k: int, device: str, *, work: int) -> Backend:
    """As `select_backend`, but "auto" keeps host rows on the CPU if the card could not even stream them."""
    backend, values = select_backend(device, data_device=rows.device, work=work), rows.array
    if device != "auto" or rows.device is not None or backend.device.xp is np:
        return backend
    resident_bytes = values.data.nbytes + values.indices.nbytes if is_compressed(values) else 0
    with backend.device.activate():
        fits = has_room(backend, values.shape, k, resident_bytes)
    return backend if fits else leave_full_card(work)


@contextmanager
def opened(
    rows: Unwrapped,
    k: int,
    *,
    sample_weight: Any = None,
    metric: MetricArgument = "euclidean",
    device: Any = "auto",
    memory_limit: int | str | None = None,
    model_precision: Any = None,
    summed: bool = True,
    extra_row_bytes: int = 0,
) -> Iterator[LocalDataset]:
    """The checked `rows` as a dataset on the right device, for fitting or for a model of `model_precision`.

    `extra_row_bytes` are what an algorithm holds for each row beyond Lloyd's state. They come off the limit.
    """
    values = rows.array
    n_rows, n_values = values.shape[0], count_values(values)
    if (limit := parse_bytes(memory_limit)) is not None and extra_row_bytes:
        if limit < (needed := (2 * ROW_STATE_BYTES + extra_row_bytes) * n_rows):
            raise ValueError(f"memory_limit is {limit:,} bytes, but {n_rows:,} rows need at least {needed:,}.")
        limit -= extra_row_bytes * n_rows
    backend = backend_for(rows, int(k), device_name(device), work=assignment_work(n_rows, n_values // n_rows, int(k)))
    on_host = backend.device.xp is np
    precision = np.dtype(np.float64 if values.dtype == np.float64 else np.float32)
    with rows.kind.streams(), backend.device.activate():
        data = load_dataset(
            backend,
            values.get() if on_host and rows.device is not None else values,
            precision if model_precision is None else np.promote_types(precision, model_precision),
            weights=check_weights(sample_weight, n_rows, on_host),
            metric=metric,
            bfloat16=rows.bfloat16,
            memory_limit=limit,
            n_clusters=int(k),
            summed=summed,
        )
        if model_precision is None:
            refuse_tiny_values(data)
        yield data


def refuse_tiny_values(data: BaseDataset) -> None:
    if 0 < data.magnitudes.largest < 1 / MAX_MAGNITUDE:
        raise ValueError(f"Every value of X is under {1 / MAX_MAGNITUDE:g}, too small to square. Rescale the data.")
