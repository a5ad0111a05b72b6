"""`open_shards`: from file names to the rows of one matrix."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import Any

import numpy as np

from gpu_kmeans.datasets.source import ArraySource, JoinedSource, RowSource, require_exact
from gpu_kmeans.files.paths import PARQUET_FORMATS, format_of
from gpu_kmeans.tables.shards.finding import ShardNames, find_shards
from gpu_kmeans.tables.shards.npy import NpyShard


def open_shards(names: ShardNames, *, columns: Sequence[str] | None = None) -> JoinedSource:
    """Open `.npy` or Parquet files as one matrix, which is read on demand and may be larger than memory.

    Parameters
    ----------
    names : str, path-like or list of them
        A file, a folder, a glob, or a list of them. Folders and globs are sorted, `part-2` before `part-10`.
    columns : sequence of str, optional
        The Parquet columns to read. By default those that `segment` would, with a warning of any others.

    Returns
    -------
    rows : row source of shape (n_samples, n_features)
        To pass to an estimator in place of `X`.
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
