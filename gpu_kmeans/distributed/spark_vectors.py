"""Spark's rows as matrices: Python vectors from an RDD, and Arrow columns from a DataFrame."""

from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np
import pyarrow as pa
from pyspark.sql import Row
from scipy import sparse

from gpu_kmeans.backends.sparse_block import Compressed
from gpu_kmeans.datasets.errors import RowError

_VECTOR_FIELDS = {
    "type": pa.int8(),
    "size": pa.int32(),
    "indices": pa.list_(pa.int32()),
    "values": pa.list_(pa.float64()),
}


def from_vectors(vectors: Sequence[Any]) -> Any:
    """Lists, tuples, arrays, and the dense and sparse vectors of either MLlib package, or SciPy's sparse rows."""
    vectors = [_unwrapped(vector) for vector in vectors]
    if all(hasattr(vector, "indices") and hasattr(vector, "size") for vector in vectors):
        width = _common_width(np.array([vector.size for vector in vectors]))
        starts = np.cumsum([0, *(len(vector.indices) for vector in vectors)])
        values, columns = (np.concatenate([getattr(each, part) for each in vectors]) for part in ("values", "indices"))
        return Compressed(values, columns, starts, width).for_scipy()
    rows = [vector.toArray() if hasattr(vector, "toArray") else vector for vector in vectors]
    for number, row in enumerate(rows):
        if isinstance(row, str | bytes | dict) or not hasattr(row, "__len__"):
            raise RowError("Row", number, f" is {row!r:.40}, not a vector of numbers.")
    _common_width(np.array([len(row) for row in rows]))
    matrix = np.array(rows)
    return matrix if matrix.dtype.kind in "biuf" else _as_floats(rows)


def _unwrapped(vector: Any) -> Any:
    """The vector in a Row of one field, and SciPy's sparse row as MLlib's."""
    if isinstance(vector, Row) and len(vector) == 1 and hasattr(vector[0], "__len__"):
        return vector[0]
    if not sparse.issparse(vector):
        return vector
    if vector.ndim > 1 and vector.shape[:-1] != (1,):
        raise ValueError(f"A sparse matrix of shape {vector.shape} is not one vector.")
    row = sparse.csr_array(vector.reshape(1, -1))
    return SimpleNamespace(size=row.shape[1], indices=row.indices, values=row.data, toArray=lambda: row.toarray()[0])


def _as_floats(rows: list[Any]) -> np.ndarray:
    """None becomes NaN, which is then refused with its column."""
    converted = []
    for number, row in enumerate(rows):
        try:
            converted.append(np.array(row, np.float64))
        except (TypeError, ValueError) as error:
            raise RowError("Row", number, f" does not hold numbers: {error}") from None
    return np.array(converted)


def from_column(column: pa.Array) -> Any:
    """A column of arrays, or of MLlib's vectors, as structs of (type, size or null if dense, indices, values)."""
    if column.null_count:
        raise RowError("Row", column.is_null().index(True).as_py(), " is null, not a vector of numbers.")
    if not pa.types.is_struct(column.type):
        return _numbers(column).reshape(len(column), _common_width(_lengths(column)))
    _, sizes, indices, values = column.flatten()
    lengths, dense = _lengths(values), sizes.is_null().to_numpy(zero_copy_only=False)
    width = _common_width(np.where(dense, lengths, sizes.fill_null(0).to_numpy()))
    if dense.all():
        return _numbers(values).reshape(len(column), width)
    starts = np.append(0, lengths.cumsum())
    columns = (np.arange(starts[-1]) - starts[:-1].repeat(lengths)).astype(np.int32)
    columns[~dense.repeat(lengths)] = _numbers(indices)
    return Compressed(_numbers(values), columns, starts, width).for_scipy()


def as_column(part: Any) -> pa.Array:
    """What a pandas UDF is given, as `from_column` takes it: a Series of arrays, or a frame of the vectors' fields."""
    if part.ndim == 1:
        return pa.array(part)
    fields = [pa.array(part[name], kind) for name, kind in _VECTOR_FIELDS.items()]
    return pa.StructArray.from_arrays(fields, list(_VECTOR_FIELDS), mask=fields[0].is_null())


def stacked(parts: list[Any]) -> Any:
    """One matrix from a partition's batches."""
    widths = np.array([part.shape[1] for part in parts])
    _common_width(widths.repeat([part.shape[0] for part in parts]))
    if any(sparse.issparse(part) for part in parts):
        return sparse.vstack([sparse.csr_array(part) for part in parts], format="csr")
    return parts[0] if len(parts) == 1 else np.concatenate(parts)


def _numbers(lists: pa.Array) -> np.ndarray:
    """Nulls become NaN."""
    return lists.flatten().to_numpy(zero_copy_only=False)


def _lengths(lists: pa.Array) -> np.ndarray:
    return lists.value_lengths().to_numpy()


def _common_width(widths: np.ndarray) -> int:
    if len(others := np.flatnonzero(widths != widths[0])):
        raise RowError("Row", others[0], f" has {widths[others[0]]} values, but the one before has {widths[0]}.")
    return int(widths[0])
