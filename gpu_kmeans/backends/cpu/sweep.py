"""The fused sweep: pruning, the filter, exact settling of near ties, and the sums of the rows that moved."""

import numpy as np

from gpu_kmeans.backends.cpu.arguments import (
    LEVELS,
    Bounds,
    Centers,
    Filter,
    Labels,
    Moves,
    Rows,
    Sums,
    Tasks,
    Workspace,
)
from gpu_kmeans.backends.cpu.memory import load, null, on_stack, present, store, store_first
from gpu_kmeans.backends.cpu.packing import DOWN, F32, fill_tile, prefetch_rows
from gpu_kmeans.backends.cpu.pruning import centers_at_level, drift_beyond, queue_expired, sort_by_level
from gpu_kmeans.backends.cpu.scoring import rounding_limits, score_tile
from gpu_kmeans.backends.cpu.settling import settle
from gpu_kmeans.backends.cpu.simd import TILE, bitmask, compiled, compiled_apart, first_bits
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
    sums: Sums,
    work: Workspace,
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
        fill_tile(rows, segment, filter, work, positions, count, bounds.valid)
        upcoming = prefetch_rows(rows, filter, work.queue + done, min(n_queued - done, TILE), bounds.valid)
        upper, least, next_least, accuracy = score_tile(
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
        if ~bitmask(next_least > upper) & first_bits(count):
            work.counts[1] += bitmask(upper == np.inf) != 0
            points, scale = centers.values + segment * k * rows.n_features, filter.scale[segment]
            settle(rows, points, k, scale, work, positions, count, accuracy, found, uppers, lowers)
        nearest = load(found, TILE) + segment * k
        if present(bounds.upper):
            store(found, nearest)
            for lane in range(count):
                position = positions[lane]
                labels.values[position] = found[lane]
                bounds.upper[position], bounds.lower[position] = uppers[lane], lowers[lane]
        else:  # with no bounds, every row is scored in turn
            store_first(labels.values + positions[0], nearest, count)
