"""cuDF's frames and series, which have no array interface and refuse to become NumPy arrays."""

from typing import Any

from gpu_kmeans.datasets.errors import RowError
from gpu_kmeans.datasets.source import require_exact


def is_device_frame(X: Any) -> bool:
    return hasattr(type(X), "to_cupy")


def frame_as_array(frame: Any) -> Any:
    """A CuPy array, made on the card. A column of vectors gives (rows, width), and a missing number becomes NaN."""
    if frame.ndim == 1:
        return _column_as_array(frame, "The Series")
    for label, dtype in frame.dtypes.items():
        name = f"Column {label!r}"
        if _holds_vectors(dtype):
            if frame.shape[1] > 1:
                raise ValueError(f"{name} holds vectors, beside other columns: give it alone.")
            return _column_as_array(frame[label], name)
        _require_numbers(dtype, name)
        if dtype.kind in "iu" and dtype.itemsize == 8:  # beside floats, cuDF would round large ones
            require_exact(frame[label].to_cupy(), name)
    return frame.to_cupy()


def header_of(frame: Any) -> Any:
    """An empty pandas frame with the features' names, which scikit-learn can read. None for a column of vectors."""
    if frame.ndim == 1 or any(_holds_vectors(dtype) for _, dtype in frame.dtypes.items()):
        return None
    import pandas  # which cuDF needs too

    return pandas.DataFrame(columns=frame.columns)


def _column_as_array(column: Any, name: str) -> Any:
    if not _holds_vectors(column.dtype):
        _require_numbers(column.dtype, name)
        return column.to_cupy()
    _require_numbers(column.dtype.element_type, name)
    lengths = column.list.len().fillna(-1).to_cupy()
    width = int(lengths[0]) if len(lengths) else 0
    if (odd := (lengths != width) | (lengths < 0)).any():
        row = int(odd.argmax())
        found = "is null" if lengths[row] < 0 else f"has {int(lengths[row])} values, and the first has {width}"
        raise RowError(f"{name} holds vectors, but row", row, f" {found}.")
    return column.list.leaves.to_cupy().reshape(len(lengths), width)


def _holds_vectors(dtype: Any) -> bool:
    return hasattr(dtype, "element_type")


def _require_numbers(dtype: Any, name: str) -> None:
    stored = dtype.categories.dtype if hasattr(dtype, "categories") else dtype
    if stored.kind not in "biuf":
        raise ValueError(f"{name} holds {dtype}, not numbers.")
