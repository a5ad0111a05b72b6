"""Nearest centres for rows of few columns, where direct differences beat a matrix product."""

import triton
import triton.language as tl

from gpu_kmeans.backends.cuda.moved_rows import by_thread, list_movers
from gpu_kmeans.backends.cuda.rows import SPAN, load_values, locate, source_rows

MAX_FEATURES = 8


@triton.jit
def _scan(
    values: tl.tensor,
    inverse_norms: tl.tensor,
    sources: tl.tensor,
    centers: tl.tensor,
    k: tl.tensor,
    D: tl.constexpr,
) -> tl.tuple:
    """The first nearest centre and the two least squared distances, in the centres' type."""
    TYPE: tl.constexpr = centers.dtype.element_ty
    row = ()  # type: tl.tuple
    for column in tl.static_range(D):
        row = row + (load_values(values, inverse_norms, sources, tl.full([1], column, tl.int32), D, TYPE),)  # noqa: RUF005
    best = tl.full(sources.shape, float("inf"), TYPE)
    second = best
    nearest = tl.zeros(sources.shape, tl.int32)
    for center in tl.range(k, loop_unroll_factor=4 if TYPE.is_fp32() else 1):
        distance = tl.zeros(sources.shape, TYPE)
        for column in tl.static_range(D):
            difference = row[column] - tl.load(centers + center * D + column)
            distance = tl.fma(difference, difference, distance)
        nearest = tl.where(distance < best, center, nearest)
        second = tl.minimum(second, tl.maximum(best, distance))
        best = tl.minimum(best, distance)
    return nearest, best, second


@triton.jit(do_not_specialize=["k", "converts", "compares"])
def nearest_direct(
    values: tl.tensor,
    index: tl.tensor,
    inverse_norms: tl.tensor,
    spans: tl.tensor,
    active: tl.tensor,
    labels: tl.tensor,
    k: int,
    narrow_centers: tl.tensor,
    converts: int,
    centers: tl.tensor,
    compares: int,
    recorded: tl.tensor,
    movers: tl.tensor,
    mover_counts: tl.tensor,
    D: tl.constexpr,
    THREADS: tl.constexpr,
) -> None:
    """Labels for a span of rows held in registers: in float32 if `narrow_centers` is given, then in float64 if need be.

    A float32 distance over at most 8 columns is within a relative 11 * 2^-24 of the truth, or it has overflowed
    to infinity or underflowed to below 2^-120. The test for certainty allows for all three.

    With `converts`, every program first fills its segment's `narrow_centers` itself. They all write the same bits.
    With `compares`, it stores only the labels that differ from those `recorded`, and lists their rows for `move_rows`.
    """
    start, stop, segment = locate(spans, tl.program_id(0), SPAN)
    if tl.load(active + segment) != 0:
        offsets, size = by_thread(SPAN, THREADS), (stop - start).to(tl.int32)
        sources = source_rows(index, start + tl.minimum(offsets, size - 1))
        first = segment * k
        if narrow_centers is None:
            nearest = _scan(values, inverse_norms, sources, centers + first * D, k, D)[0]
        else:
            for at in range(0, converts * k * D, THREADS):
                entries = at + tl.arange(0, THREADS)
                cells, inside = first * D + entries, entries < k * D
                tl.store(narrow_centers + cells, tl.load(centers + cells, inside, 0).to(tl.float32), inside)
            tl.debug_barrier()  # other threads read the centres
            nearest, best, second = _scan(values, inverse_norms, sources, narrow_centers + first * D, k, D)
            certain = second > best * (1 + 2.0**-19) + 2.0**-120
            # Float64 is slow on most cards, so each thread takes one near tie at a time.
            waiting = tl.where((offsets < size) & ~certain, offsets, SPAN)
            row = tl.min(waiting, 0)
            while tl.min(row, 0) < SPAN:
                again = source_rows(index, start + tl.minimum(row, size - 1))
                settled = _scan(values, inverse_norms, again, centers + first * D, k, D)[0]
                nearest = tl.where(offsets == row[None, :], settled[None, :], nearest)
                waiting = tl.where(offsets == row[None, :], SPAN, waiting)
                row = tl.min(waiting, 0)
        label, changed = nearest + first.to(tl.int32), offsets < size
        if compares != 0:
            changed &= label != tl.load(recorded + start + offsets, changed, 0)
            tl.store(mover_counts + tl.program_id(0), list_movers(movers + start, offsets, changed))
        tl.store(labels + start + offsets, label, changed)
