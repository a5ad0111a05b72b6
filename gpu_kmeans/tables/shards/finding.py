"""The shards that a name, a folder, a glob or a list stands for."""

from __future__ import annotations

import errno
import os
from collections.abc import Sequence
from typing import TypeAlias

from gpu_kmeans.files.errors import naming
from gpu_kmeans.files.paths import FilePath, PathLike, files_in, glob_matches, is_name
from gpu_kmeans.files.remote import map_files
from gpu_kmeans.tables.array_names import split_name
from gpu_kmeans.tables.folders import check_no_log
from gpu_kmeans.tables.suffixes import SHARD_FORMATS, refuse_pickle, shard_format

ShardNames: TypeAlias = PathLike | Sequence[PathLike]

# In a folder, files of any other format give way to these.
MAIN_FORMATS = (".npy", "Parquet")


def find_shards(names: ShardNames) -> list[FilePath]:
    """The files that the names stand for, all of one format."""
    return [path for path, _ in find_arrays(names)]


def find_arrays(names: ShardNames) -> list[tuple[FilePath, str | None]]:
    """As `find_shards`, with the name of each file's array where it was given as FILE:NAME."""
    listed = list(map(split_name, [names] if is_name(names) else names))  # type: ignore[arg-type]
    expanded = map_files(_expand, [file for file, _ in listed])
    arrays = [(path, array) for (_, array), found in zip(listed, expanded, strict=True) for path in found]
    paths = [path for path, _ in arrays]
    if not paths:
        raise ValueError("The list of shards is empty.")
    for path in paths:
        with naming(path):
            refuse_pickle(path)
        if not is_shard(path):
            raise ValueError(f"{path}: shards must be in one of the formats {', '.join(SHARD_FORMATS)}")
        if shard_format(path) != shard_format(paths[0]):
            raise ValueError(f"{path} and {paths[0]} differ in format: shards must all have the same")
    if paths != [listed[0][0].expanduser()]:  # One file, named in full, is all that is meant.
        check_no_log(paths)
    return arrays


def is_shard(path: FilePath) -> bool:
    return shard_format(path) is not None


def shards_among(files: Sequence[FilePath]) -> list[FilePath]:
    """Those of a folder's files that it stands for."""
    formats = list(map(shard_format, files))
    first = next((name for name in SHARD_FORMATS if name in formats), None)
    wanted = MAIN_FORMATS if first in MAIN_FORMATS else (first,)
    return [path for path, name in zip(files, formats, strict=True) if name and name in wanted]


def _expand(name: FilePath) -> list[FilePath]:
    path = name.expanduser()
    if path.is_dir():
        found = shards_among(files_in(path))
        if not found:
            raise ValueError(f"{path}: it is a folder with no .npy or Parquet files, nor other shards")
        return found
    found = [path] if path.exists() else glob_matches(path)
    if not found:
        raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), str(name))
    return found
