"""Writing a table's rows with results beside them."""

from __future__ import annotations

import json
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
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
from gpu_kmeans.tables.table import EMPTY, Table, distinct_names
from gpu_kmeans.tables.text.writing import write_header, write_rows

_TEXT_DELIMITERS = {".csv": ",", ".tsv": "\t", ".txt": "\t"}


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
                    write_header(stream, header, delimiter)
                    for part in _labelled(table, rows, own, ()):
                        write_rows(stream, part, table.decimal, delimiter)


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
