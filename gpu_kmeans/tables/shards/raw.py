"""Shards whose values lie side by side in the file, after a header."""

from __future__ import annotations

from abc import abstractmethod
from dataclasses import dataclass
from functools import partial
from io import BufferedReader

import numpy as np

from gpu_kmeans.backends.block import runs_of
from gpu_kmeans.datasets.source import BATCH_BYTES, require_exact, stored_type
from gpu_kmeans.tables.shards.file_shard import FileShard, matrix_shape


@dataclass(frozen=True)
class Layout:
    """An array that takes up the file from the byte `start`, and must end by the byte `stop`."""

    shape: tuple[int, ...]
    dtype: np.dtype
    start: int
    stop: int
    by_column: bool = False


class RawShard(FileShard):
    """Read and not mapped: a mapping counts towards limits on memory, and ends the process if the file shrinks."""

    @abstractmethod
    def _read_layout(self, file: BufferedReader, size: int) -> Layout:
        """From the header of a file of `size` bytes."""

    def _read_header(self) -> tuple[tuple[int, int], np.dtype]:
        with self.path.open("rb") as file:
            self._layout = layout = self._read_layout(file, self._stamp[0])
        n_rows, width = matrix_shape(layout.shape, layout.dtype)
        if layout.stop < (needed := layout.start + n_rows * width * layout.dtype.itemsize):
            raise ValueError(
                f"it is cut short: its shape {layout.shape} needs {needed:,} bytes and it has {layout.stop:,}"
            )
        return (n_rows, width), stored_type(layout.dtype)

    def extents(self) -> list[tuple[int, int]]:
        start = self._layout.start
        return [(start, start + len(self) * self.shape[1] * self._layout.dtype.itemsize)]

    def read_into(self, start: int, out: np.ndarray) -> None:
        with self.reading(), self.path.open("rb") as file:
            self._read(file, start, out)

    def take(self, rows: np.ndarray) -> np.ndarray:
        with self.reading(), self.path.open("rb") as file:
            return self._gather(rows, partial(self._read, file))

    def check_exact(self) -> None:
        dtype = self._layout.dtype
        if dtype.kind in "iu" and dtype.itemsize > 4:
            with self.reading(), self.path.open("rb") as file:
                for run in runs_of(len(self) * self.shape[1], BATCH_BYTES // dtype.itemsize):
                    self._fill(file, run.start, values := np.empty(run.stop - run.start, dtype))
                    require_exact(values, "it")

    def _read(self, file: BufferedReader, start: int, out: np.ndarray) -> None:
        width, dtype, by_column = self.shape[1], self._layout.dtype, self._layout.by_column
        if out.dtype == dtype and not by_column:
            return self._fill(file, start * width, out)
        for run in runs_of(len(out), self.batch_rows):
            stored = np.empty(out[run].shape, dtype, "F" if by_column else "C")
            if by_column:
                for column, values in enumerate(stored.T):
                    self._fill(file, column * len(self) + start + run.start, values)
            else:
                self._fill(file, (start + run.start) * width, stored)
            out[run] = self._decode(stored)

    def _decode(self, stored: np.ndarray) -> np.ndarray:
        """The values of a type that NumPy lacks."""
        return stored

    def _fill(self, file: BufferedReader, first: int, values: np.ndarray) -> None:
        """Read the values from the one numbered `first`."""
        file.seek(self._layout.start + first * self._layout.dtype.itemsize)
        if file.readinto(values.data) != values.nbytes:
            raise ValueError("it was cut short while being read")
