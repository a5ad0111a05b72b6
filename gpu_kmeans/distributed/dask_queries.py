"""A fitted model's methods for a Dask array or DataFrame. All but `score` are lazy, and need no client."""

from contextlib import closing
from typing import Any

import dask
import dask.array as da
import numpy as np
from sklearn.utils._set_output import _get_output_config

from gpu_kmeans.distributed.cluster import ShuffledRowsError
from gpu_kmeans.distributed.dask_cluster import DaskCluster, check_columns, is_shuffled, row_blocks
from gpu_kmeans.distributed.portable import PortableModel
from gpu_kmeans.inputs.exchange import to_numpy
from gpu_kmeans.inputs.table_models import fitted_columns


def predict(model: Any, X: Any) -> da.Array:
    portable, X, _ = _prepare(model, X)
    return _lazily("predict", portable, X, np.empty(0, np.int32))[0]


def assign(model: Any, X: Any) -> tuple[da.Array, ...]:
    portable, X, _ = _prepare(model, X)
    return _lazily("assign", portable, X, np.empty(0, np.int32), np.empty(0))


def nearest(model: Any, X: Any, m: int) -> tuple[da.Array, ...]:
    portable, X, _ = _prepare(model, X)
    return _lazily("nearest", portable, X, np.empty((0, m), np.int32), np.empty((0, m)), m=m)


def transform(model: Any, X: Any) -> da.Array:
    if (container := _get_output_config("transform", model)["dense"]) != "default":
        raise TypeError(f"transform's output is set to {container!r}, which would collect a distributed result.")
    portable, X, stored = _prepare(model, X)
    dtype = np.float64 if stored == np.float64 else portable.centers.dtype
    return _lazily("transform", portable, X, np.empty((0, len(portable.centers)), dtype))[0]


def score(model: Any, X: Any, y: Any = None, sample_weight: Any = None) -> float:
    portable, X, _ = _prepare(model, X)
    with closing(DaskCluster(X, sample_weight)) as blocks:
        return -portable.cost(blocks)


def _prepare(model: Any, X: Any) -> tuple[PortableModel, Any, np.dtype]:
    """The model for the workers, the columns of `X` that it takes, and their stored type."""
    portable = PortableModel(model)
    if hasattr(model, "features_"):
        X = fitted_columns(model.features_, X)
    return portable, X, check_columns(X, model, reset=False)


def _lazily(method: str, portable: PortableModel, X: Any, *empties: np.ndarray, **options: Any) -> tuple[da.Array, ...]:
    """The method's results, chunked like the rows of `X`. `empties` are those of a block without rows."""
    blocks, sizes = row_blocks(X)
    if is_shuffled(blocks):
        raise ShuffledRowsError("X", "results")
    shared, first_rows = dask.delayed(portable, traverse=False), np.append(0, np.cumsum(sizes)).tolist()
    answers = [
        dask.delayed(_answer)(shared, method, block, number, first_rows[number], empties, options)
        for number, block in enumerate(blocks)
    ]

    def joined(index: int, empty: np.ndarray) -> da.Array:
        shapes = [(size, *empty.shape[1:]) for size in sizes]
        parts = [da.from_delayed(part[index], shape, meta=empty) for part, shape in zip(answers, shapes, strict=True)]
        return da.concatenate(parts, allow_unknown_chunksizes=True)

    return tuple(joined(index, empty) for index, empty in enumerate(empties))


def _answer(
    portable: PortableModel,
    method: str,
    values: Any,
    number: int,
    first_row: float,
    empties: tuple[np.ndarray, ...],
    options: dict[str, Any],
) -> tuple[np.ndarray, ...]:
    if not values.shape[0]:
        return empties
    found = portable.answer(method, values, number, first_row, **options)
    parts = zip(found if isinstance(found, tuple) else [found], empties, strict=True)
    return tuple(to_numpy(part).astype(empty.dtype, copy=False) for part, empty in parts)
