"""Kernels for each row's m nearest centres, and for the nearest on a row's shortlist.

A centre's *key* is its squared distance plus its price. The filter gives lower bounds on the keys. A guess at the m
best is measured, and then any other centre that could still beat the m-th exact key.
"""

from typing import Any

import numpy as np
from numba.cpython.unsafe.numbers import leading_zeros, trailing_zeros

from gpu_kmeans.backends.cpu.arguments import (
    LEVELS,
    Centers,
    Filter,
    Float32s,
    Float64s,
    Int32s,
    Int64s,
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
    view,
    where,
)

GROUPS_PER_RANK = 8  # with so many groups of centres, few of the m best share one
LARGEST, LAST_GUESS = np.finfo(F32).max, np.int32(2**31 - 1)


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
        _bound_keys(work.scores, k, m, ranking.scaled_prices + segment * k, accuracy, scored, scratch.guesses)
        for lane in range(count):
            for place in range(m):  # nearly in order, so that insertions seldom mispredict a branch
                j = scratch.guesses[place * TILE + lane] & _number_mask(k)
                work.scores[j * TILE + lane] = np.inf
                _insert(rows, first + lane, points, prices, j, place, ranking, scratch.keys + lane * m)
            bars[lane] = min(F32(scratch.keys[lane * m + m - 1] * scale * scale) * UP, LARGEST)
        n_listed, at = _list_rivals(work.scores, k, load(bars, TILE), first_bits(count), scratch.listed), 0
        work.counts[0] += count * m
        while at < n_listed:
            j, lanes = scratch.listed[2 * at], scratch.listed[2 * at + 1]
            lane = trailing_zeros(lanes)
            scratch.listed[2 * at + 1] = lanes = lanes & (lanes - 1)
            at += lanes == 0
            work.counts[0] += 1
            _insert(rows, first + lane, points, prices, j, m, ranking, scratch.keys + lane * m)


@compiled
def _number_mask(k: int) -> np.int32:
    """The low bits of a guess, which hold a centre's number."""
    return np.int32((1 << 64 - leading_zeros(k - 1)) - 1)


@compiled_apart
def _bound_keys(
    scores: Float32s, k: int, m: int, prices: Float32s, accuracy: Any, scored: Any, guesses: Int32s
) -> None:
    """Turn the scores into finite lower bounds on the scaled keys, and guess m different centres for each row.

    A distance is at least `sqrt(score * unit) * (1 - gamma) - slack`, and `(a - b)^2 >= a^2 (1 - gamma) - b^2 / gamma`.
    """
    gamma, slack, unit = accuracy
    factor = unit * (F32(1) - F32(4) * gamma)
    offset = where(scored, slack * slack * (F32(2) / gamma), LARGEST)
    n_groups, key_mask = min(GROUPS_PER_RANK * m, k), ~_number_mask(k)
    for place in range(m):
        store(guesses + place * TILE, splat(LAST_GUESS, TILE))
    for group in range(n_groups):
        best, j = splat(LAST_GUESS, TILE), group
        while j < k:  # a `range` with a variable step could raise
            key = maximum(minimum(load(scores + j * TILE, TILE) * factor, CEILING * CEILING), 0) + prices[j]
            store(scores + j * TILE, key - offset)
            best = minimum(view(key, np.int32) & key_mask | j, best)
            j += n_groups
        for place in range(m):  # an insertion into each lane's sorted guesses
            held = load(guesses + place * TILE, TILE)
            store(guesses + place * TILE, minimum(best, held))
            best = maximum(best, held)


@compiled_apart
def _list_rivals(keys: Float32s, k: int, bar: Any, lanes: int, listed: Int64s) -> int:
    """List each centre that has keys up to `bar`, with those lanes. No branch can be mispredicted."""
    n_listed = 0
    for j in range(k):
        within = ~bitmask(load(keys + j * TILE, TILE) > bar) & lanes
        listed[2 * n_listed], listed[2 * n_listed + 1] = j, within
        n_listed += within != 0
    return n_listed


@compiled
def _insert(
    rows: Rows, position: int, points: Float64s, prices: Float64s, j: int, n_held: int, ranking: Ranking, keys: Float64s
) -> None:
    """Measure centre `j`, and insert it among the `n_held` that a row has so far. Only the first m stay."""
    square = squared_distance(rows, source_of(rows, position), points + j * rows.n_features)
    key, place, m = square + prices[j], n_held, ranking.m
    numbers, squares = ranking.numbers + position * m, ranking.squares + position * m
    while place > 0 and (key < keys[place - 1] or (key == keys[place - 1] and j < numbers[place - 1])):
        if place < m:
            keys[place], numbers[place], squares[place] = keys[place - 1], numbers[place - 1], squares[place - 1]
        place -= 1
    if place < m:
        keys[place], numbers[place], squares[place] = key, j, square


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
