"""The shards that a name, a folder, a glob or a list stands for."""

from __future__ import annotations

import errno
import glob
import os
from collections.abc import Sequence
from pathlib import Path
from typing import TypeAlias

from gpu_kmeans.files.paths import PARQUET_FORMATS, PathLike, files_in, format_of, natural_sorted
from gpu_kmeans.tables.folders import check_no_log

ShardNames: TypeAlias = PathLike | Sequence[PathLike]

SHARD_FORMATS = (".npy", *PARQUET_FORMATS)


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
