"""Distances between vectors that are mostly zero. One-hot rows can tie with every centre, and each must be measured.

A vector's support has a bit for each of 64 runs of columns, set if the run holds any value. Skipping the runs where
both vectors are zero changes no bit of a distance.
"""

from numba.cpython.unsafe.numbers import trailing_zeros

from gpu_kmeans.backends.cpu.arguments import LANES, Float64s, Rows
from gpu_kmeans.backends.cpu.memory import load_first
from gpu_kmeans.backends.cpu.reading import read
from gpu_kmeans.backends.cpu.simd import bitmask, compiled, lane_sum, splat

FULL = -1


@compiled
def _run_columns(n_features: int) -> int:
    return (n_features + 64 * LANES - 1) // (64 * LANES) * LANES


@compiled
def row_support(rows: Rows, source: int) -> int:
    """FULL as soon as the row turns out to be dense."""
    support, n_filled, run = 0, 0, _run_columns(rows.n_features)
    for column in range(0, rows.n_features, LANES):
        if bitmask(read(rows, source, column) != 0):
            support |= 1 << column // run
            n_filled += LANES
            if 4 * n_filled > rows.n_features:
                return FULL
    return support


@compiled
def center_support(center: Float64s, n_features: int) -> int:
    support, run = 0, _run_columns(n_features)
    for column in range(0, n_features, LANES):
        if bitmask(load_first(center + column, n_features - column, LANES) != 0):
            support |= 1 << column // run
    return support


@compiled
def squared_distance_on(support: int, rows: Rows, source: int, center: Float64s) -> float:
    """`squared_distance`, for a `support` that covers both vectors."""
    squares, run = splat(0.0, LANES), _run_columns(rows.n_features)
    while support:
        first = trailing_zeros(support) * run
        support &= support - 1
        for column in range(first, min(first + run, rows.n_features), LANES):
            differences = load_first(center + column, rows.n_features - column, LANES) - read(rows, source, column)
            squares += differences * differences
    return lane_sum(squares)
