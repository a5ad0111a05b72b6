"""The fused sweep: pruning, the filter, exact settling of near ties, and the sums of the rows that moved."""

from typing import Any

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from gpu_kmeans.backends.cpu.arguments import (
    LEVELS,
    Bounds,
    Centers,
    Filter,
    Float32s,
    Int32s,
    Labels,
    Moves,
    Rows,
    Sums,
    Tasks,
    Workspace,
)
from gpu_kmeans.backends.cpu.memory import load, null, on_stack, present, store
from gpu_kmeans.backends.cpu.packing import DOWN, F32, SHORTEST, UP, fill_tile, prefetch_rows
from gpu_kmeans.backends.cpu.pruning import centers_at_level, drift_beyond, queue_expired, sort_by_level
from gpu_kmeans.backends.cpu.reading import prefetch_row, source_of, squared_distance
from gpu_kmeans.backends.cpu.scoring import CEILING, rounding_limits, score_tile
from gpu_kmeans.backends.cpu.simd import TILE, bitmask, compiled, compiled_apart, first_bits, view
from gpu_kmeans.backends.cpu.summing import record_moves


@compiled
def sweep(
    task: int,
    tasks: Tasks,
    rows: Rows,
    centers: Centers,
    labels: Labels,
    filter: Filter,
    bounds: Bounds,
    work: Workspace,
    sums: Sums,
    moves: Moves,
) -> None:
    """Kernel: label a run of rows if there is a filter, and then record their labels if there are sums."""
    start, stop, segment = tasks.table[3 * task], tasks.table[3 * task + 1], tasks.table[3 * task + 2]
    if not centers.active[segment]:
        return
    if present(filter.centers):
        _label(start, stop, segment, rows, centers, labels, filter, bounds, work)
    if present(sums.cells):
        record_moves(task, start, stop, rows, centers, labels, sums, moves)


@compiled_apart
def _label(
    start: int,
    stop: int,
    segment: int,
    rows: Rows,
    centers: Centers,
    labels: Labels,
    filter: Filter,
    bounds: Bounds,
    work: Workspace,
) -> None:
    k, n_queued, n_sorted = centers.k, stop - start, 0
    if bounds.valid:
        n_queued = queue_expired(start, stop, segment, k, bounds, labels, work)
        if present(bounds.order):
            sort_by_level(segment, k, bounds, labels, work, n_queued)
            n_sorted = n_queued
    else:
        for at in range(n_queued):
            work.queue[at] = start + at

    first_center = segment * centers_at_level(LEVELS, k)
    packed = filter.centers + first_center * filter.stride
    found, uppers, lowers = on_stack(np.int32, TILE), on_stack(F32, TILE), on_stack(F32, TILE)
    next_lowers = on_stack(F32, TILE)
    limits, done = rounding_limits(filter, packed, k if n_queued else 0), 0
    while done < n_queued:
        positions, count = work.queue + done, min(n_queued - done, TILE)
        done += count
        level = work.levels[done - 1] if done <= n_sorted else LEVELS  # the most that any row of the tile needs
        order = bounds.order + first_center if level < LEVELS else null(found)
        fill_tile(rows, segment, filter, work, positions, count)
        upcoming = prefetch_rows(rows, filter, work.queue + done, min(n_queued - done, TILE))
        upper, least, next_least, bar = score_tile(
            rows.n_features, filter, work, packed, limits, order, centers_at_level(level, k), found, upcoming
        )
        if level < LEVELS:
            store(uppers, upper)
            store(lowers, least)
            store(next_lowers, next_least)
            drift = drift_beyond(bounds, segment, k, level)
            for lane in range(count):
                position, rival = positions[lane], lowers[lane]
                if segment * k + found[lane] == labels.values[position]:
                    rival, bounds.upper[position] = next_lowers[lane], uppers[lane]
                bounds.lower[position] = lower = min(rival, (bounds.lower[position] - drift) * DOWN)
                work.queue[n_queued] = position  # if it may have moved, it is scored against all centres
                n_queued += not lower > bounds.upper[position]
            continue

        store(uppers, upper)
        store(lowers, next_least)
        doubtful = ~bitmask(next_least > upper) & first_bits(count)
        if doubtful:
            work.counts[1] += bitmask(upper == np.inf) != 0
            _settle(rows, segment, centers, filter, work, positions, doubtful, bar, found, uppers, lowers)
        for lane in range(count):
            labels.values[positions[lane]] = segment * k + found[lane]
        for lane in range(count if present(bounds.upper) else 0):
            bounds.upper[positions[lane]], bounds.lower[positions[lane]] = uppers[lane], lowers[lane]


@compiled_apart
def _settle(
    rows: Rows,
    segment: int,
    centers: Centers,
    filter: Filter,
    work: Workspace,
    positions: Int32s,
    doubtful: int,
    bar: Any,
    found: Int32s,
    uppers: Float32s,
    lowers: Float32s,
) -> None:
    """Measure the `doubtful` lanes' rows against each centre that scores within their `bar`. The first wins a tie.

    Their labels in `found` and their bounds are replaced.
    """
    least, next_least, n_measured = on_stack(np.float64, TILE), on_stack(np.float64, TILE), 0
    lanes = doubtful
    while lanes:
        lane = trailing_zeros(lanes)
        lanes &= lanes - 1
        least[lane] = next_least[lane] = np.inf
        prefetch_row(rows, source_of(rows, positions[lane]))
    # First list the candidates, with no branch to mispredict. The list overwrites scores that have been read.
    listed, n_listed = view(work.scores, np.int64), 0
    for j in range(centers.k):
        lanes = doubtful & ~bitmask(load(work.scores + j * TILE, TILE) > bar)
        listed[2 * n_listed], listed[2 * n_listed + 1] = j, lanes
        n_listed += lanes != 0
    at = 0
    while at < n_listed:
        j, lanes = listed[2 * at], listed[2 * at + 1]
        lane = trailing_zeros(lanes)
        listed[2 * at + 1] = lanes = lanes & (lanes - 1)
        at += lanes == 0
        center = centers.values + (segment * centers.k + j) * rows.n_features
        square = squared_distance(rows, source_of(rows, positions[lane]), center)
        found[lane] += (j - found[lane]) * (square < least[lane])
        least[lane], next_least[lane] = min(least[lane], square), min(next_least[lane], max(least[lane], square))
        n_measured += 1
    work.counts[0] += n_measured
    scale = filter.scale[segment]
    while doubtful:
        lane = trailing_zeros(doubtful)
        doubtful &= doubtful - 1
        # A centre that was not measured is farther than the upper bound that the filter gave.
        lowers[lane] = min(uppers[lane], F32(np.sqrt(next_least[lane]) * scale), CEILING) * DOWN - SHORTEST
        uppers[lane] = F32(np.sqrt(least[lane]) * scale) * UP + SHORTEST
