"""Rows with one-hot features, which are made from the codes as the rows are read."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import accumulate

import numpy as np

from gpu_kmeans.datasets.source import ArraySource, RowSource
from gpu_kmeans.tables.categories import Encoded


class OneHotSource(RowSource):
    """Each row's `numbers`, then a 0 or a 1 for each value of each categorical column. A code of -1 gives only 0s."""

    def __init__(self, numbers: np.ndarray | RowSource, categorical: Sequence[Encoded]) -> None:
        self._numbers = numbers if isinstance(numbers, RowSource) else ArraySource(numbers)
        self._codes = [column.codes for column in categorical]
        *self._starts, width = accumulate((len(column.values) for column in categorical), initial=numbers.shape[1])
        super().__init__((len(numbers), width), np.float64)
        self.sequential = self._numbers.sequential

    def read_into(self, start: int, out: np.ndarray) -> None:
        rows = slice(start, start + len(out))
        self._fill(out, self._numbers[rows], rows)

    def take(self, rows: np.ndarray) -> np.ndarray:
        out = np.empty((len(rows), self.shape[1]), self.dtype)
        self._fill(out, self._numbers.take(rows), rows)
        return out

    def whereabouts(self, row: int) -> str:
        return self._numbers.whereabouts(row)

    def _fill(self, out: np.ndarray, numbers: np.ndarray, rows: slice | np.ndarray) -> None:
        out[:] = 0
        out[:, : numbers.shape[1]] = numbers
        flat, row_starts = out.reshape(-1), np.arange(len(out)) * out.shape[1]
        for start, codes in zip(self._starts, self._codes, strict=True):
            own = codes[rows]
            flat[row_starts + start + np.maximum(own, 0)] = own >= 0
