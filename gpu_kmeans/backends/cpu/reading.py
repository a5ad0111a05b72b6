"""Rows as float64, and the direct distances that have the last word on a label."""

from typing import Any

import numpy as np

from gpu_kmeans.backends.cpu.arguments import FLOAT32, FLOAT64, LANES, LINE_BYTES, Float64s, Rows
from gpu_kmeans.backends.cpu.memory import load, load_as_float64, load_first, on_stack, prefetch, present
from gpu_kmeans.backends.cpu.simd import arange, compiled, convert, lane_sum, splat, view, where

PREFETCHED_BYTES = 512


@compiled
def source_of(rows: Rows, position: int) -> int:
    """The stored row at a position of the block."""
    return rows.index[position] if present(rows.index) else position


@compiled
def read(rows: Rows, source: int, column: int) -> Any:
    """LANES values of a row from `column` on, as `Block.read` gives them. Those past its end are zero."""
    return read_run(rows, source, column, rows.n_features)


@compiled
def read_run(rows: Rows, source: int, column: int, length: int) -> Any:
    """As `read`, for a run of `length` values from the start of a row."""
    data, at = rows.data, source * rows.n_features + column
    if at + LANES > rows.n_values:  # a whole vector would reach past the array
        data = view(on_stack(np.float64, LANES), np.uint8)
        for byte in range((rows.n_values - at) * rows.item_size):
            data[byte] = rows.data[at * rows.item_size + byte]
        at = 0
    values = load_as_float64(data, rows.stored_type, at)
    if present(rows.inverse_norms):
        values *= rows.inverse_norms[source]
    if column + LANES > length:
        values = where(arange(LANES) < length - column, values, 0.0)
    return values


@compiled
def prefetch_row(rows: Rows, source: int) -> None:
    """Ask for a row's first bytes. The processor sees the pattern after those."""
    row_bytes = rows.n_features * rows.item_size
    for byte in range(0, min(row_bytes, PREFETCHED_BYTES), LINE_BYTES):
        prefetch(rows.data + (source * row_bytes + byte))


@compiled
def squared_distance(rows: Rows, source: int, point: Float64s) -> float:
    """By float64 differences, summed in the order of `ordered_sum`, so that array code gets the same bits."""
    squares, done = splat(0.0, LANES), 0
    # The usual types take their whole vectors without the tests of `read`.
    whole = 0 if present(rows.inverse_norms) else rows.n_features - rows.n_features % LANES
    row = rows.data + source * rows.n_features * rows.item_size
    while rows.stored_type == FLOAT32 and done < whole:
        differences = load(point + done, LANES) - convert(load(view(row, np.float32) + done, LANES), np.float64)
        squares += differences * differences
        done += LANES
    while rows.stored_type == FLOAT64 and done < whole:
        differences = load(point + done, LANES) - load(view(row, np.float64) + done, LANES)
        squares += differences * differences
        done += LANES
    for column in range(done, rows.n_features, LANES):
        differences = load_first(point + column, rows.n_features - column, LANES) - read(rows, source, column)
        squares += differences * differences
    return lane_sum(squares)
