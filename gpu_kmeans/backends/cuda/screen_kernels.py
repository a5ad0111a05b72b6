"""Nearest centres in three tiers. Each hands the rows it cannot decide to a later one.

With `uppers` and `lowers`, the tier that decides a row also leaves its bounds, for pruning_kernels.py. With
`partials` and `tickets`, it may slice the centres: see center_slices.py.
"""

import triton
import triton.language as tl

from gpu_kmeans.backends.cuda.center_slices import hand_in, handed_in, share_out
from gpu_kmeans.backends.cuda.far_group_search import REMOTENESS, TYPICAL_NORM
from gpu_kmeans.backends.cuda.packing_kernels import measure_rows
from gpu_kmeans.backends.cuda.rounding import DOWN, UP, closest, farthest, rounding_of, score_slack, subnormal_error
from gpu_kmeans.backends.cuda.rows import direct_distances, source_rows
from gpu_kmeans.backends.cuda.score_tiles import best_three, centers_from, merge_best_three, operands, tile_scores
from gpu_kmeans.backends.cuda.work_lists import (
    FINE_PAIRS,
    NEAR_TIES,
    PAIRS,
    UNSETTLED,
    append_rows,
    list_length,
    listed_rows,
    open_lists,
)

PAIR_SLOTS = tl.constexpr(1 << 16)  # two slots below this fit in a label
TYPICAL, REMOTE_RATIO = tl.constexpr(TYPICAL_NORM), tl.constexpr(REMOTENESS)


@triton.jit(do_not_specialize=["k"])
def filter_rows(
    values: tl.tensor,
    index: tl.tensor,
    inverse_norms: tl.tensor,
    norms: tl.tensor,
    errors: tl.tensor,
    active: tl.tensor,
    highs: tl.tensor,
    lows: tl.tensor,
    biases: tl.tensor,
    origin: tl.tensor,
    scales: tl.tensor,
    programs: tl.tensor,
    all_counters: tl.tensor,
    lists: tl.tensor,
    labels: tl.tensor,
    uppers: tl.tensor,
    lowers: tl.tensor,
    k: int,
    slots: int,
    partials: tl.tensor,
    tickets: tl.tensor,
    LIST: tl.constexpr,
    D: tl.constexpr,
    ROWS: tl.constexpr,
    SLOTS: tl.constexpr,
    COLUMNS: tl.constexpr,
    STRIP: tl.constexpr,
    TYPE: tl.constexpr,
    FINE: tl.constexpr,
    ONE_TILE: tl.constexpr,
) -> None:
    """Tier 1, or tier 2 if FINE, on the rows of LIST. `norms` and `errors` come with the packed copy.

    The nearest centre's score reaches a bar, which is the best score less the slack. If no other does, the label
    stands. If no third does, the row is listed as a pair, with both slots in its label. Otherwise its label holds
    the bar, and it goes to the next tier.
    """
    segment, place, n_programs, work_lists = open_lists(programs, all_counters, lists)
    length = tl.where(tl.load(active + segment) != 0, list_length(work_lists, LIST), 0)
    first, stop = 0, k
    if partials is not None:
        place, first, stop, slicing = share_out(place, n_programs, length, k, ROWS, SLOTS)
    packed_centers = centers_from(highs, lows, biases, segment * slots + first, D, COLUMNS)
    for at in range(place * ROWS, length, n_programs * ROWS):
        positions, real = listed_rows(work_lists, LIST, at, length, ROWS)
        rows = (source_rows(index, positions), origin + segment * D, tl.load(scales + segment))
        if norms is None:
            norm, error = measure_rows(values, inverse_norms, rows, None, None, D, D, STRIP, TYPE, FINE)
        else:
            norm, error = tl.load(norms + positions), tl.load(errors + positions).to(tl.float32)
        slot, rival, best, second, third = best_three(
            values, inverse_norms, rows, packed_centers, stop - first, D, SLOTS, COLUMNS, TYPE, FINE, ONE_TILE
        )
        if partials is not None:
            found = (slot + first, rival + first, best, second, third)
            if slicing[1] > 1:
                if hand_in(partials, tickets, slicing, found):
                    for step in range(1, slicing[1]):
                        found = merge_best_three(found, handed_in(partials, slicing, step, found))
                else:
                    real = tl.zeros_like(real)
            slot, rival, best, second, third = found
        rounding = rounding_of(work_lists[0], norm, error, D, COLUMNS, FINE)
        upper = farthest(best, rounding)
        bar = best - score_slack(work_lists[0], upper, rounding)
        certain = second < bar
        paired = ~certain & (tl.where(slots <= PAIR_SLOTS, third, second) < bar)
        note = tl.where(paired, slot | rival << 16, bar.to(tl.int32, bitcast=True))
        tl.store(labels + positions, tl.where(certain, slot + (segment * k).to(tl.int32), note), real)
        if uppers is not None:
            tl.store(uppers + positions, upper, real)
            tl.store(lowers + positions, closest(tl.where(certain, second, third), rounding), real)
        tied = real & ~certain & ~paired
        if FINE:
            append_rows(work_lists, positions, FINE_PAIRS, real & paired, UNSETTLED, tied, None)
        else:
            remote = (tl.maximum(norm, TYPICAL) > REMOTE_RATIO * upper) | (bar == -float("inf"))
            append_rows(work_lists, positions, PAIRS, real & paired, NEAR_TIES, tied, tied & remote)


@triton.jit(do_not_specialize=["k"])
def settle_rows(
    values: tl.tensor,
    index: tl.tensor,
    inverse_norms: tl.tensor,
    highs: tl.tensor,
    lows: tl.tensor,
    biases: tl.tensor,
    origin: tl.tensor,
    scales: tl.tensor,
    programs: tl.tensor,
    all_counters: tl.tensor,
    lists: tl.tensor,
    labels: tl.tensor,
    uppers: tl.tensor,
    lowers: tl.tensor,
    k: int,
    slots: int,
    partials: tl.tensor,
    tickets: tl.tensor,
    centers: tl.tensor,
    D: tl.constexpr,
    ROWS: tl.constexpr,
    SLOTS: tl.constexpr,
    COLUMNS: tl.constexpr,
    STRIP: tl.constexpr,
    TYPE: tl.constexpr,
    ONE_TILE: tl.constexpr,
) -> None:
    """Tier 3 for an unsettled row: float64 differences to every centre whose fine score reaches its bar."""
    segment, place, n_programs, work_lists = open_lists(programs, all_counters, lists)
    length = list_length(work_lists, UNSETTLED)
    packed_centers = centers_from(highs, lows, biases, segment * slots, D, COLUMNS)
    own = centers + segment * k * D
    turn, first, stop = place, 0, k
    if partials is not None:
        turn, first, stop, slicing = share_out(place, n_programs, length, k, ROWS, SLOTS)
    for at in range(turn * ROWS, length, n_programs * ROWS):
        positions, real = listed_rows(work_lists, UNSETTLED, at, length, ROWS)
        rows = (source_rows(index, positions), origin + segment * D, tl.load(scales + segment))
        bar = tl.where(real, tl.load(labels + positions).to(tl.float32, bitcast=True), float("inf"))
        held = operands(values, inverse_norms, rows, 0, D, COLUMNS, TYPE)
        found = _nothing_found(ROWS)
        below = tl.full([ROWS], -float("inf"), tl.float32)
        for tile in range(first, stop, SLOTS):
            scores = tile_scores(values, inverse_norms, rows, held, packed_centers, tile, D, SLOTS, COLUMNS, TYPE, True)
            waiting = tl.where(scores >= bar[:, None], tile + tl.arange(0, SLOTS)[None, :], k)
            below = tl.maximum(below, tl.max(tl.where(scores >= bar[:, None], -float("inf"), scores), 1))
            slot = tl.min(waiting, 1)
            while tl.min(slot, 0) < k:
                found = _try_slot(values, inverse_norms, rows[0], own, slot, k, found, D, STRIP)
                waiting = tl.where(waiting == slot[:, None], k, waiting)
                slot = tl.min(waiting, 1)
        if partials is not None:  # noqa: SIM102, as only this test is made at compile time
            if slicing[1] > 1:
                if hand_in(partials, tickets, slicing, (found[0], found[1], found[2], below)):
                    for step in range(1, slicing[1]):
                        theirs = handed_in(partials, slicing, step, (found[0], found[1], found[2], below))
                        found = _merge_found(found, theirs[0], theirs[1], theirs[2])
                        below = tl.maximum(below, theirs[3])
                else:
                    real = tl.zeros_like(real)
        rest = below
        if uppers is not None:
            norm, error = measure_rows(values, inverse_norms, rows, None, None, D, D, STRIP, TYPE, True)
            rest = closest(below, rounding_of(work_lists[0], norm, error, D, COLUMNS, True))
            rest = tl.where(bar == -float("inf"), float("inf"), rest)
        _store_found(labels, uppers, lowers, positions, real, found, rest, segment * k, rows[2], D)

    # A pair needs no product: only the slots where its two tiles and two lanes cross can be nearest.
    PAIR_ROWS: tl.constexpr = 1024 // STRIP
    for which in range(FINE_PAIRS, PAIRS + 1):
        n_pairs = list_length(work_lists, which)
        for at in range(place * PAIR_ROWS, n_pairs, n_programs * PAIR_ROWS):
            positions, real = listed_rows(work_lists, which, at, n_pairs, PAIR_ROWS)
            sources, pair = source_rows(index, positions), tl.load(labels + positions)
            found = _nothing_found(PAIR_ROWS)
            for cell in range(2 if ONE_TILE else 4):
                slot = (pair >> cell // 2 * 16) & (PAIR_SLOTS - SLOTS) | (pair >> cell % 2 * 16) & (SLOTS - 1)
                found = _try_slot(values, inverse_norms, sources, own, slot, k, found, D, STRIP)
            rest = None if lowers is None else tl.load(lowers + positions)
            _store_found(
                labels, uppers, lowers, positions, real, found, rest, segment * k, tl.load(scales + segment), D
            )


@triton.jit
def _nothing_found(ROWS: tl.constexpr) -> tl.tuple:
    """What `_try_slot` keeps: the nearest slot so far, its squared distance, and the least of any other slot."""
    far = tl.full([ROWS], float("inf"), tl.float64)
    return tl.zeros([ROWS], tl.int32), far, far


@triton.jit
def _try_slot(
    values: tl.tensor,
    inverse_norms: tl.tensor,
    sources: tl.tensor,
    centers: tl.tensor,
    slot: tl.tensor,
    k: tl.tensor,
    found: tl.tuple,
    D: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> tl.tuple:
    """Measure one more slot for each row, unless it is past the last."""
    distance = direct_distances(values, inverse_norms, sources, centers, tl.minimum(slot, k - 1), D, COLUMNS)
    return _merge_found(found, slot, tl.where(slot < k, distance, float("inf")), float("inf"))


@triton.jit
def _merge_found(found: tl.tuple, slot: tl.tensor, distance: tl.tensor, runner_up: tl.tensor) -> tl.tuple:
    """Take in the nearest of other slots, its squared distance, and their next least. The lower slot wins a tie."""
    nearest, least, second = found
    nearer = (distance < least) | (distance == least) & (slot < nearest)
    second = tl.minimum(tl.minimum(second, runner_up), tl.maximum(least, distance))
    return tl.where(nearer, slot, nearest), tl.minimum(least, distance), second


@triton.jit
def _store_found(
    labels: tl.tensor,
    uppers: tl.tensor,
    lowers: tl.tensor,
    positions: tl.tensor,
    real: tl.tensor,
    found: tl.tuple,
    rest: tl.tensor,
    first_label: tl.tensor,
    scale: tl.tensor,
    D: tl.constexpr,
) -> None:
    """`rest` is how far at least the centres are that were not measured."""
    nearest, least, second = found
    tl.debug_barrier()  # every thread has read what is overwritten
    tl.store(labels + positions, nearest + first_label.to(tl.int32), real)
    if uppers is not None:
        tl.store(uppers + positions, (tl.sqrt(least) * scale).to(tl.float32) * UP + subnormal_error(D), real)
        # It must stay finite, or no drift could use it up.
        lower = tl.minimum(tl.sqrt(second) * scale, 1e38).to(tl.float32) * DOWN
        tl.store(lowers + positions, tl.minimum(lower, rest), real)
