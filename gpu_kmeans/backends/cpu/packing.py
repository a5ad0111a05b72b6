"""Rows and centres in the form that a filter scores: shifted, scaled, and rounded to float32 or to small integers.

A packed vector is a run of 32-bit words. For the float32 filter they are its values. For an integer filter they are
a header, then the integers `h`, where the vector `x` is `step * (h + e)`:

| Word | Holds |
|---|---|
| 0 | `step`, which is never 0; for a centre, negated |
| 1 | at least `|h|` and `|h + e|` |
| 2 | at least `|e|`, the rounding error |
| 3 | at most `|x|^2` |

A tile holds TILE packed vectors, transposed: a line for each word, and a lane for each vector.
"""

from typing import Any

import numpy as np

from gpu_kmeans.backends.cpu.arguments import (
    CENTER_STEP,
    FLOAT32,
    FLOAT64,
    HEADER_WORDS,
    INT8,
    INT16,
    LANES,
    LINE_BYTES,
    Bounds,
    Bytes,
    Centers,
    Filter,
    Float32s,
    Int32s,
    Rows,
    Workspace,
)
from gpu_kmeans.backends.cpu.memory import gather, load, null, on_stack, prefetch, present, store, transpose
from gpu_kmeans.backends.cpu.reading import PREFETCHED_BYTES, read, source_of, squared_distance
from gpu_kmeans.backends.cpu.simd import (
    INT16_SUMS,
    TILE,
    absolute,
    arange,
    bitmask,
    compiled,
    compiled_apart,
    constant,
    convert,
    lane_max,
    maximum,
    minimum,
    multiply_add,
    splat,
    sqrt,
    view,
    where,
)

F32 = np.float32
# Adding this to a float32 rounds it to a whole number, which is then in the low bits.
ROUNDER = F32(1.5 * 2**23)
# The length of the int16 integers is at most this, so that no product of two vectors passes 2^31.
INT16_LENGTH = 45_000
# Longer vectors could overflow, and are packed as zeros of this length. The sweep measures them directly.
LONGEST = F32(2.0**38)
LEAST_STEP = F32(2.0**-45)
SHORTEST = F32(2.0**-50)  # outweighs what a distance loses to underflow
# Bounds are rounded outwards by these factors, which outweigh a few float32 roundings.
UP, DOWN = F32(1 + 2.0**-21), F32(1 - 2.0**-21)
RUN_WORDS = 16 if INT16_SUMS else 1 << 30  # of int8 products that are summed before they are widened
BLOCK = LANES * LANES


@compiled
def roundoff(n_features: int) -> F32:
    """The relative error of a filter's float32 sums, with room to spare."""
    return F32((n_features + 256) * 2.0**-24)


@compiled
def _padded_positions(positions: Int32s, count: int) -> Any:
    """TILE positions as int64. The last of the `count` is repeated, in place of what follows it in the queue."""
    return where(arange(TILE) < count, convert(load(positions, TILE), np.int64), positions[count - 1])


@compiled
def fill_tile(
    rows: Rows, segment: int, filter: Filter, work: Workspace, positions: Int32s, count: int, is_later: int
) -> None:
    """Put the rows at `count` positions in the tile, from the kept copy if this `is_later` than the first pass.

    After a change of filter, the copy has a step of 0 for the rows that it lacks.
    """
    offsets, is_kept = on_stack(np.int64, TILE), present(filter.rows)
    if is_kept:
        starts = _padded_positions(positions, count) * filter.stride
        store(offsets, starts)
        is_kept = is_later != 0 and bitmask(gather(filter.rows, starts) == 0) == 0
    if is_kept:
        _transpose_lines(filter.rows, offsets, filter.stride, work.tile)
        return
    pack_tile(rows, segment, filter, work, positions, count, F32(0))
    if present(filter.rows):
        _keep_tile(work.tile, filter.stride, filter.rows, offsets)


@compiled
def prefetch_rows(rows: Rows, filter: Filter, positions: Int32s, count: int, is_later: int) -> tuple[Bytes, int]:
    """Ask for the next tile's rows. If they lie close together, their range of bytes is returned instead."""
    is_kept = present(filter.rows) and is_later != 0
    data = view(filter.rows, np.uint8) if is_kept else rows.data
    row_bytes = 4 * filter.stride if is_kept else rows.n_features * rows.item_size
    if count == 0:
        return data, 0
    first, last = positions[0], positions[count - 1]
    if (is_kept or not present(rows.index)) and 0 <= last - first < 2 * TILE:
        return data + first * row_bytes, (last - first + 1) * row_bytes
    for lane in range(count):
        row = data + (positions[lane] if is_kept else source_of(rows, positions[lane])) * row_bytes
        for byte in range(0, min(row_bytes, PREFETCHED_BYTES), LINE_BYTES):
            prefetch(row + byte)
    return data, 0


@compiled_apart
def _transpose_lines(source: Int32s, offsets: Int32s, n_words: int, tile: Int32s) -> None:
    lines = on_stack(np.int64, LANES)
    store(lines, arange(LANES) * TILE)
    for first in range(0, TILE, LANES):
        for word in range(0, n_words, LANES):
            transpose(source + word, offsets + first, tile + (word * TILE + first), lines)


@compiled_apart
def _keep_tile(tile: Int32s, n_words: int, target: Int32s, offsets: Int32s) -> None:
    """The other way. The last words overlap those before them, so that nothing is written past a vector's end."""
    lines = on_stack(np.int64, LANES)
    store(lines, arange(LANES) * TILE)
    for first in range(0, TILE if n_words >= LANES else 0, LANES):
        for step in range(0, n_words, LANES):
            word = min(step, n_words - LANES)
            transpose(tile + (word * TILE + first), lines, target + word, offsets + first)
    for lane in range(TILE if n_words < LANES else 0):
        for word in range(n_words):
            target[offsets[lane] + word] = tile[word * TILE + lane]


@compiled_apart
def pack_tile(
    rows: Rows, segment: int, filter: Filter, work: Workspace, positions: Int32s, count: int, bias: F32
) -> None:
    """Pack rows into the tile. `bias` is added to each int8 integer."""
    width, scale = rows.n_features, filter.scale[segment]
    origin = filter.origin + segment * ((width + LANES - 1) // LANES * LANES)
    lines = view(work.tile, F32) if filter.kind == FLOAT32 else work.floats
    sources, offsets = on_stack(np.int64, TILE), on_stack(np.int64, TILE)
    numbers = _padded_positions(positions, count)
    if present(rows.index):
        numbers = convert(gather(rows.index, numbers), np.int64)
    store(sources, numbers)
    store(offsets, numbers * width)
    last = lane_max(numbers)

    if filter.is_float32 and rows.stored_type == FLOAT32 and (last + 1) * width + LANES <= rows.n_values:
        _transpose_lines(view(rows.data, np.int32), offsets, width, view(lines, np.int32))
        for column in range(width):
            line = lines + column * TILE
            store(line, (load(line, TILE) - F32(origin[column])) * F32(scale))
    elif rows.stored_type == FLOAT64 and not present(rows.inverse_norms):
        for first in range(0, TILE, LANES):
            starts = load(offsets + first, LANES)
            for column in range(width):
                values = (gather(view(rows.data, np.float64) + column, starts) - origin[column]) * scale
                store(lines + (column * TILE + first), convert(values, F32))
    else:
        block = on_stack(F32, BLOCK)
        store(offsets, arange(LANES) * LANES)
        store(offsets + LANES, arange(LANES) * TILE)
        for first in range(0, TILE, LANES):
            for column in range(0, width, LANES):
                shift = load(origin + column, LANES)
                for lane in range(LANES):
                    values = (read(rows, sources[first + lane], column) - shift) * scale
                    store(block + lane * LANES, convert(values, F32))
                transpose(
                    view(block, np.int32), offsets, view(lines, np.int32) + (column * TILE + first), offsets + LANES
                )
    if filter.kind == INT16:
        _quantize(constant(INT16), lines, width, filter, work.tile, F32(0))
    elif filter.kind == INT8:
        _quantize(constant(INT8), lines, width, filter, work.tile, bias)


@compiled
def _quantize(kind: int, lines: Float32s, width: int, filter: Filter, tile: Int32s, bias: F32) -> None:
    """From float32 `lines` to the header and the integers, each vector with a step of its own."""
    bits, per_word, most = (8, 4, 126.9) if kind == INT8 else (16, 2, 32_700.0)
    for column in range(width, filter.n_words * per_word):
        store(lines + column * TILE, splat(F32(0), TILE))
    squares = largest = errors = splat(F32(0), TILE)
    for column in range(width):
        values = load(lines + column * TILE, TILE)
        squares = multiply_add(values, values, squares)
        largest = maximum(absolute(values), largest)
    if kind == INT8 and INT16_SUMS:
        largest = maximum(largest, _int16_limits(lines, filter.n_words, bias == 0) * most)
    length = minimum(sqrt(squares), LONGEST)
    step = maximum(maximum(minimum(largest, LONGEST) * (1 / most), length * (1 / INT16_LENGTH)), LEAST_STEP)
    fits, rounder, gamma = length < LONGEST, ROUNDER + bias, roundoff(width)
    step = where(fits, step, LEAST_STEP)
    inverse = 1 / step
    for word in range(filter.n_words):
        packed = splat(np.int32(0), TILE)
        for part in range(per_word):
            values = where(fits, load(lines + (word * per_word + part) * TILE, TILE) * inverse, 0)
            shifted = values + rounder
            error = values - (shifted - rounder)
            errors = multiply_add(error, error, errors)
            packed += (view(shifted, np.int32) & ((1 << bits) - 1)) << (part * bits)
        store(tile + (HEADER_WORDS + word) * TILE, packed)
    header = view(tile, F32)
    store(header, step)
    error = sqrt(errors) * (F32(1) + gamma)
    store(header + TILE, where(fits, length * inverse, 0) * (F32(1) + gamma) + error)
    store(header + 2 * TILE, error)
    store(header + 3 * TILE, length * length * (F32(1) - gamma))


@compiled
def _int16_limits(lines: Float32s, n_words: int, is_row: bool) -> Any:
    """The least step with which int16 holds the sums of bytes' products.

    By Cauchy-Schwarz, a run's sum fits if the integers that go into it have a length of at most 181 on both sides.
    A pair of products saturates unless the row's two integers add up to at most 128 in size.
    """
    squares = pairs = splat(F32(0), TILE)
    for first in range(0, n_words, RUN_WORDS):
        for half in range(2):
            run = splat(F32(0), TILE)
            for word in range(first, min(first + RUN_WORDS, n_words)):
                line = lines + (4 * word + 2 * half) * TILE
                left, right = load(line, TILE), load(line + TILE, TILE)
                run += multiply_add(left, left, right * right)
                pairs = maximum(absolute(left) + absolute(right), pairs)
            squares = maximum(run, squares)
    return maximum(sqrt(squares) * (1 / 178), pairs * (1 / 126.9 if is_row else 0))  # with room for the rounding


@compiled
def pack_centers(task: int, rows: Rows, centers: Centers, filter: Filter, bounds: Bounds, work: Workspace) -> None:
    """Kernel: pack one tile of a segment's centres, and note their drifts since the last assignment."""
    k, width = centers.k, rows.n_features
    tiles_per_segment = (k + TILE - 1) // TILE
    segment, within = task // tiles_per_segment, task % tiles_per_segment * TILE
    first, count = segment * k + within, min(TILE, k - within)
    if not centers.active[segment]:
        return
    absent = null(rows.index), null(rows.weights), null(rows.weights)
    layout = (first + count) * width, constant(8), constant(FLOAT64), width
    points = Rows(view(centers.values, np.uint8), *layout, *absent)
    has_moved = not bounds.valid
    for cluster in range(first, first + count):
        work.queue[cluster - first] = cluster
        if present(bounds.drifts):
            previous = bounds.previous + cluster * width
            drift = np.sqrt(squared_distance(points, cluster, previous)) * filter.scale[segment]
            differs = False  # even if the drift's square underflowed
            for column in range(width):
                differs |= previous[column] != centers.values[cluster * width + column]
                previous[column] = centers.values[cluster * width + column]
            bounds.drifts[cluster] = F32(drift) * UP + SHORTEST if differs else F32(0)
            has_moved |= differs
    if not has_moved:
        return
    # The int8 instruction wants one operand unsigned.
    pack_tile(points, segment, filter, work, work.queue, count, F32(128))
    if filter.kind != FLOAT32:
        steps = view(work.tile, F32)
        store(steps, load(steps, TILE) * -1)
    out = filter.centers + (first + segment * (-k % CENTER_STEP)) * filter.stride
    offsets = on_stack(np.int64, TILE)
    store(offsets, minimum(arange(TILE), count - 1) * filter.stride)
    _keep_tile(work.tile, filter.stride, out, offsets)
