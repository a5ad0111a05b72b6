"""The checks that rows, weights and centres share: nothing that NumPy would turn into other numbers without a word."""

import re
from collections.abc import Iterator
from decimal import Decimal
from typing import Any

import numpy as np

from gpu_kmeans.datasets.errors import RowError
from gpu_kmeans.datasets.source import require_exact


def as_numbers(values: Any, name: str) -> Any:
    """Host `values` once checked, with a column of vectors as a (rows, width) array. `name` is for messages."""
    refuse_masked(values, name)
    if (names := column_names(values)) is not None:
        return _checked_frame(values, names, name)
    if isinstance(values, list | tuple) or (hasattr(values, "__array__") and not isinstance(values, np.generic)):
        return _checked_array(values, name)
    return values


def refuse_masked(values: Any, name: str) -> None:
    if any(map(np.ma.is_masked, _leaves(values))):
        raise ValueError(f"{name} has masked values. Fill them in or drop their rows.")


def without_pandas_index(X: Any) -> Any:
    """An Arrow table without the columns in which it keeps a pandas index. Anything else is returned as it is."""
    if not hasattr(X, "column_names"):
        return X
    index = (getattr(getattr(X, "schema", None), "pandas_metadata", None) or {}).get("index_columns", [])
    kept = [position for position, name in enumerate(X.column_names) if name not in index]
    return X.select(kept) if 0 < len(kept) < len(X.column_names) else X


def column_names(X: Any) -> list[Any] | None:
    """Those of a pandas, polars, Dask or Arrow table, or None for anything else."""
    if hasattr(X, "column_names"):
        return list(X.column_names)
    return list(X.columns) if hasattr(type(X), "columns") else None


def _leaves(values: Any) -> Iterator[Any]:
    """The arrays in nested lists, whose masks `np.asarray` would drop."""
    if not isinstance(values, list | tuple):
        yield values
    elif values and not isinstance(values[0], int | float):  # a masked number in a list becomes NaN
        for part in values:
            yield from _leaves(part)


def _checked_frame(frame: Any, names: list[Any], name: str) -> Any:
    if not hasattr(frame, "shape"):
        raise ValueError(f"{name} is a {type(frame).__name__}, which holds no rows yet: collect it first.")
    kinds = frame.schema.types if hasattr(frame, "column_names") else frame.dtypes
    for position, (label, kind) in enumerate(zip(names, kinds, strict=True)):
        if str(kind).lower() in ("float32", "float64"):
            continue
        column = frame.iloc[:, position] if hasattr(frame, "iloc") else frame[label]
        values = _checked_array(column, f"Column {label!r} of {name}")
        if values.ndim > 1 and len(names) > 1:
            raise ValueError(f"Column {label!r} of {name} holds vectors, beside other columns: give it alone.")
        if values.ndim > 1:
            return values
    return frame


def _checked_array(values: Any, name: str) -> np.ndarray:
    if type(getattr(values, "dtype", None)).__name__ == "Struct":  # polars would cast its fields to one type
        raise ValueError(f"{name} holds records, not numbers.")
    try:
        array = values if isinstance(values, np.ndarray) else np.asarray(values)
    except ValueError as error:
        raise ValueError(f"The rows of {name} must all have one shape: {error}") from None
    if isinstance(values, list | tuple) and array.dtype == np.float64 and (np.abs(array) >= 2**53).any():
        array = np.array(values, object)  # beside floats, large integers have been rounded already
    if array.dtype.kind in "OU":
        array = _from_objects(array.astype(object, copy=False), name)
    if array.dtype.kind in "mM":
        raise ValueError(f"{name} holds {array.dtype}, not numbers.")
    require_exact(array, name)
    return array


def _from_objects(cells: np.ndarray, name: str) -> np.ndarray:
    """Python's numbers, numbers as text, or a column of vectors, as one array."""
    if cells.ndim == 1 and any(map(_is_vector, cells)):
        width = len(next(filter(_is_vector, cells)))
        for row, cell in enumerate(cells):
            if not _is_vector(cell) or len(cell) != width:
                found = f"{len(cell)} values" if _is_vector(cell) else repr(cell)
                raise RowError(f"{name} holds vectors of {width} values, but row", row, f" has {found}.")
        return as_numbers(list(cells), name)
    for cell in cells.flat:
        if isinstance(cell, np.datetime64 | np.timedelta64):
            raise ValueError(f"{name} holds {cell.dtype}, not numbers.")
        if _is_whole(cell):
            require_exact(int(cell), name)
    try:
        return cells.astype(np.float64)
    except (TypeError, ValueError) as error:
        if cells.ndim > 1 and isinstance(error, TypeError):
            raise  # scikit-learn's checks expect it
        raise ValueError(f"{name} does not hold numbers: {error}") from None


def _is_whole(cell: Any) -> bool:
    """Whether a cell holds an exact whole number: an integer, a database's decimal, or digits."""
    if isinstance(cell, Decimal):
        return cell.is_finite() and cell == cell.to_integral_value()
    if isinstance(cell, str):
        return re.fullmatch(r"\s*[-+]?[0-9]+\s*", cell) is not None
    return isinstance(cell, int | np.integer)


def _is_vector(cell: Any) -> bool:
    return isinstance(cell, list | tuple) or getattr(cell, "ndim", 0) == 1
