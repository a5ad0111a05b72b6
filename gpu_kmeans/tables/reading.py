"""`read_table`: from a file name to a table."""

from __future__ import annotations

import errno
import glob
import io
import math
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import scipy.io
import scipy.sparse

from gpu_kmeans.backends.free_memory import room_for_files
from gpu_kmeans.files.errors import naming, unchanged
from gpu_kmeans.files.paths import PARQUET_FORMATS, PathLike, files_in, format_of, is_compressed, natural_sorted
from gpu_kmeans.tables.array_table import ArrayTable
from gpu_kmeans.tables.folders import check_no_log
from gpu_kmeans.tables.formats import MATRIX_MARKET_MAGIC, PARQUET_MAGIC, first_bytes, open_bytes
from gpu_kmeans.tables.frames import array_table, frame_table
from gpu_kmeans.tables.shards.finding import SHARD_FORMATS, find_shards, is_shard
from gpu_kmeans.tables.shards.parquet import read_parquet
from gpu_kmeans.tables.shards.shard_table import ShardTable
from gpu_kmeans.tables.table import Table
from gpu_kmeans.tables.text.delimited import read_delimited
from gpu_kmeans.tables.text.options import TextOptions
from gpu_kmeans.tables.text.parts import TEXT_FORMATS, list_text_parts, read_text_parts
from gpu_kmeans.tables.totals import settle_totals

_ALWAYS_WHOLE_BYTES = 1 << 22
_MOST_DENSE_BYTES = 1 << 28
_OTHER_FORMATS = (".xlsx", ".xls", ".ods", ".json", ".jsonl", ".ndjson", ".npz", ".pkl", ".png", ".jpg", ".jpeg")


def read_table(
    path: PathLike,
    *,
    delimiter: str | None = None,
    decimal: str | None = None,
    header: bool | None = None,
    header_rows: int | None = None,
    skip_rows: int = 0,
    encoding: str | None = None,
    quotes: bool | None = None,
    totals: bool | None = None,
) -> Table:
    """Read a `.npy` or MatrixMarket file, or a file or folder of Parquet or of delimited text, which may be compressed.

    The keywords concern text, and `totals` Parquet too. The reader works out those that are None, and where the file
    leaves one in doubt it raises a ValueError that names it.

    Parameters
    ----------
    path : str or path-like
        The file or folder.
    delimiter : str, optional
        One character, "tab", "space" for runs of spaces and tabs, or "none" for one column.
    decimal : {".", ","}, optional
        The decimal mark.
    header : bool, optional
        Whether the table's first line names its columns.
    header_rows : int, optional
        How many lines the header has.
    skip_rows : int, default=0
        Lines to pass over at the top of the file.
    encoding : str, optional
        Any text encoding that Python knows.
    quotes : bool, optional
        Whether double quotes enclose cells. With False they are plain text.
    totals : bool, optional
        Whether to leave out the rows that sum up others, or the last row if there are none.

    Returns
    -------
    table : Table
        For `segment`, `predict_table` or `choose_k_table`.
    """
    path = Path(path)
    if not path.exists():
        raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), str(path))
    options = TextOptions(delimiter, decimal, header, skip_rows, encoding, quotes, totals, header_rows)
    if parts := _text_parts([path]):
        return read_text_parts(parts, options)
    with naming(path), unchanged(path):
        try:
            return _read(path, options)
        except pa.ArrowException as error:
            raise ValueError(str(error)) from error


def read_tables(names: Sequence[PathLike], memory_limit: int | None = None, **options: Any) -> Table:
    """Text, or one file that is small beside the memory, is read whole. Anything else is shards, read on demand."""
    if parts := _text_parts(names):
        return read_text_parts(parts, TextOptions(**options))
    return ShardTable(names) if _are_shards(names, memory_limit) else read_table(names[0], **options)


def input_files(names: Sequence[PathLike], memory_limit: int | None = None) -> list[Path]:
    """The files that `read_tables` would read."""
    return _text_parts(names) or (find_shards(names) if _are_shards(names, memory_limit) else [Path(names[0])])


def gathered_formats(names: Sequence[PathLike]) -> Sequence[str]:
    """The formats of the files that would join this input, were they put in one of its folders."""
    return (*SHARD_FORMATS, *TEXT_FORMATS) if _text_parts(names) else SHARD_FORMATS


def _text_parts(names: Sequence[PathLike]) -> list[Path]:
    """The files of a folder, a glob or a list, if they are all text. Otherwise none."""
    if len(names) == 1 and os.path.exists(names[0]) and not os.path.isdir(names[0]):
        return []
    parts = []
    for path in (Path(name).expanduser() for name in names):
        if path.is_dir():
            binary = format_of(path) in PARQUET_FORMATS or any(map(is_shard, files_in(path)))
            found = [] if binary else list_text_parts(path)
        else:
            found = [path] if path.exists() else natural_sorted(map(Path, glob.glob(str(path), recursive=True)))
            found = [each for each in found if each == path or not each.name.startswith("_")]  # such as _SUCCESS
        if not found or any(is_shard(each) or not each.is_file() for each in found):
            return []
        parts += found
    check_no_log(parts)
    return parts


def _are_shards(names: Sequence[PathLike], memory_limit: int | None) -> bool:
    path = Path(names[0])
    if len(names) > 1 or not path.exists():
        return len(names) > 1 or glob.escape(str(path)) != str(path)
    if not is_shard(path):
        return path.is_dir()
    size = sum(file.stat().st_size for file in (path.rglob("*") if path.is_dir() else [path]))
    return size > max(_ALWAYS_WHOLE_BYTES, room_for_files(memory_limit))


def as_table(source: Any, totals: bool | None = None) -> Table:
    """A table from a table, file names, a NumPy array, or anything that Arrow takes, such as a DataFrame.

    `totals` is as for `read_table`. A `Table` has been through it already, and an array is taken as it is.
    """
    if isinstance(source, Table):
        return source
    names = source if isinstance(source, list) else [source]
    if names and all(isinstance(name, str | os.PathLike) for name in names):
        return read_tables(names, totals=totals)
    if isinstance(source, np.ndarray | list | tuple):
        return array_table(source)
    return settle_totals(frame_table(source), totals)


def _read(path: Path, options: TextOptions) -> Table:
    kind = format_of(path)
    if path.is_dir():
        # Hive gives its files no extension.
        files = [each for each in files_in(path) if kind in PARQUET_FORMATS or format_of(each) in PARQUET_FORMATS]
        if not files:
            raise ValueError("it is a folder with no Parquet or CSV files")
        check_no_log(files)
        return settle_totals(read_parquet(files, path), options.totals)
    if not path.is_file():
        raise ValueError("it is not a regular file: save the data to one first")
    if kind in PARQUET_FORMATS:
        return settle_totals(read_parquet([path], path), options.totals)
    if path.suffix.lower() == ".npy":
        return _read_array(path)
    if kind in _OTHER_FORMATS:
        raise ValueError(f"{kind} files are not read as tables: save the data as CSV, Parquet or .npy")
    head = first_bytes(path)
    if head.startswith(PARQUET_MAGIC + b"\x15") and not is_compressed(path):  # The byte opens a page's header.
        return settle_totals(read_parquet([path], path), options.totals)
    return _read_matrix_market(path) if head.lower().startswith(MATRIX_MARKET_MAGIC) else read_delimited(path, options)


def _read_matrix_market(path: Path) -> Table:
    with open_bytes(path) as stream:
        matrix = scipy.io.mmread(io.BytesIO(stream.read()))
    if not scipy.sparse.issparse(matrix):
        return ArrayTable(matrix, path)
    if math.prod(matrix.shape) * matrix.dtype.itemsize > max(_MOST_DENSE_BYTES, room_for_files(None)):
        raise ValueError(
            f"its {matrix.shape[0]:,} x {matrix.shape[1]:,} sparse matrix is too large for a table, which is dense: "
            "in Python, pass scipy.io.mmread(path).tocsr() to an estimator"
        )
    return ArrayTable(matrix.toarray(), path)


def _read_array(path: Path) -> Table:
    try:
        # Mapping the file checks its size, and never unpickles anything.
        array = np.lib.format.open_memmap(path, mode="r")
    except ValueError as error:
        raise ValueError(f"it is damaged, or not a .npy file of numbers ({error})") from error
    # The mapping is not read: that would follow later writes, and end the process if the file shrank.
    if array.dtype.names is None and _are_shards([path], None):
        return ShardTable(path)
    return array_table(np.load(path), path)
