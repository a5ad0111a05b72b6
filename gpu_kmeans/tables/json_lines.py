"""JSON Lines: an object on each line, parsed by Arrow."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from contextlib import nullcontext, suppress

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json

from gpu_kmeans.files.errors import naming
from gpu_kmeans.files.paths import FilePath, format_of
from gpu_kmeans.tables.arrow_table import ArrowTable
from gpu_kmeans.tables.formats import open_bytes
from gpu_kmeans.tables.table import file_rows, quoted
from gpu_kmeans.tables.vectors import is_vector

_BLOCK_BYTES = 4 << 20  # A line must fit in a block.
_HEAD_BYTES = 1 << 16
_LINE_START = re.compile(rb"\n\{")
_CURE = "save it with DataFrame.to_json(orient='records', lines=True), or as Parquet"


def read_json_lines(paths: Sequence[FilePath]) -> ArrowTable:
    """One file or several as a table. A key that a line lacks is a missing value."""
    parts = []
    for path in paths:
        with naming(path) if len(paths) > 1 else nullcontext():
            parts.append(_read_file(path))
    if len(parts) == 1 and len(parts[0]) == 1 and format_of(paths[0]) == ".json":
        raise ValueError(f"it is one JSON document, and not JSON Lines: {_CURE}")
    try:
        cells = pa.concat_tables(parts, promote_options="permissive")
    except pa.ArrowException as error:
        raise ValueError(f"the files' columns do not go together ({error})") from error
    table = ArrowTable(cells, cells.column_names, paths[0])
    table.files = file_rows(paths, list(map(len, parts)))
    return table


def _read_file(path: FilePath) -> pa.Table:
    with open_bytes(path) as stream:
        content = stream.read()
    if not content or content.isspace():
        return pa.table({})
    # Arrow takes text such as "2024-01-31" for a time, and would write it back otherwise. The first lines show
    # nearly all such keys, so that the whole file is seldom parsed again.
    next_line = _LINE_START.search(content, _HEAD_BYTES)
    head = _parse(content[: next_line and next_line.start()], [])
    cells = _parse(content, _times_as_text(head.schema))
    # Arrow puts the keys that it was told of first.
    order = list(dict.fromkeys([*_flattened(head).column_names, *_flattened(cells).column_names]))
    if _times_as_text(cells.schema):
        cells = _parse(content, _times_as_text(_parse(content, []).schema))
    cells = _flattened(_with_exact_integers(cells, content))
    return cells.select([name for name in order if name in cells.column_names])


def _with_exact_integers(cells: pa.Table, content: bytes) -> pa.Table:
    """Arrow rounds integers beyond int64, such as 64-bit hashes, to floats. Such a key is parsed again."""
    for position, field in enumerate(cells.schema):
        if field.type == pa.float64() and (pc.max(cells[position]).as_py() or 0) >= 2**63:
            exact = field.with_type(pa.uint64())
            with suppress(ValueError):  # they are floats after all
                cells = cells.set_column(position, exact, _parse(content, [exact])[field.name])
    return cells


def _parse(content: bytes, known: list[pa.Field]) -> pa.Table:
    reading = pyarrow.json.ReadOptions(block_size=_BLOCK_BYTES)
    parsing = pyarrow.json.ParseOptions(explicit_schema=pa.schema(known))
    try:
        return pyarrow.json.read_json(pa.BufferReader(content), reading, parsing)
    except pa.ArrowException as error:
        raise ValueError(
            f"it is not JSON Lines, with an object on each line, one type under each key, and null for NaN "
            f"({quoted(str(error), 120)}): mend it, or {_CURE}"
        ) from error


def _times_as_text(fields: Iterable[pa.Field]) -> list[pa.Field]:
    """The fields that hold times at any depth of objects and lists, with text in their place."""
    found = []
    for field in fields:
        if pa.types.is_timestamp(field.type):
            found.append(field.with_type(pa.string()))
        elif pa.types.is_struct(field.type) and (inner := _times_as_text(field.type)):
            found.append(field.with_type(pa.struct(inner)))
        elif pa.types.is_list(field.type) and (inner := _times_as_text([field.type.value_field])):
            found.append(field.with_type(pa.list_(inner[0])))
    return found


def _flattened(cells: pa.Table) -> pa.Table:
    """Nested objects as columns such as `address.city`."""
    while any(pa.types.is_struct(kind) and not is_vector(kind) for kind in cells.schema.types):
        cells = cells.flatten()
    return cells
