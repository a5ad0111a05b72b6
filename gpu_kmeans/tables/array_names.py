"""`FILE:NAME`, which picks one of a file's arrays or sheets."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from gpu_kmeans.files.paths import FilePath, PathLike, as_path
from gpu_kmeans.files.remote import RemotePath
from gpu_kmeans.tables.suffixes import HDF5_FORMATS, WORKBOOK_FORMATS

_SUFFIXES = "|".join(map(re.escape, (".npz", ".safetensors", *HDF5_FORMATS, *WORKBOOK_FORMATS)))
_NAMED = re.compile(rf"(.+?(?:{_SUFFIXES})):(.+)", re.IGNORECASE)
_MOST_LISTED = 12


def split_name(name: PathLike) -> tuple[FilePath, str | None]:
    """The file or glob, and the name after its colon, if any. A file that has a colon in its own name is itself."""
    path = as_path(name)
    if isinstance(path, RemotePath):
        named = _NAMED.fullmatch(path.url.key)
        return (path, None) if named is None else (path.with_key(named[1]), named[2])
    named = _NAMED.fullmatch(path.as_posix())
    return (path, None) if named is None or os.path.exists(path) else (Path(named[1]), named[2])


def choose_array(shapes: Mapping[str, Sequence[int]], name: str | None) -> str:
    """The array that `name` picks, or without one the file's only array. Single values do not count as arrays."""
    if name is not None and name in shapes:
        return name
    arrays = [own for own, shape in shapes.items() if len(shape)]
    if not arrays:
        raise ValueError("it holds no arrays")
    if name is None and len(arrays) == 1:
        return arrays[0]
    listed = [f"{own!r} {tuple(shapes[own])}" for own in arrays[:_MOST_LISTED]]
    choices = ", ".join(listed) + (", ..." if len(arrays) > _MOST_LISTED else "")
    if name is None:
        raise ValueError(f"it holds {len(arrays)} arrays, so pick one as FILE:NAME: {choices}")
    raise ValueError(f"it has no array {name!r}, only {choices}")
