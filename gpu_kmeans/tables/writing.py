"""Writing a table's rows with results beside them."""

from __future__ import annotations

import csv
import io
import json
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import chain
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet

from gpu_kmeans.files.paths import (
    PARQUET_FORMATS,
    PathLike,
    atomic_output,
    check_distinct,
    check_output,
    compression_of,
    format_of,
)
from gpu_kmeans.tables.numbers import bytes_of, holds_any
from gpu_kmeans.tables.table import EMPTY, Table, distinct_names

_TEXT_DELIMITERS = {".csv": ",", ".tsv": "\t", ".txt": "\t"}
# Text is made a piece at a time on each core. Every column of a piece costs a few calls from Python.
_PIECE_CELLS, _LEAST_PIECE_ROWS = 1 << 19, 4096
_FORMULA = r"^(\s*[=@]|\s*[+-].|[\t\r])"
_SIGNED_NUMBER = r"^ *[+-] ?[$€£¥₹]?[0-9.,][0-9.,'\x{a0}\x{202f}]*( [0-9]{3}[0-9.,]*)*([eE][+-]?[0-9]+)? *[%€]? *$"


def check_table_output(path: PathLike, inputs: Iterable[PathLike | None] = ()) -> None:
    """Raise now the ValueError that writing to `path` would raise after the work."""
    check_output(path, inputs)
    kind = format_of(Path(path)) if compression_of(Path(path)) else None
    if kind not in _TEXT_DELIMITERS and Path(path).suffix.lower() not in (*_TEXT_DELIMITERS, ".npy", *PARQUET_FORMATS):
        raise ValueError(f"cannot write {path}: the name must end in .csv, .tsv, .txt, .csv.gz, .parquet or .npy")


def check_results_output(path: PathLike, files: Sequence[Path], others: Sequence[PathLike] = ()) -> list[Path]:
    """`check_table_output` for the results of a table's `files`. With {} in the name, each file has its own."""
    targets = [Path(str(path).replace("{}", stem)) for stem in _stems(files) if "{}" in str(path)] or [Path(path)]
    check_distinct(*targets)
    check_table_output(targets[0], [*files, *others])
    # The rest are looked up and not compared with every input, of which there can be thousands.
    inputs = {Path(file).resolve() for file in (*files, *others)}
    for target in targets[1:]:
        check_table_output(target, inputs & {target.resolve()})
    return targets


def _stems(files: Sequence[Path]) -> list[str]:
    """Where stems repeat, as in Hive's folders, each comes after the folders that tell the files apart."""
    stems = [file.stem for file in files]
    if len(set(stems)) == len(stems):
        return stems
    paths = [Path(os.path.abspath(file)) for file in files]
    shared = os.path.commonpath([path.parent for path in paths])
    return ["_".join([*path.parent.relative_to(shared).parts, path.stem]) for path in paths]


def write_table(path: PathLike, table: Table, results: Mapping[str, pa.Array], numeric: Sequence[str] = ()) -> None:
    """Write the table's rows followed by the result columns, in the format that the name asks for.

    A `.npy` file gets the first result alone, with -1 for a null, or without results the table's numbers.
    Parquet gets the `numeric` columns as numbers where they were read from text and no cell would be lost.
    A name with {} gives a file for each of the table's own, whose stem goes there.
    """
    targets = check_results_output(path, table.paths)
    runs = [rows for _, rows in table.files] if len(targets) > 1 else [slice(0, table.n_rows)]
    kind = format_of(targets[0])
    for target, rows in zip(targets, runs, strict=True):
        own = {name: result[rows] for name, result in results.items()}
        with atomic_output(target) as temporary:
            if kind == ".npy":
                with temporary.open("wb") as stream:
                    np.save(stream, _as_array(table, own)[:])
            elif kind in PARQUET_FORMATS:
                _write_parquet(temporary, _labelled(table, rows, own, numeric if table.delimiter else ()))
            else:
                # A .csv goes back to the spreadsheet that the input came from, which expects the same delimiter.
                semicolons = table.delimiter == ";" or (table.decimal == "," and table.delimiter != ",")
                delimiter = ";" if kind == ".csv" and semicolons else _TEXT_DELIMITERS[kind]
                names = distinct_names([*table.names, *results])
                header = [*(table.header or table.names), *names[len(table.names) :]]
                with pa.output_stream(temporary, compression=compression_of(target)) as stream:
                    _write_header(stream, header, delimiter)
                    for part in _labelled(table, rows, own, ()):
                        _write_text(stream, part, table.decimal, delimiter)


def _labelled(table: Table, rows: slice, results: Mapping[str, pa.Array], numeric: Sequence[str]) -> Iterator[pa.Table]:
    """The rows with their results beside them, a part at a time. An empty shard still gives its columns."""
    names, done = list(distinct_names([*table.names, *results])), 0
    for part in table.parts(rows if rows.start < rows.stop else slice(0, 1)):
        columns, count = part.to_arrow().columns, min(part.n_rows, rows.stop - rows.start)
        for name in numeric:
            columns[table.positions[name]] = _as_numbers(part, name)
        beside = [result[done : done + count] for result in results.values()]
        yield pa.table([*(column[:count] for column in columns), *beside], names=names, metadata=_metadata(part))
        done += count


def _write_parquet(path: Path, parts: Iterator[pa.Table]) -> None:
    first = next(parts)
    # Measurements seldom repeat, and trying a dictionary on them made writing four to six times as slow.
    repeating = [field.name for field in first.schema if not pa.types.is_floating(field.type)]
    with pyarrow.parquet.ParquetWriter(path, first.schema, use_dictionary=repeating) as writer:
        for part in chain([first], parts):
            writer.write_table(part)


def _as_array(table: Table, results: Mapping[str, pa.Array]) -> np.ndarray:
    if results:
        return next(iter(results.values())).fill_null(-1).to_numpy()
    return table.matrix([name for name in table.names if table.column(name).width and table.column(name) != EMPTY])


def _metadata(table: Table) -> dict[bytes, bytes]:
    """The input's metadata, from which pandas restores its index and types."""
    schema = table.to_arrow().schema
    metadata = dict(schema.metadata or {})
    if schema.pandas_metadata:
        # The results' names are text, whatever type the other names had.
        metadata[b"pandas"] = json.dumps(schema.pandas_metadata | {"column_indexes": []}).encode()
    return metadata


def _as_numbers(table: Table, name: str) -> pa.ChunkedArray:
    cells = table.to_arrow().column(name)
    if table.column(name).width > 1:
        return cells
    numbers = table.matrix([name])[:, 0]
    # Beyond this a float64 rounds whole numbers, which matters where every digit was written.
    rounded = pc.any(pc.invert(pc.match_substring_regex(cells.filter(np.abs(numbers) >= 2**53), "[eE]"))).as_py()
    return pa.chunked_array([numbers]) if np.isfinite(numbers).all() and not rounded else cells


def _as_text(column: pa.ChunkedArray, decimal: str) -> pa.ChunkedArray:
    kind = column.type
    if pa.types.is_floating(kind):
        digits = column.cast(pa.float32() if kind.bit_width == 16 else kind).cast(pa.string())
        return digits if decimal == "." else pc.replace_substring(digits, ".", decimal)
    if pa.types.is_integer(kind):
        return column.cast(pa.string())
    unspelled = pa.types.is_nested(kind) or pa.types.is_binary(kind) or pa.types.is_duration(kind)
    if unspelled or isinstance(kind, pa.BaseExtensionType):
        chunks = [[None if cell is None else str(cell) for cell in chunk.to_pylist()] for chunk in column.chunks]
        column = pa.chunked_array(chunks, pa.string())
    return _defused(column.cast(pa.string()))


def _defused(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    """Put an apostrophe before text that a spreadsheet would run as a formula. Signed numbers are left alone."""
    if not any(map(_may_hold_formula, cells.chunks)):
        return cells
    formula = pc.and_not(pc.match_substring_regex(cells, _FORMULA), pc.match_substring_regex(cells, _SIGNED_NUMBER))
    if not pc.any(formula).as_py():
        return cells
    return pc.if_else(formula, pc.binary_join_element_wise("'", cells, ""), cells)


def _may_hold_formula(cells: pa.Array) -> bool:
    """Whether the bytes alone fail to rule one out. They spare a column of plain numbers the regular expressions."""
    text, edges = bytes_of(cells)
    if not len(text):
        return False
    starts = edges[:-1][edges[:-1] < edges[1:]]
    first = text[starts]
    n_signed = np.count_nonzero(first == ord("-"))
    if ((first <= ord(" ")) | (first == ord("+")) | (first == ord("=")) | (first == ord("@"))).any():
        return True
    only_numbers = text.min() >= ord("-") and text.max() <= ord("9") and not (text == ord("/")).any()
    return bool(n_signed) and not (only_numbers and np.count_nonzero(text == ord("-")) == n_signed)


def _write_header(stream: pa.NativeFile, header: list[str], delimiter: str) -> None:
    line = io.StringIO()
    csv.writer(line, delimiter=delimiter).writerow(_defused(pa.chunked_array([header])).to_pylist())
    stream.write(line.getvalue().removesuffix("\r\n").encode() + b"\n")


def _write_text(stream: pa.NativeFile, rows: pa.Table, decimal: str, delimiter: str) -> None:
    step = max(_LEAST_PIECE_ROWS, _PIECE_CELLS // rows.num_columns)
    starts, n_threads = range(0, rows.num_rows, step), pa.cpu_count()
    with ThreadPoolExecutor(n_threads) as pool:
        for turn in range(0, len(starts), n_threads):
            pieces = [rows[start : start + step] for start in starts[turn : turn + n_threads]]
            for lines in pool.map(partial(_as_lines, decimal=decimal, delimiter=delimiter), pieces):
                stream.write(lines)


def _as_lines(rows: pa.Table, decimal: str, delimiter: str) -> pa.Buffer:
    columns = [_as_text(cells, decimal) for cells in rows.columns]
    # Arrow quotes every text cell or none, so quote only the pieces that need it.
    special = f'"\r\n{delimiter}'.encode()
    needs_quotes = any(holds_any(chunk, special) for column in columns for chunk in column.chunks)
    options = pyarrow.csv.WriteOptions(
        include_header=False, delimiter=delimiter, quoting_style="needed" if needs_quotes else "none"
    )
    lines = pa.BufferOutputStream()
    pyarrow.csv.write_csv(pa.table(columns, names=rows.column_names), lines, options)
    return lines.getvalue()
