"""The filter: a tile of rows against many centres in low precision, with bounds on the true distances.

Rows lie in the lanes and centres are broadcast, so the two best scores never cross lanes. A score estimates a squared
distance. docs/contributing/cpu-kernels.md derives the bounds.
"""

from typing import Any

import numpy as np

from gpu_kmeans.backends.cpu.arguments import (
    CENTER_STEP,
    FLOAT32,
    HEADER_WORDS,
    INT8,
    INT16,
    Bytes,
    Filter,
    Int32s,
    Workspace,
)
from gpu_kmeans.backends.cpu.memory import gather, load, on_stack, prefetch, present, store
from gpu_kmeans.backends.cpu.packing import F32, LONGEST, RUN_WORDS, roundoff
from gpu_kmeans.backends.cpu.simd import (
    INT16_SUMS,
    TILE,
    compiled,
    compiled_apart,
    constant,
    convert,
    dot_int8,
    dot_int16,
    maximum,
    minimum,
    multiply_add,
    splat,
    sqrt,
    subtract_dot_int8,
    view,
    where,
)

INFINITY_BITS = np.int32(0x7F800000)
FOUR_BIASES = np.full(4, 128, np.uint8).view(np.int32)[0]
FLOOR = F32(2.0**-40)  # a distance that outweighs whatever underflows
CEILING = LONGEST / 4  # beyond this distance, scores prove nothing

# Lines of the table that `_rank` works in. In memory, they leave the registers to the sums.
BEST, SECOND, PLACE, START, FACTOR, ADDEND = (line * TILE for line in range(6))
TABLE_WORDS = 6 * TILE


@compiled
def _accumulate(kind: int, total: Any, line: Any, word: Int32s) -> Any:
    """Add one word's terms. Totals are int32 for every filter, so the float32 one keeps its bits there."""
    if kind == INT16:
        return dot_int16(total, line, word[0])
    if kind == INT8:
        return dot_int8(total, line, word[0])
    differences = view(line, F32) - view(word, F32)[0]
    return view(multiply_add(differences, differences, view(total, F32)), np.int32)


@compiled
def _score(kind: int, total: Any, center: Int32s, table: Int32s) -> Any:
    """For an integer filter, `|x|^2 + |c|^2 - 2 x.c` in units of twice the row's step."""
    if kind == FLOAT32:
        return total
    header, lines = view(center, F32), view(table, F32)
    lengths = multiply_add(load(lines + FACTOR, TILE), header[3], load(lines + ADDEND, TILE))
    return view(multiply_add(convert(total, F32), header[0], lengths), np.int32)


@compiled
def _keep(score: Any, j: Any, best: Any, second: Any, place: Any) -> Any:
    """Scores are compared by their bits, as the integer units are less busy. Only negative scores are then out of
    order, and each of those says just that the distance is at least 0.
    """
    return minimum(score, best), minimum(maximum(score, best), second), where(score < best, j, place)


@compiled
def _sum_words(
    kind: int, tile: Int32s, centers: Any, first: int, stop: int, start: Any, ahead: Bytes, advance: int
) -> Any:
    """The hot loop: the totals of four `centers` over some words, and how far the prefetching has come."""
    t0 = t1 = t2 = t3 = start
    word = first
    while True:
        line = load(tile + word * TILE, TILE)
        t0 = _accumulate(kind, t0, line, centers[0] + word)
        t1 = _accumulate(kind, t1, line, centers[1] + word)
        t2 = _accumulate(kind, t2, line, centers[2] + word)
        t3 = _accumulate(kind, t3, line, centers[3] + word)
        prefetch(ahead)  # spread over the whole tile, so that nothing waits for memory
        ahead += advance
        word += 1
        if word == stop:
            return t0, t1, t2, t3, ahead


@compiled
def _widen(total: Int32s, run: Any) -> Any:
    """Add a run's int8 products to a total in memory, which leaves the registers to the next run."""
    widened = dot_int16(load(total, TILE), run, np.int32(0x10001)) if INT16_SUMS else load(total, TILE) + run
    store(total, widened)
    return widened


@compiled
def _rank_by(
    kind: int, filter: Filter, work: Workspace, centers: Int32s, order: Int32s, count: int, table: Int32s, upcoming: Any
) -> None:
    """Fill `work.scores`, and the table's two best scores and the place of the best."""
    ahead, n_bytes = upcoming
    advance = n_bytes * CENTER_STEP // (count * filter.n_words) + 1
    first, stride = 0 if kind == FLOAT32 else HEADER_WORDS, filter.stride
    for j in range(0, count, CENTER_STEP):
        n0, n1, n2, n3 = j, j + 1, j + 2, j + 3
        if present(order):
            n0, n1, n2, n3 = order[n0], order[n1], order[n2], order[n3]
        c0, c1, c2, c3 = four = (
            centers + n0 * stride,
            centers + n1 * stride,
            centers + n2 * stride,
            centers + n3 * stride,
        )
        scores = view(work.scores, np.int32) + j * TILE
        t0 = t1 = t2 = t3 = splat(np.int32(0), TILE) if kind == FLOAT32 else load(table + START, TILE)
        if kind == INT8:
            for line in range(CENTER_STEP):
                store(scores + line * TILE, t0)
            starts = view(work.floats, np.int32)
            for word in range(first, stride, RUN_WORDS):
                stop, start = min(word + RUN_WORDS, stride), load(starts, TILE)
                t0, t1, t2, t3, ahead = _sum_words(kind, work.tile, four, word, stop, start, ahead, advance)
                t0, t1 = _widen(scores, t0), _widen(scores + TILE, t1)
                t2, t3 = _widen(scores + 2 * TILE, t2), _widen(scores + 3 * TILE, t3)
                starts += TILE
        else:
            t0, t1, t2, t3, ahead = _sum_words(kind, work.tile, four, first, stride, t0, ahead, advance)
        t0, t1 = _score(kind, t0, c0, table), _score(kind, t1, c1, table)
        t2, t3 = _score(kind, t2, c2, table), _score(kind, t3, c3, table)
        store(scores, t0)
        store(scores + TILE, t1)
        store(scores + 2 * TILE, t2)
        store(scores + 3 * TILE, t3)
        best, second, place = load(table + BEST, TILE), load(table + SECOND, TILE), load(table + PLACE, TILE)
        numbers = splat(np.int32(j), TILE)
        best, second, place = _keep(t0, numbers, best, second, place)
        best, second, place = _keep(t1, numbers + 1, best, second, place)
        best, second, place = _keep(t2, numbers + 2, best, second, place)
        best, second, place = _keep(t3, numbers + 3, best, second, place)
        store(table + BEST, best)
        store(table + SECOND, second)
        store(table + PLACE, place)


@compiled_apart
def _rank(
    filter: Filter, work: Workspace, centers: Int32s, order: Int32s, count: int, table: Int32s, upcoming: Any
) -> None:
    if filter.kind == FLOAT32:
        _rank_by(constant(FLOAT32), filter, work, centers, order, count, table, upcoming)
    elif filter.kind == INT16:
        _rank_by(constant(INT16), filter, work, centers, order, count, table, upcoming)
    else:
        _undo_bias(filter, work)
        _rank_by(constant(INT8), filter, work, centers, order, count, table, upcoming)


@compiled
def _undo_bias(filter: Filter, work: Workspace) -> None:
    """Each run of int8 products starts from minus what the 128 in the centres' bytes will add to it."""
    starts = view(work.floats, np.int32)
    for first in range(HEADER_WORDS, filter.stride, RUN_WORDS):
        start = splat(np.int32(0), TILE)
        for word in range(first, min(first + RUN_WORDS, filter.stride)):
            start = subtract_dot_int8(start, load(work.tile + word * TILE, TILE), FOUR_BIASES)
        store(starts, start)
        starts += TILE


@compiled
def rounding_limits(filter: Filter, centers: Int32s, k: int) -> tuple[F32, F32]:
    """The greatest length of the centres' integers, and of their rounding errors in steps."""
    length = error = F32(0)
    for j in range(0 if filter.kind == FLOAT32 else k):
        header = view(centers + j * filter.stride, F32)
        length, error = max(length, header[1]), max(error, header[2])
    return length, error


@compiled
def score_tile(
    n_features: int,
    filter: Filter,
    work: Workspace,
    centers: Int32s,
    limits: tuple[F32, F32],
    order: Int32s,
    count: int,
    found: Int32s,
    upcoming: tuple[Bytes, int],
) -> Any:
    """Score the tile against the first `count` of a segment's packed `centers`, taken in `order` if that is given.

    Fills `work.scores`, and `found` with each row's best centre. Returns, for each row, an upper and a lower bound on
    that centre's distance, a lower bound on every other's, and the scores' accuracy. The bytes `upcoming` are brought
    into the cache meanwhile.
    """
    gamma, lines, table = roundoff(n_features), view(work.tile, F32), on_stack(np.int32, TABLE_WORDS)
    store(table + BEST, splat(INFINITY_BITS, TILE))
    store(table + SECOND, splat(INFINITY_BITS, TILE))
    store(table + PLACE, splat(np.int32(0), TILE))
    unit, slack, excess = splat(F32(1), TILE), splat(FLOOR, TILE), splat(F32(0), TILE)
    if filter.kind == FLOAT32:
        if not filter.is_float32:
            squares = splat(F32(0), TILE)
            for word in range(filter.n_words):
                line = load(lines + word * TILE, TILE)
                squares = multiply_add(line, line, squares)
            slack += sqrt(squares) * (3 * 2.0**-24)
    else:
        # Sums start from the most that rounding can have taken from them, so each score is a lower bound.
        unit, square = load(lines, TILE) * 2, load(lines + 3 * TILE, TILE)
        rounding = load(lines + 2 * TILE, TILE) * limits[0] + load(lines + TILE, TILE) * limits[1] + 1
        store(table + START, convert(rounding, np.int32))
        store(view(table, F32) + FACTOR, 1 / unit)
        store(view(table, F32) + ADDEND, square / unit)

    _rank(filter, work, centers, order, count, table, upcoming)
    place = load(table + PLACE, TILE)
    if present(order):
        place = gather(order, place)
    if filter.kind != FLOAT32:
        headers, starts = view(centers, F32), convert(place, np.int64) * filter.stride
        step, center_square = gather(headers, starts) * -1, gather(headers + 3, starts)
        excess = rounding * step * unit * 2 + (square + center_square) * (F32(3) * gamma)
        slack = where(square < CEILING * CEILING, slack, np.inf)

    best, second = load(view(table, F32) + BEST, TILE) * unit, load(view(table, F32) + SECOND, TILE) * unit
    upper = sqrt(best + excess) * (F32(1) + gamma) + slack
    # The scores of a row that is too far out may have overflowed, or be NaN. Even padding may then have won.
    scored = upper < CEILING
    store(found, where(scored, place, 0))
    least, next_least = where(scored, _least(best, gamma, slack), 0), where(scored, _least(second, gamma, slack), 0)
    return where(scored, upper, np.inf), least, next_least, (gamma, slack, unit)


@compiled
def highest_candidate_score(distance: Any, accuracy: Any) -> Any:
    """No centre within `distance` of its row scores above this."""
    gamma, slack, unit = accuracy
    reach = (where(distance < CEILING, distance, np.inf) + slack) * (F32(1) + F32(2) * gamma)
    return reach * reach / unit


@compiled
def _least(square: Any, gamma: F32, slack: Any) -> Any:
    return minimum(sqrt(maximum(square, 0)), CEILING) * (F32(1) - gamma) - slack
