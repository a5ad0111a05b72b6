"""Several files of delimited text as one table, as Spark, Dask and warehouses export it."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import replace

import pyarrow as pa

from gpu_kmeans.files.errors import naming
from gpu_kmeans.files.paths import FilePath, files_in, format_of
from gpu_kmeans.tables.arrow_table import ArrowTable
from gpu_kmeans.tables.folders import PARTITION, partition_columns
from gpu_kmeans.tables.table import NoRowsError, Table, file_rows, some_names
from gpu_kmeans.tables.text.delimited import read_delimited
from gpu_kmeans.tables.text.options import TextOptions

TEXT_FORMATS = (".csv", ".tsv", ".txt")


def list_text_parts(folder: FilePath) -> list[FilePath]:
    """The text files in a folder, in order. A .txt file beside CSV files is a note, and not a part."""
    files = files_in(folder)
    tables = [path for path in files if format_of(path) in (".csv", ".tsv")]
    plain = [path for path in files if format_of(path) == ".txt" or re.fullmatch(r"part-[mr0-9-]+", path.stem)]
    return tables or plain


def read_text_parts(paths: Sequence[FilePath], options: TextOptions) -> Table:
    """The first file with rows settles the delimiter and the names, which the others must share or lack."""
    parts: dict[int, Table] = {}
    for number, path in enumerate(paths):
        with naming(path):
            try:
                parts[number] = _read_part(path, options, next(iter(parts.values()), None))
            except NoRowsError:
                continue
    if not parts:
        raise ValueError(f"{paths[0]}: it has no rows, and nor has any other part")
    first = next(iter(parts.values()))
    sizes = [parts[number].n_rows if number in parts else 0 for number in range(len(paths))]
    cells = pa.concat_tables(_cells(part, first) for part in parts.values())

    remarks = dict(first.remarks)
    partitions = partition_columns(paths)
    for key in (key for key in partitions[0] if key not in first.positions):
        texts = [str(own[key]) if own[key].is_valid else "" for own in partitions]
        remarks[cells.num_columns] = PARTITION
        cells = cells.append_column(key, pa.chunked_array(map(pa.repeat, texts, sizes)))
    header = first.header and [*first.header, *cells.column_names[len(first.names) :]]
    notes = [f"{paths[number]}: {note}" for number, part in parts.items() for note in part.notes]
    table = ArrowTable(
        cells, header, paths[0], notes, delimiter=first.delimiter, decimal=options.decimal, remarks=remarks
    )
    table.files = file_rows(paths, sizes)
    return table


def _read_part(path: FilePath, options: TextOptions, first: Table | None) -> Table:
    if first is None:
        return read_delimited(path, options)
    header = False if first.header is None else options.header
    part = read_delimited(path, replace(options, delimiter=first.delimiter, header=header))
    if len(part.names) != len(first.names) or (part.header is not None and set(part.names) != set(first.names)):
        raise ValueError(
            f"it has the columns {some_names(part.names)} where {first.path} has {some_names(first.names)}: "
            "name only the files of one table"
        )
    return part


def _cells(part: Table, first: Table) -> pa.Table:
    cells = part.to_arrow()
    return cells.rename_columns(first.names) if part.header is None else cells.select(first.names)
