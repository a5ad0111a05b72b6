"""`read_table`: from a file name to a table."""

from __future__ import annotations

import errno
import glob
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet

from gpu_kmeans.backends.free_memory import room_for_files
from gpu_kmeans.files.array_table import ArrayTable
from gpu_kmeans.files.arrow_table import ArrowTable
from gpu_kmeans.files.delimited import TextOptions, read_delimited
from gpu_kmeans.files.paths import PARQUET_FORMATS, PathLike, format_of
from gpu_kmeans.files.shard_table import ShardTable
from gpu_kmeans.files.shards import SHARD_FORMATS, find_shards, naming
from gpu_kmeans.files.table import Table

_ALWAYS_WHOLE_BYTES = 1 << 22
_OTHER_FORMATS = (".xlsx", ".xls", ".ods", ".json", ".jsonl", ".npz", ".pkl", ".zip", ".xz", ".png", ".jpg", ".jpeg")


def read_table(
    path: PathLike,
    *,
    delimiter: str | None = None,
    decimal: str | None = None,
    header: bool | None = None,
    skip_rows: int = 0,
    encoding: str = "utf-8",
    quotes: bool | None = None,
    totals: bool | None = None,
) -> Table:
    """Read a `.npy` file, a Parquet file or folder, or delimited text, which may be compressed.

    The keywords concern text. The reader works out those that are None, and where the file leaves one in doubt
    it raises a ValueError that names it.

    Parameters
    ----------
    delimiter : one character, "tab", or "space" for runs of spaces and tabs.
    decimal : the decimal mark, "." or ",".
    header : whether the table's first line names its columns.
    skip_rows : lines to pass over at the top of the file.
    encoding : any text encoding that Python knows.
    quotes : whether double quotes enclose cells. With False they are plain text.
    totals : whether the last row holds totals, and is to be left out.
    """
    path = Path(path)
    if not path.exists():
        raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), str(path))
    with naming(path):
        try:
            return _read(path, TextOptions(delimiter, decimal, header, skip_rows, encoding, quotes, totals))
        except pa.ArrowException as error:
            raise ValueError(str(error)) from error


def read_tables(names: Sequence[PathLike], memory_limit: int | None = None, **options: Any) -> Table:
    """One file that is small beside the memory, as `read_table` reads it. Anything else as shards, read on demand."""
    return ShardTable(names) if _are_shards(names, memory_limit) else read_table(names[0], **options)


def input_files(names: Sequence[PathLike], memory_limit: int | None = None) -> list[Path]:
    """The files that `read_tables` would read."""
    return find_shards(names) if _are_shards(names, memory_limit) else [Path(names[0])]


def _are_shards(names: Sequence[PathLike], memory_limit: int | None) -> bool:
    path = Path(names[0])
    if len(names) > 1 or not path.exists():
        return len(names) > 1 or glob.escape(str(path)) != str(path)
    if path.suffix.lower() not in SHARD_FORMATS:
        return path.is_dir()
    size = sum(file.stat().st_size for file in (path.rglob("*") if path.is_dir() else [path]))
    return size > max(_ALWAYS_WHOLE_BYTES, room_for_files(memory_limit))


def as_table(source: Any) -> Table:
    """A table from a table, file names, a NumPy array, or anything that Arrow takes, such as a DataFrame."""
    if isinstance(source, Table):
        return source
    names = source if isinstance(source, list) else [source]
    if names and all(isinstance(name, str | os.PathLike) for name in names):
        return read_tables(names)
    if isinstance(source, np.ndarray | list):
        return ArrayTable(np.asarray(source))
    if hasattr(source, "to_frame"):
        source = source.to_frame()
    try:
        return _from_arrow(pa.table(source))
    except (pa.ArrowInvalid, pa.ArrowTypeError, OverflowError):
        if not hasattr(source, "iloc"):
            raise
        return _from_arrow(pa.table(_mixed_as_text(source)))


def _mixed_as_text(frame: Any) -> Any:
    """A DataFrame whose columns of several types are text, to be judged as the cells of a file are."""
    frame = frame.copy(deep=False)
    for name in frame.columns:
        try:
            pa.array(frame[name])
        except (pa.ArrowInvalid, pa.ArrowTypeError, OverflowError):
            frame[name] = frame[name].map(str, na_action="ignore")
    return frame


def _read(path: Path, options: TextOptions) -> Table:
    kind = format_of(path)
    if kind in PARQUET_FORMATS:
        return _from_arrow(_read_parquet(path), path)
    if not path.is_file():
        raise ValueError("it is a folder" if path.is_dir() else "it is not a regular file: save the data to one first")
    if kind == ".npy":
        return _read_array(path)
    if kind in _OTHER_FORMATS:
        raise ValueError(f"{kind} files are not read as tables: save the data as CSV, Parquet or .npy")
    return read_delimited(path, options)


def _read_parquet(path: Path) -> pa.Table:
    try:
        return pyarrow.parquet.read_table(path)
    except pa.ArrowInvalid as error:
        raise ValueError("it is damaged, or not a Parquet file") from error


def _read_array(path: Path) -> Table:
    try:
        # Mapping the file never unpickles anything.
        array = np.lib.format.open_memmap(path, mode="r")
    except ValueError as error:
        raise ValueError(f"it is damaged, or not a .npy file of numbers ({error})") from error
    if array.dtype.names and array.ndim == 1:
        return _from_arrow(pa.table({name: array[name] for name in array.dtype.names}), path)
    return ArrayTable(array, path)


def _from_arrow(cells: pa.Table, path: Path | None = None) -> Table:
    return ArrowTable(cells, cells.column_names, path)
