"""`open_shards`: from file names to the rows of one matrix."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import scipy.sparse

from gpu_kmeans.datasets.source import ArraySource, JoinedSource, RowSource, require_exact
from gpu_kmeans.files.errors import naming, unchanged
from gpu_kmeans.files.paths import FilePath, is_name
from gpu_kmeans.files.remote import map_files, read_whole_ahead
from gpu_kmeans.tables.shards.file_shard import FileShard, FileShards
from gpu_kmeans.tables.shards.finding import ShardNames, find_arrays
from gpu_kmeans.tables.shards.npy import NpyShard
from gpu_kmeans.tables.shards.npz import is_sparse, open_npz, read_sparse
from gpu_kmeans.tables.shards.safetensors import SafetensorsShard
from gpu_kmeans.tables.shards.vecs import BinShard, VecsShard
from gpu_kmeans.tables.suffixes import BIN_FORMATS, VECS_FORMATS, is_columnar, shard_format

_OPENERS: dict[str | None, Callable[[FilePath, str | None], FileShard]] = {
    ".npy": NpyShard,
    ".npz": open_npz,
    "safetensors": SafetensorsShard,
    **dict.fromkeys(VECS_FORMATS, VecsShard),
    **dict.fromkeys(BIN_FORMATS, BinShard),
}


def open_shards(names: ShardNames, *, columns: Sequence[str] | None = None) -> JoinedSource:
    """Open files as one matrix, which is read on demand and may be larger than memory.

    They are all of one format: `.npy`, `.npz`, Parquet, Arrow, HDF5, safetensors, `.fvecs`, `.bvecs`, `.fbin`,
    `.f16bin`, `.u8bin` or `.i8bin`.

    Parameters
    ----------
    names : str, path-like or list of them
        A file, a folder, a glob, or a list of them. Folders and globs are sorted, `part-2` before `part-10`.
        `FILE:NAME` or `GLOB:NAME` picks one of several arrays. Each may be a URL, such as `s3://bucket/part-*.npy`.
    columns : sequence of str, optional
        The columns of Parquet or Arrow to read. By default those that `segment` would, with a warning of any others.

    Returns
    -------
    rows : row source of shape (n_samples, n_features)
        To pass to an estimator in place of `X`.
    """
    return open_arrays(find_arrays(names), columns)


def open_arrays(arrays: Sequence[tuple[FilePath, str | None]], columns: Sequence[str] | None = None) -> JoinedSource:
    """`open_shards` for what `find_arrays` has found."""
    paths = [path for path, _ in arrays]
    if is_columnar(paths[0]):
        from gpu_kmeans.tables.shards.columnar import ColumnarShards  # Arrow is slow to import

        return ColumnarShards(paths, columns)
    if columns is not None:
        raise ValueError(f"columns is for Parquet and Arrow shards, and {paths[0]} has no named columns.")
    names = [str(path) if name is None else f"{path}:{name}" for path, name in arrays]
    return FileShards(map_files(open_array, paths, [name for _, name in arrays]), names)


def open_array(path: FilePath, name: str | None) -> FileShard:
    if shard_format(path) == "HDF5":
        from gpu_kmeans.tables.shards.hdf5 import Hdf5Shard  # h5py is slow to import

        return Hdf5Shard(path, name)
    return _OPENERS[shard_format(path)](path, name)


def _open_for_estimator(arrays: Sequence[tuple[FilePath, str | None]], columns: Sequence[str] | None) -> Any:
    paths = [path for path, _ in arrays]
    if is_columnar(paths[0]):
        from gpu_kmeans.tables.shards.columns import estimator_columns  # Arrow is slow to import

        return open_arrays(arrays, columns or estimator_columns(paths))
    with naming(paths[0]):
        sparse = is_sparse(*arrays[0])
    return _stack_sparse(paths) if sparse else open_arrays(arrays)


def _stack_sparse(paths: Sequence[FilePath]) -> Any:
    read_whole_ahead(paths)
    matrices = []
    for path in paths:
        with naming(path), unchanged(path):
            matrices.append(read_sparse(path))
            if (width := matrices[-1].shape[-1]) != matrices[0].shape[-1]:
                raise ValueError(f"it has {width} columns, but {paths[0]} has {matrices[0].shape[-1]}")
    return matrices[0] if len(matrices) == 1 else scipy.sparse.vstack(matrices, format="csr")


def as_source(X: Any, parquet_columns: Sequence[str] | None = None) -> Any:
    """The rows that `X` names, if it names files or lists matrices. None for anything else.

    They are a `RowSource`, or a CSR matrix if the files are sparse.
    """
    if isinstance(X, RowSource):
        return X
    parts = X if isinstance(X, list | tuple) else [X]
    if parts and all(map(is_name, parts)):
        return _open_for_estimator(find_arrays(parts), parquet_columns)
    if parts is X and parts and all(isinstance(part, np.ndarray) and part.ndim == 2 for part in parts):
        names = [f"X[{number}]" for number in range(len(parts))]
        for part, name in zip(parts, names, strict=True):
            if part.dtype.kind not in "biuf" or np.ma.is_masked(part):
                raise ValueError(f"{name} must hold real numbers with none masked, not {part.dtype}.")
            require_exact(part, name)
        return JoinedSource(list(map(ArraySource, parts)), names)
    return None
