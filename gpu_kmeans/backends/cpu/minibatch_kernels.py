"""A mini-batch step, a cluster to a task. Each float operation is that of `arrays/running_means.py`."""

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from gpu_kmeans.backends.cpu.arguments import LANES, Centers, Int32s, Rows
from gpu_kmeans.backends.cpu.memory import gather, load, load_first, on_stack, present, store, store_first
from gpu_kmeans.backends.cpu.minibatch_arguments import DIRECT_FEATURES, Batch, Members, Running
from gpu_kmeans.backends.cpu.reading import prefetch_row, read, source_of, squared_distance
from gpu_kmeans.backends.cpu.simd import (
    MASK_ROWS,
    absolute,
    arange,
    bitmask,
    compiled,
    constant,
    convert,
    first_bits,
    lane_sum,
    maximum,
    minimum,
    multiply_add,
    splat,
    where,
)

ROWS_AHEAD = 4  # that are asked for while one is added
TILE_ROWS = 16
TILE_VALUES = TILE_ROWS * DIRECT_FEATURES
# Squares that are added in another order than a direct distance's differ from it by less than this, and a floor.
TIE, FLOOR = 1 + 2.0**-40, 2.0**-1000
ORDINARY = 1e100  # larger values may be beyond the limit, and need checking


@compiled
def label_directly(_: int, rows: Rows, centers: Centers, batch: Batch) -> None:
    """Kernel: each narrow row's nearest centre and its squared distance, by float64 differences with rows in the lanes.

    It sets the first label to -1 and gives up if a value is not ORDINARY.
    """
    width, by_row, by_column = rows.n_features, on_stack(np.float64, TILE_VALUES), on_stack(np.float64, TILE_VALUES)
    found = on_stack(np.int64, TILE_ROWS)
    for first in range(0, batch.n_rows, TILE_ROWS):
        count = min(TILE_ROWS, batch.n_rows - first)
        for lane in range(TILE_ROWS):
            for column in range(0, width, LANES):
                values = read(rows, source_of(rows, first + min(lane, count - 1)), column)
                store(by_row + (lane * DIRECT_FEATURES + column), values)
                if bitmask(absolute(values) < ORDINARY) != first_bits(constant(LANES)):
                    batch.labels[0] = -1
                    return
        for column in range(width):
            store(by_column + column * TILE_ROWS, gather(by_row + column, arange(TILE_ROWS) * DIRECT_FEATURES))
        best = second = splat(np.inf, TILE_ROWS)
        store(found, splat(0, TILE_ROWS))
        for j in range(centers.k):
            squares = splat(0.0, TILE_ROWS)
            for column in range(width):
                differences = load(by_column + column * TILE_ROWS, TILE_ROWS) - centers.values[j * width + column]
                squares = multiply_add(differences, differences, squares)
            store(found, where(squares < best, j, load(found, TILE_ROWS)))
            best, second = minimum(squares, best), minimum(maximum(squares, best), second)
        in_doubt = ~bitmask(second > best * TIE + FLOOR)
        for lane in range(count):
            source, label = source_of(rows, first + lane), found[lane]
            least = squared_distance(rows, source, centers.values + label * width)
            for j in range(centers.k if in_doubt >> lane & 1 else 0):
                square = squared_distance(rows, source, centers.values + j * width)
                if square < least or (square == least and j < label):  # the first wins a tie
                    least, label = square, j
            batch.labels[first + lane], batch.costs[first + lane] = label, least


@compiled
def absorb_rows(cluster: int, rows: Rows, batch: Batch, running: Running, members: Members) -> None:
    """Kernel: find the costs of a cluster's rows, and take the rows into its mean."""
    width, positions = rows.n_features, members.positions
    count, center = list_members(cluster, batch, positions), running.centers + cluster * width
    if count and running.counts[cluster] == 0:
        heaviest = _heaviest(rows, positions, count)
        for column in range(0, width, LANES):
            store(members.origin + column, read(rows, heaviest, column))
    elif count:
        for column in range(0, width, LANES):
            store(members.origin + column, load_first(center + column, width - column, LANES))
    total = 0.0
    for at in range(count):
        prefetch_row(rows, source_of(rows, positions[min(at + ROWS_AHEAD, count - 1)]))
        source = source_of(rows, positions[at])
        batch.costs[positions[at]] = squared_distance(rows, source, center)
        weight = rows.weights[source] if present(rows.weights) else 1.0
        total += weight
        for column in range(0, width, LANES):
            differences = read(rows, source, column) - load(members.origin + column, LANES)
            store(members.sums + column, load(members.sums + column, LANES) + differences * weight)
    blend(cluster, total, running, members)


@compiled
def list_members(cluster: int, batch: Batch, positions: Int32s) -> int:
    """Write the ascending positions of a cluster's rows, and return their number."""
    count = 0
    for first in range(0, batch.n_rows, MASK_ROWS):
        left = batch.n_rows - first
        lanes = bitmask(load_first(batch.labels + first, left, MASK_ROWS) == np.int32(cluster)) & first_bits(left)
        while lanes:
            positions[count] = first + trailing_zeros(lanes)
            count += 1
            lanes &= lanes - 1
    return count


@compiled
def _heaviest(rows: Rows, positions: Int32s, count: int) -> int:
    """The stored row with the most weight, and the first of any that tie."""
    best = source_of(rows, positions[0])
    for at in range(count if present(rows.weights) else 0):
        source = source_of(rows, positions[at])
        if rows.weights[source] > rows.weights[best]:
            best = source
    return best


@compiled
def blend(cluster: int, weight: float, running: Running, members: Members) -> None:
    """Move a cluster's mean and centre by the sums of rows of this `weight`. An absent origin is zero."""
    running.shifts[cluster] = 0
    if weight == 0:
        return
    width, sums = running.n_features, members.sums
    mean, center = running.means + cluster * width, running.centers + cluster * width
    running.counts[cluster] += weight
    share = weight / running.counts[cluster]
    shift = squares = splat(0.0, LANES)
    nonzero = 0
    for column in range(0, width, LANES):
        new = load(sums + column, LANES) / weight
        if present(members.origin):
            new += load(members.origin + column, LANES)
        old = load_first(mean + column, width - column, LANES)
        step = (new - old) * share
        shift += step * step
        if share != 1:
            new = step + old
        squares += new * new
        nonzero |= bitmask(new != 0)
        store(sums + column, new)
    running.shifts[cluster] = lane_sum(shift)
    if running.is_spherical and not nonzero:  # rows that cancel out give no direction
        return
    length = np.sqrt(lane_sum(squares))
    for column in range(0, width, LANES):
        new = load(sums + column, LANES)
        store(sums + column, splat(0.0, LANES))
        store_first(mean + column, new, width - column)
        if running.is_spherical and length > 0:
            new /= length
        if running.is_float32:
            new = convert(convert(new, np.float32), np.float64)
        store_first(center + column, new, width - column)
