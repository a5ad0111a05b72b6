"""Decides the near ties that the filter leaves, by float64 differences to their candidates."""

from typing import Any

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from gpu_kmeans.backends.cpu.arguments import Float32s, Float64s, Int32s, Rows, Workspace
from gpu_kmeans.backends.cpu.memory import load, on_stack, store
from gpu_kmeans.backends.cpu.packing import F32, SHORTEST, UP
from gpu_kmeans.backends.cpu.reading import prefetch_row, source_of, squared_distance
from gpu_kmeans.backends.cpu.scoring import highest_candidate_score
from gpu_kmeans.backends.cpu.simd import (
    TILE,
    bitmask,
    compiled,
    compiled_apart,
    convert,
    first_bits,
    splat,
    sqrt,
    view,
    where,
)
from gpu_kmeans.backends.cpu.supports import FULL, center_support, row_support, squared_distance_on

MANY_CANDIDATES = 16  # in a tile, from which it pays to see whether its rows are mostly zero


@compiled_apart
def settle(
    rows: Rows,
    centers: Float64s,
    k: int,
    scale: float,
    work: Workspace,
    positions: Int32s,
    count: int,
    accuracy: Any,
    found: Int32s,
    uppers: Float32s,
    lowers: Float32s,
) -> None:
    """Replace the best centre `found` and the bounds of the near ties among the first `count` lanes.

    `centers` are the segment's. The distance to the best comes first: it removes that centre's error from the
    comparison, which leaves many rows with no other candidate.
    """
    least = on_stack(np.float64, TILE)
    decided = load(lowers, TILE) > load(uppers, TILE)
    lanes = tied = ~bitmask(decided) & first_bits(count)
    store(least, splat(0.0, TILE))
    while lanes:
        prefetch_row(rows, source_of(rows, positions[trailing_zeros(lanes)]))
        lanes &= lanes - 1
    lanes = tied
    while lanes:
        lane = trailing_zeros(lanes)
        lanes &= lanes - 1
        least[lane] = _measure(rows, positions[lane], centers, found[lane], work)
    measured = convert(sqrt(load(least, TILE)) * scale, F32) * UP + SHORTEST
    store(uppers, where(decided, load(uppers, TILE), measured))
    tied &= ~bitmask(load(lowers, TILE) > measured)
    if not tied:
        return

    # List the candidates first, with no branch to mispredict. The list overwrites scores that have been read.
    bar, listed, n_listed = highest_candidate_score(measured, accuracy), view(work.scores, np.int64), 0
    best = load(found, TILE)
    for j in range(k):
        lanes = tied & ~bitmask((load(work.scores + j * TILE, TILE) > bar) | (best == j))
        listed[2 * n_listed], listed[2 * n_listed + 1] = j, lanes
        n_listed += lanes != 0
    supports, is_sparse = on_stack(np.int64, TILE), n_listed >= max(MANY_CANDIDATES, k // 4)
    lanes = tied
    while lanes and is_sparse:
        lane = trailing_zeros(lanes)
        lanes &= lanes - 1
        supports[lane] = row_support(rows, source_of(rows, positions[lane]))
        is_sparse = supports[lane] != FULL

    at, last, support = 0, -1, FULL
    while at < n_listed:
        j, lanes = listed[2 * at], listed[2 * at + 1]
        lane = trailing_zeros(lanes)
        listed[2 * at + 1] = lanes = lanes & (lanes - 1)
        at += lanes == 0
        center = centers + j * rows.n_features
        if is_sparse and j != last:
            last, support = j, center_support(center, rows.n_features)
        if support == FULL:
            square = _measure(rows, positions[lane], centers, j, work)
        else:
            square = squared_distance_on(support | supports[lane], rows, source_of(rows, positions[lane]), center)
        if square < least[lane] or (square == least[lane] and j < found[lane]):  # the first wins a tie
            least[lane], found[lane] = square, j
            lowers[lane] = 0  # it did not cover the centre that was best


@compiled
def _measure(rows: Rows, position: int, centers: Float64s, j: int, work: Workspace) -> float:
    work.counts[0] += 1
    return squared_distance(rows, source_of(rows, position), centers + j * rows.n_features)
