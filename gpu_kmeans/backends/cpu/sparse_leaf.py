"""A bisecting split of compressed rows: all Lloyd iterations of a leaf in one task."""

import numpy as np

from gpu_kmeans.backends.block import SPAN_ROWS
from gpu_kmeans.backends.cpu.arguments import LANES, Centers, Float64s, Means, Sums
from gpu_kmeans.backends.cpu.bisecting_arguments import LeafScratch, Leaves
from gpu_kmeans.backends.cpu.leaf_update import EMPTY, RUNNING, SETTLED, STOPPED, clear_sums, update_leaf
from gpu_kmeans.backends.cpu.memory import load, load_first, present, store
from gpu_kmeans.backends.cpu.simd import compiled, constant, lane_sum, splat
from gpu_kmeans.backends.cpu.sparse_arguments import CANCELLATION, Entries, Margins
from gpu_kmeans.backends.cpu.sparse_rows import add_row, dot, entry_range, squared_length, stored_row

# Each outweighs what underflows: in a squared distance, and in a length.
FLOOR, SHORTEST = 2.0**-960, 2.0**-480
UP = 1 + 2.0**-20  # outweighs the rounding of a bound


@compiled
def split_sparse_leaf(
    task: int, entries: Entries, margins: Margins, leaves: Leaves, sums: Sums, means: Means, scratch: LeafScratch
) -> None:
    """Kernel: `lloyd` on one segment with two centres. It gives up if a cluster falls empty or a distance cancels.

    A row's *margin* `x.(b - a) - (|b|^2 - |a|^2) / 2` is its side of the plane between the centres `a` and `b`. Direct
    distances decide where rounding could hide its sign. A row is not read while the plane's moves cannot have used up
    its margin.
    """
    segment, width = leaves.turns[task], margins.n_features
    start, stop = leaves.offsets[segment], leaves.offsets[segment + 1]
    centers = Centers(leaves.centers + segment * 2 * width, constant(2), leaves.active)
    clear_sums(sums)
    n_iter, verdict, level, queue = 0, RUNNING, 0.0, leaves.order + start
    while verdict != SETTLED:
        lengths = squared_length(centers.values, width), squared_length(centers.values + width, width)
        turn = _renew_normal(centers.values, width, scratch.vector)
        drift, level = abs((lengths[1] - lengths[0]) / 2 - level), (lengths[1] - lengths[0]) / 2
        moved = gain = 0.0
        for first in range(start, stop, SPAN_ROWS):
            count = 0
            for position in range(first, min(first + SPAN_ROWS, stop)):
                slack = _slack(entries, margins, position, lengths)
                loss = ((np.sqrt(margins.squares[position]) + SHORTEST) * turn + drift) * UP + slack
                margins.bounds[position] = margins.bounds[position] - loss if n_iter else 0.0
                queue[count] = position
                count += not margins.bounds[position] > slack
            span_gain = 0.0
            for at in range(count):
                position, following = queue[at], queue[min(at + 2, count - 1)]
                margin = dot(entries, position, following, scratch.vector, constant(0)) - level
                slack = _slack(entries, margins, position, lengths)
                margins.bounds[position] = abs(margin) - slack
                old, new, nearer = leaves.labels[position], np.int64(margin > 0), 0.0
                has_gain = n_iter > 0 and verdict == RUNNING
                if not abs(margin) > slack or (has_gain and new != old):
                    to_first = _direct(entries, margins, position, centers.values, lengths[0])
                    to_second = _direct(entries, margins, position, centers.values + width, lengths[1])
                    if to_first < CANCELLATION * lengths[0] or to_second < CANCELLATION * lengths[1]:
                        return
                    new, nearer = np.int64(to_second < to_first), abs(to_first - to_second)
                leaves.labels[position] = new
                if n_iter == 0 or (has_gain and new != old):
                    moved += 1
                    add_row(entries, position, following, np.float64(1), sums, new, width)
                if has_gain and new != old:
                    add_row(entries, position, following, np.float64(-1), sums, np.int64(old), width)
                    weight = entries.weights[stored_row(entries, position)] if present(entries.weights) else 1.0
                    span_gain += nearer * weight
            gain += span_gain
        if verdict == STOPPED:
            break
        n_iter += 1
        verdict = update_leaf(segment, n_iter, moved, gain, leaves, centers, sums, means, scratch)
        if verdict == EMPTY:
            return
    leaves.n_iter[segment] = n_iter


@compiled
def _renew_normal(centers: Float64s, width: int, normal: Float64s) -> float:
    """Set `normal` to the second centre less the first, and return at least the length of its change."""
    squares = splat(0.0, LANES)
    for column in range(0, width, LANES):
        left = width - column
        new = load_first(centers + width + column, left, LANES) - load_first(centers + column, left, LANES)
        change = new - load(normal + column, LANES)
        squares += change * change
        store(normal + column, new)
    return np.sqrt(lane_sum(squares)) + SHORTEST


@compiled
def _slack(entries: Entries, margins: Margins, position: int, lengths: tuple[float, float]) -> float:
    """More than the rounding of a row's margin and of its direct distances together."""
    start, stop = entry_range(entries, stored_row(entries, position))
    n_roundings = stop - start + margins.length_depth
    return (margins.squares[position] + lengths[0] + lengths[1]) * (n_roundings * 2.0**-48) + FLOOR


@compiled
def _direct(entries: Entries, margins: Margins, position: int, center: Float64s, length: float) -> float:
    """`SparseDistances.direct`, unless it cancels."""
    return length + margins.squares[position] - 2 * dot(entries, position, position, center, constant(1))
