"""What the folders around a table's files say about it: a log that names the live files, or Hive's partitions."""

from __future__ import annotations

import os
from collections.abc import Iterable, Sequence
from itertools import takewhile
from pathlib import Path
from typing import Any
from urllib.parse import unquote

PARTITION = "a partition of the folder"

_LOGS = {
    "_delta_log": "a Delta Lake table",
    ".hoodie": "a Hudi table",
    "metadata/*.metadata.json*": "an Iceberg table",
    "snapshot/snapshot-[0-9]*": "a Paimon table",
    "_spark_metadata": "the output of a Spark stream",
}
_NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"


def check_no_log(paths: Iterable[Path]) -> None:
    """Refuse files of a table format that keeps removed rows on disk, since only its log knows which those are."""
    parents = {parent.resolve() for parent in {path.parent for path in paths}}
    for folder in sorted(parents):
        if name := _format_by_files(folder):
            raise _has_log(folder, name)
    for folder in sorted({folder for parent in parents for folder in (parent, *parent.parents)}):
        for pattern, name in _LOGS.items():
            if os.path.isdir(folder / pattern.split("/")[0]) and any(folder.glob(pattern)):
                raise _has_log(folder, name)


def _format_by_files(folder: Path) -> str | None:
    """The formats whose log is a database elsewhere, or lies among the data files."""
    if any(folder.glob("ducklake-*.parquet")):
        return "a DuckLake table"
    # Every write leaves a commit. Only a second one can have replaced files.
    return "a folder that Databricks wrote more than once" if len(list(folder.glob("_committed_[0-9]*"))) > 1 else None


def _has_log(folder: Path, name: str) -> ValueError:
    return ValueError(
        f"{folder} is {name}, whose files may hold rows that it has since removed: "
        "export it to plain Parquet with its own library, or pass that library's DataFrame to segment"
    )


def partition_columns(paths: Sequence[Path]) -> list[dict[str, Any]]:
    """For each file, the Arrow scalars that its folders give it, as `year=2024/part-0.parquet` has a year."""
    import pyarrow as pa  # slow to import, and .npy shards do without it

    found = [_partitions(path) for path in paths]
    columns = {}
    for key in dict.fromkeys(key for own in found for key in own):
        texts = [None if own.get(key, _NULL_PARTITION) == _NULL_PARTITION else own[key] for own in found]
        whole = all(text is None or _is_integer(text) for text in texts)
        columns[key] = pa.array(texts, pa.string()).cast(pa.int64() if whole else pa.string())
    return [{key: column[index] for key, column in columns.items()} for index in range(len(paths))]


def _partitions(path: Path) -> dict[str, str]:
    names = list(takewhile(lambda name: "=" in name[1:], reversed(path.parent.parts)))
    return {unquote(key): unquote(value) for key, _, value in (name.partition("=") for name in reversed(names))}


def _is_integer(text: str) -> bool:
    """Whether the text survives being read as one, which 007 does not."""
    return text.removeprefix("-").isdecimal() and len(text) < 19 and str(int(text)) == text
