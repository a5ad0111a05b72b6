"""The two kinds of list of the rows whose label has changed.

A program's own *movers* are int16 offsets from its first row, in a fixed order, so a float sum over them repeats.

*Deferred moves* are those that `move_rows` leaves to a later kernel, which adds up many rows before any atomic.
Each is one int64 of the new label, the old label and the position, from the high bits down, so they sort by cluster.
They come in no fixed order, and unused entries are 0. The cell after the last entry counts those asked for.
"""

import numpy as np
import triton
import triton.language as tl

POSITION_BITS, LABEL_BITS = tl.constexpr(31), tl.constexpr(16)
MOST_DEFERRING_CLUSTERS = 1 << LABEL_BITS.value
LABEL_MASK = tl.constexpr(MOST_DEFERRING_CLUSTERS - 1)


@triton.jit
def by_thread(ROWS: tl.constexpr, THREADS: tl.constexpr) -> tl.tensor:
    """The offsets of ROWS rows, with a column for each thread."""
    return tl.arange(0, ROWS // THREADS)[:, None] * THREADS + tl.arange(0, THREADS)[None, :]


@triton.jit
def list_movers(movers: tl.tensor, offsets: tl.tensor, changed: tl.tensor) -> tl.tensor:
    """Store and count the `changed` of `offsets`, thread by thread, which takes one running sum across the threads."""
    counts = tl.sum(changed.to(tl.int32), 0)
    slots = (tl.cumsum(counts, 0) - counts)[None, :] + tl.cumsum(changed.to(tl.int32), 0) - 1
    tl.store(movers + slots, offsets.to(tl.int16), changed)
    return tl.sum(counts, 0)


@triton.jit
def encode_moves(positions: tl.tensor, new: tl.tensor, old: tl.tensor) -> tl.tensor:
    return (new << LABEL_BITS | old) << POSITION_BITS | positions


@triton.jit
def decode_moves(moves: tl.tensor) -> tl.tuple:
    """The positions, new labels and old labels. The labels of an unused entry are equal."""
    labels = moves >> POSITION_BITS
    return moves - (labels << POSITION_BITS), labels >> LABEL_BITS, labels & LABEL_MASK


def encode_on_host(positions: np.ndarray, new: np.ndarray, old: np.ndarray) -> np.ndarray:
    return (new << LABEL_BITS.value | old) << POSITION_BITS.value | positions


def decode_on_host(moves: np.ndarray) -> np.ndarray:
    """`decode_moves` of the entries in use, as (3, moves)."""
    labels, positions = np.divmod(moves[moves != 0], 1 << POSITION_BITS.value)
    return np.stack([positions, *np.divmod(labels, 1 << LABEL_BITS.value)])
