"""Kernels that take a small problem through all its steps. `backends/small_problems.py` has the same in array code."""

from typing import Any

import numpy as np

from gpu_kmeans.backends.cpu.arguments import LANES, Float64s
from gpu_kmeans.backends.cpu.memory import load, store
from gpu_kmeans.backends.cpu.simd import compiled, compiled_apart, lane_sum, minimum, splat, where
from gpu_kmeans.backends.cpu.small_arguments import TILE_ROWS, Draws, DrawScratch, Runs, RunScratch, Tiles


@compiled
def _problem_of(tiles: Tiles, run: int) -> tuple[Float64s, Float64s]:
    """Its values and weights."""
    first = run // tiles.runs_per_problem * tiles.n_padded
    return tiles.values + first * tiles.n_features, tiles.weights + first


@compiled
def _row(values: Float64s, row: int, width: int) -> Float64s:
    """Its values lie TILE_ROWS apart."""
    lane = row & (TILE_ROWS - 1)
    return values + ((row - lane) * width + lane)


@compiled
def _tile_squares(tile: Float64s, point: Float64s, stride: int, width: int) -> Any:
    """From each row of a tile to a point whose values lie `stride` apart."""
    differences = load(tile, TILE_ROWS) - point[0]
    squares = differences * differences
    for column in range(1, width):
        differences = load(tile + column * TILE_ROWS, TILE_ROWS) - point[column * stride]
        squares += differences * differences
    return squares


@compiled
def _row_squares(row: Float64s, center: Float64s, width: int) -> float:
    squares = 0.0
    for column in range(width):
        difference = row[column * TILE_ROWS] - center[column]
        squares += difference * difference
    return squares


@compiled
def _first_above(running: Float64s, count: int, target: float) -> int:
    """By bisection. The last entry, if none is above."""
    low, high = 0, count - 1
    while low < high:
        middle = (low + high) >> 1
        if running[middle] > target:
            high = middle
        else:
            low = middle + 1
    return low


@compiled
def _trial(
    values: Float64s, weights: Float64s, tiles: Tiles, point: Float64s, closest: Float64s, out: Float64s
) -> float:
    """Fill `out` with the squared distances to the row `point`, or `closest` if less. Returns their weighted sum."""
    width, masses = tiles.n_features, splat(0.0, LANES)
    for first in range(0, tiles.n_padded, TILE_ROWS):
        squares = _tile_squares(values + first * width, point, TILE_ROWS, width)
        store(out + first, minimum(squares, load(closest + first, TILE_ROWS)))
        for row in range(first, first + TILE_ROWS, LANES):
            masses += load(out + row, LANES) * load(weights + row, LANES)
    return lane_sum(masses)


@compiled
def plusplus_run(task: int, tiles: Tiles, draws: Draws, scratch: DrawScratch) -> None:
    """Kernel: greedy k-means++."""
    values, weights = _problem_of(tiles, task)
    width, closest = tiles.n_features, scratch.closest
    fractions, chosen = draws.fractions + task * (1 + (draws.k - 1) * draws.n_trials), draws.chosen + task * draws.k
    for row in range(tiles.n_padded):
        closest[row] = np.inf
    for center in range(draws.k):
        total = 0.0
        for row in range(tiles.n_rows):
            total += weights[row] * closest[row] if center else weights[row]
            scratch.running[row] = total
        least, winner = np.inf, scratch.trials
        for trial in range(draws.n_trials if center else 1):
            candidate = _first_above(scratch.running, tiles.n_rows, fractions[0] * total) if total > 0 else chosen[0]
            fractions += 1
            point, out = _row(values, candidate, width), scratch.trials + trial * tiles.n_padded
            mass = _trial(values, weights, tiles, point, closest, out)
            if mass < least:
                least, winner, chosen[center] = mass, out, candidate
        for first in range(0, tiles.n_padded, TILE_ROWS):
            store(closest + first, load(winner + first, TILE_ROWS))


@compiled_apart
def _measure_rows(values: Float64s, tiles: Tiles, centers: Float64s, k: int, scratch: RunScratch) -> None:
    """Each row's squared distance to its own centre, and its nearest other centre. The first of equals wins."""
    width = tiles.n_features
    for first in range(0, tiles.n_padded, TILE_ROWS):
        labels, others = load(scratch.labels + first, TILE_ROWS), splat(0, TILE_ROWS)
        own, least = splat(0.0, TILE_ROWS), splat(np.inf, TILE_ROWS)
        for center in range(k):
            squares = _tile_squares(values + first * width, centers + center * width, 1, width)
            is_own = labels == center
            own = where(is_own, squares, own)
            squares = where(is_own, np.inf, squares)
            others = where(squares < least, center, others)
            least = minimum(squares, least)
        store(scratch.others + first, others)
        store(scratch.own_squares + first, own)
        store(scratch.other_squares + first, least)


@compiled
def _start(values: Float64s, weights: Float64s, tiles: Tiles, centers: Float64s, k: int, scratch: RunScratch) -> float:
    """One iteration of Lloyd's algorithm. Returns the SSE before it."""
    width, sizes, sse = tiles.n_features, scratch.sizes, 0.0
    for row in range(tiles.n_padded):
        scratch.labels[row] = -1
    _measure_rows(values, tiles, centers, k, scratch)
    for center in range(k):
        sizes[center] = 0.0
    for row in range(tiles.n_rows):
        scratch.labels[row] = scratch.others[row]
        sizes[scratch.others[row]] += weights[row]
        sse += weights[row] * scratch.other_squares[row]
    for center in range(k):
        for column in range(width if sizes[center] > 0 else 0):
            centers[center * width + column] = 0.0
    for row in range(tiles.n_rows):
        point, mean = _row(values, row, width), centers + scratch.labels[row] * width
        share = weights[row] / sizes[scratch.labels[row]]
        for column in range(width):
            mean[column] += share * point[column * TILE_ROWS]
    return sse


@compiled
def _transfer(
    values: Float64s, weights: Float64s, tiles: Tiles, centers: Float64s, runs: Runs, scratch: RunScratch
) -> float:
    """Move the rows that the last measurement favours, if they still gain when their turn comes. Returns the gain."""
    width, sizes, before, total = tiles.n_features, scratch.sizes, scratch.sizes_before, 0.0
    for row in range(tiles.n_rows):
        own, other, weight = scratch.labels[row], scratch.others[row], weights[row]
        saving = scratch.own_squares[row] * before[own] * (before[other] + weight)
        if not saving > scratch.other_squares[row] * before[other] * (before[own] - weight):
            continue
        rest, joined = sizes[own] - weight, sizes[other] + weight
        if not rest > runs.least_rest * sizes[own]:
            continue
        point, source, target = _row(values, row, width), centers + own * width, centers + other * width
        gain = _row_squares(point, source, width) * (sizes[own] / rest)
        gain -= _row_squares(point, target, width) * (sizes[other] / joined)
        if gain > 0:
            away, towards = weight / rest, weight / joined
            for column in range(width):
                source[column] -= (point[column * TILE_ROWS] - source[column]) * away
                target[column] += (point[column * TILE_ROWS] - target[column]) * towards
            scratch.labels[row], sizes[own], sizes[other] = other, rest, joined
            total += weight * gain
    return total


@compiled
def hartigan_run(task: int, tiles: Tiles, runs: Runs, scratch: RunScratch) -> None:
    """Kernel: Hartigan's method, and then each cluster's error and utility."""
    values, weights = _problem_of(tiles, task)
    k, width = runs.k, tiles.n_features
    centers, errors, utilities = runs.centers + task * k * width, runs.errors + task * k, runs.utilities + task * k
    sse = _start(values, weights, tiles, centers, k, scratch)
    for _ in range(runs.max_passes):
        _measure_rows(values, tiles, centers, k, scratch)
        for center in range(k):
            scratch.sizes_before[center] = scratch.sizes[center]
        if _transfer(values, weights, tiles, centers, runs, scratch) <= runs.least_gain * sse:
            break
    for center in range(k):
        errors[center] = utilities[center] = 0.0
    for row in range(tiles.n_rows):
        own = scratch.labels[row]
        errors[own] += weights[row] * _row_squares(_row(values, row, width), centers + own * width, width)
        utilities[own] += weights[row] * abs(scratch.other_squares[row] - scratch.own_squares[row])
