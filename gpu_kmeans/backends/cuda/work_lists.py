"""What the kernels of one assignment pass on to each other: counters and lists of rows, by segment.

Only the device knows how long a list is, so each segment has a fixed number of programs that stride through it. Lists
fill in no fixed order, which is harmless: a row's label does not depend on its neighbours in a tile.
"""

import numpy as np
import triton
import triton.language as tl

from gpu_kmeans.backends.block import Block

# The int32 counters, cleared before an assignment, start with the lengths of the lists. These share two halves of one
# buffer, even numbers the first. Pairs fill a half from its back, the others from its front, once the list before
# them there has been read.
STALE, WARM, UNSETTLED, NEAR_TIES, FINE_PAIRS, PAIRS = (tl.constexpr(entry) for entry in range(6))
MOVED_CENTERS = tl.constexpr(6)
# These hold the bits of float32 values that are not negative, which order as integers do.
LONGEST, CENTER_ERROR, LONGEST_DRIFT, COLD_DRIFT = (tl.constexpr(entry) for entry in range(7, 11))
REMOTE = tl.constexpr(11)  # how many near ties an origin of their own might help
N_COUNTERS = tl.constexpr(16)

PROGRAMS = 12 * 132  # whole waves on an H100, whether a multiprocessor holds 1, 2, 3, 4 or 6
LEAST_ROWS = 128  # for each program


def program_table(block: Block, least: int) -> np.ndarray:
    """(programs, 5): the segment, its first position, its size, the rank among its programs, and their number.

    Each segment gets at `least` so many.
    """
    sizes = block.sizes.astype(np.int64)
    counts = np.maximum(least, np.minimum(-(-sizes // LEAST_ROWS), PROGRAMS * sizes // max(1, block.n_rows)))
    segments = np.repeat(np.arange(block.n_segments), counts)
    places = np.arange(len(segments)) - (counts.cumsum() - counts)[segments]
    return np.stack([segments, block.offsets[segments], sizes[segments], places, counts[segments]], axis=1)


@triton.jit
def open_lists(programs: tl.tensor, all_counters: tl.tensor, lists: tl.tensor) -> tl.tuple:
    """This program's segment, rank and number of peers, and the work lists: (counters, lists, first position, rows)."""
    entry = programs + 5 * tl.program_id(0)
    segment, offset = tl.load(entry), tl.load(entry + 1)
    work_lists = (all_counters + segment * N_COUNTERS, lists + 2 * offset, offset, tl.load(entry + 2))
    return segment, tl.load(entry + 3), tl.load(entry + 4), work_lists


@triton.jit
def read_float(counters: tl.tensor, ENTRY: tl.constexpr) -> tl.tensor:
    return tl.load(counters + ENTRY).to(tl.float32, bitcast=True)


@triton.jit
def raise_float(counters: tl.tensor, ENTRY: tl.constexpr, values: tl.tensor) -> None:
    tl.atomic_max(counters + ENTRY, tl.max(values, 0).to(tl.int32, bitcast=True), sem="relaxed")


@triton.jit
def _cells(work_lists: tl.tuple, which: tl.tensor, entries: tl.tensor) -> tl.tensor:
    return (
        work_lists[1] + which % 2 * work_lists[3] + tl.where(which >= FINE_PAIRS, work_lists[3] - 1 - entries, entries)
    )


@triton.jit
def list_length(work_lists: tl.tuple, which: tl.tensor) -> tl.tensor:
    """No list stands for all of the segment's rows."""
    return work_lists[3] if which is None else tl.load(work_lists[0] + which).to(tl.int64)


@triton.jit
def listed_rows(
    work_lists: tl.tuple, which: tl.tensor, at: tl.tensor, length: tl.tensor, ROWS: tl.constexpr
) -> tl.tuple:
    """The positions in ROWS entries of a list, and which entries are real. The others repeat the last."""
    entries = at + tl.arange(0, ROWS)
    inside = tl.minimum(entries, length - 1)
    positions = work_lists[2] + inside if which is None else tl.load(_cells(work_lists, which, inside)).to(tl.int64)
    return positions, entries < length


@triton.jit
def append_rows(
    work_lists: tl.tuple,
    positions: tl.tensor,
    FIRST: tl.constexpr,
    first: tl.tensor,
    SECOND: tl.constexpr,
    second: tl.tensor,
    remote: tl.tensor,
) -> None:
    """Add the rows marked `first` to one list and those marked `second`, if any, to another, and count the `remote`.

    One sum counts all three, for up to 1,024 rows, or 256 with `remote`.
    """
    flags = first.to(tl.int32)
    if second is not None:
        flags += second.to(tl.int32) << 11
    if remote is not None:
        flags += remote.to(tl.int32) << 22
    counts = tl.sum(flags, 0)
    if counts > 0:
        before = tl.cumsum(flags, 0) - flags
        _append(work_lists, positions, FIRST, first, before & 0x7FF, counts & 0x7FF)
        if second is not None:
            _append(work_lists, positions, SECOND, second, before >> 11 & 0x7FF, counts >> 11 & 0x7FF)
        if remote is not None:  # noqa: SIM102, as only this test is made at compile time
            if counts >> 22 > 0:
                tl.atomic_add(work_lists[0] + REMOTE, counts >> 22, sem="relaxed")


@triton.jit
def _append(
    work_lists: tl.tuple,
    positions: tl.tensor,
    WHICH: tl.constexpr,
    chosen: tl.tensor,
    before: tl.tensor,
    count: tl.tensor,
) -> None:
    if count > 0:
        entries = tl.atomic_add(work_lists[0] + WHICH, count, sem="relaxed") + before
        tl.store(_cells(work_lists, WHICH, entries), positions.to(tl.int32), chosen)
