"""Each row's m nearest centres: the tensor cores find a few more candidates, and float64 differences order them.

A row's candidates are noted by lane, as int32 *hits*: the numbers of their tiles, counted from 1, in `bits` bits each.
A lane with more than fit holds minus the number of tiles, and then all its centres are candidates.
"""

import triton
import triton.language as tl

from gpu_kmeans.backends.cuda.packing_kernels import measure_rows
from gpu_kmeans.backends.cuda.rounding import farthest, rounding_of, score_slack
from gpu_kmeans.backends.cuda.rows import SPAN, direct_distances, locate, source_rows
from gpu_kmeans.backends.cuda.score_tiles import centers_from, operands, tile_scores
from gpu_kmeans.backends.cuda.work_lists import N_COUNTERS

LANES = tl.constexpr(64)
HIT_BITS = tl.constexpr(30)
NO_CENTER = tl.constexpr(2**31 - 1)


@triton.jit
def _mth_highest(scores: tl.tensor, m: tl.tensor) -> tl.tensor:
    """Of each row, with equal scores counted one by one."""
    found = tl.zeros([scores.shape[0]], tl.float32)
    passed = tl.zeros([scores.shape[0]], tl.int32)
    for _ in range(m):
        top = tl.max(scores, 1)
        found = tl.where(passed < m, top, found)
        taken = scores == top[:, None]
        passed += tl.sum(taken.to(tl.int32), 1)
        scores = tl.where(taken, -float("inf"), scores)
    return found


@triton.jit(do_not_specialize=["k", "m", "bits", "first_span"])
def find_candidates(
    values: tl.tensor,
    index: tl.tensor,
    inverse_norms: tl.tensor,
    norms: tl.tensor,
    errors: tl.tensor,
    highs: tl.tensor,
    biases: tl.tensor,
    all_counters: tl.tensor,
    origin: tl.tensor,
    scales: tl.tensor,
    spans: tl.tensor,
    all_hits: tl.tensor,
    k: int,
    m: int,
    bits: int,
    first_span: int,
    D: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    STRIP: tl.constexpr,
    TYPE: tl.constexpr,
) -> None:
    """The hits of ROWS rows, in two passes over the centres. `norms` and `errors` come with the packed copy.

    The first pass keeps each lane's best score, so m centres reach the m-th best of those. A centre that scores less
    by more than the slack comes after all m. The second pass notes the others.
    """
    start, stop, segment = locate(spans + 3 * first_span, tl.program_id(0), ROWS)
    if start < stop:
        positions = tl.minimum(start + tl.arange(0, ROWS), stop - 1)
        rows = (source_rows(index, positions), origin + segment * D, tl.load(scales + segment))
        if norms is None:
            norm, error = measure_rows(values, inverse_norms, rows, None, None, D, D, STRIP, TYPE, False)
        else:
            norm, error = tl.load(norms + positions), tl.load(errors + positions).to(tl.float32)
        n_tiles = tl.cdiv(k, LANES)
        centers = centers_from(highs, highs, biases, segment * n_tiles * LANES, D, COLUMNS)
        held = operands(values, inverse_norms, rows, 0, D, COLUMNS, TYPE)
        by_lane = tl.full([ROWS, LANES], -float("inf"), tl.float32)
        for tile in range(0, k, LANES):
            scores = tile_scores(values, inverse_norms, rows, held, centers, tile, D, LANES, COLUMNS, TYPE, False)
            by_lane = tl.maximum(by_lane, scores)

        reached, counters = _mth_highest(by_lane, m), all_counters + segment * N_COUNTERS
        rounding = rounding_of(counters, norm, error, D, COLUMNS, False)
        bar = reached - score_slack(counters, farthest(reached, rounding), rounding)
        # Hits of `full` or more have no room for another tile. The next one takes them to `full * step`, for good.
        capacity = tl.full([], HIT_BITS, tl.int32) // bits
        step, full = 1 << bits, 1 << (capacity - 1) * bits
        hits = tl.zeros([ROWS, LANES], tl.int32)
        for tile in range(0, k, LANES):
            scores = tile_scores(values, inverse_norms, rows, held, centers, tile, D, LANES, COLUMNS, TYPE, False)
            hits = tl.where(scores >= bar[:, None], tl.minimum(hits, full) * step + (tile // LANES + 1), hits)
        tl.store(_hit_cells(all_hits, ROWS), tl.where(hits < full * step, hits, -n_tiles))


@triton.jit
def _hit_cells(all_hits: tl.tensor, ROWS: tl.constexpr) -> tl.tensor:
    """Each span of a launch has room for SPAN rows."""
    tl.static_assert(SPAN % ROWS == 0)
    lines = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)
    return all_hits + lines[:, None] * LANES + tl.arange(0, LANES)[None, :]


@triton.jit
def _take_candidate(hits: tl.tensor, bits: tl.tensor) -> tl.tuple:
    """One candidate of each row, or NO_CENTER, and the hits without it."""
    tiles = tl.where(hits < 0, -hits, hits & (1 << bits) - 1)
    slots = tl.where(hits != 0, (tiles - 1) * LANES + tl.arange(0, LANES)[None, :], NO_CENTER)
    slot = tl.min(slots, 1)
    rest = tl.where(hits < 0, hits + 1, hits >> bits)
    return slot, tl.where(slots == slot[:, None], rest, hits)


@triton.jit(do_not_specialize=["k", "m", "bits", "first_span"])
def rank_candidates(
    values: tl.tensor,
    index: tl.tensor,
    inverse_norms: tl.tensor,
    centers: tl.tensor,
    prices: tl.tensor,
    out_numbers: tl.tensor,
    out_squares: tl.tensor,
    spans: tl.tensor,
    all_hits: tl.tensor,
    k: int,
    m: int,
    bits: int,
    first_span: int,
    D: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    PLACES: tl.constexpr,
) -> None:
    """Measure ROWS rows' candidates, one of each row at a time, and keep the first m <= PLACES.

    Those kept stay in their places, each with its rank. A newcomer takes the place of the one that it pushes to rank m.
    """
    start, stop, segment = locate(spans + 3 * first_span, tl.program_id(0), ROWS)
    if start < stop:
        positions = start + tl.arange(0, ROWS)
        sources = source_rows(index, tl.minimum(positions, stop - 1))
        places = tl.arange(0, PLACES)[None, :]
        ranks = tl.broadcast_to(places, [ROWS, PLACES])
        numbers = tl.full([ROWS, PLACES], NO_CENTER, tl.int32)
        keys = tl.full([ROWS, PLACES], float("inf"), tl.float64)
        squares = keys
        slot, hits = _take_candidate(tl.load(_hit_cells(all_hits, ROWS), positions[:, None] < stop, 0), bits)
        while tl.min(slot, 0) < NO_CENTER:
            label = segment * k + tl.minimum(slot, k - 1)
            square = direct_distances(values, inverse_norms, sources, centers, label, D, COLUMNS)
            key, number = (square + tl.load(prices + label))[:, None], slot[:, None]
            later = ((keys > key) | (keys == key) & (numbers > number)) & (number < k) & (places < m)
            ranks += later.to(tl.int32)
            replaced = later & (ranks == m)
            ranks = tl.where(replaced, m - tl.sum(later.to(tl.int32), 1)[:, None], ranks)
            numbers = tl.where(replaced, number, numbers)
            keys = tl.where(replaced, key, keys)
            squares = tl.where(replaced, square[:, None], squares)
            slot, hits = _take_candidate(hits, bits)
        cells, real = positions[:, None] * m + ranks, (positions[:, None] < stop) & (places < m)
        tl.store(out_numbers + cells, numbers, real)
        tl.store(out_squares + cells, squares, real)
