"""The method of `arrays/plane_splits.py` in three launches. Sums on its grid are exact, so both give the same seeds.

A tile is a whole sample, of up to ROWS rows, by COLUMNS columns.
"""

from typing import Any

import numpy as np
import triton
import triton.language as tl

from gpu_kmeans.backends.arrays import plane_splits as reference
from gpu_kmeans.backends.block import Array
from gpu_kmeans.backends.cuda.launch import launch

PLANES, TURNS, GRID = tl.constexpr(reference.PLANES), tl.constexpr(reference.TURNS), tl.constexpr(reference.GRID)
LEAST_RANGE, TIED_GAIN = tl.constexpr(reference.LEAST_RANGE), tl.constexpr(reference.TIED_GAIN)
TILE_VALUES = 2048


def split_samples(xp: Any, samples: Array) -> Array:
    """The `samples` stay as they are, for array code to take over from."""
    n_segments, count, d = samples.shape
    rows = triton.next_power_of_2(count)
    shape = {"D": d, "ROWS": rows, "COLUMNS": min(triton.next_power_of_2(d), TILE_VALUES // rows)}
    # Float32 holds the grid's integers, even in the first row, which takes up the others' rounding.
    grid, means, steps = xp.empty(samples.shape, np.float32), xp.empty((n_segments, d)), xp.empty(n_segments)
    launch(center_on_grid, n_segments, xp.ascontiguousarray(samples), grid, means, steps, count, **shape)
    sides, gains = xp.empty((n_segments, PLANES.value, rows), np.int32), xp.empty((n_segments, PLANES.value))
    launch(turn_plane, gains.size, grid, sides, gains, count, **shape)
    seeds = xp.empty((n_segments, 2, d))
    launch(means_of_sides, n_segments, grid, means, steps, sides, gains, seeds, count, **shape)
    return seeds


@triton.jit
def _tile(
    segment: tl.tensor, count: tl.tensor, first: tl.tensor, D: tl.constexpr, ROWS: tl.constexpr, COLUMNS: tl.constexpr
) -> tl.tuple:
    """The columns from `first` on, a sample's cells in them, and which of those exist."""
    rows, columns = tl.arange(0, ROWS)[:, None], first + tl.arange(0, COLUMNS)
    return columns, (segment * count + rows) * D + columns[None, :], (rows < count) & (columns[None, :] < D)


@triton.jit
def _rint(values: tl.tensor) -> tl.tensor:
    """For float64 values under 2^51."""
    return (values + 1.5 * 2.0**52) - 1.5 * 2.0**52


@triton.jit(do_not_specialize=["count"])
def center_on_grid(
    samples: tl.tensor,
    grid: tl.tensor,
    means: tl.tensor,
    steps: tl.tensor,
    count: int,
    D: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    """One sample as integers whose sum is zero, the point that zero stands for, and the grid's step."""
    segment = tl.program_id(0).to(tl.int64)
    largest = tl.full([ROWS, COLUMNS], LEAST_RANGE, tl.float64)
    for first in range(0, D, COLUMNS):
        columns, cells, inside = _tile(segment, count, first, D, ROWS, COLUMNS)
        origin = tl.load(samples + segment * count * D + columns, columns < D, 0)
        size = tl.abs(tl.load(samples + cells, inside, 0) - origin[None, :])
        largest = tl.maximum(largest, tl.where(inside, size, 0))
    step = tl.max(tl.max(largest, 1), 0) / GRID
    tl.store(steps + segment, step)
    for first in range(0, D, COLUMNS):
        columns, cells, inside = _tile(segment, count, first, D, ROWS, COLUMNS)
        origin = tl.load(samples + segment * count * D + columns, columns < D, 0)
        whole = tl.where(inside, _rint((tl.load(samples + cells, inside, 0) - origin[None, :]) * (1 / step)), 0)
        total = tl.sum(whole, 0)
        mean = _rint(total / count)
        left_over = tl.where(tl.arange(0, ROWS)[:, None] == 0, (total - mean * count)[None, :], 0)
        tl.store(grid + cells, (whole - mean[None, :] - left_over).to(tl.float32), inside)
        tl.store(means + segment * D + columns, origin + mean * step, columns < D)


@triton.jit
def _side_size(side: tl.tensor, count: tl.tensor) -> tl.tensor:
    return tl.minimum(tl.maximum(tl.sum(side, 0), 1), count - 1).to(tl.float64)


@triton.jit(do_not_specialize=["count"])
def turn_plane(
    grid: tl.tensor,
    sides: tl.tensor,
    gains: tl.tensor,
    count: int,
    D: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    """The rows on the near side of one plane of one sample after its turns, and the fall in SSE.

    The normal is the sum of the near side, at first of one row. Each pass makes it strip by strip and multiplies by it
    at once, so it is never stored.
    """
    program, rows = tl.program_id(0).to(tl.int64), tl.arange(0, ROWS)
    side = (rows == count // PLANES // 2 + program % PLANES * (count // PLANES)).to(tl.int32)
    for turn in range(TURNS + 1):
        heights = tl.zeros([ROWS, COLUMNS], tl.float64)
        lengths = tl.zeros([COLUMNS], tl.float64)
        for first in range(0, D, COLUMNS):
            _columns, cells, inside = _tile(program // PLANES, count, first, D, ROWS, COLUMNS)
            tile = tl.load(grid + cells, inside, 0).to(tl.float64)
            normal = tl.sum(tl.where(side[:, None] != 0, tile, 0), 0)
            heights = tl.fma(tile, tl.broadcast_to(normal[None, :], [ROWS, COLUMNS]), heights)
            lengths += normal * normal
        length, near = tl.sum(lengths, 0), _side_size(side, count)
        if turn < TURNS:
            level = tl.where(turn > 0, length * (0.5 / near - 0.5 / (count - near)), 0)
            side = ((tl.sum(heights, 1) > level) & (rows < count)).to(tl.int32)
        else:
            tl.store(gains + program, length / (near * (count - near)))
    tl.store(sides + program * ROWS + rows, side)


@triton.jit(do_not_specialize=["count"])
def means_of_sides(
    grid: tl.tensor,
    means: tl.tensor,
    steps: tl.tensor,
    sides: tl.tensor,
    gains: tl.tensor,
    seeds: tl.tensor,
    count: int,
    D: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    """The two seeds of one sample, from the first of its best planes."""
    segment, planes = tl.program_id(0).to(tl.int64), tl.arange(0, PLANES)
    gain = tl.load(gains + segment * PLANES + planes)
    best = tl.min(tl.where(gain >= tl.max(gain, 0) * tl.full([], TIED_GAIN, tl.float64), planes, PLANES - 1), 0)
    side = tl.load(sides + (segment * PLANES + best) * ROWS + tl.arange(0, ROWS))
    near, step = _side_size(side, count), tl.load(steps + segment)
    for first in range(0, D, COLUMNS):
        columns, cells, inside = _tile(segment, count, first, D, ROWS, COLUMNS)
        normal = tl.sum(tl.where(side[:, None] != 0, tl.load(grid + cells, inside, 0).to(tl.float64), 0), 0)
        mean = tl.load(means + segment * D + columns, columns < D, 0)
        tl.store(seeds + 2 * segment * D + columns, mean + normal / near * step, columns < D)
        tl.store(seeds + (2 * segment + 1) * D + columns, mean + normal / (near - count) * step, columns < D)
