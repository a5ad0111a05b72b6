"""A dataset in an HDF5 file as a shard, read by h5py."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

import h5py
import numpy as np

from gpu_kmeans.backends.block import runs_of
from gpu_kmeans.datasets.source import require_exact, stored_type
from gpu_kmeans.tables.array_names import choose_array
from gpu_kmeans.tables.shards.file_shard import FileShard, matrix_shape

# Scattered rows inflate a compressed chunk once only if the chunks across a row fit in here.
_CHUNK_CACHE_BYTES = 1 << 25


class Hdf5Shard(FileShard):
    sequential = True  # h5py lets one thread read at a time

    @contextmanager
    def _opened(self) -> Iterator[h5py.File]:
        try:
            with self.path.open("rb") as stream, h5py.File(stream, "r", rdcc_nbytes=_CHUNK_CACHE_BYTES) as file:
                yield file
        except (KeyError, RuntimeError, TypeError, OverflowError) as error:
            raise ValueError(f"it is damaged, or not an HDF5 file ({error})") from error

    def _read_header(self) -> tuple[tuple[int, int], np.dtype]:
        with self._opened() as file:
            self._key = self._choose(file)
            dataset = file[self._key]
            # Through a file object, HDF5 does not find the other files, and would give fill values for their rows.
            if dataset.is_virtual or dataset.external:
                raise ValueError(f"the values of {self._key!r} lie in other files: name those as shards")
            if "pandas_type" in dataset.parent.attrs:
                raise ValueError("it is in pandas' own layout: convert it with pandas.read_hdf(FILE).to_parquet(...)")
            self._stored = dataset.dtype
            return matrix_shape(dataset.shape or (), dataset.dtype), stored_type(dataset.dtype)

    def _choose(self, file: h5py.File) -> str:
        name = self.name and self.name.strip("/")
        if name and isinstance(file.get(name), h5py.Dataset):
            return name
        shapes = {}

        def note(key: str, item: h5py.HLObject) -> None:
            if isinstance(item, h5py.Dataset):
                shapes[key] = item.shape or ()

        file.visititems(note)
        return choose_array(shapes, name)

    def read_into(self, start: int, out: np.ndarray) -> None:
        with self.reading(), self._opened() as file:
            self._read(file[self._key], start, out)

    def take(self, rows: np.ndarray) -> np.ndarray:
        with self.reading(), self._opened() as file:
            return self._gather(rows, partial(self._read, file[self._key]))

    def check_exact(self) -> None:
        if self._stored.kind in "iu" and self._stored.itemsize > 4:
            with self.reading(), self._opened() as file:
                for run in runs_of(len(self), self.batch_rows):
                    require_exact(file[self._key][run], "it")

    def _read(self, dataset: h5py.Dataset, start: int, out: np.ndarray) -> None:
        target = out if dataset.ndim == 2 else out[:, 0]
        if out.dtype == self._stored:
            dataset.read_direct(target, slice(start, start + len(out)))
            return
        for run in runs_of(len(out), self.batch_rows):  # NumPy converts faster than HDF5
            target[run] = dataset[start + run.start : start + run.stop]
