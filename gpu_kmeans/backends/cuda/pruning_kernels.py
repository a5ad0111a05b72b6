"""Find the rows whose label may have changed since the last assignment. See docs/contributing/exactness.md.

A row's own centre is at most `upper` away and every other at least `lower`, in scaled units. The *hot* centres
are those that drifted farthest. A row is *stale* if it must be scored against all centres, and *warm* if its bounds
outlast the drift of the others, so that scoring it against the hot ones may do.
"""

import triton
import triton.language as tl

from gpu_kmeans.backends.cuda.packing_kernels import slots_of
from gpu_kmeans.backends.cuda.rounding import DOWN, UP, closest, farthest, rounding_of
from gpu_kmeans.backends.cuda.score_tiles import best_three, centers_from
from gpu_kmeans.backends.cuda.work_lists import (
    COLD_DRIFT,
    LONGEST_DRIFT,
    MOVED_CENTERS,
    N_COUNTERS,
    STALE,
    WARM,
    append_rows,
    list_length,
    listed_rows,
    open_lists,
    raise_float,
    read_float,
)

# A row is spared the hot centres if it could afford their drift this many times over. Simulated on the
# benchmarks' three kinds of data, 1 and 3 left about equal work, and 8 left more.
SPARING = tl.constexpr(2)


@triton.jit(do_not_specialize=["k"])
def rank_centers(
    drifts: tl.tensor,
    active: tl.tensor,
    highs: tl.tensor,
    biases: tl.tensor,
    ranks: tl.tensor,
    hot_highs: tl.tensor,
    hot_biases: tl.tensor,
    all_counters: tl.tensor,
    k: int,
    slots: int,
    hot_slots: int,
    PADDED: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    """Rank ROWS centres by counting those that drifted farther, and copy the first `hot_slots` < k in that order."""
    segment, center = slots_of(slots, ROWS)
    if tl.load(active + segment) != 0:
        real = center < k
        drift = tl.load(drifts + segment * k + center, real, 0)
        ahead = tl.zeros([ROWS, 128], tl.int32)
        for first in range(0, k, 128):
            others = first + tl.arange(0, 128)[None, :]
            theirs = tl.load(drifts + segment * k + others, others < k, -1)
            ahead += tl.where(others < center[:, None], theirs >= drift[:, None], theirs > drift[:, None]).to(tl.int32)
        rank = tl.sum(ahead, 1)
        tl.store(ranks + segment * k + center, rank, real)

        counters = all_counters + segment * N_COUNTERS
        tl.atomic_add(counters + MOVED_CENTERS, tl.sum((drift > 0).to(tl.int32), 0), sem="relaxed")
        raise_float(counters, COLD_DRIFT, tl.where(rank >= hot_slots, drift, 0.0))
        hot, source, target = real & (rank < hot_slots), segment * slots + center, segment * hot_slots + rank
        tl.store(hot_biases + target, tl.load(biases + source), hot)
        for first in range(0, PADDED, COLUMNS):
            columns = first + tl.arange(0, COLUMNS)[None, :]
            high = tl.load(highs + source[:, None] * PADDED + columns)
            tl.store(hot_highs + target[:, None] * PADDED + columns, high, hot[:, None])


@triton.jit
def loosen_bounds(
    drifts: tl.tensor,
    active: tl.tensor,
    programs: tl.tensor,
    all_counters: tl.tensor,
    lists: tl.tensor,
    labels: tl.tensor,
    uppers: tl.tensor,
    lowers: tl.tensor,
    ROWS: tl.constexpr,
    HOT: tl.constexpr,
) -> None:
    """Move each row's bounds by the centres' drifts, and list the stale and the warm rows. No row is read."""
    segment, place, n_programs, work_lists = open_lists(programs, all_counters, lists)
    length = tl.where(tl.load(active + segment) != 0, list_length(work_lists, None), 0)
    longest = read_float(work_lists[0], LONGEST_DRIFT)
    cold = read_float(work_lists[0], COLD_DRIFT) if HOT else longest
    for at in range(place * ROWS, length, n_programs * ROWS):
        positions, real = listed_rows(work_lists, None, at, length, ROWS)
        before, lower = tl.load(uppers + positions), tl.load(lowers + positions)
        drift = tl.load(drifts + tl.load(labels + positions))
        upper = (before + drift) * UP
        kept = (lower - longest) * DOWN - upper > SPARING * (longest - cold)
        # A hot centre's own rows get a new upper bound, which is likely to be near the old one.
        warm = ~kept & (lower - cold > tl.where(cold < longest, tl.where(drift > cold, before, upper), float("inf")))
        tl.debug_barrier()  # every thread has read what is overwritten
        tl.store(uppers + positions, upper, real)
        tl.store(lowers + positions, (lower - tl.where(warm, cold, longest)) * DOWN, real)
        append_rows(work_lists, positions, STALE, real & ~kept & ~warm, WARM, real & warm, None)


@triton.jit
def check_hot(
    packed: tl.tensor,
    norms: tl.tensor,
    errors: tl.tensor,
    ranks: tl.tensor,
    hot_highs: tl.tensor,
    hot_biases: tl.tensor,
    programs: tl.tensor,
    all_counters: tl.tensor,
    lists: tl.tensor,
    labels: tl.tensor,
    uppers: tl.tensor,
    lowers: tl.tensor,
    hot_slots: int,
    D: tl.constexpr,
    ROWS: tl.constexpr,
    SLOTS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    """Score the warm rows against the hot centres that moved, and list them as stale if their bounds then meet."""
    segment, place, n_programs, work_lists = open_lists(programs, all_counters, lists)
    length = list_length(work_lists, WARM)
    packed_centers = centers_from(hot_highs, hot_highs, hot_biases, segment * hot_slots, D, COLUMNS)
    n_hot = tl.minimum(tl.load(work_lists[0] + MOVED_CENTERS), hot_slots)
    for at in range(place * ROWS, length, n_programs * ROWS):
        positions, real = listed_rows(work_lists, WARM, at, length, ROWS)
        slot, _, best, second, _ = best_three(
            packed, None, (positions,), packed_centers, n_hot, D, SLOTS, COLUMNS, tl.float16, False, False
        )
        error = tl.load(errors + positions).to(tl.float32)
        rounding = rounding_of(work_lists[0], tl.load(norms + positions), error, D, COLUMNS, False)
        own = (slot == tl.load(ranks + tl.load(labels + positions))) & (second < best)
        upper = tl.minimum(tl.load(uppers + positions), tl.where(own, farthest(best, rounding), float("inf")))
        lower = tl.minimum(tl.load(lowers + positions), closest(tl.where(own, second, best), rounding))
        tl.debug_barrier()  # every thread has read what is overwritten
        tl.store(uppers + positions, upper, real)
        tl.store(lowers + positions, lower, real)
        append_rows(work_lists, positions, STALE, real & ~(lower > upper), None, None, None)
