"""Writing a table's rows with results beside them."""

from __future__ import annotations

import json
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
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
    FilePath,
    PathLike,
    as_path,
    atomic_output,
    check_distinct,
    check_outputs,
    compression_of,
    format_of,
)
from gpu_kmeans.files.remote import RemotePath
from gpu_kmeans.tables.table import EMPTY, Table, distinct_names
from gpu_kmeans.tables.text.writing import write_header, write_rows

_TEXT_DELIMITERS = {".csv": ",", ".tsv": "\t", ".txt": "\t"}
_BINARY_FORMATS = (".npy", ".xlsx", *PARQUET_FORMATS)
_N_RESULTS = 2  # the cluster and the distance


def check_table_output(path: PathLike, inputs: Iterable[PathLike | None] = ()) -> None:
    """Raise now the ValueError that writing to `path` would raise after the work."""
    check_outputs([path], inputs)
    _check_format(as_path(path))


def _check_format(path: FilePath) -> None:
    kind = format_of(path) if compression_of(path) else None
    if kind not in _TEXT_DELIMITERS and path.suffix.lower() not in (*_TEXT_DELIMITERS, *_BINARY_FORMATS):
        raise ValueError(
            f"cannot write {path}: the name must end in .csv, .tsv, .txt, .csv.gz, .xlsx, .parquet or .npy"
        )


def check_table_fits(path: PathLike, table: Table, keep: Sequence[str] | None = None) -> None:
    """Raise now the ValueError for results that the format of `path` cannot hold."""
    path = as_path(path)
    kind = format_of(path)
    if kind == ".npy" and keep:
        raise ValueError(f"cannot write {path}: a .npy file holds the labels alone, so --keep does not go with it")
    if kind == ".xlsx":
        from gpu_kmeans.tables.workbooks.writing import check_sheet_size  # XlsxWriter is slow to import

        sizes = [rows.stop - rows.start for _, rows in table.files if "{}" in str(path)]
        try:
            check_sheet_size(max(sizes, default=table.n_rows), len(table.names if keep is None else keep) + _N_RESULTS)
        except ValueError as error:
            raise ValueError(f"cannot write {path}: {error}") from None


def check_results_output(path: PathLike, files: Sequence[FilePath], others: Sequence[PathLike] = ()) -> list[FilePath]:
    """`check_table_output` for the results of a table's `files`. With {} in the name, each file has its own."""
    path = as_path(path)
    targets = [_with_stem(path, stem) for stem in _stems(files) if "{}" in str(path)] or [path]
    check_distinct(*targets)
    check_outputs(targets, [*files, *others])
    for target in targets:
        _check_format(target)
    return targets


def _with_stem(path: FilePath, stem: str) -> FilePath:
    if isinstance(path, RemotePath):
        return path.with_key(path.url.key.replace("{}", stem))
    return Path(str(path).replace("{}", stem))


def _stems(files: Sequence[FilePath]) -> list[str]:
    """Where stems repeat, as in Hive's folders, each comes after the folders that tell the files apart."""
    stems = [file.stem for file in files]
    if len(set(stems)) == len(stems):
        return stems
    paths = [Path("/", file.url.key) if isinstance(file, RemotePath) else Path(os.path.abspath(file)) for file in files]
    shared = os.path.commonpath([path.parent for path in paths])
    return ["_".join([*path.parent.relative_to(shared).parts, path.stem]) for path in paths]


def write_table(
    path: PathLike,
    table: Table,
    results: Mapping[str, pa.Array],
    numeric: Sequence[str] = (),
    keep: Sequence[str] | None = None,
) -> None:
    """Write the table's rows followed by the result columns, in the format that the name asks for.

    `keep` names the table's columns to write, in order, where that is not all of them.
    A `.npy` file gets the first result alone, with -1 for a null, or without results the table's numbers.
    Parquet gets the `numeric` columns as numbers where they were read from text and no cell would be lost.
    A name with {} gives a file for each of the table's own, whose stem goes there.
    """
    targets = check_results_output(path, table.paths)
    check_table_fits(path, table, keep)
    runs = [rows for _, rows in table.files] if len(targets) > 1 else [slice(0, table.n_rows)]
    kind = format_of(targets[0])
    names = table.names if keep is None else tuple(dict.fromkeys(keep))
    header = [(table.header or table.names)[table.positions[name]] for name in names]
    header += distinct_names([*names, *results])[len(names) :]
    for target, rows in zip(targets, runs, strict=True):
        own = {name: result[rows] for name, result in results.items()}
        labelled = partial(_labelled, table, rows, names, own)
        with atomic_output(target) as temporary:
            if kind == ".npy":
                with temporary.open("wb") as stream:
                    np.save(stream, _as_array(table, own)[:])
            elif kind in PARQUET_FORMATS:
                _write_parquet(temporary, labelled(dict.fromkeys(numeric if table.delimiter else (), _as_numbers)))
            elif kind == ".xlsx":
                from gpu_kmeans.tables.workbooks.writing import numbers_or_text, write_sheet

                with temporary.open("wb") as stream:
                    write_sheet(stream, header, labelled(dict.fromkeys(_untyped_numbers(table), numbers_or_text)))
            else:
                # A .csv goes back to the spreadsheet that the input came from, which expects the same delimiter.
                semicolons = table.delimiter == ";" or (table.decimal == "," and table.delimiter != ",")
                delimiter = ";" if kind == ".csv" and semicolons else _TEXT_DELIMITERS[kind]
                with pa.output_stream(temporary, compression=compression_of(target)) as stream:
                    write_header(stream, header, delimiter)
                    for part in labelled({}):
                        write_rows(stream, part, table.decimal, delimiter)


def _labelled(
    table: Table,
    rows: slice,
    names: Sequence[str],
    results: Mapping[str, pa.Array],
    converters: Mapping[str, Callable[[Table, str], pa.Array]],
) -> Iterator[pa.Table]:
    """The named columns with the results beside them, a part at a time. An empty shard still gives its columns."""
    if not names:
        yield pa.table(dict(results))
        return
    all_names, done = list(distinct_names([*names, *results])), 0
    for part in table.parts(rows if rows.start < rows.stop else slice(0, 1), None if names == table.names else names):
        cells, count = part.to_arrow(), min(part.n_rows, rows.stop - rows.start)
        columns = [converters[name](part, name) if name in converters else cells.column(name) for name in names]
        beside = [result[done : done + count] for result in results.values()]
        yield pa.table([*(column[:count] for column in columns), *beside], names=all_names, metadata=_metadata(part))
        done += count


def _untyped_numbers(table: Table) -> list[str]:
    """The columns of numbers that are text only because their file has no types, or because a few cells are words."""
    untyped = table.names if table.delimiter else getattr(table, "mixed", ())
    return [name for name in untyped if table.column(name).width == 1]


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
