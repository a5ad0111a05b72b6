"""The update step: exact sums of the rows that moved, and the means. Each float operation is that of `ClusterSums`."""

from typing import Any

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from gpu_kmeans.backends.block import SPAN_ROWS
from gpu_kmeans.backends.cpu.arguments import (
    FLOAT32,
    LANES,
    Centers,
    Float64s,
    Int32s,
    Int64s,
    Labels,
    Means,
    Moves,
    Output,
    Rows,
    Sums,
)
from gpu_kmeans.backends.cpu.memory import exchange, load, load_first, on_stack, present, spin_hint, store
from gpu_kmeans.backends.cpu.reading import prefetch_row, read, source_of
from gpu_kmeans.backends.cpu.simd import (
    MASK_ROWS,
    arange,
    bitmask,
    compiled,
    compiled_apart,
    constant,
    convert,
    first_bits,
    lane_sum,
    splat,
    trunc,
    view,
    where,
)

# Adding this to a whole float64 puts it in the low bits. AVX2 has no instruction that converts it.
ROUNDER = 1.5 * 2.0**52
ROUNDER_BITS = int(np.float64(ROUNDER).view(np.int64))
ROWS_AHEAD = 6  # that are asked for while one is added


@compiled
def _line_width(n_features: int) -> int:
    """The cells of one digit of one cluster."""
    return (n_features // LANES + 1) * LANES


@compiled_apart
def record_moves(
    task: int, start: int, stop: int, rows: Rows, centers: Centers, labels: Labels, sums: Sums, moves: Moves
) -> None:
    """Take each row whose label has changed out of its old cluster's sum, and add it to the new one's."""
    moved, n_moved = on_stack(np.int32, SPAN_ROWS), 0
    for first in range(start, stop, MASK_ROWS):
        count, changed = stop - first, first_bits(stop - first)
        if not moves.is_first:
            new = load_first(labels.values + first, count, MASK_ROWS)
            changed &= bitmask(new != load_first(moves.recorded + first, count, MASK_ROWS))
        while changed:
            moved[n_moved] = first + trailing_zeros(changed)
            n_moved += 1
            changed &= changed - 1
    # The usual rows get loops of their own, without the tests for other types.
    is_plain = rows.stored_type == FLOAT32 and not present(rows.inverse_norms)
    if moves.is_first and is_plain:
        gain = _move_rows(moved, n_moved, rows, centers, labels, sums, moves, constant(0), constant(1))
    elif moves.is_first:
        gain = _move_rows(moved, n_moved, rows, centers, labels, sums, moves, constant(0), constant(0))
    elif is_plain:
        gain = _move_rows(moved, n_moved, rows, centers, labels, sums, moves, constant(1), constant(1))
    else:
        gain = _move_rows(moved, n_moved, rows, centers, labels, sums, moves, constant(1), constant(0))
    moves.figures[2 * task], moves.figures[2 * task + 1] = n_moved, gain


@compiled
def _move_rows(
    moved: Int32s,
    count: int,
    rows: Rows,
    centers: Centers,
    labels: Labels,
    sums: Sums,
    moves: Moves,
    leave: int,
    is_plain: int,
) -> float:
    """Add the rows' digits to their new clusters and, if they `leave` others, take them from those.

    Returns how much nearer the new centres are, weighted and summed.
    """
    n_features, width, gain = rows.n_features, _line_width(rows.n_features), 0.0
    cells = sums.cells + moves.replica * sums.replica_stride
    locks = moves.locks + moves.replica * sums.n_clusters
    for at in range(count):
        position = moved[at]
        prefetch_row(rows, source_of(rows, moved[min(at + ROWS_AHEAD, count - 1)]))
        source, new = source_of(rows, position), labels.values[position]
        old = moves.recorded[position] if leave else new
        moves.recorded[position] = new
        weight = rows.weights[source] if present(rows.weights) else 1.0
        share = weight * sums.weight_scale
        if present(moves.locks):  # the lower number first, or two threads could wait for each other
            _acquire(locks + min(new, old))
            if leave:
                _acquire(locks + max(new, old))
        joined, left = cells + new * sums.n_digits * width, cells + old * sums.n_digits * width
        to_new = to_old = splat(0.0, LANES)
        new_center, old_center = centers.values + new * n_features, centers.values + old * n_features
        done = n_features - n_features % LANES if is_plain else 0
        for column in range(0, done, LANES):
            values = convert(load(view(rows.data, np.float32) + (source * n_features + column), LANES), np.float64)
            if leave:
                to_new += _squared(load(new_center + column, LANES) - values)
                to_old += _squared(load(old_center + column, LANES) - values)
            scaled = values * sums.value_scale * share
            _add_digits(scaled, sums.base, sums.n_digits, width, joined + column, left + column, leave)
        for column in range(done, width, LANES):
            values = read(rows, source, column)
            if leave:
                to_new += _squared(load_first(new_center + column, n_features - column, LANES) - values)
                to_old += _squared(load_first(old_center + column, n_features - column, LANES) - values)
            scaled = where(arange(LANES) == n_features - column, share * sums.base, values * sums.value_scale * share)
            _add_digits(scaled, sums.base, sums.n_digits, width, joined + column, left + column, leave)
        if present(moves.locks):
            exchange(locks + new, 0)
            if leave:
                exchange(locks + old, 0)
        gain += (lane_sum(to_old) - lane_sum(to_new)) * weight
    return gain


@compiled
def _squared(differences: Any) -> Any:
    return differences * differences


@compiled
def _add_digits(scaled: Any, base: float, n_digits: int, width: int, joined: Int64s, left: Int64s, leave: int) -> None:
    """Cut LANES values into digits, highest first. Add those to one cluster's cells, and take them from another's."""
    for place in range(n_digits):
        digit, cell = trunc(scaled), place * width
        whole = view(digit + ROUNDER, np.int64) - ROUNDER_BITS
        store(joined + cell, load(joined + cell, LANES) + whole)
        if leave:
            store(left + cell, load(left + cell, LANES) - whole)
        if not bitmask(scaled != digit):  # float32 values seldom reach the second digit
            break
        scaled = (scaled - digit) * base


@compiled
def _acquire(lock: Int32s) -> None:
    while exchange(lock, 1):
        spin_hint()


@compiled
def _find_mean(cluster: int, n_features: int, sums: Sums, mean: Float64s) -> float:
    """`FixedPointScale.means` for one cluster. Returns its weight."""
    width = _line_width(n_features)
    size = sums.n_digits * width
    cells, weight, unit = sums.cells + cluster * size, 0.0, 1.0
    for replica in range(1, sums.n_replicas):  # gathered in the first
        other = cells + replica * sums.replica_stride
        for at in range(0, size, LANES):
            store(cells + at, load(cells + at, LANES) + load(other + at, LANES))
            store(other + at, splat(0, LANES))
    for place in range(sums.n_digits):
        unit /= sums.base
        weight += cells[place * width + n_features] * unit
    for column in range(0, width, LANES):
        divisor = weight if weight else 1.0
        total = splat(0.0, LANES)
        for place in range(sums.n_digits):
            total += convert(load(cells + (place * width + column), LANES), np.float64) / divisor
            divisor *= sums.base
        store(mean + column, where(arange(LANES) < n_features - column, total / sums.value_scale, 0.0))
    return weight / sums.weight_scale


@compiled
def move_centers(cluster: int, centers: Centers, sums: Sums, out: Output, means: Means) -> None:
    """Kernel: move one centre to its rows' mean, unless it has none."""
    width, mean = means.n_features, means.scratch
    old, new = centers.values + cluster * width, out.values + cluster * width
    active = centers.active[cluster // centers.k] != 0
    weight = _find_mean(cluster, width, sums, mean) if active else 0.0
    length, shift, pull = 1.0, splat(0.0, LANES), splat(0.0, LANES)
    if weight > 0 and means.is_spherical:
        squares = splat(0.0, LANES)
        for column in range(0, width, LANES):
            squares += load(mean + column, LANES) * load(mean + column, LANES)
        length = np.sqrt(lane_sum(squares))
    moves = weight > 0 and length > 0  # rows that cancel out give no direction
    for column in range(0, width if moves else 0, LANES):
        exact = load(mean + column, LANES)
        rounded = exact / length
        if means.is_float32:
            rounded = convert(convert(rounded, np.float32), np.float64)
        step = rounded - load_first(old + column, width - column, LANES)
        shift += step * step
        pull += (exact - rounded) * step
        store(mean + column, rounded)
    chosen = mean if moves else old
    for column in range(width):
        new[column] = chosen[column]
    means.figures[cluster] = lane_sum(shift)
    means.figures[sums.n_clusters + cluster] = weight * (lane_sum(shift) + 2 * lane_sum(pull))
    means.figures[2 * sums.n_clusters + cluster] = active and not weight > 0
