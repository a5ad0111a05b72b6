"""Kernels for bisecting, a leaf to a task: its seeds, and all of its Lloyd iterations while it is in the cache."""

from typing import Any

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from gpu_kmeans.backends.arrays.plane_splits import GRID, LEAST_RANGE, PLANES, TIED_GAIN, TURNS
from gpu_kmeans.backends.block import SPAN_ROWS
from gpu_kmeans.backends.cpu.arguments import LANES, Centers, Float64s, Labels, Means, Moves, Rows, Sums
from gpu_kmeans.backends.cpu.bisecting_arguments import LEAF_TILE, LeafScratch, Leaves, Samples
from gpu_kmeans.backends.cpu.leaf_update import EMPTY, RUNNING, SETTLED, STOPPED, clear_sums, update_leaf
from gpu_kmeans.backends.cpu.memory import load, load_first, null, on_stack, present, store, store_first, transpose
from gpu_kmeans.backends.cpu.reading import prefetch_row, read, source_of, squared_distance
from gpu_kmeans.backends.cpu.simd import (
    absolute,
    arange,
    bitmask,
    compiled,
    compiled_apart,
    constant,
    convert,
    first_bits,
    lane_max,
    lane_sum,
    maximum,
    minimum,
    multiply_add,
    splat,
    view,
    where,
)
from gpu_kmeans.backends.cpu.summing import ROUNDER, record_moves

F32 = np.float32
BLOCK = LANES * LANES
ROWS_AHEAD = 8  # that are asked for while one is read
# The scale stays under 2^450, so this slack outweighs what underflows, in the filter and in direct distances.
LEAST_SQUARE, FLOOR = 2.0**-900, F32(2.0**-80)


@compiled
def split_sample(segment: int, samples: Samples) -> None:
    """Kernel: `plane_splits.split_samples` for one sample, with the planes in the lanes."""
    count, width, normals = samples.n_rows, samples.n_features, samples.scratch
    sides = normals + width * PLANES
    sample, seeds = samples.values + segment * count * width, samples.seeds + segment * 2 * width
    step = _center_on_grid(sample, count, width, seeds, normals)
    for plane in range(PLANES):
        row = sample + (count // (2 * PLANES) + plane * (count // PLANES)) * width
        for column in range(width):
            normals[column * PLANES + plane] = row[column]
    levels = near = lengths = splat(0.0, PLANES)
    products = sides + count * PLANES
    for turn in range(TURNS):
        _multiply(sample, count, width, normals, products)
        for at in range(0, 0 if turn else (width + count) * PLANES, PLANES):
            store(normals + at, splat(0.0, PLANES))  # and the sides, which follow them
        near = lengths = splat(0.0, PLANES)
        for row in range(count):
            side = where(load(products + row * PLANES, PLANES) > levels, splat(1.0, PLANES), 0.0)
            change = side - load(sides + row * PLANES, PLANES)
            store(sides + row * PLANES, side)
            near += side
            for column in range(width if bitmask(change != 0) else 0):  # few rows change sides in later turns
                normal = normals + column * PLANES
                store(normal, multiply_add(change, sample[row * width + column], load(normal, PLANES)))
        for at in range(0, width * PLANES, PLANES):
            lengths += load(normals + at, PLANES) * load(normals + at, PLANES)
        near = minimum(maximum(near, 1.0), count - 1.0)
        levels = lengths * (0.5 / near - 0.5 / (count - near))
    gains = lengths / (near * (count - near))
    best = trailing_zeros(~bitmask(gains < lane_max(gains) * TIED_GAIN))
    store(sides, near)
    for column in range(width):
        normal, mean = normals[column * PLANES + best], seeds[column]
        seeds[column] = mean + normal / sides[best] * step
        seeds[width + column] = mean + normal / (sides[best] - count) * step


@compiled
def _center_on_grid(sample: Float64s, count: int, width: int, mean: Float64s, totals: Float64s) -> float:
    """As in array code, with `totals` as scratch. Writes what zero stands for to `mean`, and returns the step."""
    largest = splat(LEAST_RANGE, LANES)
    for row in range(count):
        for column in range(0, width, LANES):
            largest = maximum(absolute(_from_first(sample, width, row, column)), largest)
    step = lane_max(largest) / GRID
    inverse, size = 1 / step, (width + LANES - 1) // LANES * LANES
    for column in range(0, size, LANES):
        store(totals + column, splat(0.0, LANES))
    for row in range(count):
        for column in range(0, width, LANES):
            store(
                totals + column,
                load(totals + column, LANES) + _rounded(_from_first(sample, width, row, column) * inverse),
            )
    middles = totals + size
    for column in range(0, width, LANES):
        store(middles + column, _rounded(load(totals + column, LANES) / count))
    for row in range(1, count):
        for column in range(0, width, LANES):
            centered = _rounded(_from_first(sample, width, row, column) * inverse) - load(middles + column, LANES)
            store_first(sample + (row * width + column), centered, width - column)
    for column in range(width):
        mean[column] = sample[column] + middles[column] * step
        sample[column] = middles[column] * (count - 1) - totals[column]  # with what the mean's rounding has left
    return step


@compiled
def _from_first(sample: Float64s, width: int, row: int, column: int) -> Any:
    """LANES values of a row, less those of the first row."""
    left = width - column
    return load_first(sample + (row * width + column), left, LANES) - load_first(sample + column, left, LANES)


@compiled
def _rounded(values: Any) -> Any:
    return values + ROUNDER - ROUNDER


@compiled_apart
def _multiply(sample: Float64s, count: int, width: int, normals: Float64s, out: Float64s) -> None:
    """(count, width) times (width, PLANES), four rows at a time. These are integers, so fusing changes no bit."""
    for row in range(0, count, 4):
        n1, n2, n3 = min(row + 1, count - 1), min(row + 2, count - 1), min(row + 3, count - 1)
        t0 = t1 = t2 = t3 = splat(0.0, PLANES)
        for column in range(width):
            planes = load(normals + column * PLANES, PLANES)
            t0 = multiply_add(planes, sample[row * width + column], t0)
            t1 = multiply_add(planes, sample[n1 * width + column], t1)
            t2 = multiply_add(planes, sample[n2 * width + column], t2)
            t3 = multiply_add(planes, sample[n3 * width + column], t3)
        store(out + row * PLANES, t0)
        store(out + n1 * PLANES, t1)
        store(out + n2 * PLANES, t2)
        store(out + n3 * PLANES, t3)


@compiled
def split_leaf(task: int, rows: Rows, leaves: Leaves, sums: Sums, means: Means, scratch: LeafScratch) -> None:
    """Kernel: `lloyd` on one segment, with that function's steps and stops. It gives up if a cluster falls empty."""
    segment, k = leaves.turns[task], leaves.k
    start, stop = leaves.offsets[segment], leaves.offsets[segment + 1]
    centers = Centers(leaves.centers + segment * k * rows.n_features, k, leaves.active)
    clear_sums(sums)
    scale = _pack(rows, start, stop, centers.values, scratch) if k == 2 else 0.0
    by_span, n_iter, verdict = on_stack(np.float64, 2), 0, RUNNING
    while verdict != SETTLED:
        if k == 2:
            _label(rows, start, stop, centers.values, scale, leaves, scratch)
        if verdict == STOPPED:
            break
        moves = Moves(leaves.recorded, constant(n_iter == 0), by_span, constant(0), null(leaves.labels))
        moved = gain = 0.0
        for first in range(start, stop, SPAN_ROWS):
            last = min(first + SPAN_ROWS, stop)
            record_moves(constant(0), first, last, rows, centers, Labels(leaves.labels), sums, moves)
            moved += by_span[0]
            gain += by_span[1]
        n_iter += 1
        verdict = update_leaf(segment, n_iter, moved, gain, leaves, centers, sums, means, scratch)
        if verdict == EMPTY:
            return
    leaves.n_iter[segment] = n_iter
    _measure(rows, start, stop, centers.values, leaves, leaves.figures + segment * k * 3)


@compiled_apart
def _pack(rows: Rows, start: int, stop: int, seeds: Float64s, scratch: LeafScratch) -> float:
    """Fill the tiles with the rows, about the seeds' middle, in float32. Returns their scale: 1 / the seeds' distance.

    A tile has a line for each column, with a row in each lane, and then a line of the rows' squared lengths.
    """
    width, apart = rows.n_features, splat(0.0, LANES)
    for column in range(0, width, LANES):
        one, other = (
            load_first(seeds + column, width - column, LANES),
            load_first(seeds + width + column, width - column, LANES),
        )
        store(scratch.vector + column, (one + other) * 0.5)
        apart += (one - other) * (one - other)
    scale = 1 / np.sqrt(max(lane_sum(apart), LEAST_SQUARE))
    block, sources = on_stack(F32, BLOCK), on_stack(np.int64, LANES)
    block_lines, tile_lines = on_stack(np.int64, LANES), on_stack(np.int64, LANES)
    store(block_lines, arange(LANES) * LANES)
    store(tile_lines, arange(LANES) * LEAF_TILE)
    tile = scratch.tiles
    for first in range(start, stop, LEAF_TILE):
        for group in range(0, LEAF_TILE, LANES):
            for lane in range(LANES):
                sources[lane] = source_of(rows, min(first + group + lane, stop - 1))
                prefetch_row(rows, source_of(rows, min(first + group + lane + ROWS_AHEAD, stop - 1)))
            for column in range(0, width, LANES):
                origin = load(scratch.vector + column, LANES)
                for lane in range(LANES):
                    store(block + lane * LANES, convert((read(rows, sources[lane], column) - origin) * scale, F32))
                transpose(
                    view(block, np.int32), block_lines, view(tile, np.int32) + (column * LEAF_TILE + group), tile_lines
                )
        squares = splat(F32(0), LEAF_TILE)
        for column in range(width):
            line = load(tile + column * LEAF_TILE, LEAF_TILE)
            squares = multiply_add(line, line, squares)
        store(tile + width * LEAF_TILE, squares)
        tile += (width + 1) * LEAF_TILE
    return scale


@compiled_apart
def _label(
    rows: Rows, start: int, stop: int, centers: Float64s, scale: float, leaves: Leaves, scratch: LeafScratch
) -> None:
    """Give each row the nearer of two centres, by its side of the plane between them, or else by direct distances.

    For a packed row `y` and centres `a` and `b`, the margin `y.(b - a) - (|b|^2 - |a|^2) / 2` is off by less than
    `gamma * (|y|^2 + |a|^2 + |b|^2)`. Twice that sum overflows before the margin can, which leaves the row in doubt.
    """
    width = rows.n_features
    first_square = second_square = splat(0.0, LANES)
    for column in range(0, width, LANES):
        origin = load(scratch.vector + column, LANES)
        one = (load_first(centers + column, width - column, LANES) - origin) * scale
        other = (load_first(centers + width + column, width - column, LANES) - origin) * scale
        store(scratch.normal + column, convert(other - one, F32))
        first_square += one * one
        second_square += other * other
    level, lengths = F32(lane_sum(first_square - second_square) / 2), F32(lane_sum(first_square + second_square))
    half_gamma, tile = F32((width + 16) * 2.0**-24), scratch.tiles
    for first in range(start, stop, LEAF_TILE):
        margins = splat(level, LEAF_TILE)
        for column in range(width):
            margins = multiply_add(load(tile + column * LEAF_TILE, LEAF_TILE), scratch.normal[column], margins)
        slack = (load(tile + width * LEAF_TILE, LEAF_TILE) + lengths) * F32(2) * half_gamma + FLOOR
        store_first(leaves.labels + first, where(margins > 0, splat(np.int32(1), LEAF_TILE), 0), stop - first)
        in_doubt = ~bitmask(absolute(margins) > slack) & first_bits(min(stop - first, LEAF_TILE))
        while in_doubt:
            position = first + trailing_zeros(in_doubt)
            source = source_of(rows, position)
            is_second = squared_distance(rows, source, centers + width) < squared_distance(rows, source, centers)
            leaves.labels[position] = is_second
            in_doubt &= in_doubt - 1
        tile += (width + 1) * LEAF_TILE


@compiled_apart
def _measure(rows: Rows, start: int, stop: int, centers: Float64s, leaves: Leaves, out: Float64s) -> None:
    """Fill in a segment's order, costs and figures, a cluster at a time. Sums go row by row."""
    at = start
    for cluster in range(leaves.k):
        first = at
        for position in range(start, stop):
            if at < stop:
                leaves.order[at] = position
            at += leaves.labels[position] == cluster
        total = sse = 0.0
        for slot in range(first, at):
            prefetch_row(rows, source_of(rows, leaves.order[min(slot + ROWS_AHEAD, at - 1)]))
            source = source_of(rows, leaves.order[slot])
            cost = squared_distance(rows, source, centers + cluster * rows.n_features) * leaves.cost_factor
            weight = rows.weights[source] if present(rows.weights) else 1.0
            total += weight
            sse += cost * weight
            if present(leaves.costs):
                leaves.costs[leaves.order[slot]] = cost
        out[3 * cluster], out[3 * cluster + 1], out[3 * cluster + 2] = at - first, total, sse
