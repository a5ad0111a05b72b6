"""Which rows need scoring, and against how many centres.

A row keeps its label while the upper bound on its own distance stays under the lower bound on all others (Hamerly,
2010). A few centres usually drift much farther than the rest. So with many centres, a row is scored against those
that drifted farthest, and only the next one's drift comes off its lower bound.
"""

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from gpu_kmeans.backends.cpu.arguments import (
    CENTER_STEP,
    LANES,
    LEVELS,
    Bounds,
    Labels,
    Workspace,
)
from gpu_kmeans.backends.cpu.memory import gather, load, load_first, on_stack, store_first
from gpu_kmeans.backends.cpu.packing import DOWN, F32, UP
from gpu_kmeans.backends.cpu.simd import (
    MASK_ROWS,
    bitmask,
    compiled,
    compiled_apart,
    constant,
    first_bits,
    splat,
    where,
)

# A row spends at most this share of the gap between its bounds on centres that it is not scored against.
SPENT_SHARE = F32(0.5)
# Beyond this level it is scored against all centres, which renews its bounds.
LAST_PARTIAL_LEVEL = 10
BINS = LEVELS + 2  # of the counting sort


@compiled
def centers_at_level(level: int, k: int) -> int:
    return (level * k // LEVELS + CENTER_STEP - 1) // CENTER_STEP * CENTER_STEP


@compiled
def drift_beyond(bounds: Bounds, segment: int, k: int, level: int) -> F32:
    """The longest drift of a centre that this level leaves out."""
    order = bounds.order + segment * centers_at_level(LEVELS, k)
    return bounds.drifts[segment * k + order[centers_at_level(level, k)]]


@compiled
def _widen(bounds: Bounds, labels: Labels, at: int, count: int, farthest: int, longest: F32, next_longest: F32) -> int:
    """Widen the bounds of up to LANES rows. Returns a bit for each whose bounds stay apart."""
    own, before = load_first(labels.values + at, count, LANES), load_first(bounds.lower + at, count, LANES)
    upper = (load_first(bounds.upper + at, count, LANES) + gather(bounds.drifts, own)) * UP
    lower = (before - where(own == farthest, next_longest, splat(longest, LANES))) * DOWN
    store_first(bounds.upper + at, upper, count)
    store_first(bounds.lower + at, where(lower > upper, lower, before), count)
    return bitmask(lower > upper)


@compiled_apart
def queue_expired(start: int, stop: int, segment: int, k: int, bounds: Bounds, labels: Labels, work: Workspace) -> int:
    """Widen the rows' bounds by the drifts, and queue the rows whose bounds then overlap. Returns their number.

    A queued row's lower bound is left as it was.
    """
    farthest, longest, next_longest = -1, F32(0), F32(0)
    for cluster in range(segment * k, (segment + 1) * k):
        drift = bounds.drifts[cluster]
        next_longest = max(next_longest, min(drift, longest))
        if drift > longest:
            farthest, longest = cluster, drift
    if longest == 0:
        return 0
    n_queued = 0
    for first in range(start, stop, MASK_ROWS):
        expired = 0
        for at in range(first, min(first + MASK_ROWS, stop), LANES):
            if at + LANES <= stop:
                holds = _widen(bounds, labels, at, constant(LANES), farthest, longest, next_longest)
            else:
                holds = _widen(bounds, labels, at, stop - at, farthest, longest, next_longest)
            expired |= (holds ^ 0xFF) << (at - first)
        expired &= first_bits(stop - first)
        while expired:
            work.queue[n_queued] = first + trailing_zeros(expired)
            n_queued += 1
            expired &= expired - 1
    return n_queued


@compiled_apart
def sort_by_level(segment: int, k: int, bounds: Bounds, labels: Labels, work: Workspace, count: int) -> None:
    """Find how many centres each queued row needs, and sort the queue by that."""
    drifts, firsts = on_stack(F32, LEVELS), on_stack(np.int64, BINS)
    for level in range(BINS):
        firsts[level] = 0
    for level in range(LEVELS):
        drifts[level] = drift_beyond(bounds, segment, k, level) if 0 < level <= LAST_PARTIAL_LEVEL else np.inf
    levels = work.spare + count
    for at in range(count):
        position = work.queue[at]
        label, upper, lower = labels.values[position], bounds.upper[position], bounds.lower[position]
        # A centre that drifted far is among those scored, which usually shows that its distance has hardly changed.
        gap = lower - upper + bounds.drifts[label]
        level = trailing_zeros(bitmask(load(drifts, LEVELS) < gap * SPENT_SHARE) | 1 << LEVELS)
        work.spare[at], levels[at] = position, level
        firsts[level + 1] += 1
    for level in range(LEVELS):
        firsts[level + 1] += firsts[level]
    for at in range(count):
        place = firsts[levels[at]]
        firsts[levels[at]] += 1
        work.queue[place], work.levels[place] = work.spare[at], levels[at]
