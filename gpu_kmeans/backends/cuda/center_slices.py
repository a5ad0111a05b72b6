"""Few rows against many centres would leave most of the card idle, so programs then share out the centres as well.

Each of a tile's programs takes one *slice* of the centres and leaves its results in `partials`. It then takes a ticket.
The one that gets the last ticket merges the results, and alone writes anything else.
"""

from typing import Any

import numpy as np
import triton
import triton.language as tl

from gpu_kmeans.backends.block import Array

MOST_SLICES = tl.constexpr(16)
# A multiprocessor holds about this share of its programs at once. Slices beyond that would only queue.
WAVES = tl.constexpr(4)
SLICING_PROGRAMS = 128  # at least, for each segment
FIELDS = tl.constexpr(5)  # at most, of a row's result
WHOLE = (None, None)  # in place of the buffers, for a kernel that never slices


def slice_buffers(xp: Any, programs: int, rows: int) -> tuple[Array, Array]:
    """The partials, in float64, which holds slots and scores exactly, and the tickets."""
    return xp.empty((programs, FIELDS.value, rows)), xp.zeros(programs, np.int32)


@triton.jit
def share_out(
    place: tl.tensor, n_programs: tl.tensor, length: tl.tensor, k: tl.tensor, ROWS: tl.constexpr, SLOTS: tl.constexpr
) -> tl.tuple:
    """This program's rank among the tiles of rows, its first slot and the end of its slots, and (slice, slices).

    With several slices there are more programs than pieces of work, so none has a second tile of rows.
    """
    wanted = n_programs // WAVES // tl.maximum(tl.cdiv(length, ROWS), 1)
    n_tiles = tl.cdiv(k, SLOTS)
    tiles_each = tl.cdiv(n_tiles, tl.minimum(tl.maximum(wanted, 1), MOST_SLICES).to(tl.int32))
    n_slices = tl.cdiv(n_tiles, tiles_each)
    number = (place % n_slices).to(tl.int32)
    first = number * tiles_each * SLOTS
    return place // n_slices, first, tl.minimum(first + tiles_each * SLOTS, k), (number, n_slices)


@triton.jit
def _cells(partials: tl.tensor, program: tl.tensor, field: tl.tensor, ROWS: tl.constexpr) -> tl.tensor:
    return partials + (program * FIELDS + field) * ROWS + tl.arange(0, ROWS)


@triton.jit
def hand_in(partials: tl.tensor, tickets: tl.tensor, slicing: tl.tuple, result: tl.tuple) -> tl.tensor:
    """Store this slice's `result`, a tuple of values by row, and return whether it is the last to do so."""
    number, n_slices = slicing
    for field in tl.static_range(len(result)):
        tl.store(_cells(partials, tl.program_id(0), field, result[0].shape[0]), result[field].to(tl.float64))
    tl.debug_barrier()  # so that the one thread which takes the ticket releases every thread's stores
    ticket = tickets + tl.program_id(0) - number
    is_last = tl.atomic_add(ticket, 1, sem="acq_rel") == n_slices - 1
    if is_last:
        tl.store(ticket, 0)
    return is_last


@triton.jit
def handed_in(partials: tl.tensor, slicing: tl.tuple, step: tl.tensor, like: tl.tuple) -> tl.tuple:
    """The result of the slice `step` after this one. The loads pass by the multiprocessor's own cache."""
    number, n_slices = slicing
    program = tl.program_id(0) - number + (number + step) % n_slices
    result = ()  # type: tl.tuple
    for field in tl.static_range(len(like)):
        stored = tl.load(_cells(partials, program, field, like[0].shape[0]), cache_modifier=".cg")
        result = result + (stored.to(like[field].dtype),)  # noqa: RUF005
    return result
