"""Files that together hold one matrix. Opening them reads their headers, and none stays open."""

from __future__ import annotations

import errno
import glob
import os
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from io import BufferedReader
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from gpu_kmeans.backends.block import runs_of
from gpu_kmeans.datasets.source import BATCH_BYTES, ArraySource, JoinedSource, RowSource, require_exact, stored_type
from gpu_kmeans.files.npy import read_npy_header
from gpu_kmeans.files.paths import PARQUET_FORMATS, PathLike, files_in, format_of, natural_sorted
from gpu_kmeans.tables.folders import check_no_log

ShardNames: TypeAlias = PathLike | Sequence[PathLike]

SHARD_FORMATS = (".npy", *PARQUET_FORMATS)


def open_shards(names: ShardNames, *, columns: Sequence[str] | None = None) -> JoinedSource:
    """`.npy` or Parquet files as one matrix, to pass to an estimator in place of `X`.

    Parameters
    ----------
    names : a file, a folder, a glob, or a list of them. Folders and globs are sorted, `part-2` before `part-10`.
    columns : the Parquet columns to read. By default those that `segment` would, with a warning of any others.
    """
    paths = find_shards(names)
    if format_of(paths[0]) in PARQUET_FORMATS:
        from gpu_kmeans.tables.shards.parquet import ParquetShards  # Arrow is slow to import

        return ParquetShards(paths, columns)
    if columns is not None:
        raise ValueError(f"columns is for Parquet shards, and {paths[0]} is a .npy file.")
    return JoinedSource([NpyShard(path) for path in paths], list(map(str, paths)))


def as_source(X: Any, parquet_columns: Sequence[str] | None = None) -> RowSource | None:
    """The rows that `X` names, if it names files or lists matrices. None for anything else."""
    if isinstance(X, RowSource):
        return X
    parts = X if isinstance(X, list | tuple) else [X]
    if parts and all(isinstance(part, str | os.PathLike) for part in parts):
        paths = find_shards(parts)
        if format_of(paths[0]) not in PARQUET_FORMATS:
            return open_shards(paths)
        from gpu_kmeans.tables.shards.columns import estimator_columns  # Arrow is slow to import

        return open_shards(paths, columns=parquet_columns or estimator_columns(paths))
    if parts is X and parts and all(isinstance(part, np.ndarray) and part.ndim == 2 for part in parts):
        names = [f"X[{number}]" for number in range(len(parts))]
        for part, name in zip(parts, names, strict=True):
            if part.dtype.kind not in "biuf" or np.ma.is_masked(part):
                raise ValueError(f"{name} must hold real numbers with none masked, not {part.dtype}.")
            require_exact(part, name)
        return JoinedSource(list(map(ArraySource, parts)), names)
    return None


def find_shards(names: ShardNames) -> list[Path]:
    """The files that the names stand for, all of one format."""
    listed = [names] if isinstance(names, str | os.PathLike) else list(names)
    paths = [path for name in listed for path in _expand(name)]
    if not paths:
        raise ValueError("The list of shards is empty.")
    for path in paths:
        if not is_shard(path):
            raise ValueError(f"{path}: shards must be .npy or Parquet files")
        if (path.suffix.lower() == ".npy") != (paths[0].suffix.lower() == ".npy"):
            raise ValueError(f"{path} and {paths[0]} differ in format: shards must be all .npy or all Parquet")
    if paths != [Path(name).expanduser() for name in listed[:1]]:  # One file, named in full, is all that is meant.
        check_no_log(paths)
    return paths


def is_shard(path: Path) -> bool:
    return path.suffix.lower() == ".npy" or format_of(path) in PARQUET_FORMATS


def _expand(name: PathLike) -> list[Path]:
    path = Path(name).expanduser()
    if path.is_dir():
        found = list(filter(is_shard, files_in(path)))
        if not found:
            raise ValueError(f"{path}: it is a folder with no .npy or Parquet files")
        return found
    found = [path] if path.exists() else natural_sorted(map(Path, glob.glob(str(path), recursive=True)))
    if not found:
        raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), str(name))
    return found


class FileShard(RowSource):
    """One file, which must not change between passes."""

    def __init__(self, path: Path) -> None:
        self.path, self._stamp = path, _stamp(path)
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


@contextmanager
def unchanged(path: Path, stamp: tuple[int, int] | None = None) -> Iterator[None]:
    """Raise a ValueError if the file is written to during the block, or has been since it had `stamp`."""
    stamp = stamp or _stamp(path)

    def check() -> None:
        if _stamp(path) != stamp:
            raise ValueError("it has changed since it was opened")

    check()
    try:
        yield
    finally:
        check()  # also after an error, which a half-written file explains


@contextmanager
def naming(path: Path) -> Iterator[None]:
    """Name the file in whatever goes wrong with it."""
    try:
        yield
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from error
    except OSError as error:
        if error.errno is None:
            raise ValueError(f"{path}: it is damaged, or not what its name says ({error})") from error
        raise OSError(error.errno, error.strerror, str(path)) from error


def _stamp(path: Path) -> tuple[int, int]:
    status = path.stat()
    return status.st_size, status.st_mtime_ns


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
