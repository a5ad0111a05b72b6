"""Kernels for each row's m nearest centres, and for the nearest on a row's shortlist.

A centre's *key* is its squared distance plus its price. The filter gives lower bounds on the keys. Those under a guess
at the m-th are measured, and then any others that could still beat the m-th exact key.
"""

from typing import Any

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from gpu_kmeans.backends.cpu.arguments import (
    LEVELS,
    Centers,
    Filter,
    Float32s,
    Float64s,
    Labels,
    Ranking,
    RankingScratch,
    Rows,
    Shortlists,
    Tasks,
    Workspace,
)
from gpu_kmeans.backends.cpu.memory import load, null, on_stack, store
from gpu_kmeans.backends.cpu.packing import DOWN, F32, SHORTEST, UP, fill_tile, prefetch_rows
from gpu_kmeans.backends.cpu.pruning import centers_at_level
from gpu_kmeans.backends.cpu.reading import source_of, squared_distance
from gpu_kmeans.backends.cpu.scoring import CEILING, rounding_limits, score_tile
from gpu_kmeans.backends.cpu.simd import (
    TILE,
    bitmask,
    compiled,
    compiled_apart,
    first_bits,
    maximum,
    minimum,
    splat,
    where,
)

GROUPS_PER_RANK = 4  # with so many groups of centres, few of the m best share one


@compiled
def rank(
    task: int,
    tasks: Tasks,
    rows: Rows,
    centers: Centers,
    filter: Filter,
    ranking: Ranking,
    work: Workspace,
    scratch: RankingScratch,
) -> None:
    """Kernel: `Backend.nearest_centers` for a run of rows."""
    start, stop, segment = tasks.table[3 * task], tasks.table[3 * task + 1], tasks.table[3 * task + 2]
    k, m, scale = centers.k, ranking.m, filter.scale[segment]
    n_scored = centers_at_level(LEVELS, k)
    packed = filter.centers + segment * n_scored * filter.stride
    points, prices = centers.values + segment * k * rows.n_features, ranking.prices + segment * k
    limits, found, bars = rounding_limits(filter, packed, k), on_stack(np.int32, TILE), on_stack(F32, TILE)
    for at in range(stop - start):
        work.queue[at] = start + at
    for first in range(start, stop, TILE):
        positions, count = work.queue + (first - start), min(stop - first, TILE)
        fill_tile(rows, segment, filter, work, positions, count, 0)
        upcoming = prefetch_rows(rows, filter, positions + count, min(stop - first - count, TILE), 0)
        upper, _, _, accuracy = score_tile(
            rows.n_features, filter, work, packed, limits, null(found), n_scored, found, upcoming
        )
        scored = upper < CEILING
        work.counts[1] += (~bitmask(scored) & first_bits(count)) != 0
        _bound_keys(work.scores, k, m, ranking.scaled_prices + segment * k, accuracy, scored, scratch.least)
        low, high = splat(F32(-np.inf), TILE), where(scored, load(scratch.least + (m - 1) * TILE, TILE), np.inf)
        for at in range(count * m):
            scratch.keys[at] = np.inf
            ranking.numbers[first * m + at] = k
        for _ in range(2):
            n_listed = _list_between(work.scores, k, low, high, first_bits(count), scratch)
            work.counts[0] += _measure(rows, first, points, prices, n_listed, ranking, scratch)
            for lane in range(count):
                bars[lane] = F32(scratch.keys[lane * m + m - 1] * scale * scale) * UP
            low, high = high, load(bars, TILE)


@compiled_apart
def _bound_keys(
    scores: Float32s, k: int, m: int, prices: Float32s, accuracy: Any, scored: Any, least: Float32s
) -> None:
    """Turn the scores into finite lower bounds on the scaled keys. At least m are then at most line m - 1 of `least`.

    A distance is at least `sqrt(score * unit) * (1 - gamma) - slack`, and `(a - b)^2 >= a^2 (1 - gamma) - b^2 / gamma`.
    """
    gamma, slack, unit = accuracy
    factor = where(scored, unit * (F32(1) - F32(4) * gamma), 0)
    offset = where(scored, slack * slack * (F32(2) / gamma), 0)
    n_groups = min(GROUPS_PER_RANK * m, k)
    for place in range(m):
        store(least + place * TILE, splat(F32(np.inf), TILE))
    for group in range(n_groups):
        best, j = splat(F32(np.inf), TILE), group
        while j < k:  # a `range` with a variable step could raise
            square = maximum(minimum(load(scores + j * TILE, TILE) * factor, CEILING * CEILING), 0)
            key = square - offset + prices[j]
            store(scores + j * TILE, key)
            best = minimum(key, best)
            j += n_groups
        for place in range(m):  # an insertion into each lane's sorted values
            held = load(least + place * TILE, TILE)
            store(least + place * TILE, minimum(best, held))
            best = maximum(best, held)


@compiled_apart
def _list_between(keys: Float32s, k: int, low: Any, high: Any, lanes: int, scratch: RankingScratch) -> int:
    """List each centre that has keys above `low` and up to `high`, with those lanes. No branch can be mispredicted."""
    n_listed = 0
    for j in range(k):
        line = load(keys + j * TILE, TILE)
        between = bitmask(where(line > high, low, line) > low) & lanes
        scratch.listed[2 * n_listed], scratch.listed[2 * n_listed + 1] = j, between
        n_listed += between != 0
    return n_listed


@compiled_apart
def _measure(
    rows: Rows, first: int, points: Float64s, prices: Float64s, n_listed: int, ranking: Ranking, scratch: RankingScratch
) -> int:
    """Measure the pairs that are listed, and insert each into its row's m best. Returns their number."""
    m, at, n_measured = ranking.m, 0, 0
    while at < n_listed:
        j, lanes = scratch.listed[2 * at], scratch.listed[2 * at + 1]
        lane = trailing_zeros(lanes)
        scratch.listed[2 * at + 1] = lanes = lanes & (lanes - 1)
        at += lanes == 0
        n_measured += 1
        square = squared_distance(rows, source_of(rows, first + lane), points + j * rows.n_features)
        key, place = square + prices[j], m
        keys = scratch.keys + lane * m
        numbers, squares = ranking.numbers + (first + lane) * m, ranking.squares + (first + lane) * m
        while place > 0 and (key < keys[place - 1] or (key == keys[place - 1] and j < numbers[place - 1])):
            place -= 1
            if place < m - 1:
                keys[place + 1], numbers[place + 1], squares[place + 1] = keys[place], numbers[place], squares[place]
        if place < m:
            keys[place], numbers[place], squares[place] = key, j, square
    return n_measured


@compiled
def nearest_listed(task: int, tasks: Tasks, rows: Rows, centers: Centers, labels: Labels, lists: Shortlists) -> None:
    """Kernel: label rows among their shortlists. Bounds on each distance spare most of them (Elkan, 2003)."""
    m, width = lists.m, rows.n_features
    for position in range(tasks.table[3 * task], tasks.table[3 * task + 1]):
        source, lower = source_of(rows, position), lists.lower + position * m
        listed, own = lists.numbers + source * m, labels.values[position]
        upper = (lists.upper[position] + lists.drifts[own]) * UP
        n_rivals = 0
        for place in range(m):
            lower[place] = (lower[place] - lists.drifts[listed[place]]) * DOWN
            n_rivals += (listed[place] != own) & (not lower[place] > upper)
        if n_rivals:
            own_square = squared_distance(rows, source, centers.values + own * width)
            upper, least, nearest = _scaled_distance(own_square, lists.scale) * UP + SHORTEST, np.inf, own
            for place in range(m):
                j = listed[place]
                if j == own or not lower[place] > upper:
                    square = own_square if j == own else squared_distance(rows, source, centers.values + j * width)
                    distance = _scaled_distance(square, lists.scale)
                    lower[place] = min(distance, CEILING) * DOWN - SHORTEST
                    upper = min(upper, distance * UP + SHORTEST)
                    if square < least:
                        least, nearest = square, j
            labels.values[position] = nearest
        lists.upper[position] = upper


@compiled
def _scaled_distance(square: float, scale: float) -> F32:
    return F32(np.sqrt(square) * scale)
