"""Arrays and DataFrames in memory as tables."""

from __future__ import annotations

from typing import Any

import numpy as np
import pyarrow as pa
import scipy.sparse

from gpu_kmeans.files.paths import FilePath
from gpu_kmeans.tables.array_table import ArrayTable
from gpu_kmeans.tables.arrow_table import ArrowTable
from gpu_kmeans.tables.table import Table

_NOT_CONVERTED = (pa.ArrowInvalid, pa.ArrowTypeError, pa.ArrowNotImplementedError, OverflowError)


def array_table(array: Any, path: FilePath | None = None) -> Table:
    """A table from an array or nested lists. Masked values become missing ones."""
    array = array if isinstance(array, np.ndarray) else np.ma.asarray(array)
    if array.dtype.names and array.ndim == 1:
        cells = pa.table({name: _field(array[name]) for name in array.dtype.names})
        return ArrowTable(cells, cells.column_names, path)
    if np.ma.is_masked(array) and array.dtype.kind in "biuf":
        array = array.astype(np.result_type(array.dtype, np.float32)).filled(np.nan)
    return ArrayTable(np.asarray(array), path)


def _field(values: np.ndarray) -> pa.Array:
    flat = pa.array(np.asarray(values).ravel(), mask=np.ma.getmaskarray(values).ravel())
    return flat if values.ndim == 1 else pa.FixedSizeListArray.from_arrays(flat, values[:1].size)


def frame_table(frame: Any) -> ArrowTable:
    """A table from anything that Arrow takes, such as a DataFrame or a Series of pandas or polars."""
    if hasattr(frame, "to_frame"):
        frame = frame.to_frame()
    if scipy.sparse.issparse(frame):
        raise ValueError("a table is dense: pass a sparse matrix to an estimator's fit, or call toarray() on it")
    if hasattr(frame, "iloc"):
        frame = _bins_as_text(frame)
    try:
        cells = pa.table(frame)
    except _NOT_CONVERTED:
        if not hasattr(frame, "iloc"):
            raise
        cells = pa.table(_convertible(frame))
    return ArrowTable(cells, cells.column_names)


def _bins_as_text(frame: Any) -> Any:
    """The intervals of `pandas.cut` as a CSV file has them. Arrow's own type for them cannot be categories."""
    for name, dtype in frame.dtypes.items():
        if hasattr(dtype, "categories") and str(dtype.categories.dtype).startswith("interval"):
            frame = frame.copy(deep=False)
            frame[name] = frame[name].cat.rename_categories(str)
    return frame


def _convertible(frame: Any) -> Any:
    """A DataFrame whose cells Arrow takes. A column of several types becomes text, to be judged as a file's is."""
    frame = frame.copy(deep=False)
    try:
        pa.table(frame[[]])
    except _NOT_CONVERTED:  # As after frame.loc["Total"] = frame.sum().
        frame.index = frame.index.map(str)
    for name in frame.columns:
        try:
            pa.array(frame[name])
        except _NOT_CONVERTED:
            # The text of an array or a tensor is rounded and cut short.
            arrays = all(getattr(cell, "ndim", 0) for cell in frame[name].dropna())
            frame[name] = frame[name].map(_flat if arrays else str, na_action="ignore")
    return frame


def _flat(cell: Any) -> np.ndarray:
    return np.array(cell.tolist()).ravel()
