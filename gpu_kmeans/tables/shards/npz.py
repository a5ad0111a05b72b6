"""`.npz` archives: NumPy's arrays, compressed or not, and SciPy's sparse matrices."""

from __future__ import annotations

import struct
import threading
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from io import BufferedReader
from typing import Any

import numpy as np
import scipy.sparse

from gpu_kmeans.datasets.source import require_exact, stored_type
from gpu_kmeans.files.errors import naming
from gpu_kmeans.files.npy import read_npy_header
from gpu_kmeans.files.paths import FilePath
from gpu_kmeans.tables.array_names import choose_array
from gpu_kmeans.tables.shards.file_shard import FileShard, matrix_shape
from gpu_kmeans.tables.shards.raw import Layout, RawShard

_SPARSE_MEMBERS = {"format.npy", "shape.npy", "data.npy"}
# A member's own header in a zip file. It ends in the lengths of the two fields that come before the member's bytes.
_MEMBER_HEADER = struct.Struct("<26xHH")
_FAULTS = (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, RuntimeError, KeyError)


@contextmanager
def _opened(path: FilePath) -> Iterator[zipfile.ZipFile]:
    try:
        with path.open("rb") as file, zipfile.ZipFile(file) as archive:
            yield archive
    except _FAULTS as error:
        raise ValueError(f"it is damaged, or not a .npz file ({error})") from error


def _choose(archive: zipfile.ZipFile, name: str | None) -> zipfile.ZipInfo:
    members = {one.filename.removesuffix(".npy"): one for one in archive.infolist() if one.filename.endswith(".npy")}
    if name in members:
        return members[name]
    shapes = {}
    for own, member in members.items():
        with archive.open(member) as stream:
            shapes[own] = read_npy_header(stream)[0]  # type: ignore[arg-type]
    return members[choose_array(shapes, name)]


def is_sparse(path: FilePath, name: str | None) -> bool:
    """Whether `scipy.sparse.save_npz` wrote the file."""
    if path.suffix.lower() != ".npz" or name is not None:
        return False
    with _opened(path) as archive:
        return set(archive.namelist()) >= _SPARSE_MEMBERS


def read_sparse(path: FilePath) -> Any:
    """The matrix in CSR form."""
    try:
        with path.open("rb") as file:
            matrix = scipy.sparse.load_npz(file)
        if hasattr(matrix, "check_format"):  # Loading does not check that indices are in range.
            matrix.check_format(full_check=True)
    except (*_FAULTS, ValueError) as error:
        raise ValueError(f"it is damaged, or not a sparse matrix of SciPy's ({error})") from error
    return matrix.tocsr()


def read_array(path: FilePath, name: str | None) -> np.ndarray:
    with _opened(path) as archive, archive.open(_choose(archive, name)) as stream:
        return np.lib.format.read_array(stream, allow_pickle=False)


def open_npz(path: FilePath, name: str | None) -> FileShard:
    with naming(path):
        if is_sparse(path, name):
            raise ValueError("it holds a sparse matrix, and shards are dense: in Python, pass its name to an estimator")
        with _opened(path) as archive:
            compressed = _choose(archive, name).compress_type != zipfile.ZIP_STORED
    return CompressedNpzShard(path, name) if compressed else NpzShard(path, name)


class NpzShard(RawShard):
    """`numpy.savez` stores each `.npy` file as it is, so its rows can be read in place."""

    def _read_layout(self, file: BufferedReader, size: int) -> Layout:
        with _opened(self.path) as archive:
            member = _choose(archive, self.name)
            with archive.open(member) as stream:
                shape, by_column, dtype = read_npy_header(stream)  # type: ignore[arg-type]
                header_bytes = stream.tell()
        file.seek(member.header_offset)
        field_bytes = sum(_MEMBER_HEADER.unpack(file.read(_MEMBER_HEADER.size)))
        start = file.tell() + field_bytes
        return Layout(shape, dtype, start + header_bytes, min(size, start + member.file_size), by_column)


class CompressedNpzShard(FileShard):
    """Inflated whole, and held until its last row has been read. So a pass holds one shard at a time."""

    sequential = True
    _lock = threading.Lock()
    _held: np.ndarray | None = None

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_held": None}

    def _read_header(self) -> tuple[tuple[int, int], np.dtype]:
        with _opened(self.path) as archive, archive.open(_choose(archive, self.name)) as stream:
            shape, _, self._stored = read_npy_header(stream)  # type: ignore[arg-type]
        return matrix_shape(shape, self._stored), stored_type(self._stored)

    def read_into(self, start: int, out: np.ndarray) -> None:
        with self._lock:
            rows = self._rows()
            self._held = rows if start + len(out) < len(self) else None
        out[:] = rows[start : start + len(out)]

    def take(self, rows: np.ndarray) -> np.ndarray:
        return self._rows()[rows].astype(self.dtype, "C", copy=False)

    def check_exact(self) -> None:
        if self._stored.kind in "iu" and self._stored.itemsize > 4:
            require_exact(self._rows(), str(self.path))

    def _rows(self) -> np.ndarray:
        held = self._held
        with self.reading():
            return read_array(self.path, self.name).reshape(self.shape) if held is None else held
