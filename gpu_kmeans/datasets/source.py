"""Rows on the host or on disk that are read a part at a time."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from gpu_kmeans.backends.block import runs_of

# Anything else becomes the first of these.
STORED_TYPES = [np.float64, np.float32, np.float16, np.uint8, np.int8]
# Scattered rows are read together with those between them, if the gap is no longer than this.
GAP_BYTES = 1 << 14
BATCH_BYTES = 1 << 22


def stored_type(*dtypes: Any) -> np.dtype:
    """The type in which values of all these types are held."""
    common = np.result_type(*dtypes).newbyteorder("=")
    return common if common in STORED_TYPES else np.dtype(STORED_TYPES[0])


def require_exact(values: Any, name: str) -> None:
    """Refuse whole numbers that float64 would round. `values` is a Python integer, or a NumPy or CuPy array."""
    if isinstance(values, int):
        if abs(values) > 2**1023 or float(values) != values:
            raise ValueError(
                f"{name} holds {values}, which float64 cannot hold exactly. Subtract an offset, such as the column's "
                "least value, or convert it to floats to accept the rounding."
            )
    elif values.dtype.kind == "f" and values.dtype.itemsize > 8:
        whole = values[(abs(values) > 2**53) & (abs(values) <= np.finfo(np.float64).max)]
        for value in whole[whole.astype(np.float64) != whole][:1]:
            require_exact(int(value), name)
    elif values.dtype.kind in "iu" and values.dtype.itemsize > 4 and values.size and values.ndim:
        for run in runs_of(len(values), max(1, BATCH_BYTES * len(values) // values.nbytes)):
            part = values[run]
            if max(int(part.max()), -int(part.min())) > 2**53:
                with np.errstate(invalid="ignore"):  # the greatest integers round up, out of their type's range
                    rounded = part[part.astype(np.float64).astype(part.dtype) != part]
                if rounded.size:
                    require_exact(int(rounded.ravel()[0]), name)


class RowSource(ABC):
    """A (rows, features) matrix. Any thread may read it."""

    ndim = 2
    feature_names: list[str] | None = None  # where the columns have names
    sequential = False  # whether reading is slow unless it goes forwards, in one thread
    first_row = 0  # what a message should call row 0, if these rows are a run of the caller's

    def __init__(self, shape: tuple[int, ...], dtype: Any) -> None:
        self.shape, self.dtype = shape, np.dtype(dtype)
        self.row_bytes = shape[1] * self.dtype.itemsize
        self.nbytes = shape[0] * self.row_bytes
        self.batch_rows = max(1, BATCH_BYTES // max(1, self.row_bytes))

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: slice | np.ndarray) -> Any:
        """A run of rows as an array, or the rows under a mask as another source."""
        return self.read(*rows.indices(len(self))[:2]) if isinstance(rows, slice) else MaskedSource(self, rows)

    @abstractmethod
    def read_into(self, start: int, out: np.ndarray) -> None:
        """Fill `out`, which is C-ordered and of this type or a wider one, with the rows from `start` on."""

    def read(self, start: int, stop: int) -> np.ndarray:
        out = np.empty((stop - start, self.shape[1]), self.dtype)
        self.read_into(start, out)
        return out

    def take(self, rows: np.ndarray) -> np.ndarray:
        """Any rows in any order, read in one sweep forwards."""
        return self._gather(rows, self.read_into)

    def _gather(self, rows: np.ndarray, read_into: Callable[[int, np.ndarray], None]) -> np.ndarray:
        distinct, places = np.unique(rows, return_inverse=True)
        found = np.empty((len(distinct), self.shape[1]), self.dtype)
        breaks = (np.diff(distinct) > 1 + GAP_BYTES // self.row_bytes) | (np.diff(distinct // self.batch_rows) > 0)
        for low, high in pairwise([0, *(np.flatnonzero(breaks) + 1).tolist(), len(distinct)] if len(rows) else []):
            first = int(distinct[low])
            if (length := int(distinct[high - 1]) + 1 - first) == high - low:
                read_into(first, found[low:high])
            else:
                run = np.empty((length, self.shape[1]), self.dtype)
                read_into(first, run)
                found[low:high] = run[distinct[low:high] - first]
        return found if np.array_equal(distinct, rows) else found[places]

    def check_exact(self) -> None:  # noqa: B027
        """Raise a ValueError if reading would round a stored integer."""

    def check_unchanged(self) -> None:  # noqa: B027
        """Raise if the rows come from a copy, and its original has changed."""

    def in_place(self) -> np.ndarray | None:
        """The whole matrix as a C-ordered array, if that takes no copy."""
        return None

    def whereabouts(self, row: int) -> str:
        """What a message should add to the number of this row."""
        return ""

    def files(self) -> list[tuple[Any, object]] | None:
        """The files whose contents alone decide the rows, each with the choice of its columns. None if unknown."""
        return None


class ArraySource(RowSource):
    """A NumPy array or memmap in any layout, converted to `dtype` as it is read."""

    def __init__(self, array: np.ndarray, dtype: Any = None) -> None:
        super().__init__(array.shape, dtype or array.dtype)
        self._array, self.mapped = np.asarray(array), is_mapped(array)

    def read_into(self, start: int, out: np.ndarray) -> None:
        out[:] = self._array[start : start + len(out)]

    def take(self, rows: np.ndarray) -> np.ndarray:
        return super().take(rows) if self.mapped else self._array[rows].astype(self.dtype, "C", copy=False)

    def in_place(self) -> np.ndarray | None:
        return self._array if self._array.flags.c_contiguous and self._array.dtype == self.dtype else None


class JoinedSource(RowSource):
    """Sources of one width, end to end, each with a name for messages."""

    def __init__(self, parts: Sequence[RowSource], names: Sequence[str]) -> None:
        self.sizes = list(map(len, parts))
        filled = [(part, name) for part, name in zip(parts, names, strict=True) if len(part)]
        if not filled:
            raise ValueError(f"{names[0]} has no rows." if len(names) == 1 else "None of the shards has any rows.")
        self._parts, self._names = zip(*filled, strict=True)
        width = self._parts[0].shape[1]
        for part, name in filled:
            if not part.shape[1]:
                raise ValueError(f"{name} has no columns.")
            if part.shape[1] != width:
                raise ValueError(f"{name} has {part.shape[1]} columns, but {self._names[0]} has {width}.")
        self._starts = np.cumsum([0, *map(len, self._parts)])
        self.feature_names = self._parts[0].feature_names
        self.sequential = any(part.sequential for part in self._parts)
        super().__init__((int(self._starts[-1]), width), stored_type(*{part.dtype for part in self._parts}))

    def read_into(self, start: int, out: np.ndarray) -> None:
        while len(out):
            number, row = self._locate(start)
            count = min(len(out), len(self._parts[number]) - row)
            self._parts[number].read_into(row, out[:count])
            start, out = start + count, out[count:]

    def take(self, rows: np.ndarray) -> np.ndarray:
        order, out = np.argsort(rows), np.empty((len(rows), self.shape[1]), self.dtype)
        ends = np.searchsorted(rows[order], self._starts)
        for number in np.flatnonzero(np.diff(ends)):
            places = order[ends[number] : ends[number + 1]]
            out[places] = self._parts[number].take(rows[places] - self._starts[number])
        return out

    def whereabouts(self, row: int) -> str:
        number, row = self._locate(row)
        return f" (row {row} of {self._names[number]})"

    def check_exact(self) -> None:
        for part in self._parts:
            part.check_exact()

    def files(self) -> list[tuple[Any, object]] | None:
        found = [part.files() for part in self._parts]
        return None if None in found else [file for files in found for file in files or ()]

    def _locate(self, row: int) -> tuple[int, int]:
        number = int(np.searchsorted(self._starts, row, side="right")) - 1
        return number, row - int(self._starts[number])


class MaskedSource(RowSource):
    """The rows of another source that a mask keeps."""

    def __init__(self, source: RowSource, mask: np.ndarray) -> None:
        self._source, self._rows, self.sequential = source, np.flatnonzero(mask), source.sequential
        super().__init__((len(self._rows), source.shape[1]), source.dtype)

    def read_into(self, start: int, out: np.ndarray) -> None:
        for run in runs_of(len(out), self.batch_rows):
            out[run] = self.take(np.arange(start + run.start, start + run.stop))

    def take(self, rows: np.ndarray) -> np.ndarray:
        return self._source.take(self._rows[rows])

    def whereabouts(self, row: int) -> str:
        return self._source.whereabouts(int(self._rows[row]))


class ConvertedSource(RowSource):
    """Another source's rows, put through a function as they are read."""

    def __init__(self, source: RowSource, convert: Callable[[np.ndarray], np.ndarray]) -> None:
        self._source, self._convert, self.sequential = source, convert, source.sequential
        first = convert(source[:1])
        super().__init__((len(source), first.shape[1]), first.dtype)

    def read_into(self, start: int, out: np.ndarray) -> None:
        for run in runs_of(len(out), min(self.batch_rows, self._source.batch_rows)):
            out[run] = self._convert(self._source[start + run.start : start + run.stop])

    def take(self, rows: np.ndarray) -> np.ndarray:
        return np.ascontiguousarray(self._convert(self._source.take(rows)))

    def whereabouts(self, row: int) -> str:
        return self._source.whereabouts(row)


def is_mapped(array: Any) -> bool:
    """Whether this is a memmap of a file, or a view of one."""
    while isinstance(array, np.ndarray):
        if isinstance(array, np.memmap) and array.filename is not None:
            return True
        array = array.base
    return False
