"""A NumPy array as a table. It keeps its type, and is not copied when every column is used."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from gpu_kmeans.files.paths import FilePath
from gpu_kmeans.tables.table import Column, Table


class ArrayTable(Table):
    def __init__(self, array: np.ndarray, path: FilePath | None = None) -> None:
        if array.dtype.kind not in "biuf":
            raise ValueError(f"it holds {array.dtype} values, not real numbers")
        if array.ndim not in (1, 2):
            raise ValueError(f"its shape is {array.shape}, but rows and columns need two dimensions")
        self._array = np.asarray(array if array.ndim == 2 else array[:, None], array.dtype.newbyteorder("="))
        super().__init__((len(array), self._array.shape[1]), None, path)

    def column(self, name: str) -> Column:
        return Column(width=1)

    def matrix(self, names: Sequence[str]) -> np.ndarray:
        if tuple(names) == self.names:
            return self._array
        return self._array.take([self.positions[name] for name in names], axis=1)

    def sample(self, name: str) -> np.ndarray:
        return np.concatenate([self._array[run, self.positions[name]] for run in self.sample_runs])

    def cell(self, row: int, name: str) -> object:
        return self._array[row, self.positions[name]].item()

    def to_arrow(self) -> pa.Table:
        # Arrow's text and Parquet writers do not all take float16.
        array = self._array.astype(np.float32) if self._array.dtype == np.float16 else self._array
        return pa.table(list(array.T), names=list(self.names))
