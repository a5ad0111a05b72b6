"""File names and URLs, the checks on them, and writing that leaves either the whole file or none of it."""

from __future__ import annotations

import glob
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from fnmatch import fnmatch
from itertools import takewhile
from pathlib import Path
from typing import TypeAlias, TypeGuard, TypeVar

from gpu_kmeans.files.remote import RemotePath
from gpu_kmeans.files.urls import Url, is_mangled_url
from gpu_kmeans.files.writing import replacing, try_writing

PathLike: TypeAlias = str | os.PathLike[str] | RemotePath
FilePath: TypeAlias = Path | RemotePath
AnyPath = TypeVar("AnyPath", bound=FilePath)

PARQUET_FORMATS = (".parquet", ".pq", ".parq")
_COMPRESSIONS = {".gz": "gzip", ".gzip": "gzip", ".bz2": "bz2", ".zst": "zstd", ".zstd": "zstd"}
# These are read and not written. After .parquet, any of them names the compression inside the file.
_OTHER_COMPRESSIONS = (".zip", ".xz", ".snappy", ".brotli", ".lz4")


def is_name(value: object) -> TypeGuard[PathLike]:
    """Whether this is a file's name or a URL."""
    return isinstance(value, str | os.PathLike | RemotePath)


def as_path(name: PathLike) -> FilePath:
    """In place of `Path(name)`, for a name that may be a URL. No request is made."""
    if isinstance(name, RemotePath):
        return name
    text = os.fspath(name)
    if (url := Url.parse(text)) is not None:
        return Path(text.partition("://")[2]) if url.scheme == "file" else RemotePath(url)
    path = name if isinstance(name, Path) else Path(text)
    if is_mangled_url(text) and not os.path.exists(path.parts[0]):
        raise ValueError(f"{path.parts[0]}/... is no local file, and if it is a URL, give it as a string with its ://")
    return path


def compression_of(path: FilePath) -> str | None:
    """The name that Arrow has for the file's compression, if it has one."""
    return _COMPRESSIONS.get(path.suffix.lower())


def is_compressed(path: FilePath) -> bool:
    return path.suffix.lower() in (*_COMPRESSIONS, *_OTHER_COMPRESSIONS)


def format_of(path: FilePath) -> str:
    """The extension in lower case, under any that names a compression: `.csv` for `DATA.CSV.GZ`."""
    return (path.with_suffix("") if is_compressed(path) else path).suffix.lower()


def natural_sorted(paths: Iterable[AnyPath]) -> list[AnyPath]:
    """Sorted folder by folder, with the numbers in names compared as numbers: `part-2` precedes `part-10`."""

    def key(name: str) -> tuple[list[str | int], str]:
        pieces = re.split(r"([0-9]+)", name)  # text and digits take turns
        return [int(piece) if at % 2 else piece for at, piece in enumerate(pieces)], name

    return sorted(paths, key=lambda path: [key(part) for part in path.parts])


def check_output(path: PathLike, inputs: Iterable[PathLike | None] = ()) -> None:
    """Raise a ValueError unless `path` can be written without touching one of the inputs."""
    check_outputs([path], inputs)


def check_outputs(names: Sequence[PathLike], inputs: Iterable[PathLike | None] = ()) -> None:
    """`check_output` for each. There can be thousands of both, so each folder gets one trial."""
    paths, sources = list(map(as_path, names)), _identities(inputs)
    for path in paths:
        _check_name(path, sources)
    for path in {path.resolve().parent: path for path in paths}.values():
        try:
            with suppress(PermissionError):  # a role may be allowed to write and not to list
                if path.is_dir():
                    raise ValueError(f"cannot write {path}: it is a folder")
            try_writing(path.resolve())
        except OSError as error:
            raise ValueError(f"cannot write {path}: {error.strerror}") from None


def _identities(names: Iterable[PathLike | None]) -> set[object]:
    return {_identity(as_path(name)) for name in names if name is not None} - {None}


def _identity(path: FilePath) -> object:
    """What is the same under every name of one file. None if there is no such file."""
    if isinstance(path, RemotePath):
        return path
    try:
        status = path.stat()
    except OSError:
        return None
    return (status.st_dev, status.st_ino) if status.st_ino else path.resolve()  # some mounts number no inodes


def _check_name(path: FilePath, sources: set[object]) -> None:
    """The checks that need no request."""
    target = path.resolve()
    if sources and any(_identity(each) in sources for each in (target, *target.parents)):
        raise ValueError(f"cannot write {path}: that would change the input, so choose another name")
    if isinstance(target, RemotePath):
        if target.url.is_web:
            raise ValueError(f"cannot write {path}: HTTP is only read, so use the store's own scheme, such as s3://")
        return
    if target.exists() and not target.is_file():
        raise ValueError(f"cannot write {path}: it is {'a folder' if target.is_dir() else 'not a regular file'}")
    if not target.parent.is_dir():
        raise ValueError(f"cannot write {path}: there is no folder {path.parent}")
    if not os.access(target.parent, os.W_OK | os.X_OK) or (target.exists() and not os.access(target, os.W_OK)):
        raise ValueError(f"cannot write {path}: permission denied")


def is_hidden(parts: Sequence[str]) -> bool:
    """Spark and others keep their notes beside the shards, under names that begin with _ or a dot."""
    return any(part[0] in "._" for part in parts)


def files_in(folder: FilePath) -> list[FilePath]:
    """The files at any depth of a folder, in order, without the hidden ones."""
    found: Iterable[FilePath] = folder.rglob("*")
    return natural_sorted(path for path in found if path.is_file() and not is_hidden(path.parts[len(folder.parts) :]))


def is_glob(path: FilePath) -> bool:
    """Whether the name has wildcards. A file may still have that very name."""
    return glob.escape(str(path)) != str(path)


def glob_matches(path: FilePath) -> list[FilePath]:
    """What a name with wildcards stands for, in order. `**` is any number of folders."""
    if isinstance(path, Path):
        return natural_sorted(map(Path, glob.glob(str(path), recursive=True)))
    folder, pattern = _split_glob(path)
    found: Iterable[FilePath] = folder.glob("/".join(pattern)) if pattern else ()
    return natural_sorted(each for each in found if _matches(each.parts[len(folder.parts) :], pattern))


def _split_glob(path: FilePath) -> tuple[FilePath, tuple[str, ...]]:
    """The folder above the first wildcard, and the parts from there on."""
    pattern = path.parts[len(list(takewhile(lambda part: glob.escape(part) == part, path.parts))) :]
    for _ in pattern:
        path = path.parent
    return path, pattern


def check_not_gathered(targets: Sequence[FilePath], names: Sequence[PathLike], formats: Sequence[str]) -> None:
    """Raise a ValueError if a glob among the input's names, or a folder of `formats`, would take in a target."""
    for name in map(as_path, names):
        path = name.expanduser()
        folder, pattern = (path, ()) if path.exists() else _split_glob(path)
        above = folder.resolve().parts
        for target in targets if isinstance(folder, RemotePath) or folder.is_dir() else ():
            resolved = target.resolve()
            if resolved.parts[: len(above)] != above or not (parts := resolved.parts[len(above) :]):
                continue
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
    for path in map(as_path, filter(None, paths)):
        if (target := path.resolve()) in taken:
            raise ValueError(f"cannot write two results to {path}: give each its own name")
        taken.add(target)


@contextmanager
def atomic_output(name: PathLike, inputs: Iterable[PathLike | None] = ()) -> Iterator[Path]:
    """Give a local temporary path to write to, which takes the place of the file or object if the block succeeds."""
    path = as_path(name)
    _check_name(path, _identities(inputs))
    with replacing(path.resolve()) as temporary:
        yield temporary
