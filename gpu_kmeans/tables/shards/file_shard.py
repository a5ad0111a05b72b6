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


class FileShard(RowSource):
    """One file, which must not change between passes."""

    def __init__(self, path: Path) -> None:
        self.path, self._stamp = path, stamp_of(path)
        with self.reading():
            super().__init__(*self._read_header())

    def __getstate__(self) -> dict[str, Any]:
        """Another process may work in another folder."""
        return vars(self) | {"path": self.path.absolute()}

    @abstractmethod
    def _read_header(self) -> tuple[tuple[int, int], np.dtype]: ...

    def files(self) -> list[tuple[Path, object]]:
        return [(self.path, getattr(self, "columns", None))]

    @contextmanager
    def reading(self) -> Iterator[None]:
        with naming(self.path), unchanged(self.path, self._stamp):
            yield
