"""What the folders around a table's files say about it: a log that names the live files, or Hive's partitions."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from contextlib import suppress
from itertools import takewhile
from typing import Any
from urllib.parse import unquote

from gpu_kmeans.files.paths import FilePath
from gpu_kmeans.files.remote import RemotePath, map_files

PARTITION = "a partition of the folder"

_LOGS = {
    "_delta_log": "a Delta Lake table",
    ".hoodie": "a Hudi table",
    "metadata/*.metadata.json*": "an Iceberg table",
    "snapshot/snapshot-[0-9]*": "a Paimon table",
    "_spark_metadata": "the output of a Spark stream",
}
_NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"


def check_no_log(paths: Iterable[FilePath]) -> None:
    """Refuse files of a table format that keeps removed rows on disk, since only its log knows which those are."""
    parents = {parent.resolve() for parent in {path.parent for path in paths}}
    listable = sorted((each for each in parents if not (isinstance(each, RemotePath) and each.url.is_web)), key=str)
    for folder, name in zip(listable, map_files(_format_by_files, listable), strict=True):
        if name:
            raise _has_log(folder, name)
    above = sorted({folder for parent in listable for folder in (parent, *parent.parents)}, key=str)
    folders, patterns = [folder for folder in above for _ in _LOGS], list(_LOGS) * len(above)
    for folder, pattern, found in zip(folders, patterns, map_files(_holds_log, folders, patterns), strict=True):
        if found:
            raise _has_log(folder, _LOGS[pattern])


def _holds_log(folder: FilePath, pattern: str) -> bool:
    top, _, below = pattern.partition("/")
    with suppress(PermissionError):  # the folders above the data need not be open to us
        return (folder / top).is_dir() and (not below or any((folder / top).glob(below)))
    return False


def _format_by_files(folder: FilePath) -> str | None:
    """The formats whose log is a database elsewhere, or lies among the data files."""
    commits = []
    with suppress(PermissionError):  # a role may be allowed to read objects and not to list them
        if any(folder.glob("ducklake-*.parquet")):
            return "a DuckLake table"
        commits = list(folder.glob("_committed_[0-9]*"))
    # Every write leaves a commit. Only a second one can have replaced files.
    return "a folder that Databricks wrote more than once" if len(commits) > 1 else None


def _has_log(folder: FilePath, name: str) -> ValueError:
    return ValueError(
        f"{folder} is {name}, whose files may hold rows that it has since removed: "
        "export it to plain Parquet with its own library, or pass that library's DataFrame to segment"
    )


def partition_columns(paths: Sequence[FilePath]) -> list[dict[str, Any]]:
    """For each file, the Arrow scalars that its folders give it, as `year=2024/part-0.parquet` has a year."""
    import pyarrow as pa  # slow to import, and .npy shards do without it

    found = [_partitions(path) for path in paths]
    columns = {}
    for key in dict.fromkeys(key for own in found for key in own):
        texts = [None if own.get(key, _NULL_PARTITION) == _NULL_PARTITION else own[key] for own in found]
        whole = all(text is None or _is_integer(text) for text in texts)
        columns[key] = pa.array(texts, pa.string()).cast(pa.int64() if whole else pa.string())
    return [{key: column[index] for key, column in columns.items()} for index in range(len(paths))]


def _partitions(path: FilePath) -> dict[str, str]:
    names = list(takewhile(lambda name: "=" in name[1:], reversed(path.parent.parts)))
    return {unquote(key): unquote(value) for key, _, value in (name.partition("=") for name in reversed(names))}


def _is_integer(text: str) -> bool:
    """Whether the text survives being read as one, which 007 does not."""
    return text.removeprefix("-").isdecimal() and len(text) < 19 and str(int(text)) == text
