"""What shards of every format share. Opening one reads its header, and it does not stay open."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from gpu_kmeans.datasets.source import JoinedSource, RowSource
from gpu_kmeans.files.errors import naming, stamp_of, unchanged
from gpu_kmeans.files.paths import FilePath
from gpu_kmeans.files.remote import RemotePath, map_files, read_ahead


def matrix_shape(shape: tuple[int, ...], dtype: np.dtype) -> tuple[int, int]:
    """The rows and columns of a stored array. Raise a ValueError unless it is a matrix or a vector of numbers."""
    if dtype.kind not in "biuf":
        raise ValueError(f"it holds {dtype} values, not real numbers")
    if len(shape) not in (1, 2) or min(shape) < 0:
        raise ValueError(f"its shape is {shape}, but rows and columns need two dimensions")
    return shape[0], shape[1] if len(shape) == 2 else 1


class FileShard(RowSource):
    """One file, which must not change between passes. `name` picks one of several arrays in it."""

    def __init__(self, path: FilePath, name: str | None = None) -> None:
        self.path, self.name, self._stamp = path, name, stamp_of(path)
        with self.reading():
            super().__init__(*self._read_header())

    def __getstate__(self) -> dict[str, Any]:
        """Another process may work in another folder."""
        return vars(self) | {"path": self.path.absolute()}

    @abstractmethod
    def _read_header(self) -> tuple[tuple[int, int], np.dtype]: ...

    def extents(self) -> list[tuple[int, int]]:
        """The start and stop of each run of bytes that a pass reads, in order."""
        return [(0, self._stamp[0])]

    def check_unchanged(self) -> None:
        if isinstance(self.path, RemotePath):  # a local file is checked at every read
            with naming(self.path):
                self.path.download.check_unchanged()

    def files(self) -> list[tuple[FilePath, object]]:
        return [(self.path, getattr(self, "columns", self.name))]

    @contextmanager
    def reading(self) -> Iterator[None]:
        with naming(self.path), unchanged(self.path, self._stamp):
            yield


class FileShards(JoinedSource):
    """Files end to end. Remote ones are fetched ahead of the reads, from one file into the next."""

    def __init__(self, shards: Sequence[FileShard], names: Sequence[str]) -> None:
        super().__init__(shards, names)
        self._remote = [shard for shard in shards if isinstance(shard.path, RemotePath) and len(shard)]
        read_ahead((shard.path, *extent) for shard in self._remote for extent in shard.extents())

    def check_unchanged(self) -> None:
        map_files(lambda _, shard: shard.check_unchanged(), [shard.path for shard in self._remote], self._remote)
