"""A `.npy` file as a shard."""

from __future__ import annotations

from functools import partial
from io import BufferedReader

import numpy as np

from gpu_kmeans.backends.block import runs_of
from gpu_kmeans.datasets.source import BATCH_BYTES, require_exact, stored_type
from gpu_kmeans.files.npy import read_npy_header
from gpu_kmeans.tables.shards.file_shard import FileShard


class NpyShard(FileShard):
    """Read and not mapped: a mapping counts towards limits on memory, and ends the process if the file shrinks."""

    def _read_header(self) -> tuple[tuple[int, int], np.dtype]:
        with self.path.open("rb") as file:
            try:
                shape, self._by_column, self._stored = read_npy_header(file)
            except ValueError as error:
                raise ValueError(f"it is damaged, or not a .npy file ({error})") from None
            self._offset = file.tell()
        if self._stored.kind not in "biuf":
            raise ValueError(f"it holds {self._stored} values, not real numbers")
        if len(shape) not in (1, 2):
            raise ValueError(f"its shape is {shape}, but rows and columns need two dimensions")
        n_rows, width = (*shape, 1)[:2]
        if self._stamp[0] < (needed := self._offset + n_rows * width * self._stored.itemsize):
            raise ValueError(f"it is cut short: its shape {shape} needs {needed:,} bytes and it has {self._stamp[0]:,}")
        return (n_rows, width), stored_type(self._stored)

    def read_into(self, start: int, out: np.ndarray) -> None:
        with self.reading(), self.path.open("rb") as file:
            self._read(file, start, out)

    def take(self, rows: np.ndarray) -> np.ndarray:
        with self.reading(), self.path.open("rb") as file:
            return self._gather(rows, partial(self._read, file))

    def check_exact(self) -> None:
        if self._stored.kind in "iu" and self._stored.itemsize > 4:
            with self.reading(), self.path.open("rb") as file:
                for run in runs_of(len(self) * self.shape[1], BATCH_BYTES // self._stored.itemsize):
                    self._fill(file, run.start, values := np.empty(run.stop - run.start, self._stored))
                    require_exact(values, "it")

    def _read(self, file: BufferedReader, start: int, out: np.ndarray) -> None:
        width = self.shape[1]
        if out.dtype == self._stored and not self._by_column:
            return self._fill(file, start * width, out)
        for run in runs_of(len(out), self.batch_rows):
            stored = np.empty(out[run].shape, self._stored, "F" if self._by_column else "C")
            if self._by_column:
                for column, values in enumerate(stored.T):
                    self._fill(file, column * len(self) + start + run.start, values)
            else:
                self._fill(file, (start + run.start) * width, stored)
            out[run] = stored

    def _fill(self, file: BufferedReader, first: int, values: np.ndarray) -> None:
        file.seek(self._offset + first * self._stored.itemsize)
        if file.readinto(values.data) != values.nbytes:
            raise ValueError("it was cut short while being read")
