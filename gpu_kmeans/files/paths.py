"""File names, the checks on them, and writing that leaves either the whole file or none of it."""

from __future__ import annotations

import glob
import os
import re
import secrets
import shutil
import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from fnmatch import fnmatch
from itertools import takewhile
from pathlib import Path
from typing import TypeAlias

PathLike: TypeAlias = str | os.PathLike[str]

PARQUET_FORMATS = (".parquet", ".pq", ".parq")
_COMPRESSIONS = {".gz": "gzip", ".gzip": "gzip", ".bz2": "bz2", ".zst": "zstd", ".zstd": "zstd"}
# These are read and not written. After .parquet, any of them names the compression inside the file.
_OTHER_COMPRESSIONS = (".zip", ".xz", ".snappy", ".brotli", ".lz4")


def compression_of(path: Path) -> str | None:
    """The name that Arrow has for the file's compression, if it has one."""
    return _COMPRESSIONS.get(path.suffix.lower())


def is_compressed(path: Path) -> bool:
    return path.suffix.lower() in (*_COMPRESSIONS, *_OTHER_COMPRESSIONS)


def format_of(path: Path) -> str:
    """The extension in lower case, under any that names a compression: `.csv` for `DATA.CSV.GZ`."""
    return (path.with_suffix("") if is_compressed(path) else path).suffix.lower()


def natural_sorted(paths: Iterable[Path]) -> list[Path]:
    """Sorted folder by folder, with the numbers in names compared as numbers: `part-2` precedes `part-10`."""

    def key(name: str) -> tuple[list[str | int], str]:
        pieces = re.split(r"([0-9]+)", name)  # text and digits take turns
        return [int(piece) if at % 2 else piece for at, piece in enumerate(pieces)], name

    return sorted(paths, key=lambda path: [key(part) for part in path.parts])


def check_output(path: PathLike, inputs: Iterable[PathLike | None] = ()) -> None:
    """Raise a ValueError unless `path` can be written without touching one of the inputs."""
    target = Path(path).resolve()
    for source in inputs:
        if source is None or not os.path.exists(source):
            continue
        if (target.exists() and target.samefile(source)) or target.is_relative_to(Path(source).resolve()):
            raise ValueError(f"cannot write {path}: that would change the input, so choose another name")
    if target.exists() and not target.is_file():
        raise ValueError(f"cannot write {path}: it is {'a folder' if target.is_dir() else 'not a regular file'}")
    if not target.parent.is_dir():
        raise ValueError(f"cannot write {path}: there is no folder {Path(path).parent}")
    if not os.access(target.parent, os.W_OK | os.X_OK) or (target.exists() and not os.access(target, os.W_OK)):
        raise ValueError(f"cannot write {path}: permission denied")


def is_hidden(parts: Sequence[str]) -> bool:
    """Spark and others keep their notes beside the shards, under names that begin with _ or a dot."""
    return any(part[0] in "._" for part in parts)


def files_in(folder: Path) -> list[Path]:
    """The files at any depth of a folder, in order, without the hidden ones."""
    found = (path for path in folder.rglob("*") if path.is_file())
    return natural_sorted(path for path in found if not is_hidden(path.relative_to(folder).parts))


def check_not_gathered(targets: Sequence[Path], names: Sequence[PathLike], formats: Sequence[str]) -> None:
    """Raise a ValueError if a glob among the input's names, or a folder of `formats`, would take in a target."""
    for name in names:
        path = Path(name).expanduser()
        fixed = path.parts if path.exists() else tuple(takewhile(lambda part: glob.escape(part) == part, path.parts))
        folder, pattern = Path(*fixed).resolve(), path.parts[len(fixed) :]
        for target in targets if folder.is_dir() else ():
            if not (resolved := target.resolve()).is_relative_to(folder):
                continue
            parts = resolved.relative_to(folder).parts
            listed = format_of(resolved) in formats and not is_hidden(parts)
            if _matches(parts, pattern) if pattern else listed:
                raise ValueError(f"cannot write {target}: it would become a shard of {name}, so choose another place")


def _matches(parts: Sequence[str], pattern: Sequence[str]) -> bool:
    """Whether a recursive `glob.glob` would find this path, which need not exist."""
    if not parts or not pattern:
        return not parts and not pattern
    visible = not parts[0].startswith(".") or pattern[0].startswith(".")
    if pattern[0] == "**":
        return _matches(parts, pattern[1:]) or (
            visible and (len(parts) == len(pattern) == 1 or _matches(parts[1:], pattern))
        )
    return visible and fnmatch(parts[0], pattern[0]) and _matches(parts[1:], pattern[1:])


def check_distinct(*paths: PathLike | None) -> None:
    """Raise a ValueError if one of several results would take the place of another."""
    taken = set()
    for path in filter(None, paths):
        if (target := Path(path).resolve()) in taken:
            raise ValueError(f"cannot write two results to {path}: give each its own name")
        taken.add(target)


@contextmanager
def atomic_output(path: PathLike, inputs: Iterable[PathLike | None] = ()) -> Iterator[Path]:
    """Give a temporary path to write to, which takes the place of `path` if the block succeeds."""
    check_output(path, inputs)
    target = Path(path).resolve()
    # In the same folder, because only a rename within one file system is atomic.
    temporary = target.with_name(f"{_temporary_prefix(target)}{secrets.token_hex(6)}.tmp")
    try:
        temporary.touch(exist_ok=False)
        if target.exists():
            shutil.copymode(target, temporary)
        yield temporary
        _flush(temporary, os.O_WRONLY)  # or a power cut could leave the new name on an empty file
        temporary.replace(target)
        with suppress(OSError):  # Windows and some network file systems cannot flush a folder
            _flush(target.parent, os.O_RDONLY)
    finally:
        temporary.unlink(missing_ok=True)


def remove_leftovers(path: PathLike) -> None:
    """Remove what killed writers of `path` have left. No other process may be writing it."""
    target = Path(path).resolve()
    for leftover in target.parent.glob(f"{_temporary_prefix(target)}*.tmp"):
        leftover.unlink(missing_ok=True)


def _temporary_prefix(target: Path) -> str:
    return f".gpu-kmeans-{zlib.crc32(os.fsencode(target.name)):08x}-"


def _flush(path: Path, mode: int) -> None:
    descriptor = os.open(path, mode)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
