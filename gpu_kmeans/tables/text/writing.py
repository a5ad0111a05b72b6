"""Writing rows as delimited text, in which no cell is a formula."""

from __future__ import annotations

import csv
import io
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet

from gpu_kmeans.tables.strings import bytes_of, holds_any

# Text is made a piece at a time on each core. Every column of a piece costs a few calls from Python.
_PIECE_CELLS, _LEAST_PIECE_ROWS = 1 << 19, 4096
_FORMULA = r"^(\s*[=@]|\s*[+-].|[\t\r])"
_SIGNED_NUMBER = r"^ *[+-] ?[$€£¥₹]?[0-9.,][0-9.,'\x{a0}\x{202f}]*( [0-9]{3}[0-9.,]*)*([eE][+-]?[0-9]+)? *[%€]? *$"


def write_header(stream: pa.NativeFile, header: list[str], delimiter: str) -> None:
    line = io.StringIO()
    csv.writer(line, delimiter=delimiter).writerow(_defused(pa.chunked_array([header])).to_pylist())
    stream.write(line.getvalue().removesuffix("\r\n").encode() + b"\n")


def write_rows(stream: pa.NativeFile, rows: pa.Table, decimal: str, delimiter: str) -> None:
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
