"""What shards of every format share. Opening one reads its header, and it does not stay open."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from gpu_kmeans.datasets.source import RowSource
from gpu_kmeans.files.errors import naming, stamp_of, unchanged


def matrix_shape(shape: tuple[int, ...], dtype: np.dtype) -> tuple[int, int]:
    """The rows and columns of a stored array. Raise a ValueError unless it is a matrix or a vector of numbers."""
    if dtype.kind not in "biuf":
        raise ValueError(f"it holds {dtype} values, not real numbers")
    if len(shape) not in (1, 2) or min(shape) < 0:
        raise ValueError(f"its shape is {shape}, but rows and columns need two dimensions")
    return shape[0], shape[1] if len(shape) == 2 else 1


class FileShard(RowSource):
    """One file, which must not change between passes. `name` picks one of several arrays in it."""

    def __init__(self, path: Path, name: str | None = None) -> None:
        self.path, self.name, self._stamp = path, name, stamp_of(path)
        with self.reading():
            super().__init__(*self._read_header())

    def __getstate__(self) -> dict[str, Any]:
        """Another process may work in another folder."""
        return vars(self) | {"path": self.path.absolute()}

    @abstractmethod
    def _read_header(self) -> tuple[tuple[int, int], np.dtype]: ...

    def files(self) -> list[tuple[Path, object]]:
        return [(self.path, getattr(self, "columns", self.name))]

    @contextmanager
    def reading(self) -> Iterator[None]:
        with naming(self.path), unchanged(self.path, self._stamp):
            yield
