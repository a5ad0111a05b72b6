"""`read_table`: from a file name to a table."""

from __future__ import annotations

import errno
import io
import math
import os
from collections.abc import Sequence
from contextlib import nullcontext
from typing import Any

import numpy as np
import pyarrow as pa
import scipy.io
import scipy.sparse

from gpu_kmeans.backends.free_memory import room_for_files
from gpu_kmeans.files.errors import naming, unchanged
from gpu_kmeans.files.npy import read_npy_header
from gpu_kmeans.files.paths import (
    PARQUET_FORMATS,
    FilePath,
    PathLike,
    as_path,
    files_in,
    format_of,
    glob_matches,
    is_compressed,
    is_glob,
    is_name,
)
from gpu_kmeans.files.remote import read_whole_ahead
from gpu_kmeans.tables.array_names import split_name
from gpu_kmeans.tables.array_table import ArrayTable
from gpu_kmeans.tables.folders import check_no_log
from gpu_kmeans.tables.formats import MATRIX_MARKET_MAGIC, PARQUET_MAGIC, first_bytes, open_bytes
from gpu_kmeans.tables.frames import array_table, frame_table
from gpu_kmeans.tables.json_lines import read_json_lines
from gpu_kmeans.tables.shards import npz
from gpu_kmeans.tables.shards.columnar import read_columnar
from gpu_kmeans.tables.shards.finding import MAIN_FORMATS, find_shards, is_shard, shards_among
from gpu_kmeans.tables.shards.opening import open_array
from gpu_kmeans.tables.shards.shard_table import ShardTable
from gpu_kmeans.tables.suffixes import (
    JSON_FORMATS,
    SHARD_FORMATS,
    WORKBOOK_FORMATS,
    is_columnar,
    refuse_pickle,
    shard_format,
)
from gpu_kmeans.tables.table import Table
from gpu_kmeans.tables.text.delimited import read_delimited
from gpu_kmeans.tables.text.options import TextOptions
from gpu_kmeans.tables.text.parts import TEXT_FORMATS, list_text_parts, read_text_parts
from gpu_kmeans.tables.totals import settle_totals

_ALWAYS_WHOLE_BYTES = 1 << 22
_MOST_DENSE_BYTES = 1 << 28
_OTHER_FORMATS = (".png", ".jpg", ".jpeg")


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
    sheet: str | int | None = None,
) -> Table:
    """Read delimited text, a workbook, JSON Lines, Parquet, Arrow, MatrixMarket or a file of arrays as a table.

    The keywords concern text. Those about the header concern workbooks too, and `totals` any named columns. The
    reader works out those that are None, and where the file leaves one in doubt it raises a ValueError that names it.

    Parameters
    ----------
    path : str or path-like
        The file or URL, or a folder of text, JSON Lines, Parquet or Arrow. `FILE:NAME` picks an array or a sheet.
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
    sheet : str or int, optional
        A workbook's sheet, by its name or its position from 1. Needed if several have cells.

    Returns
    -------
    table : Table
        For `segment`, `predict_table` or `choose_k_table`.
    """
    given = as_path(path)
    path, name = split_name(given)
    if not path.exists():
        raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), str(path))
    options = TextOptions(delimiter, decimal, header, skip_rows, encoding, quotes, totals, header_rows)
    _check_sheet(given, sheet)
    if parts := _text_parts([path]):
        return _read_parts(parts, options)
    if path.is_file() and shard_format(path) and not is_columnar(path):
        return _read_array(path, name, given)
    read_whole_ahead([path])
    with naming(path), unchanged(path):
        try:
            return _read(path, options, name if sheet is None else sheet)
        except pa.ArrowException as error:
            raise ValueError(str(error)) from error


def read_tables(
    names: Sequence[PathLike], memory_limit: int | None = None, sheet: str | int | None = None, **options: Any
) -> Table:
    """Text, or one file that is small beside the memory, is read whole. Anything else is shards, read on demand."""
    names = list(map(as_path, names))
    _check_sheet(as_path(names[0]), sheet)
    if parts := _text_parts(names):
        return _read_parts(parts, TextOptions(**options))
    return ShardTable(names) if _are_shards(names, memory_limit) else read_table(names[0], sheet=sheet, **options)


def input_files(names: Sequence[PathLike], memory_limit: int | None = None) -> list[FilePath]:
    """The files that `read_tables` would read."""
    if parts := _text_parts(names):
        return parts
    return find_shards(names) if _are_shards(names, memory_limit) else [split_name(names[0])[0]]


def gathered_formats(names: Sequence[PathLike]) -> Sequence[str]:
    """The formats of the files that would join this input or take its place, were they put in one of its folders."""
    main = [suffix for name in MAIN_FORMATS for suffix in SHARD_FORMATS[name]]
    files = input_files(names)
    if shard_format(files[0]) in MAIN_FORMATS:
        return main
    return [*main, *TEXT_FORMATS, format_of(files[0])]


def _check_sheet(name: FilePath, sheet: str | int | None) -> None:
    file, own = split_name(name)
    if sheet is not None and format_of(file) not in WORKBOOK_FORMATS:
        raise ValueError(f"{name}: --sheet is for workbooks, such as .xlsx")
    if sheet is not None and own is not None:
        raise ValueError(f"{name}: name the sheet after the colon or with --sheet, not both")


def _read_parts(parts: Sequence[FilePath], options: TextOptions) -> Table:
    for path in parts:
        with naming(path):
            refuse_pickle(path)
            if format_of(path) in WORKBOOK_FORMATS:
                raise ValueError("a workbook is read alone, and by its full name")
    read_whole_ahead(parts)
    if all(format_of(path) in JSON_FORMATS for path in parts):
        with naming(parts[0]) if len(parts) == 1 else nullcontext():
            return settle_totals(read_json_lines(parts), options.totals)
    return read_text_parts(parts, options)


def _text_parts(names: Sequence[PathLike]) -> list[FilePath]:
    """The files of a folder, a glob or a list, if they are all text or JSON Lines. Otherwise none."""
    paths = [as_path(name).expanduser() for name in names]
    if len(paths) == 1 and paths[0].exists() and not paths[0].is_dir():
        return []
    parts = []
    for path in paths:
        if path.is_dir():
            found = _text_in(path)
        else:
            found = [path] if path.exists() else glob_matches(path)
            found = [each for each in found if each == path or not each.name.startswith("_")]  # such as _SUCCESS
        if not found or any(is_shard(each) or not each.is_file() for each in found):
            return []
        parts += found
    check_no_log(parts)
    return parts


def _text_in(folder: FilePath) -> list[FilePath]:
    """A folder stands for its `.npy` or Parquet, else its delimited text, else its other shards, else its JSON."""
    files = files_in(folder)
    shards = shards_among(files)
    if format_of(folder) in PARQUET_FORMATS or (shards and shard_format(shards[0]) in MAIN_FORMATS):
        return []
    if (text := list_text_parts(folder)) or shards:
        return text
    # A .json file beside the others is a note.
    lines = [path for path in files if format_of(path) in JSON_FORMATS]
    return [path for path in lines if format_of(path) != ".json"] or lines


def _are_shards(names: Sequence[PathLike], memory_limit: int | None) -> bool:
    path = split_name(names[0])[0]
    if len(names) > 1 or not path.exists():
        return len(names) > 1 or is_glob(path)
    if not is_shard(path):
        return path.is_dir()
    size = sum(file.stat().st_size for file in (path.rglob("*") if path.is_dir() else [path]))
    return _is_large(size, memory_limit)


def _is_large(n_bytes: int, memory_limit: int | None) -> bool:
    return n_bytes > max(_ALWAYS_WHOLE_BYTES, room_for_files(memory_limit))


def as_table(source: Any, totals: bool | None = None, sheet: str | int | None = None) -> Table:
    """A table from a table, file names, a NumPy array, or anything that Arrow takes, such as a DataFrame.

    `totals` and `sheet` are as for `read_table`, which a `Table` has been through. An array is taken as it is.
    """
    if isinstance(source, Table):
        return source
    names = source if isinstance(source, list) else [source]
    if names and all(map(is_name, names)):
        return read_tables(names, sheet=sheet, totals=totals)
    if isinstance(source, np.ndarray | list | tuple):
        return array_table(source)
    return settle_totals(frame_table(source), totals)


def _read(path: FilePath, options: TextOptions, sheet: str | int | None) -> Table:
    kind = format_of(path)
    if path.is_dir():
        # Hive gives its files no extension.
        files = files_in(path)
        if kind not in PARQUET_FORMATS:
            files = list(filter(is_columnar, shards_among(files)))
        if not files:
            raise ValueError("it is a folder with no Parquet or CSV files, nor Arrow or JSON Lines")
        check_no_log(files)
        read_whole_ahead(files)
        return settle_totals(read_columnar(files, path), options.totals)
    if not path.is_file():
        raise ValueError("it is not a regular file: save the data to one first")
    refuse_pickle(path)
    if is_columnar(path):
        return settle_totals(read_columnar([path], path), options.totals)
    if kind in JSON_FORMATS:
        return settle_totals(read_json_lines([path]), options.totals)
    if kind in WORKBOOK_FORMATS:
        from gpu_kmeans.tables.workbooks.reading import read_sheet  # few runs need its library

        return read_sheet(path, sheet, options)
    if kind in _OTHER_FORMATS:
        raise ValueError(f"{kind} files are not read as tables: save the data as CSV, Parquet or .npy")
    head = first_bytes(path)
    if head.startswith(PARQUET_MAGIC + b"\x15") and not is_compressed(path):  # The byte opens a page's header.
        return settle_totals(read_columnar([path], path), options.totals)
    return _read_matrix_market(path) if head.lower().startswith(MATRIX_MARKET_MAGIC) else read_delimited(path, options)


def _read_matrix_market(path: FilePath) -> Table:
    with open_bytes(path) as stream:
        matrix = scipy.io.mmread(io.BytesIO(stream.read()))
    return ArrayTable(_dense(matrix, "scipy.io.mmread(path).tocsr()"), path)


def _dense(matrix: Any, for_estimator: str) -> np.ndarray:
    if not scipy.sparse.issparse(matrix):
        return matrix
    if math.prod(matrix.shape) * matrix.dtype.itemsize > max(_MOST_DENSE_BYTES, room_for_files(None)):
        raise ValueError(
            f"its {matrix.shape[0]:,} x {matrix.shape[-1]:,} sparse matrix is too large for a table, which is dense: "
            f"in Python, pass {for_estimator} to an estimator"
        )
    return matrix.toarray()


def _read_array(path: FilePath, name: str | None, given: FilePath) -> Table:
    """An array whole, or as a shard if it is large. `given` is both of the others, as FILE:NAME."""
    with naming(path), unchanged(path):
        if shard_format(path) == ".npy" and (_is_structured(path) or not _are_shards([path], None)):
            read_whole_ahead([path])
            with path.open("rb") as file:
                return array_table(np.load(file), path)
        if npz.is_sparse(path, name):
            return ArrayTable(_dense(npz.read_sparse(path), "its name"), path)
        if shard_format(path) == ".npz" and not _are_shards([path], None):
            return array_table(npz.read_array(path, name), path)
    shard = open_array(path, name)
    if _is_large(shard.nbytes, None):
        return ShardTable(given)
    shard.check_exact()
    rows = shard[:]
    with naming(path):
        return ArrayTable(rows, path)


def _is_structured(path: FilePath) -> bool:
    try:
        with path.open("rb") as file:
            shape, _, dtype = read_npy_header(file)
            if dtype.hasobject:
                raise ValueError("it holds Python objects")
            if path.stat().st_size < file.tell() + math.prod(shape) * dtype.itemsize:  # before memory is taken for it
                raise ValueError(f"it is cut short for its shape {shape}")
    except ValueError as error:
        raise ValueError(f"it is damaged, or not a .npy file of numbers ({error})") from error
    return dtype.names is not None
